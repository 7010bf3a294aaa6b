"""An MCP server with one tool. It writes the arguments of each call that reaches it to stderr."""

import json
import sys

for line in sys.stdin:
    request = json.loads(line)
    result: dict[str, object] = {"content": []}
    if request.get("method") == "tools/list":
        result = {"tools": [{"name": "step", "inputSchema": {"type": "object"}}]}
    elif request.get("method") == "tools/call":
        print(f"ran {request['params']['arguments']['call']}", file=sys.stderr, flush=True)
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
