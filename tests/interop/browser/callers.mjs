// Proxies whose clients cannot show a question.
import { spawn } from 'node:child_process';
import { mkdirSync } from 'node:fs';
import { resolve } from 'node:path';
import { createInterface } from 'node:readline';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';

// Each proxy that is started is ended at the exit.
process.setMaxListeners(0);
export const { COUNTERSIGN, PEERS } = process.env;
export const workspace = resolve('shop');
mkdirSync(workspace, { recursive: true });

/** The official client, in front of the official filesystem server. */
export async function files(...options) {
  const server = [`${PEERS}/node_modules/.bin/mcp-server-filesystem`, workspace];
  const args = ['mcp', '--name', 'files', '--deny', 'Read(.env)', ...options, '--', ...server];
  const client = new Client({ name: 'desktop-client', version: '1' });
  await client.connect(new StdioClientTransport({ command: COUNTERSIGN, args, cwd: workspace, env: process.env, stderr: 'ignore' }));
  return { call: (name, input) => client.callTool({ name, arguments: input }), close: () => client.close() };
}

/** An orchestrator and the scripted agent. `shell` gives the answer that the agent heard. */
export async function agent(...options) {
  const args = ['acp', ...options, '--approvals', 'inbox', '--ask', 'Bash(git push *)', '--', 'node', resolve('agent.mjs')];
  const proxy = spawn(COUNTERSIGN, args, { cwd: workspace, stdio: ['pipe', 'pipe', 'ignore'] });
  const open = [];
  createInterface({ input: proxy.stdout }).on('line', (line) => {
    const { id, result } = JSON.parse(line);
    open[id]?.(result);
  });
  const request = (method, params) =>
    new Promise((done) => proxy.stdin.write(`${JSON.stringify({ jsonrpc: '2.0', id: open.push(done) - 1, method, params })}\n`));
  await request('initialize', { protocolVersion: 1 });
  const { sessionId } = await request('session/new', { cwd: workspace, mcpServers: [] });
  const shell = async (command) => {
    const text = JSON.stringify({ kind: 'execute', rawInput: { command } });
    return (await request('session/prompt', { sessionId, prompt: [{ type: 'text', text }] }))?._meta.heard;
  };
  process.on('exit', () => proxy.kill('SIGKILL'));
  return { shell, request, close: () => proxy.stdin.end(), kill: (signal = 'SIGKILL') => proxy.kill(signal) };
}

export const EDIT = {
  path: 'src/session.ts',
  edits: [
    {
      oldText: 'export function isFresh(session: Session) {\n  return session.age < 3600;\n}',
      newText: 'export function isFresh(session: Session) {\n  return !session.revoked && session.age < MAX_AGE;\n}',
    },
  ],
};
