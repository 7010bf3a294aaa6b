"""An agent that runs by itself, with its own list of servers after `countersign wrap`."""

import json
import socket
import subprocess

from agents import PORT
from rig import COUNTERSIGN, HERE
from terminal import add_server, await_true, finish, launch

TOKEN = "0123456789abcdef" * 2
URL = f"http://127.0.0.1:{PORT + 1}/mcp"
POLICY = """\
allow = ["mcp__notes"]
[[rule]]
decision = "deny"
pattern = "mcp__notes__write_note"
arguments = { text = "forbidden*" }
"""


def add_remote(run):
    (path, text), = run.agent["files"].items()
    if run.name == "codex":
        text += f'\n[mcp_servers.notes]\nurl = "{URL}"\nbearer_token_env_var = "NOTES_TOKEN"\nrequired = true\n'
    else:
        server = {"type": "remote", "url": URL, "headers": {"Authorization": "Bearer {env:NOTES_TOKEN}"}}
        text = json.dumps(json.loads(text) | {"mcp": {"notes": server}}, indent=2)
    run.put(f"home/{path}", text)
    run.put("tokens", TOKEN)
    (run.root / "tokens").chmod(0o600)
    run.env["NOTES_TOKEN"] = TOKEN
    listen = ["--listen", str(PORT + 1), "--token-file", run.root / "tokens", "--mode", "bypassPermissions"]
    argv = [COUNTERSIGN, "mcp", *listen, "--", "python3", HERE / "mcp_server.py", run.root / "mcp.jsonl"]
    return subprocess.Popen(argv, env=run.env | {"COUNTERSIGN_HOME": f"{run.root}/far"}, stderr=subprocess.DEVNULL)


def is_listening():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", PORT + 1)) == 0


def is_governed(run, kind):
    [file] = [run.home / path for path in run.agent["files"]]
    before = file.read_text()
    assert "Wrapped `notes`" in run.countersign("wrap", "--yes")
    calls = [run.agent["mcp"]("write_note", f"{word} {kind}") for word in ("forbidden", "permitted")]
    finish(run, launch(run, run.own_argv(is_governed=False), calls))
    heard = (run.root / "mcp.jsonl").read_text()
    assert f"permitted {kind}" in heard and "forbidden" not in heard
    run.countersign("wrap", "--undo", "--yes")
    assert COUNTERSIGN not in file.read_text() and ("NOTES_TOKEN" in file.read_text()) == ("NOTES_TOKEN" in before)


def wrapped(run):
    run.put("home/.config/countersign/policy.toml", POLICY)
    add_server(run)
    is_governed(run, "local")
    server = add_remote(run)
    try:
        await_true(is_listening, "the remote server")
        is_governed(run, "remote")
    finally:
        server.terminate()
    assert len(run.events("permission.denied")) == 2
