// An ACP agent that asks about the tool call in each prompt, and ends the turn with the answer that it got.
import { createInterface } from 'node:readline';

const send = (message) => console.log(JSON.stringify({ jsonrpc: '2.0', ...message }));
const options = ['allow_once', 'reject_once'].map((kind) => ({ optionId: kind, name: kind, kind }));

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params, result } = JSON.parse(line);
  if (method === 'initialize') send({ id, result: { protocolVersion: 1 } });
  if (method === 'session/new') send({ id, result: { sessionId: 'fix-login' } });
  if (method === 'session/prompt') {
    const toolCall = { toolCallId: `call-${id}`, title: 'A call', ...JSON.parse(params.prompt[0].text) };
    send({ id, method: 'session/request_permission', params: { sessionId: params.sessionId, toolCall, options } });
  }
  if (result) send({ id, result: { stopReason: 'end_turn', _meta: { heard: result.outcome.optionId } } });
}
