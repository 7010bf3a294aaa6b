// The page does not mislead.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';

import { agent, files } from './callers.mjs';
import { DESKTOP, button, card, empty, finish, hub, isAccessible, open, phone as phoneOf, picture, port, press, serve, tab, url, visit } from './stage.mjs';

const [desktop, phone] = [await open(DESKTOP), await open(phoneOf(320))];
await Promise.all([desktop, phone].map(empty));
const POLICY = `${process.env.COUNTERSIGN_HOME}/policy.toml`;
writeFileSync(POLICY, 'version = 1\nrequest_permissions = true\n');
const [server, coder] = await Promise.all([files(), agent()]);

const edit = server.call('edit_file', { path: 'a.txt', edits: [{ oldText: '\tx\r\n', newText: '    x\\r\n' }] });
const lines = card(desktop, 'edit_file').locator('.removed, .added');
await lines.first().waitFor();
assert.deepEqual(await lines.allTextContents(), ['⇥x\\u{d}', '    x\\r']);
const move = coder.shell('mv אב גד ./build\u00a0/');
const command = card(desktop, './build\\u{a0}/').locator('.subject');
const lefts = await command.evaluate((line) =>
  [...line.querySelectorAll('bdi')].flatMap((word) =>
    [0, 1].map((index) => {
      const range = line.ownerDocument.createRange();
      range.setStart(word.firstChild, index);
      range.setEnd(word.firstChild, index + 1);
      return range.getBoundingClientRect().left;
    }),
  ),
);
assert.ok(lefts[1] < lefts[0] && lefts[0] < lefts[3] && lefts[3] < lefts[2], `${lefts}`);
await Promise.all([desktop, phone].map(isAccessible));
await picture(phone, 'narrow');
console.log('ok: white space is told apart, and Hebrew reads from the right with its operands in order');

// The press comes once the other tab's answer is known, as one that was on its way would.
await desktop.evaluate(`new MutationObserver(() => document.querySelector('article.ended .danger')?.click())
  .observe(document.querySelector('#questions'), { subtree: true, attributeFilter: ['class'] })`);
await press(card(phone, 'build'), 'For this session');
assert.equal(await move, 'allow_once');
await desktop.locator('.kept', { hasText: /approved elsewhere.*Your denial did not count/ }).waitFor();
await press(desktop, 'Dismiss');
await desktop.reload();
const hurried = await files('--approval-timeout', '8s');
const expired = hurried.call('write_file', { path: 'slow.txt', content: '' });
await press(card(desktop, 'slow.txt'), 'Give a reason');
await desktop.keyboard.type('half a thou');
await expired;
assert.equal(await desktop.locator('.kept', { hasText: 'expired' }).getByLabel('Reason').inputValue(), 'half a thou');
assert.equal(await desktop.evaluate('document.activeElement.tagName'), 'INPUT');
await press(desktop, 'Dismiss');
await hurried.close();
console.log('ok: a denial that lost says so, and an expired card keeps what was typed');

hub.kill('SIGSTOP');
await desktop.getByText('it does not reply').waitFor();
hub.kill('SIGCONT');
await desktop.locator('#offline').waitFor({ state: 'hidden' });
hub.kill('SIGKILL');
await press(card(desktop, 'edit_file'), 'Deny');
await desktop.getByText('may not have arrived').waitFor();
await serve(port);
await desktop.getByText('may not have arrived').waitFor({ state: 'hidden' });
await press(card(desktop, 'edit_file'), 'Deny');
await edit;
console.log('ok: a suspended hub shows, and a card forgets that the hub was away');

const requested = server.call('request_permissions', { reason: 'To build', permissions: { network: { hosts: ['docs.example.test'] } } });
await press(card(desktop, 'docs.example.test'), 'For this session');
await requested;
await phone.locator('#offline').waitFor({ state: 'hidden' });
await Promise.all([visit(desktop, 'Sessions'), visit(phone, 'Sessions')]);
const sessionOn = (page) => page.locator('#view .card', { hasText: 'fix-login' });
await sessionOn(desktop).getByText('Bash: mv').waitFor();
await desktop.locator('.grant', { hasText: /docs.example.test.*Requested by the model/ }).waitFor();
await sessionOn(phone).getByLabel('Mode').selectOption('bypassPermissions');
await sessionOn(phone).getByText('Everything passes unasked').waitFor();
await press(sessionOn(phone), 'Change mode');
await isAccessible(phone);
await press(phone, 'Bypass permissions');
await sessionOn(desktop).locator('.tag', { hasText: 'bypassPermissions' }).waitFor();
writeFileSync(POLICY, 'version = 1\nalow = []\n');
await sessionOn(desktop).getByText('the last good one is in force').waitFor();
await Promise.all([desktop, phone].map(isAccessible));
await picture(desktop, 'sessions');
await press(desktop.locator('.grant', { hasText: 'Requested' }), 'Revoke');
await press(desktop, 'Revoke it');
await desktop.locator('.grant', { hasText: 'Requested' }).waitFor({ state: 'detached' });
coder.kill('SIGSTOP');
await desktop.getByText('It may be suspended').waitFor();
coder.kill('SIGCONT');
console.log('ok: sessions follow their mode, grants, policy and proxy');

const second = await tab(desktop.context(), `${url}#token=stale`);
await second.getByText('You stay signed in').waitFor();
await second.evaluate(`Object.defineProperty(document, 'hidden', { value: true });
  window.Notification = class { static permission = 'granted'; constructor(title) { document.body.dataset.announced = title; } }; 0`);
server.call('write_file', { path: 'news.txt', content: '' }).catch(() => {});
await second.locator('body[data-announced="desktop-client asks to use mcp__files__write_file"]').waitFor();
await press(second, 'Sign out');
await button(desktop, 'Sign in').waitFor();
console.log('ok: a stale link changes nothing, a hidden tab announces, and signing out reaches every tab');
await finish();
