"""A client of a proxy in front of the echo server or agent, over stdio or HTTP."""

import contextlib
import http.client
import itertools
import json
import os
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

ECHO = [sys.executable, str(Path(__file__).resolve().parent / "echo.py")]
TROUBLED = [sys.executable, str(Path(__file__).resolve().parent / "troubled.py")]
VERSION = "2025-11-25"


class Link:
    def __init__(self, argv: list[str], home: str) -> None:
        env = {"PATH": os.environ["PATH"], "HOME": home, "COUNTERSIGN_HOME": f"{home}/state"}
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        self.process = subprocess.Popen(argv, 1 << 16, stdin=pipe, stdout=pipe, stderr=nowhere, env=env, cwd=home)
        assert self.process.stdin and self.process.stdout
        self.input, self.output, self.ids = self.process.stdin, self.process.stdout, itertools.count()

    def write(self, **fields: object) -> None:
        self.input.write(json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n")
        self.input.flush()

    def send(self, method: str, **params: object) -> None:
        self.write(id=next(self.ids), method=method, params=params)

    def pour(self, lines: Iterable[bytes]) -> threading.Thread:
        """Writes without waiting for any response."""

        def write() -> None:
            self.input.writelines(lines)
            self.input.flush()

        writer = threading.Thread(target=write, daemon=True)
        writer.start()
        return writer

    def response(self) -> Any:
        while "id" not in (message := json.loads(self.output.readline())):
            pass
        return message

    def await_result(self) -> None:
        """A refusal is not a measurement."""
        message = self.response()
        assert "result" in message and not message["result"].get("isError"), message

    def request(self, method: str, **params: object) -> None:
        self.send(method, **params)
        self.await_result()

    def call(self, name: str = "echo") -> None:
        self.request("tools/call", name=name, arguments={"text": "hello"})

    def pipelined(self, count: int = 1000, window: int = 16) -> None:
        for number in range(count + window):
            if number >= window:
                self.await_result()
            if number < count:
                self.send("tools/call", name="echo", arguments={"text": "hello"})

    def stream(self) -> None:
        self.request("session/prompt", sessionId="s", prompt=[{"type": "text", "text": "5000"}])

    def mib(self, field: str = "VmHWM") -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) / 1024

    def cpu_seconds(self) -> float:
        """The processor time so far of every process in this link but the far end."""
        pids, nanoseconds = [str(self.process.pid)], 0
        for pid in pids:
            # A thread or a process may end while it is being read.
            for task in Path(f"/proc/{pid}/task").glob("*"):
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    pids += (task / "children").read_text().split()
                    if (task / "cmdline").read_text().split("\0")[:2] not in (ECHO, TROUBLED):
                        nanoseconds += int((task / "schedstat").read_text().split()[0])
        return nanoseconds / 1e9

    def close(self) -> None:
        self.process.communicate(timeout=20)

    def open_mcp(self) -> "Link":
        self.request("initialize", protocolVersion=VERSION, capabilities={}, clientInfo={"name": "b", "version": "1"})
        self.write(method="notifications/initialized")
        self.request("tools/list")
        return self

    def open_acp(self, folder: str) -> "Link":
        self.request("initialize", protocolVersion=1, clientCapabilities={})
        self.request("session/new", cwd=folder, mcpServers=[])
        return self


class HttpLink(Link):
    """One request at a time, to a proxy that listens on the port that takes the place of PORT in its command."""

    def __init__(self, argv: list[str], home: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        super().__init__([str(port) if word == "PORT" else word for word in argv], home)
        self.connection, self.body = http.client.HTTPConnection("127.0.0.1", port), b""
        self.headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        while self.connection.sock is None:
            assert self.process.poll() is None, f"{argv[0]} did not start"
            try:
                self.connection.connect()
            except ConnectionRefusedError:
                time.sleep(0.002)

    def write(self, **fields: object) -> None:
        # A server may have closed the connection while others were measured.
        if self.connection.sock and select.select([self.connection.sock], [], [], 0)[0]:
            self.connection.close()
        self.connection.request("POST", "/mcp", json.dumps({"jsonrpc": "2.0", **fields}).encode(), self.headers)
        reply = self.connection.getresponse()
        self.body = reply.read()
        if session := reply.getheader("Mcp-Session-Id"):
            self.headers |= {"Mcp-Session-Id": session, "MCP-Protocol-Version": VERSION}

    def response(self) -> Any:
        return json.loads(self.body if self.body.startswith(b"{") else self.body.rpartition(b"data:")[2])

    def close(self) -> None:
        self.connection.close()
        self.process.terminate()
        super().close()
