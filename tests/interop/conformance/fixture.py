"""An MCP server of both eras: over stdio, or with `--http` on a free port of loopback, whose URL it prints."""

import base64
import json
import sys
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from features import META, METHODS, Call, Json, RpcError

Send = Callable[[Json], None]
STATELESS = "2026-07-28"
INFO = {"name": "fixture", "version": "1"}
CHANGING = {"listChanged": True}
CAPABILITIES = {
    "tools": CHANGING,
    "prompts": CHANGING,
    "resources": {"subscribe": True},
    "logging": {},
    "completions": {},
}
SESSION_ONLY = ("ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe")
STATUSES = {-32601: 404, -32020: 400, -32021: 400, -32022: 400}

questions: dict[str, Future[Json]] = {}
subscriptions: dict[object, tuple[Json, Send]] = {}


def announce(kind: str) -> None:
    for request, send in list(subscriptions.values()):
        if request["params"]["notifications"].get(f"{kind}ListChanged"):
            tag = {META + "subscriptionId": request["id"]}
            send({"jsonrpc": "2.0", "method": f"notifications/{kind}/list_changed", "params": {"_meta": tag}})


def result_of(method: str, call: Call) -> Json:
    version = call.meta(META + "protocolVersion")
    if version not in (None, STATELESS):
        raise RpcError(-32022, "That version is not served.", {"supported": [STATELESS], "requested": version})
    if method in METHODS:
        return ({"resultType": "complete"} if version else {}) | METHODS[method](call)
    if version and method == "server/discover":
        found = {"supportedVersions": [STATELESS], "capabilities": CAPABILITIES, "_meta": {META + "serverInfo": INFO}}
        return {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} | found
    if not version and method == "initialize":
        return {"protocolVersion": "2025-11-25", "capabilities": CAPABILITIES, "serverInfo": INFO}
    if not version and method in SESSION_ONLY:
        return {}
    raise RpcError(-32601, "There is no such method.")


def handle(message: Json, send: Send, subscription: object) -> None:
    def notify(method: str, params: Json) -> None:
        send({"jsonrpc": "2.0", "method": method, "params": params})

    def ask(method: str, params: Json) -> Json:
        question = str(uuid.uuid4())
        answer = questions[question] = Future()
        send({"jsonrpc": "2.0", "id": question, "method": method, "params": params})
        return answer.result()

    params = message.get("params", {})
    if "method" not in message:
        questions.pop(message["id"]).set_result(message.get("result", {}))
    elif "id" not in message:
        subscriptions.pop(params.get("requestId"), None)
    elif message["method"] == "subscriptions/listen":
        subscriptions[subscription] = (message, send)
        tag = {META + "subscriptionId": message["id"]}
        notify("notifications/subscriptions/acknowledged", {"_meta": tag, "notifications": params["notifications"]})
    else:
        try:
            outcome = {"result": result_of(message["method"], Call(params, notify, ask, announce))}
        except RpcError as failure:
            outcome = {"error": failure.error}
        send({"jsonrpc": "2.0", "id": message["id"]} | outcome)


class Handler(BaseHTTPRequestHandler):
    sessions: set[str] = set()  # noqa: RUF012 - shared by all requests on purpose
    has_begun = False

    def log_message(self, *_: object) -> None:
        pass

    def begin(self, status: int, headers: dict[str, str]) -> None:
        self.has_begun = True
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def header(self, name: str) -> str | None:
        value = self.headers.get(name)
        if value and value.startswith("=?base64?") and value.endswith("?="):
            try:
                return base64.b64decode(value[9:-2], validate=True).decode()
            except ValueError:
                return None
        return value and value.strip()

    def check_stateless(self, message: Json) -> None:
        params = message.get("params", {})
        meta = params.get("_meta", {})
        if META + "protocolVersion" not in meta or META + "clientCapabilities" not in meta:
            raise RpcError(-32602, "The request's _meta is incomplete.")
        mirrored = {
            "MCP-Protocol-Version": meta[META + "protocolVersion"],
            "Mcp-Method": message["method"],
            "Mcp-Name": params.get("name", params.get("uri")),
            "Mcp-Param-Region": params.get("arguments", {}).get("region"),
        }
        if any(value is not None and self.header(name) != value for name, value in mirrored.items()):
            raise RpcError(-32020, "A header differs from the body.")

    def do_GET(self) -> None:
        self.begin(405, {})

    def do_DELETE(self) -> None:
        self.sessions.discard(self.headers["Mcp-Session-Id"])
        self.begin(200, {})

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_stateless = self.headers.get("MCP-Protocol-Version", "2025")[:4] != "2025"
        headers: dict[str, str] = {}

        def send(line: Json, status: int | None = None) -> None:
            if is_stateless and "error" in line and not self.has_begun:
                self.begin(status or STATUSES.get(line["error"]["code"], 200), {"Content-Type": "application/json"})
                self.wfile.write(json.dumps(line).encode())
                return
            if not self.has_begun:
                self.begin(200, headers | {"Content-Type": "text/event-stream"})
            self.wfile.write(f"data: {json.dumps(line)}\n\n".encode())

        if urlsplit("//" + self.headers["Host"]).hostname not in ("localhost", "127.0.0.1"):
            return self.begin(403, {})
        if is_stateless:
            try:
                self.check_stateless(message)
            except RpcError as failure:
                return send({"jsonrpc": "2.0", "id": message.get("id"), "error": failure.error}, 400)
        elif message.get("method") == "initialize":
            headers["Mcp-Session-Id"] = str(uuid.uuid4())
            self.sessions.add(headers["Mcp-Session-Id"])
        elif self.headers["Mcp-Session-Id"] not in self.sessions:
            return self.begin(404 if "Mcp-Session-Id" in self.headers else 400, {})
        handle(message, send, self)
        if self in subscriptions:
            self.rfile.read()
            del subscriptions[self]
        return None if self.has_begun else self.begin(202, {})


def serve_stdio() -> None:
    writing = threading.Lock()

    def send(line: Json) -> None:
        with writing:
            print(json.dumps(line), flush=True)

    for message in map(json.loads, sys.stdin):
        threading.Thread(target=handle, args=(message, send, message.get("id")), daemon=True).start()


if __name__ == "__main__":
    if sys.argv[1:] == ["--http"]:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        print(f"http://127.0.0.1:{server.server_port}/mcp", flush=True)
        server.serve_forever()
    else:
        serve_stdio()
