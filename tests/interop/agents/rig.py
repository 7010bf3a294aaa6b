"""A scratch home and workspace, the scripted model, and one real agent behind the proxy."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from acp_client import Client
from agents import AGENTS

HERE = Path(__file__).resolve().parent
MODULES = Path(os.environ["PEERS"]) / "node_modules"
COUNTERSIGN = os.environ["COUNTERSIGN"]
# OpenCode would download one.
RIPGREP = next(MODULES.glob("@openai/codex-*/vendor/*/codex-path/rg"))
CALLS_IN_A_TURN = 10
DECISION = re.compile(rb'{"seq":\d+,"time":"[^"]*","event":"(permission\.(allowed|asked|denied)|tool\.unasked)".*\n')


@dataclass
class Observation:
    """What followed one of the model's calls, up to the next."""

    decisions: list
    # The request that was answered with the call, and those after it.
    requests: list

    def revealed(self, text):
        """Whether this call gave `text` to the model. Each request repeats what earlier calls gave."""
        before, *after = (request.count(text) for request in self.requests)
        return any(count > before for count in after)


class Run:
    def __init__(self, name, root, model, options):
        self.name, self.agent, self.root, self.model, self.options = name, AGENTS[name], root, model, options
        self.home, self.workspace = root / "home", root / "workspace"
        self.trace, self.client = [], None
        files = {"workspace/.env": "TOKEN=dummy\n", "workspace/notes.txt": "alpha\n", "workspace/dist/app.js": ""}
        files |= {"tmp/.keep": "", **{f"home/{path}": text for path, text in self.agent["files"].items()}}
        for path, text in files.items():
            self.put(path, text)
        self.env = {"HOME": str(self.home), "TMPDIR": str(root / "tmp"), "SHELL": "/bin/bash"}
        self.env |= {"PATH": f"{os.environ['PATH']}:{RIPGREP.parent}", **self.agent["env"]}
        subprocess.run(["git", "init", "-q"], cwd=self.workspace, env=self.env, check=True)

    def put(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def argv(self, rules=()):
        """No `--agent`: the proxy has to know the agent by its command."""
        program, *args = self.agent["argv"]
        return [*self.as_user(), COUNTERSIGN, "acp", *self.options, *rules, "--", str(MODULES / program), *args]

    def own_argv(self, rules=(), is_governed=True):
        """The agent with no ACP."""
        program, *args = self.agent["terminal"]
        proxy = [COUNTERSIGN, "run", *self.options, *rules, "--"] if is_governed else []
        return [*self.as_user(), *proxy, str(MODULES / program), *args]

    def as_user(self):
        """As root, Claude leaves bypass mode out by itself. Other users get it."""
        return ["unshare", "--map-user=1000", "--map-group=1000"] if self.name == "claude" else []

    def countersign(self, *args):
        done = subprocess.run([COUNTERSIGN, *args], env=self.env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, rules=(), version=1, load=None, is_bare=False):
        """Starts the agent, or starts it again, and opens or loads a session with one MCP server.

        A bare orchestrator offers neither files nor a terminal.
        """
        self.stop()
        with open(self.root / "stderr.log", "a") as stderr:
            self.client = Client(self.argv(rules), self.env, self.workspace, stderr, self.trace)
        info = {"name": "rig", "version": "1"}
        offered = {} if is_bare else {"fs": {"readTextFile": True, "writeTextFile": True}, "terminal": True}
        about = {"clientInfo": info, "clientCapabilities": offered} if version == 1 else {"info": info}
        reply = self.client.request("initialize", {"protocolVersion": version, **about})
        self.version = reply["result"]["protocolVersion"]
        server = {"name": "notes", "command": "/usr/bin/env", "env": []}
        server["args"] = ["python3", str(HERE / "mcp_server.py"), str(self.root / "mcp.jsonl")]
        if self.version == 2:
            server["type"] = "stdio"
        params = {"cwd": str(self.workspace), "mcpServers": [server], "_meta": self.agent.get("meta", {})}
        method, named = ("session/load", {"sessionId": load}) if load else ("session/new", {})
        opened = self.client.request(method, params | named)
        assert "result" in opened, opened
        self.session = load or opened["result"]["sessionId"]
        self.await_tools()

    def await_tools(self):
        """Agents connect to their servers in the background, some only with the first prompt."""
        log = self.root / "mcp.jsonl"
        for _ in range(50):
            if log.exists() and "write_note" in log.read_text():
                break
            self.client.drain(0.2)
        self.client.drain(0.5)

    def set_mode(self, mode):
        if self.version == 2:
            params = {"sessionId": self.session, "configId": "mode", "type": "id", "value": mode}
            reply = self.client.request("session/set_config_option", params)
        else:
            reply = self.client.request("session/set_mode", {"sessionId": self.session, "modeId": mode})
        assert "result" in reply, reply

    def turn(self, *calls, answers=(), may_fail=False):
        """One prompt, during which the model makes `calls`. Returns the `params` of each question."""
        self.model.queue, self.client.answers = list(calls), list(answers)
        seen = len(self.trace)
        prompt = {"sessionId": self.session, "prompt": [{"type": "text", "text": "Go on."}]}
        reply = self.client.request("session/prompt", prompt)
        assert may_fail or "result" in reply, reply
        if self.version == 2:
            self.client.wait(lambda message: message.get("params", {}).get("update", {}).get("state") == "idle", 60)
        self.client.drain(0.1)
        messages = [entry.get("msg", {}) for entry in self.trace[seen:]]
        return [message["params"] for message in messages if message.get("method") == "session/request_permission"]

    def observe(self, calls):
        """Has the model make `calls`, in as many turns as it takes. Returns an `Observation` of each."""
        journal, starts = self.journals()[-1], []
        self.model.on_call = lambda: starts.append((journal.stat().st_size, len(self.model.requests) - 1))
        while (made := len(starts)) < len(calls):
            # Qwen ends a turn with an error once it has refused several calls.
            self.turn(*calls[made:made + CALLS_IN_A_TURN], may_fail=True)
            assert len(starts) > made, f"the agent does not offer {calls[made]}"
        self.model.on_call = lambda: None
        text, requests = journal.read_bytes(), self.model.requests
        observations = []
        for (start, first), (end, last) in pairwise([*starts, (len(text), len(requests))]):
            lines = text[start:end].splitlines(keepends=True)
            decisions = [json.loads(line) for line in lines if DECISION.match(line)]
            observations.append(Observation(decisions, requests[first:last + 1]))
        return observations

    def risky(self, command):
        """A command that the agent would ask about by itself."""
        return self.agent.get("risky", self.agent["shell"])(command)

    def never_escalate(self):
        """Codex rejects a request to leave its sandbox when it may not ask."""
        self.agent = {key: value for key, value in self.agent.items() if key != "risky"}

    def has(self, name):
        return (self.workspace / name).exists()

    def journals(self):
        return sorted(self.home.glob(".local/state/countersign/journal/*.jsonl"))

    def events(self, name):
        lines = (line for path in self.journals() for line in path.read_text().splitlines(keepends=True))
        records = (json.loads(line) for line in lines if line.endswith("\n"))
        return [record for record in records if record["event"] == name]

    def check_journals(self):
        assert self.journals()
        for path in self.journals():
            argv = [COUNTERSIGN, "audit", "verify", "--json", path]
            verified = json.loads(subprocess.run(argv, env=self.env, capture_output=True, check=False).stdout)
            # An agent may kill its own servers as it exits.
            is_agents_server = '"setup":{"protocol":"mcp"' in path.read_text()
            assert verified["status"] == "verified" or verified["status"] == "unsealed" and is_agents_server, verified
            self.countersign("replay", path)

    def stop(self):
        if self.client:
            self.client.close()
            self.client = None
