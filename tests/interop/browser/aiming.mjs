// A press acts on what was under the pointer when the person aimed, or on nothing.
import assert from 'node:assert/strict';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

import { files, workspace } from './callers.mjs';
import { DESKTOP, button, card, empty, finish, hub, open, phone as phoneOf, port, press, serve, tapAt, visit } from './stage.mjs';

const [desktop, phone] = [await open(DESKTOP), await open(phoneOf(390))];
await Promise.all([desktop, phone].map(empty));
const server = await files();
const write = (path) => server.call('write_file', { path, content: 'text' });
const GRANTS = `${process.env.COUNTERSIGN_HOME}/grants.toml`;

/** The middle of a button, once it is steady. */
async function aimAt(within, name) {
  await button(within, name).click({ trial: true });
  const { x, y, width, height } = await button(within, name).boundingBox();
  return { x: x + width / 2, y: y + height / 2 };
}

/** Presses `place` in the very moment that `condition` first holds, which no command from here would be quick enough for. */
const pressWhen = (page, condition, { x, y }) =>
  page.evaluate(`new Promise((done) => {
    const timer = setInterval(() => {
      if (!(${condition})) return;
      clearInterval(timer);
      const hit = document.elementFromPoint(${x}, ${y});
      hit.dispatchEvent(new MouseEvent('click', { bubbles: true, cancelable: true, detail: 1 }));
      done(hit.textContent);
    }, 10);
  })`);

for (const name of ['Give a reason', 'Edit arguments']) {
  const asked = write('tapped.txt');
  const place = await aimAt(card(phone, 'tapped.txt'), name);
  await tapAt(phone, place);
  await tapAt(phone, place);
  await sleep(300);
  assert.deepEqual([await phone.locator('dialog').count(), await card(phone, 'tapped.txt').count(), existsSync(GRANTS)], [0, 1, false]);
  await press(card(phone, 'tapped.txt'), 'Deny');
  assert.ok((await asked).isError);
  await Promise.all([desktop, phone].map(empty));
}
console.log('ok: a double tap answers nothing');

const names = Array.from({ length: 8 }, (_, index) => `file-${index + 1}.txt`);
const calls = names.map(write);
await button(card(desktop, names[7]), 'Deny').click({ trial: true });
await desktop.evaluate('scrollTo(0, document.body.scrollHeight)');
await sleep(200);
const box = await button(card(desktop, names[6]), 'Allow once').boundingBox();
const late = pressWhen(desktop, 'document.querySelectorAll("article").length === 7', { x: box.x + 20, y: box.y + box.height / 2 });
await press(card(desktop, names[7]), 'Deny');
assert.equal(await late, 'Allow once');
await desktop.getByText('nothing was done').waitFor();
assert.equal(await desktop.evaluate('document.activeElement.tagName'), 'ARTICLE');
console.log('ok: a list that scrolls back under the pointer runs nothing, and the focus stays in it');

hub.kill('SIGKILL');
await phone.getByText('The hub cannot be reached').waitFor();
const underBanner = pressWhen(phone, 'document.getElementById("offline").hidden', await aimAt(card(phone, names[0]), 'Allow once'));
await serve(port);
assert.equal(await underBanner, 'Always');
await sleep(300);
assert.equal(await phone.locator('dialog').count(), 0);
console.log('ok: nor does a tap as the banner goes');

await desktop.locator('#offline').waitFor({ state: 'hidden' });
await press(card(desktop, names[0]), 'Always');
await press(desktop, 'Cancel');
await press(desktop, 'Deny all');
await press(desktop, 'Deny them');
assert.ok((await Promise.all(calls)).every(({ isError }) => isError));
await desktop.getByText('Denied 7 of 7 calls').waitFor();
assert.ok(!existsSync(GRANTS) && !names.some((name) => existsSync(`${workspace}/${name}`)));
console.log('ok: "Always" takes a confirmation, and a group is denied at once');

writeFileSync(GRANTS, `version = 1\n${['one', 'two', 'six'].map((name) => `[[grant]]\nrule = "Bash(${name})"\n`).join('')}`);
await visit(desktop, 'Grants');
const { x, y } = await aimAt(desktop.locator('.grant').first(), 'Revoke');
await desktop.mouse.dblclick(x, y);
await button(desktop, 'Revoke it').dblclick();
await desktop.getByText('Revoked Bash(one)').waitFor();
assert.equal(readFileSync(GRANTS, 'utf8').split('[[grant]]').length - 1, 2);
console.log('ok: a double click revokes one rule');
await finish();
