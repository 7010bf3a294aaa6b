// `approvals watch`, in a tmux server of its own.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

import { COUNTERSIGN, EDIT, agent, files, workspace } from './callers.mjs';

const tmux = (...args) => execFileSync('tmux', ['-u', '-S', 'tmux.socket', '-f', '/dev/null', ...args], { encoding: 'utf8' });
const keys = (...names) => tmux('send-keys', ...names);

async function shown(...texts) {
  for (let tries = 0; ; tries++) {
    const screen = tmux('capture-pane', '-p');
    if (texts.every((text) => screen.includes(text))) return screen;
    assert.ok(tries < 300, `${texts} is not on the screen:\n${screen}`);
    await sleep(50);
  }
}

const picture = (name) => process.env.PICTURES && writeFileSync(`${process.env.PICTURES}/${name}.txt`, tmux('capture-pane', '-p'));

tmux('new-session', '-d', '-x', '100', '-y', '26', 'sh', '-c', '"$0" approvals watch; echo "status $?"; read -r line', COUNTERSIGN);
process.on('exit', () => tmux('kill-server'));
await shown('No call is waiting.');
picture('screen-empty');

mkdirSync(`${workspace}/src`);
writeFileSync(`${workspace}/${EDIT.path}`, EDIT.edits[0].oldText);
const [server, coder] = await Promise.all([files(), agent()]);
const edit = server.call('edit_file', EDIT);
await shown('desktop-client', '-   return session.age < 3600;', 'Always  mcp__files__edit_file', ' risk · ', 'Why ');
const push = coder.shell('npm test && git push --force origin main');
await shown('1 of 2 waiting');
picture('screen');
keys('Down');
await shown('> npm test && git push --force origin main');
keys('n');
assert.equal(await push, 'reject_once');
await shown('1 of 1 waiting');
// A key that comes just after the question has changed is not taken.
await sleep(500);
keys('y');
assert.ok(!(await edit).isError);
assert.match(readFileSync(`${workspace}/${EDIT.path}`, 'utf8'), /MAX_AGE/);
await shown('No call is waiting.', 'Allowed once');
console.log('ok: one key approves or denies, over two proxies');

const denied = server.call('write_file', { path: 'long.txt', content: `${'line\n'.repeat(200)}the end` });
await shown('more lines');
await sleep(500);
keys('y');
await shown('out of sight');
picture('screen-long');
keys('End');
await shown('the end');
keys('r', 'too long', 'Enter');
assert.match((await denied).content[0].text, /too long/);
console.log('ok: a long call is not allowed unread, and a reason reaches the model');

coder.shell('make deploy');
await shown('> make deploy');
coder.kill();
await shown('No call is waiting.');
keys('q');
await shown('status 0');
await server.close();
console.log("ok: a killed proxy's question goes, and the terminal is given back");
