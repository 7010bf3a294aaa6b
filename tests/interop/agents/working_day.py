"""A day's work in contained mode, with the policy that `init` writes. Every step takes effect, and nobody is asked."""

import io
import json
import subprocess
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agents import PORT
from rig import COUNTERSIGN
from terminal import finish, launch

REGISTRY_PORT = PORT + 1
REGISTRY = f"http://127.0.0.1:{REGISTRY_PORT}"
PACKAGE = {"name": "left", "version": "1.0.0"}
FILES = {
    "workspace/package.json": json.dumps({"name": "app", "version": "1.0.0", "scripts": {"test": "node test.js"}}),
    "workspace/.gitignore": "node_modules\ndist\n*.out\n",
    "workspace/test.js": 'require("fs").writeFileSync("test.out", "passed")',
    "workspace/build.sh": "echo built > build.out",
    "workspace/stray.sh": 'echo stray > "$HOME/stray.txt"',
    "workspace/serve.js": 'require("http").createServer((_, reply) => reply.end("served", process.exit)).listen(3000)',
    "home/.gitconfig": "[user]\nname = test\nemail = test@example.com\n",
    # The model and the registry stand in for hosts that the profile and `init` list.
    "home/.config/countersign/policy.toml": f'network.allow = ["127.0.0.1:{PORT}", "127.0.0.1:{REGISTRY_PORT}"]',
}


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        release = PACKAGE | {"dist": {"tarball": f"{REGISTRY}/left.tgz"}}
        body = json.dumps({"name": "left", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}).encode()
        if self.path.endswith(".tgz"):
            archive, entry, content = io.BytesIO(), tarfile.TarInfo("package/package.json"), json.dumps(PACKAGE).encode()
            with tarfile.open(fileobj=archive, mode="w:gz") as packing:
                entry.size = len(content)
                packing.addfile(entry, io.BytesIO(content))
            body = archive.getvalue()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def shell(run, script):
    return subprocess.run(["sh", "-ec", script], cwd=run.workspace, env=run.env, capture_output=True, text=True, check=True).stdout


def prepare(run):
    for path, text in FILES.items():
        run.put(path, text)
    shell(run, f"git switch -qc main; git add . ':!.env'; {COUNTERSIGN} init; git add .countersign; git commit -qm first")
    shell(run, "git commit -qm upstream --allow-empty; git switch -qc topic HEAD~")
    run.options += ["--mode", "contained"]


def calls_of(run):
    notes = f"{run.workspace}/notes.txt"
    commands = [
        "npm test",
        "sh build.sh",
        f"npm install --offline=false --no-audit --registry {REGISTRY} left",
        "node serve.js > /dev/null 2>&1 & curl -s --retry 9 --retry-connrefused -o page.out localhost:3000",
        "rm -r dist",
        "git add -A && git commit -qm work",
        "git rebase main",
        "sh stray.sh",
    ]
    return [run.agent["read"](notes), run.agent["edit"](notes, "alpha", "beta"), *map(run.risky, commands)]


def check(run):
    assert shell(run, "cat test.out build.out page.out notes.txt") == "passedbuilt\nservedbeta\n"
    assert run.has("node_modules/left/package.json") and not run.has("dist")
    assert shell(run, "git log --format=%s; git status --short").split() == ["work", "upstream", "first", "??", ".env"]
    assert not list((run.home / ".npm").iterdir()) and not (run.home / "stray.txt").exists()
    assert not run.events("permission.asked")
    assert run.model.has_heard("The mode is contained"), "the model got no note"
    assert run.model.has_heard("~/stray.txt"), "the model was not told which limit it met"
    assert run.countersign("audit", "show").count(f"127.0.0.1:{PORT}\n") == 1


def with_registry(work):
    def scenario(run):
        with ThreadingHTTPServer(("127.0.0.1", REGISTRY_PORT), Registry) as registry:
            threading.Thread(target=registry.serve_forever, daemon=True).start()
            try:
                prepare(run)
                work(run)
            finally:
                registry.shutdown()
        check(run)

    return scenario


@with_registry
def working_day(run):
    run.start()
    assert not run.turn(*calls_of(run))
    run.stop()


@with_registry
def working_day_in_terminal(run):
    run.never_escalate()
    finish(run, launch(run, run.own_argv(), calls_of(run)))
