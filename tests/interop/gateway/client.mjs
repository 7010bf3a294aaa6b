import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { pathToFileURL } from 'node:url';

import { Client } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';

const era = process.argv[2];
const { COUNTERSIGN, PEERS, PATH } = process.env;
const home = fs.realpathSync(fs.mkdtempSync(path.join(import.meta.dirname, era)));
const project = path.join(home, 'project');
const env = { PATH, PEERS, HOME: home, COUNTERSIGN_HOME: path.join(home, 'state') };

function write(name, text) {
  const file = path.join(home, name);
  fs.mkdirSync(path.dirname(file), { recursive: true });
  fs.writeFileSync(file, text);
  return file;
}

const official = (name) => ({
  command: 'node',
  args: [`\${PEERS}/node_modules/@modelcontextprotocol/server-${name}/dist/index.js`],
});
const mcpServers = {
  // With no folder among its arguments, it has only the client's roots.
  files: official('filesystem'),
  memory: { ...official('memory'), env: { MEMORY_FILE_PATH: '${workspaceFolder}/memory.jsonl' } },
  broken: { command: 'sh', args: ['-c', 'exit 3'] },
  everything: official('everything'),
  stateless: { command: 'node', args: [path.join(import.meta.dirname, 'stateless-server.mjs')] },
};
write('project/notes.txt', 'a note');
write('project/.env', 'KEY=1');
write(
  'state/policy.toml',
  `version = 1
  collisions = "prefix"
  allow = ["mcp__files__read_*", "mcp__files__list_*", "mcp__memory", "mcp__everything", "mcp__stateless"]
  deny = ["Read(.env)", "mcp__everything__get-env"]`,
);

const client = new Client(
  { name: 'interop', version: '1' },
  {
    capabilities: { elicitation: { form: {} }, sampling: {}, roots: {} },
    versionNegotiation: { mode: era === 'modern' ? { pin: '2026-07-28' } : 'legacy' },
  },
);
const approvals = [];
const heard = new Set();
client.setRequestHandler('roots/list', () => ({ roots: [{ uri: pathToFileURL(project).href }] }));
client.setRequestHandler('sampling/createMessage', () => ({
  role: 'assistant',
  model: 'scripted',
  content: { type: 'text', text: 'a sample' },
}));
client.setRequestHandler('elicitation/create', ({ params }) => {
  if (!params.requestedSchema.properties.decision) return { action: 'accept', content: { name: 'Ada' } };
  approvals.push(params.message);
  return { action: 'accept', content: { decision: 'allow_once' } };
});
for (const method of ['notifications/resources/updated', 'notifications/tools/list_changed']) {
  client.setNotificationHandler(method, () => heard.add(method));
}

const call = async (name, args = {}, options = {}) => JSON.stringify(await client.callTool({ name, arguments: args }, options));
const toolNames = async () => (await client.listTools()).tools.map((tool) => tool.name);

async function eventually(what, probe) {
  for (const deadline = Date.now() + 20_000; !(await probe()); ) {
    assert.ok(Date.now() < deadline, `gave up waiting for ${what}`);
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
}

const checks = {
  async 'tools are merged, prefixed and hidden'() {
    const wanted = ['read_text_file', 'read_graph', 'echo', 'trigger-sampling-request', 'greet', 'stateless__echo'];
    await eventually('every server', async () => {
      const names = await toolNames();
      return wanted.every((name) => names.includes(name));
    });
    assert.ok(!(await toolNames()).includes('get-env'));
    assert.match(await call('echo', { message: 'hi' }), /Echo: hi/);
    assert.match(await call('stateless__echo'), /the other echo/);
  },
  async 'the filesystem server gets the roots, and the policy holds'() {
    await eventually('the roots', async () => (await call('list_allowed_directories')).includes(project));
    assert.match(await call('read_text_file', { path: path.join(project, 'notes.txt') }), /a note/);
    assert.match(await call('read_text_file', { path: path.join(project, '.env') }), /PermissionDenied/);
    await call('write_file', { path: path.join(project, 'new.txt'), content: 'written' });
    assert.equal(fs.readFileSync(path.join(project, 'new.txt'), 'utf8'), 'written');
    assert.equal(approvals.length, 1);
    assert.match(approvals[0], /write_file/);
  },
  async 'the memory server remembers'() {
    await call('create_entities', { entities: [{ name: 'Tern', entityType: 'bird', observations: [] }] });
    assert.match(await call('read_graph'), /Tern/);
    assert.ok(fs.existsSync(path.join(project, 'memory.jsonl')));
  },
  async 'servers of both eras ask the client'() {
    assert.match(await call('trigger-sampling-request', { prompt: 'x' }), /a sample/);
    assert.match(await call('trigger-elicitation-request'), /Ada/);
    if (era === 'modern') await client.listen({ toolsListChanged: true });
    heard.clear();
    assert.match(await call('greet'), /Hello, Ada/);
    await eventually('the new tool', () => heard.has('notifications/tools/list_changed'));
    assert.ok((await toolNames()).includes('wave'));
  },
  async 'progress arrives and a call can be cancelled'() {
    const abort = new AbortController();
    const options = { signal: abort.signal, onprogress: () => abort.abort('seen') };
    await assert.rejects(call('trigger-long-running-operation', { duration: 2, steps: 20 }, options), /seen/);
  },
  async 'prompts and completions are routed'() {
    assert.ok((await client.listPrompts()).prompts.some((prompt) => prompt.name === 'simple-prompt'));
    assert.ok((await client.getPrompt({ name: 'simple-prompt' })).messages.length);
    const ref = { type: 'ref/prompt', name: 'completable-prompt' };
    const { completion } = await client.complete({ ref, argument: { name: 'department', value: 'E' } });
    assert.deepEqual(completion.values, ['Engineering']);
  },
  async 'resources are read and watched'() {
    const { resources } = await client.listResources();
    for (const { uri } of [...resources, { uri: 'demo://resource/dynamic/text/3' }]) {
      assert.equal((await client.readResource({ uri })).contents[0].uri, uri);
    }
    const { uri } = resources.find((resource) => resource.uri.startsWith('demo:'));
    await (era === 'modern' ? client.listen({ resourceSubscriptions: [uri] }) : client.subscribeResource({ uri }));
    await call('toggle-subscriber-updates');
    await eventually('an update', () => heard.has('notifications/resources/updated'));
    await call('toggle-subscriber-updates');
  },
};

const args = ['mcp', '--servers', write('mcp.json', JSON.stringify({ mcpServers }))];
await client.connect(new StdioClientTransport({ command: COUNTERSIGN, args, env, cwd: project }));
try {
  assert.equal(client.getProtocolEra(), era);
  for (const [name, check] of Object.entries(checks)) {
    await check();
    console.log(`ok ${era}: ${name}`);
  }
} finally {
  await client.close();
}
execFileSync(COUNTERSIGN, ['replay', 'last'], { env, stdio: 'inherit' });
console.log(`ok ${era}: the journal replays`);
