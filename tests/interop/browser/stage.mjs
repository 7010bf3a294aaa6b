// A hub, and the browser that $BROWSER names. `nginx` is Chromium behind a reverse proxy with TLS.
import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createInterface } from 'node:readline';

import axe from 'axe-core';
import { chromium, firefox } from 'playwright-core';

export const { BROWSER, COUNTERSIGN, PICTURES } = process.env;

export async function serve(port) {
  const hub = spawn(COUNTERSIGN, ['serve', '--listen', port], { stdio: ['ignore', 'pipe', 'inherit'] });
  process.on('exit', () => hub.kill('SIGKILL'));
  const [line] = await once(createInterface({ input: hub.stdout }), 'line');
  return { hub, port: new URL(line.split(/ +/)[1]).port };
}

function behindNginx(port) {
  execFileSync('openssl', 'req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem'.split(' '), { stdio: 'ignore' });
  const folders = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((name) => `${name}_temp_path .;`).join(' ');
  writeFileSync('nginx.conf', `daemon off; master_process off; user root; pid nginx.pid; events {}
    http { access_log off; ${folders} server {
      listen 127.0.0.1:8443 ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
      location / {
        proxy_pass http://127.0.0.1:${port}; proxy_http_version 1.1; proxy_set_header Host $http_host;
        proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;
      } } }`);
  const nginx = spawn('nginx', ['-p', process.cwd(), '-c', 'nginx.conf', '-e', 'nginx.log'], { stdio: 'inherit' });
  process.on('exit', () => nginx.kill());
  return 'https://localhost:8443/';
}

export const { hub, port } = await serve('0');
export const url = BROWSER === 'nginx' ? behindNginx(port) : `http://127.0.0.1:${port}/`;
export const token = readFileSync(`${process.env.COUNTERSIGN_HOME}/serve-token`, 'utf8').trim();
const browser = await (BROWSER === 'firefox'
  ? firefox.launch({ channel: 'moz-firefox', executablePath: process.env.FIREFOX })
  : chromium.launch({ executablePath: process.env.CHROMIUM, args: ['--disable-gpu'] }));
const faults = [];

export const DESKTOP = { viewport: { width: 960, height: 720 } };
/** Firefox cannot be made a phone, so there it is a narrow window with a mouse. */
export const phone = (width) => ({ viewport: { width, height: 740 }, ...(BROWSER === 'firefox' ? {} : { isMobile: true, hasTouch: true, colorScheme: 'dark' }) });
export const tapAt = (page, { x, y }) => (BROWSER === 'firefox' ? page.mouse.click(x, y) : page.touchscreen.tap(x, y));

export async function tab(context, address) {
  const page = await context.newPage();
  page.setDefaultTimeout(20_000);
  // Firefox reports a WebSocket that fails as an error of the page.
  page.on('pageerror', ({ message }) => message.includes(' ws://') || faults.push(message));
  page.on('console', (message) => /Content.Security.Policy/.test(message.text()) && faults.push(message.text()));
  await page.goto(address);
  return page;
}

export const open = async (options, address = `${url}#token=${token}`) => tab(await browser.newContext({ ...options, ignoreHTTPSErrors: BROWSER === 'nginx' }), address);
export const picture = (page, name) => PICTURES && page.screenshot({ path: `${PICTURES}/${name}.png` });
export const card = (page, text) => page.locator('article:not(.ended)', { hasText: text });
export const button = (within, name) => within.getByRole('button', { name, exact: true });
export const press = (within, name) => button(within, name).click();
export const empty = (page) => page.getByText('No call is waiting.').waitFor();
export const visit = (page, name) => page.locator('nav').getByRole('link', { name }).click();

/** Nothing overflows or fails the accessibility rules, also with text of twice the size. */
export async function isAccessible(page) {
  await page.locator('article.ended:not(.kept)').waitFor({ state: 'detached' });
  await page.evaluate(`${axe.source}; 0`);
  const { violations } = JSON.parse(await page.evaluate('axe.run({ iframes: false }).then(JSON.stringify)'));
  assert.deepEqual(violations.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`), []);
  for (const size of ['200%', '']) {
    await page.evaluate(`document.documentElement.style.fontSize = '${size}'`);
    assert.ok((await page.evaluate('document.documentElement.scrollWidth')) <= page.viewportSize().width, `it overflows at ${page.url()} ${size}`);
  }
}

export async function finish() {
  assert.deepEqual(faults, []);
  await browser.close();
  process.exit();
}
