"""A scripted stand-in for a model API. Standard library only, loopback only.

Dialects, chosen by request path:

    .../messages            Anthropic Messages
    .../responses           OpenAI Responses
    .../chat/completions    OpenAI Chat Completions
    ...generateContent      Gemini

POST /script takes a JSON list of tool calls and replaces the queue:

    [{"name": "Bash", "input": {"command": "ls"}}]

A model request that offers the tool at the head of the queue is answered with
that call. Any other request (titles, summaries, the end of a turn) is answered
with the text "done". Optional keys of a call:

    "when"       the offered tool to wait for, if it is not "name"
    "namespace"  Responses only: the tool's namespace
    "in_pieces"  Chat Completions only: stream the arguments a few characters at a time, as real models do
    "input"      a string instead of an object makes a Responses custom tool call

GET /page is a small page for web-fetch tools.

Usage: mock_model.py [PORT [REQUEST_LOG]]
"""

import itertools
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TEXT = "done"


def offered_tools(body):
    """Every tool name in a request, whatever the dialect."""
    names = set()

    def walk(node):
        if isinstance(node, list):
            for item in node:
                walk(item)
        elif isinstance(node, dict):
            if "name" in node:
                names.add(node["name"])
            for key in ("function", "functionDeclarations", "tools"):
                walk(node.get(key))

    walk(body.get("tools"))
    walk([i.get("tools") for i in body.get("input", []) if isinstance(i, dict)])
    return names


def anthropic(body, call, n):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{n}", "type": "message", "role": "assistant",
               "model": body.get("model"), "content": [], "usage": usage}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{n}", "name": call["name"], "input": call["input"]}
        start = {**block, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call["input"])}
    else:
        block = {"type": "text", "text": TEXT}
        start = {**block, "text": ""}
        delta = {"type": "text_delta", "text": TEXT}
    stop = "tool_use" if call else "end_turn"
    if not body.get("stream"):
        return {**message, "content": [block], "stop_reason": stop}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": start},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def responses(body, call, n):
    if not call:
        item = {"type": "message", "id": f"msg_{n}", "role": "assistant",
                "content": [{"type": "output_text", "text": TEXT}]}
    else:
        item = {"id": f"item_{n}", "call_id": f"call_{n}", "name": call["name"]}
        if isinstance(call["input"], str):
            item.update(type="custom_tool_call", input=call["input"])
        else:
            item.update(type="function_call", arguments=json.dumps(call["input"]))
        if "namespace" in call:
            item["namespace"] = call["namespace"]
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    return [
        {"type": "response.created", "response": {"id": f"resp_{n}"}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{n}", "usage": usage}},
    ]


def chat(body, call, n):
    message = {"role": "assistant", "content": None if call else TEXT}
    if call:
        function = {"name": call["name"], "arguments": json.dumps(call["input"])}
        message["tool_calls"] = [{"index": 0, "id": f"call_{n}", "type": "function", "function": function}]
    stop = "tool_calls" if call else "stop"
    head = {"id": f"chat_{n}", "created": 0, "model": body.get("model")}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    if not body.get("stream"):
        return {**head, "object": "chat.completion", "usage": usage,
                "choices": [{"index": 0, "message": message, "finish_reason": stop}]}
    head["object"] = "chat.completion.chunk"
    deltas = [message]
    if call and call.get("in_pieces"):
        text, function["arguments"] = function["arguments"], ""
        pieces = (text[start:start + 16] for start in range(0, len(text), 16))
        deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": piece}}]} for piece in pieces]
    return [
        *({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas),
        {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": stop}], "usage": usage},
        "[DONE]",
    ]


def gemini(body, call, n):
    part = {"functionCall": {"name": call["name"], "args": call["input"]}} if call else {"text": TEXT}
    return {
        "candidates": [{"index": 0, "finishReason": "STOP", "content": {"role": "model", "parts": [part]}}],
        "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2},
    }


ROUTES = {
    "/messages": anthropic,
    "/responses": responses,
    "/chat/completions": chat,
    ":generateContent": gemini,
    ":streamGenerateContent": lambda *args: [gemini(*args)],
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.record({"get": self.path})
        if self.path.startswith("/page"):
            self.reply(200, "text/html", "<html><body>hello from the mock</body></html>")
        else:
            self.reply(404, "application/json", "{}")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        path = self.path.split("?")[0]
        if path == "/script":
            self.server.queue = body
            return self.reply(200, "application/json", "{}")
        if path.endswith(("/count_tokens", ":countTokens")):
            return self.reply(200, "application/json", '{"input_tokens":1,"totalTokens":1}')
        dialect = next((f for suffix, f in ROUTES.items() if path.endswith(suffix)), None)
        if dialect is None:
            return self.reply(404, "application/json", "{}")
        call = self.server.next_call(body)
        self.server.record({"post": self.path, "call": call, "body": body})
        answer = dialect(body, call, next(self.server.counter))
        if isinstance(answer, dict):
            return self.reply(200, "application/json", json.dumps(answer))
        self.reply(200, "text/event-stream", "".join(map(sse, answer)))

    def reply(self, status, content_type, text):
        data = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


def sse(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


class MockModel(ThreadingHTTPServer):
    def __init__(self, port, log_path=None):
        super().__init__(("127.0.0.1", port), Handler)
        self.queue = []
        self.counter = itertools.count(1)
        self.lock = threading.Lock()
        self.log_path = log_path
        self.on_call = lambda: None
        self.offered = set()
        self.requests = []

    def has_heard(self, text):
        return any(text in request for request in reversed(self.requests))

    def next_call(self, body):
        with self.lock:
            offered = offered_tools(body)
            self.offered |= offered
            self.requests.append(json.dumps(body))
            if self.queue and self.queue[0].get("when", self.queue[0]["name"]) in offered:
                self.on_call()
                return self.queue.pop(0)
        return None

    def record(self, entry):
        if self.log_path:
            with self.lock, open(self.log_path, "a") as log:
                print(json.dumps(entry), file=log)


if __name__ == "__main__":
    MockModel(int(sys.argv[1]) if len(sys.argv) > 1 else 8900, *sys.argv[2:3]).serve_forever()
