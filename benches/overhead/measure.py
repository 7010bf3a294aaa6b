#!/usr/bin/env python3
"""What the proxy costs, with 900 rules, masking and the journal on, beside a pair of `cat`s.

Usage: measure.py COUNTERSIGN ['OTHER PROXY --' ...]

Rounds are interleaved, and each ratio is the median over rounds. Use a release build on an idle Linux machine.
"""

import itertools
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

ECHO = [sys.executable, str(Path(__file__).resolve().parent / "echo.py")]
ROUNDS = 15


class Link:
    def __init__(self, argv: list[str], home: str) -> None:
        env = {"PATH": os.environ["PATH"], "HOME": home, "COUNTERSIGN_HOME": f"{home}/state"}
        self.process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, cwd=home, bufsize=1 << 16
        )
        assert self.process.stdin and self.process.stdout
        self.input, self.output, self.ids = self.process.stdin, self.process.stdout, itertools.count()

    def write(self, **fields: object) -> None:
        self.input.write(json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n")
        self.input.flush()

    def send(self, method: str, **params: object) -> None:
        self.write(id=next(self.ids), method=method, params=params)

    def await_result(self) -> None:
        """A refusal is not a measurement."""
        while "id" not in (message := json.loads(self.output.readline())):
            pass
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

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    def close(self) -> None:
        self.input.close()
        self.process.wait(10)


def mcp(argv: list[str], home: str) -> Link:
    link = Link(argv, home)
    link.request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "b", "version": "1"})
    link.write(method="notifications/initialized")
    link.request("tools/list")
    return link


def acp(argv: list[str], home: str) -> Link:
    link = Link(argv, home)
    link.request("initialize", protocolVersion=1, clientCapabilities={})
    link.request("session/new", cwd=home, mcpServers=[])
    return link


def seconds(action: Callable[[], object], times: int = 1) -> float:
    def once() -> float:
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    return median(once() for _ in range(times))


def start_time(argv: list[str], home: str) -> float:
    links: list[Link] = []
    taken = seconds(lambda: links.append(mcp(argv, home)))
    links[0].close()
    return taken


def compare(label: str, names: list[str], measure: Callable[[str], float]) -> None:
    rounds = [{name: measure(name) for name in names} for _ in range(ROUNDS)]
    for name in names:
        taken, ratio = median(r[name] for r in rounds), median(r[name] / r["cats"] for r in rounds)
        print(f"{label:10} {name:12} {taken * 1e3:9.3f} ms  {ratio:6.2f}x")


def write_rules(home: str) -> list[str]:
    allow = [f"Bash(tool{number} build --target {number} *)" for number in range(700)]
    allow += [f"WebFetch(domain:host{number}.example)" for number in range(100)]
    deny = [f"Read(secrets{number}/**)" for number in range(100)]
    Path(home, "rules.json").write_text(json.dumps({"permissions": {"allow": allow, "deny": deny}}))
    return ["--policy", f"{home}/rules.json", "--allow", "mcp__echo"]


def main(binary: str, *others: str) -> None:
    binary, cats = str(Path(binary).resolve()), ["sh", "-c", f"cat | {shlex.join(ECHO)} | cat"]
    with tempfile.TemporaryDirectory() as home:
        rules = write_rules(home)
        commands = {"cats": cats, "countersign": [binary, "mcp", *rules, "--name", "echo", "--", *ECHO]}
        commands |= {Path(shlex.split(other)[0]).name: [*shlex.split(other), *ECHO] for other in others}
        compare("start", list(commands), lambda name: start_time(commands[name], home))
        servers = {name: mcp(argv, home) for name, argv in commands.items()}
        agents = {"cats": acp(cats, home), "countersign": acp([binary, "acp", *rules, "--", *ECHO], home)}
        compare("call", list(servers), lambda name: seconds(servers[name].call, 200))
        compare("pipelined", list(servers), lambda name: seconds(servers[name].pipelined))
        compare("1 MiB", list(servers), lambda name: seconds(lambda: servers[name].call("big")))
        compare("stream", list(agents), lambda name: seconds(agents[name].stream))
        print(f"peak memory of countersign: {servers['countersign'].peak_mib():.0f} MiB")
        for link in (*servers.values(), *agents.values()):
            link.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
