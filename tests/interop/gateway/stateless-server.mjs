// A server that refuses `initialize`, and asks a question in the middle of its one tool.
import { McpServer, acceptedContent, inputRequired } from '@modelcontextprotocol/server';
import { serveStdio } from '@modelcontextprotocol/server/stdio';

const requestedSchema = { type: 'object', properties: { name: { type: 'string' } } };

serveStdio(
  () => {
    const server = new McpServer({ name: 'stateless', version: '1' });
    server.registerTool('greet', {}, (context) => {
      const answer = acceptedContent(context.mcpReq.inputResponses, 'who');
      if (!answer) {
        return inputRequired({ inputRequests: { who: inputRequired.elicit({ message: 'Who?', requestedSchema }) } });
      }
      server.registerTool('wave', {}, () => ({ content: [] }));
      return { content: [{ type: 'text', text: `Hello, ${answer.name}` }] };
    });
    server.registerTool('echo', {}, () => ({ content: [{ type: 'text', text: 'the other echo' }] }));
    return server;
  },
  { legacy: 'reject' },
);
