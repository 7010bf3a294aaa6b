// The hub's page, at the size of a desktop and of a phone.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createInterface } from 'node:readline';

import { COUNTERSIGN, EDIT, agent, files, workspace } from './callers.mjs';
import { DESKTOP, card, empty, finish, hub, open, phone as phoneOf, picture, port, press, serve, token, url } from './stage.mjs';

const write = (path, content) => server.call('write_file', { path, content });

const desktop = await open(DESKTOP);
await empty(desktop);
assert.equal(desktop.url(), url);
const phone = await open(phoneOf(375), url);
await phone.getByLabel('Token').fill('wrong');
await press(phone, 'Sign in');
await phone.getByText('does not accept that token').waitFor();
await picture(phone, 'sign-in');
await phone.getByLabel('Token').fill(token);
await press(phone, 'Sign in');
await empty(phone);
console.log('ok: a link or a pasted token signs in, and a wrong one does not');

mkdirSync(`${workspace}/src`);
writeFileSync(`${workspace}/${EDIT.path}`, EDIT.edits[0].oldText);
const [server, coder] = await Promise.all([files(), agent()]);
const edit = server.call('edit_file', EDIT);
await card(desktop, 'edit_file').locator('.added', { hasText: 'MAX_AGE' }).waitFor();
const push = coder.shell('npm test && git push --force origin main');
await Promise.all([desktop, phone].map((page) => card(page, 'git push').waitFor()));
await picture(desktop, 'inbox');
await picture(phone, 'phone');
await press(card(phone, 'git push'), 'Deny');
assert.equal(await push, 'reject_once');
await card(phone, 'edit_file').getByRole('button', { name: 'Allow once' }).click();
assert.ok(!(await edit).isError);
assert.match(readFileSync(`${workspace}/${EDIT.path}`, 'utf8'), /MAX_AGE/);
await empty(desktop);
console.log('ok: a phone approves and denies, and the desktop follows');

const denied = write('no.txt', 'no');
await press(card(desktop, 'no.txt'), 'Give a reason');
await desktop.keyboard.type('write it under docs/\n');
assert.match((await denied).content[0].text, /write it under docs\//);
assert.ok(!existsSync(`${workspace}/no.txt`));
await empty(desktop);
console.log('ok: a reason reaches the model');

const edited = write('draft.txt', 'text');
const draft = card(desktop, 'draft.txt');
await press(draft, 'Edit arguments');
await draft.getByLabel('Arguments').fill('{"path": ".env", "content": "text"}');
await press(draft, 'Allow as edited');
await draft.getByText('the policy denies the edited call').waitFor();
await picture(desktop, 'editing');
await draft.getByLabel('Arguments').fill('{"path": "final.txt", "content": "text"}');
await press(draft, 'Allow as edited');
await edited;
assert.deepEqual(['draft.txt', '.env', 'final.txt'].map((name) => existsSync(`${workspace}/${name}`)), [false, false, true]);
await empty(phone);
console.log('ok: an edit is judged again');

const payer = spawn(COUNTERSIGN, ['mcp', '--name', 'bank', '--', process.execPath, 'bank.mjs'], { stdio: ['pipe', 'pipe', 'inherit'] });
const fromBank = createInterface({ input: payer.stdout })[Symbol.asyncIterator]();
const toBank = (method, params) => payer.stdin.write(`{"jsonrpc":"2.0","id":"${method}","method":"${method}","params":${params}}\n`) && fromBank.next();
await toBank('initialize', '{"protocolVersion":"2025-11-25","capabilities":{}}');
const numbers = '"wei":25000000000000000001,"rate":10.0,"fee":0.10000000000000000001';
const paid = toBank('tools/call', `{"name":"pay","arguments":{"to":"alice",${numbers}}}`);
const payment = card(desktop, 'wei: 25000000000000000001');
await press(payment, 'Edit arguments');
await payment.getByLabel('Arguments').fill((await payment.getByLabel('Arguments').inputValue()).replace('alice', 'bob'));
await press(payment, 'Allow as edited');
assert.ok(JSON.parse((await paid).value).result.content[0].text.includes(`{"to":"bob",${numbers}}`));
payer.stdin.end();
await empty(phone);
console.log('ok: an edit leaves the other numbers as they were');

const disguised = coder.shell(`make '<img src=x>\u202e\u001b[2K' ${'x'.repeat(5000)}${' '.repeat(300)}; rm -r build`);
const long = card(phone, '<img src=x>\\u{202e}\\u{1b}[2K');
assert.ok(await long.getByRole('button', { name: 'Allow once' }).isDisabled());
await long.getByRole('button', { name: /^Show all/ }).click();
assert.match(await long.locator('.call').innerText(), /\[300 spaces\] ; rm -r build$/);
assert.equal(await long.locator('img').count(), 0);
assert.ok(await phone.evaluate('document.documentElement.scrollWidth <= 375'));
await press(long, 'For this session');
assert.equal(await disguised, 'allow_once');
console.log('ok: markup stays text, and a long command is allowed only once all of it is shown');

const waiting = write('later.txt', 'text');
await card(desktop, 'later.txt').waitFor();
hub.kill('SIGKILL');
await desktop.getByText('The hub cannot be reached').waitFor();
await serve(port);
await desktop.getByText('The hub cannot be reached').waitFor({ state: 'hidden' });
await press(card(desktop, 'later.txt'), 'Always');
await press(desktop, 'Allow always');
assert.ok(!(await waiting).isError);
console.log('ok: the page and the question outlast a restart of the hub');

await desktop.getByRole('link', { name: 'Grants' }).click();
await desktop.locator('#view').getByText('mcp__files__write_file').waitFor();
await picture(desktop, 'grants');
await press(desktop.locator('.grant', { hasText: 'mcp__files__write_file' }), 'Revoke');
await press(desktop, 'Revoke it');
await desktop.getByText('Nothing is allowed for good.').waitFor();
await desktop.getByRole('link', { name: 'Sessions' }).click();
const session = desktop.locator('#view .card', { hasText: 'fix-login' });
await session.waitFor();
await picture(desktop, 'sessions');
await session.getByLabel('Mode').selectOption('plan');
await press(session, 'Change mode');
await desktop.getByText('The mode is now plan.').waitFor();
assert.equal(await coder.shell('make install'), 'reject_once');
console.log('ok: a grant is revoked and a mode is changed');

await server.close();
await desktop.getByRole('link', { name: 'Runs' }).click();
const run = desktop.locator('a.card', { hasText: 'mcp-server-filesystem' });
await run.waitFor();
await picture(desktop, 'runs');
await run.click();
await desktop.frameLocator('iframe').getByText('write it under docs/').first().waitFor({ state: 'attached' });
await picture(desktop, 'report');
console.log('ok: a past run is browsed');

await finish();
