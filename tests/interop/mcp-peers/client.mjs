// The official TypeScript client. Usage: node client.mjs FOLDER

import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { Client } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';

const { COUNTERSIGN, PEERS, STATELESS_SERVER } = process.env;
const npmServer = (name) => ['node', `${PEERS}/node_modules/@modelcontextprotocol/server-${name}/dist/index.js`];

async function connect(cwd, rules, server, answers, mode) {
  const options = { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode } };
  const client = new Client({ name: 'interop', version: '1' }, options);
  client.setRequestHandler('elicitation/create', async (question) => {
    assert.match(question.params.message, /write_file/);
    return { action: 'accept', content: { decision: answers.shift() } };
  });
  const args = ['mcp', '--name', 'srv', ...rules, '--', ...server];
  await client.connect(new StdioClientTransport({ command: COUNTERSIGN, args, cwd, env: process.env }));
  return client;
}

async function files(folder, server, mode) {
  fs.mkdirSync(folder, { recursive: true });
  fs.writeFileSync(path.join(folder, 'notes.txt'), 'alpha');
  const answers = ['deny', 'allow_once'];
  const client = await connect(folder, ['--allow=mcp__srv__read_*', '--deny=Edit(*.key)'], server, answers, mode);
  const read = await client.callTool({ name: 'read_text_file', arguments: { path: path.join(folder, 'notes.txt') } });
  assert.equal(read.content[0].text, 'alpha');
  for (const [name, isWritten] of [['id.key', false], ['refused.txt', false], ['approved.txt', true]]) {
    const result = await client.callTool({ name: 'write_file', arguments: { path: path.join(folder, name), content: 'x' } });
    assert.deepEqual([fs.existsSync(path.join(folder, name)), !result.isError], [isWritten, isWritten]);
  }
  assert.deepEqual(answers, []);
  await client.close();
}

async function everything(folder) {
  const client = await connect(folder, ['--allow=mcp__srv'], npmServer('everything'), [], 'legacy');
  const steps = [];
  const call = { name: 'trigger-long-running-operation', arguments: { duration: 0.6, steps: 3 } };
  await client.callTool(call, { onprogress: ({ progress }) => steps.push(progress) });
  assert.deepEqual(steps.slice(0, 2), [1, 2]);
  const [resource] = (await client.listResources()).resources;
  assert.ok((await client.readResource({ uri: resource.uri })).contents.length);
  assert.ok((await client.getPrompt({ name: 'simple-prompt' })).messages.length);
  await client.close();
}

const root = process.argv[2];
await files(path.join(root, 'handshake'), npmServer('filesystem').concat('.'), 'legacy');
await files(path.join(root, 'stateless'), [`${PEERS}/venv/bin/python`, STATELESS_SERVER], { pin: '2026-07-28' });
await everything(root);
console.log('The TypeScript client works.');
