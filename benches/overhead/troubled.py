"""Far ends for the endurance run. Usage: troubled.py stuck|pages|huge|agent|http"""

import json
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

ROLE = sys.argv[1]
OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "allow_always", "reject_once")]


def send(**fields: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


def answer(method: str, params: dict[str, Any]) -> object:
    if method == "initialize":
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {"listChanged": True}}}
    if method == "tools/list" and ROLE == "pages":
        page = int(params.get("cursor", 0))
        tools = [{"name": f"t{page}_{own}", "description": "word " * 200, "inputSchema": {}} for own in range(50)]
        return {"tools": tools, "nextCursor": str(page + 1)}
    if method == "tools/list":
        return {"tools": [{"name": ROLE, "inputSchema": {"type": "object"}}]}
    if method == "tools/call":
        return {"content": [{"type": "text", "text": "word abc" * (1 << 20 if ROLE == "huge" else 1)}]}
    return {"sessionId": params["cwd"] + "#" + uuid.uuid4().hex} if method == "session/new" else {}


def serve_stdio() -> None:
    """A prompt is a command to ask about, and its turn ends with the option that was picked."""
    for message in map(json.loads, sys.stdin):
        number, method, params = message.get("id"), message.get("method"), message.get("params") or {}
        if method == "session/prompt":
            call = {"toolCallId": f"c{number}", "kind": "execute", "rawInput": {"command": params["prompt"][0]["text"]}}
            question = {"sessionId": params["sessionId"], "toolCall": call, "options": OPTIONS}
            send(id=json.dumps(number), method="session/request_permission", params=question)
        elif method is None:
            send(id=json.loads(number), result={"stopReason": "end_turn", **message["result"]["outcome"]})
        elif number is not None:
            send(id=number, result=answer(method, params))
        if ROLE == "stuck" and method == "tools/list":
            time.sleep(600)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response_only(200 if "id" in message else 202)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        if "id" in message:
            result = answer(message["method"], message.get("params") or {})
            self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode())

    def do_GET(self) -> None:
        self.send_response_only(405)
        self.end_headers()


if ROLE == "http":
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
else:
    serve_stdio()
