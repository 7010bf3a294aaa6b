"""The far end of the benchmark: an MCP echo server and an ACP agent that streams, in one."""

import json
import sys
from typing import Any

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("echo", "big")]
BIG = "lorem ipsum " * ((1 << 20) // 12)


def send(**fields: object) -> None:
    sys.stdout.buffer.write(json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n")
    sys.stdout.buffer.flush()


def answer(method: str, params: dict[str, Any]) -> object:
    if method == "initialize":
        info = {"name": "echo", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        return {"tools": TOOLS}
    if method == "tools/call":
        return {"content": [{"type": "text", "text": BIG if params["name"] == "big" else params["arguments"]["text"]}]}
    if method == "session/new":
        return {"sessionId": "s"}
    if method == "session/prompt":
        chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "word "}}
        for _ in range(int(params["prompt"][0]["text"])):
            send(method="session/update", params={"sessionId": "s", "update": chunk})
        return {"stopReason": "end_turn"}
    return {}


for line in sys.stdin.buffer:
    message = json.loads(line)
    if "id" in message and "method" in message:
        send(id=message["id"], result=answer(message["method"], message.get("params") or {}))
