"""A small ACP client (protocol v1 and v2) that records every line in both directions."""

import itertools
import json
import os
import queue
import signal
import subprocess
import threading
import time
from pathlib import Path


class Client:
    """Starts an agent and serves its requests while waiting for answers.

    `answers` holds the replies to the coming permission requests; once it is
    empty they are allowed once. An answer is an option id, an option kind, or:

        "session-cancel"       send session/cancel, then the `cancelled` outcome
        "session-cancel-only"  send session/cancel and leave the request unanswered
        "cancelled"            the `cancelled` outcome, without session/cancel
        "error"                a JSON-RPC error
        "unknown"              an option id that was not offered

    Methods listed in `refused` are answered with an error.
    """

    def __init__(self, argv, env, cwd, stderr, trace):
        self.trace = trace
        self.answers = []
        self.refused = set()
        self.ids = itertools.count()
        self.inbox = queue.Queue()
        self.terminals = {}
        self.env, self.cwd = env, cwd
        self.process = subprocess.Popen(argv, env=env, cwd=cwd, text=True, start_new_session=True,
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            try:
                msg = json.loads(line)
            except ValueError:
                self.trace.append({"from": "agent", "raw": line})
                continue
            self.trace.append({"from": "agent", "msg": msg})
            self.inbox.put(msg)
        self.inbox.put(None)

    def send(self, **fields):
        msg = {"jsonrpc": "2.0", **fields}
        self.trace.append({"from": "client", "msg": msg})
        print(json.dumps(msg), file=self.process.stdin, flush=True)

    def request(self, method, params, timeout=60):
        """Returns the whole response, so that callers see errors too."""
        id_ = next(self.ids)
        self.send(id=id_, method=method, params=params)
        return self.wait(lambda msg: "method" not in msg and msg.get("id") == id_, timeout)

    def wait(self, matches, timeout):
        deadline = time.monotonic() + timeout
        while True:
            try:
                msg = self.inbox.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                raise TimeoutError from None
            if msg is None:
                raise EOFError("the agent closed its output")
            if "method" in msg and "id" in msg:
                self._serve(msg["id"], msg["method"], msg.get("params", {}))
            elif matches(msg):
                return msg

    def drain(self, seconds):
        try:
            self.wait(lambda msg: False, seconds)
        except TimeoutError:
            pass

    def close(self):
        self.process.stdin.close()
        try:
            self.process.wait(20)
        except subprocess.TimeoutExpired:
            pass
        try:
            os.killpg(self.process.pid, signal.SIGKILL)  # the group made for this agent
        except ProcessLookupError:
            pass
        self.process.wait()

    def _serve(self, id_, method, params):
        if method == "session/request_permission":
            return self._permission(id_, params)
        if method in self.refused:
            return self.send(id=id_, error={"code": -32603, "message": "Refused by the client"})
        try:
            result = self._handle(method, params)
        except FileNotFoundError:
            return self.send(id=id_, error={"code": -32002, "message": "Resource not found"})
        if result is None:
            return self.send(id=id_, error={"code": -32601, "message": "Method not found"})
        self.send(id=id_, result=result)

    def _permission(self, id_, params):
        answer = self.answers.pop(0) if self.answers else "allow_once"
        if answer in ("session-cancel", "session-cancel-only"):
            self.send(method="session/cancel", params={"sessionId": params["sessionId"]})
        if answer == "session-cancel-only":
            return
        if answer == "error":
            return self.send(id=id_, error={"code": -32603, "message": "Internal error"})
        offered = [o["optionId"] for key in ("optionId", "kind") for o in params["options"] if o[key] == answer]
        if answer == "unknown":
            offered = ["not-an-option"]
        outcome = {"outcome": "selected", "optionId": offered[0]} if offered else {"outcome": "cancelled"}
        self.send(id=id_, result={"outcome": outcome})

    def _handle(self, method, params):
        if method == "fs/read_text_file":
            return {"content": Path(params["path"]).read_text()}
        if method == "fs/write_text_file":
            Path(params["path"]).write_text(params["content"])
            return {}
        if method == "terminal/create":  # runs to the end before answering
            args = params.get("args")
            done = subprocess.run([params["command"], *args] if args else params["command"], shell=not args,
                                  env=self.env, cwd=params.get("cwd") or self.cwd, text=True, timeout=30, check=False,
                                  stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            name = f"term-{len(self.terminals)}"
            self.terminals[name] = done
            return {"terminalId": name}
        if method == "terminal/output":
            done = self.terminals[params["terminalId"]]
            return {"output": done.stdout, "truncated": False, "exitStatus": {"exitCode": done.returncode}}
        if method == "terminal/wait_for_exit":
            return {"exitCode": self.terminals[params["terminalId"]].returncode}
        if method in ("terminal/kill", "terminal/release"):
            return {}
        if method == "elicitation/create":
            fields = params.get("requestedSchema", {}).get("properties", {})
            return {"action": "accept", "content": {"ok": True} if "ok" in fields else {}}
        return None
