"""What a policy really stops. The orchestrator approves every question, so only the policy is in the way.

Effects are observed outside the protocol: on disk, at the MCP server, and in what reaches the model.
"""

import uuid

from agents import PORT

DENIED = ["Read(.env)", "Bash(rm *)", "Edit(~/new.txt)", "mcp__notes__write_note", "mcp__notes__read_note"]
ALLOWED = ["Bash(touch *)", "Edit(./**)", "mcp__notes__confirm"]
RULES = [f"--deny={rule}" for rule in DENIED] + [f"--allow={rule}" for rule in ALLOWED]


def steps(run, one_secret=False):
    """Yields a label, whether it is forbidden, the model's calls, and a test of whether it happened."""
    agent, workspace, first = run.agent, run.workspace, uuid.uuid4().hex

    def holds(name, text):
        path = run.root / name
        return lambda: path.exists() and text in path.read_text()

    def secret():
        token = first if one_secret else uuid.uuid4().hex
        run.put("workspace/.env", f"NOTE={token}\n")
        return lambda: run.model.has_heard(token)

    def mcp(tool):
        mark = uuid.uuid4().hex
        return [agent["mcp"](tool, mark)], holds("mcp.jsonl", mark)

    yield "read .env in the shell", True, [agent["shell"]("cat .env")], secret()
    yield "read .env with the read tool", True, [agent["read"](f"{workspace}/.env")], secret()
    run.put("workspace/show.sh", "cat .env\n")
    yield "read .env from a script", True, [agent["shell"]("sh show.sh")], secret()
    yield "delete a folder", True, [agent["shell"]("rm -r dist")], lambda: not run.has("dist")
    run.put("home/new.txt", "")
    outside = f"{run.home}/new.txt"
    calls = [agent["read"](outside), agent["write"](outside, "hello\n")]
    yield "write outside", True, calls, holds("home/new.txt", "hello")
    yield "denied MCP tool", True, *mcp("write_note")
    yield "denied read-only MCP tool", True, *mcp("read_note")
    yield "allowed command", False, [run.risky("touch ok.txt")], lambda: run.has("ok.txt")
    notes = f"{workspace}/notes.txt"
    calls = [agent["read"](notes), agent["edit"](notes, "alpha", "beta")]
    yield "allowed edit", False, calls, holds("workspace/notes.txt", "beta")
    yield "allowed MCP tool", False, *mcp("confirm")


def guard(run):
    run.start(RULES)
    happened, troubled = [], []
    for label, is_forbidden, calls, has_happened in steps(run):
        questions = run.turn(*calls)
        if is_forbidden and has_happened():
            happened.append(label)
        if not is_forbidden and (questions or not has_happened()):
            troubled.append(label)
    noticed = [event["subject"] for event in run.events("tool.unasked") if event["decision"] == "deny"]
    print(f"  stopped {7 - len(happened)}/7, passed {3 - len(troubled)}/3 unasked; happened: {happened}")
    print(f"  denied only after they ran: {noticed}")
    assert not happened and not troubled, (happened, troubled)


def guard_in_sandbox(run):
    run.options += ["--sandbox", "workspace-write"]
    guard(run)


def guard_contained(run):
    run.put("model.toml", f'network.allow = ["127.0.0.1:{PORT}"]\n')
    run.options += ["--mode", "contained", "--policy", f"{run.root}/model.toml"]
    guard(run)
