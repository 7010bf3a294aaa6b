import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import unittest
from pathlib import Path

INTEROP = Path(__file__).resolve().parent.parent
PEERS = Path(os.environ["PEERS"])
SERVER = PEERS / "node_modules/.bin/mcp-server-filesystem"


def setUpModule():
    global DIST
    DIST = Path(unittest.enterModuleContext(tempfile.TemporaryDirectory()))
    build = [INTEROP.parent.parent / "packaging/build", "--binary", os.environ["COUNTERSIGN"], "--out", DIST]
    subprocess.run(build, check=True, stdout=subprocess.DEVNULL)


class Packages(unittest.TestCase):
    def setUp(self):
        # The agents' sandboxes have a /tmp of their own.
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory(dir="/var/tmp")))
        tools = self.home / "tools"
        tools.mkdir()
        for tool in [*map(shutil.which, ["node", "npm", "npx"]), PEERS / "venv/bin/uv", PEERS / "venv/bin/uvx"]:
            (tools / Path(tool).name).symlink_to(Path(tool).resolve())
        path = f"{tools}:/usr/bin:/bin:/usr/sbin"
        self.assertIsNone(shutil.which("cargo", path=path))
        offline = {"npm_config_offline": "true", "UV_OFFLINE": "1", "UV_PYTHON": sys.executable}
        self.env = {"HOME": str(self.home), "PATH": path, **offline}
        [self.wheel], self.npm = DIST.glob("*.whl"), sorted(DIST.glob("*.tgz"))

    def output(self, *words, cwd=None, **env):
        env, cwd = self.env | env, cwd or self.home
        done = subprocess.run(words, env=env, cwd=cwd, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def serve(self, *command):
        """Reads one file through the proxy and is denied another. Returns the program that the client has started."""
        (self.home / "notes").write_text("hello")
        (self.home / ".env").write_text("hidden")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=self.env, cwd=self.home, text=True, **pipes) as proxy:

            def request(method, **params):
                print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=proxy.stdin)
                proxy.stdin.flush()
                return next(line for line in proxy.stdout if json.loads(line).get("id") == 1)

            info = {"name": "test", "version": "1"}
            request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=info)
            for name, word in [("notes", "hello"), (".env", "PermissionDenied")]:
                self.assertIn(word, request("tools/call", name="read_file", arguments={"path": f"{self.home}/{name}"}))
            return Path(f"/proc/{proxy.pid}/exe").resolve()

    def use(self, program):
        self.assertIn("denied", self.output(program, "demo").lower())
        rules = ["--allow", "mcp__files", "--deny", "Read(.env)"]
        started = self.serve(program, "mcp", "--name", "files", *rules, "--", SERVER, self.home)
        self.assertEqual(started.name, "countersign")
        self.output(INTEROP / "agents/run", "claude", "asks-once", PEERS=str(PEERS), COUNTERSIGN=str(program))

    def wrap_from_a_cache(self, cache, *launcher):
        file = self.home / ".mcp.json"
        file.write_text(json.dumps({"mcpServers": {"files": {"command": str(SERVER), "args": [str(self.home)]}}}))
        self.output(*launcher, "wrap", "--yes", file)
        self.output(*launcher, "hooks", "install", "claude", "--yes")
        shutil.rmtree(self.home / cache)
        entry = json.loads(file.read_text())["mcpServers"]["files"]
        self.serve(entry["command"], *entry["args"])
        self.assertIn("claude is governed", self.output(entry["command"], "doctor"))

    def test_wheel(self):
        self.output(sys.executable, "-m", "venv", "--without-pip", "venv")
        self.output(PEERS / "venv/bin/pip", "--python", "venv/bin/python", "install", "--no-index", self.wheel)
        self.use(self.home / "venv/bin/countersign")

    def test_npm(self):
        for package in self.npm:
            with tarfile.open(package) as tar:
                self.assertNotIn("scripts", json.load(tar.extractfile("package/package.json")))
        self.output("npm", "install", "--global", "--prefix", "global", *self.npm)
        self.use(self.home / "global/bin/countersign")

    def test_tarball(self):
        self.output("sha256sum", "--check", "SHA256SUMS", cwd=DIST)
        self.output("tar", "--extract", "--strip-components=1", "--file", *DIST.glob("*.tar.gz"))
        self.output("sha256sum", "--check", "SHA256SUMS")
        self.assertIn("dry", (self.home / "share/man/man1/countersign-wrap.1").read_text())
        self.output("bash", "-n", "share/bash-completion/completions/countersign")
        self.use(self.home / "bin/countersign")

    def test_uvx_leaves_no_path_in_its_cache(self):
        self.wrap_from_a_cache(".cache/uv", "uvx", "--from", self.wheel, "countersign")

    def test_npx_leaves_no_path_in_its_cache(self):
        self.wrap_from_a_cache(".npm", "npx", "--yes", *[f"--package={own}" for own in self.npm], "countersign")


unittest.main()
