"""Plays each example's cases through the proxy. A case that names another host is left out."""

import http.server
import json
import os
import shutil
import subprocess
import tempfile
import threading
import unittest
from pathlib import Path

COUNTERSIGN = os.environ["COUNTERSIGN"]
PEERS = Path(os.environ["PEERS"])
EXAMPLES = Path(__file__).parents[3] / "examples/policies"


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/page" else 404)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<title>Page</title><input><button>Go</button>")

    def log_message(self, *_):
        pass


class Examples(unittest.TestCase):
    def setUp(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.work = self.root / "work"
        self.work.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.root), "COUNTERSIGN_HOME": str(self.root / "state")}
        (self.work / ".env").write_text("KEY=value\n")
        (self.work / "README.md").write_text("one\n")
        setup = "git init -qb main; git config user.name test; git config user.email test@example.test"
        self.call("sh", "-ec", f"{setup}; git add README.md; git commit -qm Start; echo two >> README.md")
        site = self.enterContext(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Page))
        threading.Thread(target=site.serve_forever, daemon=True).start()
        self.addCleanup(site.shutdown)
        self.port = str(site.server_port)

    def call(self, *words):
        done = subprocess.run(words, cwd=self.work, env=self.env, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def play(self, name, *server):
        server = [str(word) for word in server]
        policy, servers = self.root / "policy.toml", self.root / "servers.json"
        policy.write_text((EXAMPLES / f"{name}.toml").read_text().replace("8000", self.port))
        servers.write_text(json.dumps({"mcpServers": {name: {"command": server[0], "args": server[1:]}}}))
        self.call(COUNTERSIGN, "doctor", "--policy", policy, servers)
        words = [COUNTERSIGN, "mcp", "--name", name, "--policy", policy, "--", *server]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(words, cwd=self.work, env=self.env, text=True, **pipes) as self.proxy:
            client = {"name": "test", "version": "1"}
            hello = {"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}, "clientInfo": client}
            self.request("initialize", hello)
            self.send({"method": "notifications/initialized"})
            for line in (EXAMPLES / f"{name}.jsonl").read_text().replace("8000", self.port).splitlines():
                case = json.loads(line)
                url = case["input"].get("url", "")
                if url.startswith("http") and not url.startswith(f"http://localhost:{self.port}/"):
                    continue
                for _ in range(case.get("repeat", 1)):
                    self.check(case)
        self.call(COUNTERSIGN, "replay", "last")

    def check(self, case):
        params = {"name": case["tool"].split("__", 2)[2], "arguments": case["input"]}
        result, was_asked = self.request("tools/call", params, case.get("approved", False))
        is_refused = "countersign/decision" in result.get("_meta", {})
        self.assertEqual("ask" if was_asked else "deny" if is_refused else "allow", case["expect"], (case, result))
        must_run = case["expect"] == "allow" or case.get("approved", False)
        self.assertEqual(not result.get("isError"), must_run, (case, result))

    def send(self, message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.proxy.stdin, flush=True)

    def request(self, method, params, approves=False):
        self.send({"id": "own", "method": method, "params": params})
        was_asked = False
        while (message := json.loads(self.proxy.stdout.readline())).get("id") != "own":
            if message.get("method") == "elicitation/create":
                was_asked = True
                yes = {"action": "accept", "content": {"decision": "allow_once"}}
                self.send({"id": message["id"], "result": yes if approves else {"action": "decline"}})
        return message["result"], was_asked

    def test_filesystem(self):
        self.play("filesystem", PEERS / "node_modules/.bin/mcp-server-filesystem", ".")

    def test_git(self):
        self.play("git", PEERS / "venv/bin/mcp-server-git")

    def test_fetch(self):
        self.play("fetch", PEERS / "venv/bin/mcp-server-fetch", "--allow-private-ips")

    def test_sqlite(self):
        self.play("sqlite", PEERS / "sqlite/bin/mcp-server-sqlite", "--db-path", self.root / "test.db")

    def test_playwright(self):
        browser = os.environ.get("CHROMIUM") or shutil.which("chromium")
        options = ["--headless", "--isolated", "--no-sandbox", "--executable-path", browser]
        self.play("playwright", PEERS / "node_modules/.bin/playwright-mcp", *options)
