// @ts-check
// OpenCode has plugins in place of hooks. This one hands each event to the proxy, whose socket lies beside this file.

/**
 * @typedef {{ tool: string, sessionID: string, callID: string, args?: unknown }} Call
 * @typedef {{ tui: { showToast(toast: { body: object }): Promise<unknown> } }} Client
 * @typedef {{ mcp?: object, permission?: object | string }} Config
 * @typedef {{ type: string, properties: { sessionID?: string, info?: { id: string } } }} BusEvent
 * @typedef {{ type: string, id?: string, text?: string, synthetic?: boolean }} Part
 * @typedef {{ output?: string, content?: object[] }} Result
 * @typedef {{ deny?: string, warning?: string, result?: Result, note?: string }} Answer
 */

// @ts-expect-error The types of Node are not installed.
import { createConnection } from "node:net";

const SOCKET = decodeURIComponent(new URL("hooks", import.meta.url).pathname);
const GONE = "Countersign is not running, so nothing may run. The user must start the agent again.";

/**
 * Rejects unless the proxy answers.
 * @param {string} event
 * @param {object} params
 * @param {(text: string) => void} show
 * @returns {Promise<Answer>}
 */
function send(event, params, show) {
  return new Promise((resolve, reject) => {
    const stream = createConnection(SOCKET).setEncoding("utf8");
    let unread = "";
    stream.on("data", (/** @type {string} */ text) => {
      const lines = text.split("\n");
      lines[0] = unread + lines[0];
      unread = lines.pop() ?? "";
      for (const message of lines.map((line) => JSON.parse(line))) {
        if (message.error) reject(new Error(message.error.message));
        else if (message.result) resolve(message.result.output ?? {});
        else show(message.params.text);
      }
    });
    for (const ending of ["error", "close"]) stream.on(ending, () => reject(new Error(GONE)));
    stream.write(`${JSON.stringify({ jsonrpc: "2.0", id: 1, method: `hook/${event}`, params })}\n`);
  });
}

/** @param {{ directory: string, client: Client }} context */
export const Countersign = async ({ directory, client }) => {
  /** @type {string[]} */
  let servers = [];
  /** @param {string} message */
  const show = (message) => {
    const body = { title: "Countersign", message, variant: "warning", duration: 15000 };
    client.tui.showToast({ body }).catch(() => {});
  };
  /** @type {(event: string, session: string | undefined, more?: object) => Promise<Answer>} */
  const report = async (event, session, more) => {
    const answer = await send(event, { session_id: session, cwd: directory, ...more }, show);
    if (answer.warning) show(answer.warning);
    if (answer.deny) throw new Error(answer.deny);
    return answer;
  };
  /** @type {(call: Call, args: unknown) => object} */
  const describe = ({ tool, callID }, args) => {
    // A name that two servers could have made stays an unknown tool.
    const [server, other] = servers.filter((name) => tool.startsWith(`${name.replace(/[^\w-]/g, "_")}_`));
    const mcp = server && !other ? { server, tool: tool.slice(server.length + 1) } : undefined;
    return { tool_name: tool, tool_use_id: callID, tool_input: args, mcp };
  };

  return {
    // Its default prompts go only once this plugin is known to run. The user's own rules come later, and win.
    config: async (/** @type {Config} */ config) => {
      servers = Object.keys(config.mcp ?? {});
      if (typeof config.permission !== "string") {
        config.permission = { external_directory: "allow", read: "allow", ...config.permission };
      }
    },
    "chat.message": async (/** @type {{ sessionID: string }} */ input, /** @type {{ parts: Part[] }} */ output) => {
      const typed = output.parts.filter((part) => part.type === "text" && !part.synthetic);
      const { note } = await report("turn_start", input.sessionID, { prompt: typed.map((part) => part.text).join("\n") });
      const last = typed.at(-1);
      if (note && last) output.parts.push({ ...last, id: `${last.id}n`, text: note, synthetic: true });
    },
    "tool.execute.before": async (/** @type {Call} */ call, /** @type {{ args: unknown }} */ output) => {
      await report("call", call.sessionID, describe(call, output.args));
    },
    "tool.execute.after": async (/** @type {Call} */ call, /** @type {Result} */ own) => {
      const { result, note } = await report("result", call.sessionID, { ...describe(call, call.args), tool_response: own });
      if (!result) return;
      Object.assign(own, result);
      // An MCP tool's result has content, and any other an output.
      if (own.content) own.content.push({ type: "text", text: note });
      else own.output += `\n\n${note}`;
    },
    event: async (/** @type {{ event: BusEvent }} */ { event: { type, properties } }) => {
      if (type === "session.idle") await report("turn_end", properties.sessionID).catch(() => {});
      if (type === "session.deleted") await report("session_end", properties.info?.id).catch(() => {});
    },
  };
};
