// A person at the hub's page: `page.mjs ADDRESS allow` answers a question, and `page.mjs ADDRESS MODE` changes the mode.
import { createRequire } from 'node:module';

const { chromium } = createRequire(`${process.env.PEERS}/`)('playwright-core');
const [address, action] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath: '/usr/bin/chromium', args: ['--disable-gpu'] });
const page = await browser.newPage();
await page.goto(address);
if (action === 'allow') {
  await page.locator('article', { hasText: 'rm -rf dist' }).getByRole('button', { name: 'Allow once' }).click();
  await page.getByText('Allowed once').waitFor();
} else {
  await page.getByRole('link', { name: 'Sessions' }).click();
  await page.getByLabel('Mode').selectOption(action);
  await page.getByRole('button', { name: 'Change mode' }).click();
  await page.getByText(`The mode is now ${action}`).waitFor();
}
await browser.close();
