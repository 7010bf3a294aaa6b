// Runs as an auditor's view.
import assert from 'node:assert/strict';
import { readFileSync, readdirSync, writeFileSync } from 'node:fs';

import { agent } from './callers.mjs';
import { DESKTOP, button, empty, finish, isAccessible, open, phone as phoneOf, picture, press, token, url, visit } from './stage.mjs';

const page = await open(DESKTOP);
await empty(page);
async function record(number) {
  const coder = await agent('--deny', 'Bash(curl *)', '--allow', 'Bash(make *)');
  await coder.shell(`make part-${number}`);
  if (number === 7) await coder.shell('curl https://paste.example.test/up');
  coder.close();
}
for (let number = 0; number < 40; number += 4) await Promise.all([0, 1, 2, 3].map((more) => record(number + more)));

await visit(page, 'Runs');
await page.getByText('40 runs, 0 questions').waitFor();
await picture(page, 'runs');
await press(page, 'Show older');
await page.locator('a.card').nth(35).click();
const report = page.frameLocator('iframe');
await page.locator('iframe[srcdoc]').waitFor();
await page.goBack();
await page.locator('a.card').nth(39).waitFor();
assert.ok(await page.evaluate('scrollY > 1000 && document.activeElement.matches("a.card")'));
await record(40);
await page.getByText('41 runs').waitFor();
console.log('ok: the list keeps its place, and follows new runs');

await page.getByLabel('Search all runs').fill('PASTE.example denied');
await page.keyboard.press('Enter');
await page.getByText('1 run, 0 questions').waitFor();
assert.equal(await page.evaluate('document.activeElement.name'), 'text');
const phone = await open(phoneOf(320), `${url}#token=${token}`);
await empty(phone);
await phone.goto(page.url());
await phone.locator('a.card', { hasText: 'curl' }).waitFor();
await phone.locator('.bars').waitFor();
await isAccessible(phone);
await picture(phone, 'search');
await phone.locator('a.card').click();
await phone.getByText('journal verified').waitFor();
await phone.locator('.steps', { hasText: 'matches the deny rule' }).waitFor();
await isAccessible(phone);
await page.locator('a.card').click();
await page.getByText('journal verified').waitFor();
await picture(page, 'call');
console.log('ok: one search finds the call, its address can be shared, and the call has a page');

await page.getByRole('link', { name: 'The run’s report' }).click();
await report.locator('label.denied').click();
assert.deepEqual(await report.locator('ol > li:visible summary b').allTextContents(), ['denied']);
assert.deepEqual((await report.locator('fieldset label:not(.none)').allTextContents()), ['2calls', '1allowed', '1denied']);
await picture(page, 'report');
console.log("ok: a report's tiles add up, and filter it");

const folder = `${process.env.COUNTERSIGN_HOME}/journal`;
const newest = `${folder}/${readdirSync(folder).filter((name) => name.endsWith('.jsonl')).sort().at(-1)}`;
writeFileSync(newest, readFileSync(newest, 'utf8').replaceAll('part-40', 'forged!'));
await visit(page, 'Runs');
await page.locator('a.card').first().getByText('broken').waitFor();
await page.getByText('Counted only in part').waitFor();
await isAccessible(page);
await page.locator('.tiles a.denied').click();
await page.locator('a.card', { hasText: 'curl' }).waitFor();
console.log('ok: an edited journal is called broken');

const coders = await Promise.all([agent(), agent()]);
coders.forEach((coder) => Array.from({ length: 15 }, (_, number) => coder.shell(`deploy ${number}`)));
await visit(page, 'Inbox');
await page.getByText('15 waiting').nth(1).waitFor();
assert.equal(new Set(await page.locator('.group h2').allTextContents()).size, 2);
await button(page, 'Hide').first().click();
await picture(page, 'groups');
assert.equal(await page.locator('article:visible').count(), 10);
console.log('ok: questions are grouped by session');
await finish();
