import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';

import { chromium } from 'playwright-core';

import { SECRET, issuer, restart } from './provider.mjs';

const at = (home) => ({ env: { ...process.env, COUNTERSIGN_HOME: `${process.cwd()}/${home}` } });
const run = async (home, line) => (await promisify(execFile)(process.env.COUNTERSIGN, line.split(' '), at(home))).stdout;
const linesOf = (stream) => createInterface({ input: stream })[Symbol.asyncIterator]();
const passed = (what) => console.log(`ok: ${what}`);

function start(home, line) {
  const child = spawn(process.env.COUNTERSIGN, line.split(' '), at(home));
  process.on('exit', () => child.kill());
  return child;
}

writeFileSync('secret', SECRET);
writeFileSync('worker', 'ci-1 worker-secret');
writeFileSync(
  'policy.toml',
  `version = 1
   [[rule]]
   decision = "ask"
   pattern = "mcp__work__step"
   approvers = ["group:ops"]
   require_fresh_auth = true`,
);
const hub = start(
  'hub',
  `serve --listen 0 --worker-token-file worker --oidc-issuer ${issuer} --oidc-client-id page --oidc-client-secret-file secret ` +
    '--oidc-device-client-id terminal --approver group:ops --approver subject:dev',
);
const url = (await linesOf(hub.stdout).next()).value.split(/ +/)[1];
restart(url, 'RS256');

const worker = start('ci', `mcp --name work --policy policy.toml --hub ${url} --hub-token-file worker -- python3 server.py`);
const responses = linesOf(worker.stdout);
let lastId = 0;
async function request(method, params) {
  worker.stdin.write(`${JSON.stringify({ jsonrpc: '2.0', id: ++lastId, method, params })}\n`);
  return JSON.parse((await responses.next()).value).result;
}
await request('initialize', { protocolVersion: '2025-11-25', capabilities: {} });

/** Makes a call in a later second than any sign-in so far. */
async function call() {
  await sleep(1100);
  return { result: request('tools/call', { name: 'step', arguments: { call: lastId } }) };
}

const args = ['--disable-gpu', '--disable-quic', '--disable-background-networking', '--disable-component-update'];
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args });

async function open(address) {
  const context = await browser.newContext();
  // The provider's own pages name a font on the web.
  await context.route((target) => target.hostname !== '127.0.0.1', (route) => route.abort());
  const page = await context.newPage();
  await page.goto(address);
  return page;
}

const press = (page, name) => page.getByRole('button', { name, exact: true }).click();

async function identify(page, name) {
  await page.locator('[name=login]').fill(name);
  await page.locator('[name=password]').fill('any');
  await press(page, 'Sign-in');
}

async function signIn(name) {
  const page = await open(url);
  await page.getByRole('link', { name: 'Sign in with' }).click();
  await identify(page, name);
  await press(page, 'Continue');
  return page;
}

async function allow(page) {
  await page.getByRole('button', { name: 'Allow once' }).waitFor();
  // The page ignores a press on a card that has only just come.
  await sleep(1000);
  await press(page, 'Allow once');
}

async function signInAtTerminal(name) {
  const login = start('laptop', `approvals login --hub ${url}`);
  const ended = once(login, 'exit');
  const page = await open((await linesOf(login.stderr).next()).value.split(' ')[1]);
  await press(page, 'Continue');
  await identify(page, name);
  await press(page, 'Continue');
  assert.deepEqual(await ended, [0, null]);
}

await (await signIn('guest')).getByText("not one of this hub's approvers").waitFor();
passed('someone whom the provider knows, and the hub does not, is turned away');

const [dev, ops] = [await signIn('dev'), await signIn('ops')];
await ops.getByText('No call is waiting.').waitFor();
assert.equal(ops.url(), url);
const first = await call();
await allow(dev);
await dev.getByText('dev@corp.test is not among them').waitFor();
await allow(ops);
await ops.getByText('is stale').waitFor();
await ops.getByRole('link', { name: 'Sign in again' }).click();
await identify(ops, 'ops');
await allow(ops);
assert.ok(!(await first.result).isError);
passed('on the page, only a named approver with a fresh sign-in allows the call');

await signInAtTerminal('ops');
const second = await call();
let listed = '';
while (!listed) listed = await run('laptop', `approvals list --json --hub ${url}`);
const allowing = `approvals allow ${JSON.parse(listed).request_id} --hub ${url}`;
await assert.rejects(run('laptop', allowing), /is stale/);
restart(url, 'ES256');
await signInAtTerminal('ops');
await run('laptop', allowing);
assert.ok(!(await second.result).isError);
passed('at a terminal too, after the provider has changed its key');

await ops.reload();
await ops.getByText('badly signed').waitFor();
passed('a token of the withdrawn key is refused');

worker.stdin.end();
await once(worker, 'exit');
while (!(await run('hub', 'audit verify').catch(() => false))) await sleep(100);
const records = (await run('hub', 'audit export last')).trim().split('\n').map((line) => JSON.parse(line));
const approvers = records.filter(({ event }) => event === 'approval.approved').map(({ identity }) => [identity.issuer, identity.subject]);
assert.deepEqual(approvers, [[issuer, 'ops'], [issuer, 'ops']]);
await run('hub', 'replay last');
passed('the shipped journal verifies, replays and names who approved');
await browser.close();
process.exit(0);
