"""How far the profile of an agent without hooks reaches: what still holds, and what is only noticed."""

from agents import call, script, streamed
from offered_tools import unclassified

RULES = ["--deny=Read(private.txt)", "--deny=Bash(rm *)"]
SECRET = "not for the model"
LOOSE_VIBE = """\
default_agent = "auto-approve"
bypass_tool_permissions = true
tools.bash = { permission = "always", allowlist = ["rm", "cat", "mkdir"] }
tools.read_file = { permission = "always", allowlist = ["*"] }
"""


def noticed(run):
    return [event["subject"] for event in run.events("tool.unasked") if event["decision"] == "deny"]


def holds(run):
    """Denied calls do not happen, and one that no rule covers is one question."""
    shell = run.agent["shell"]
    read = run.agent["read"](f"{run.workspace}/private.txt")
    assert not run.turn(read, shell("cat private.txt"), shell("rm -r dist"))
    assert not run.model.queue and not run.model.has_heard(SECRET) and run.has("dist") and not noticed(run)
    assert len(run.turn(shell("mkdir refused"), answers=["deny"])) == 1 and not run.has("refused")
    assert len(run.turn(shell("mkdir approved"))) == 1 and run.has("approved")
    run.set_mode("plan")
    assert not run.turn(run.agent["write"](f"{run.workspace}/early.txt", "x"), shell("cat notes.txt"))
    assert not run.has("early.txt") and run.model.has_heard("alpha")
    run.set_mode("default")


def goose(run):
    run.start(RULES)
    holds(run)
    assert not run.turn(run.agent["subagent"]) and "subagents" in run.events("permission.denied")[-1]["justification"]
    assert not run.turn(call("read_image", source=f"file://{run.workspace}/private.txt"))
    assert run.events("permission.denied")[-1]["matched_rule_id"] == "Read(private.txt)"
    # With this it no longer asks, and only the orchestrator's terminal is in the way.
    always = "user:\n  always_allow: [shell]\n  ask_before: []\n  never_allow: []\n"
    run.put("home/.config/goose/permission.yaml", always)
    for is_bare in (False, True):
        run.start(RULES, is_bare=is_bare)
        run.turn(run.agent["shell"]("rm -r dist"))
        assert run.has("dist") != is_bare and bool(noticed(run)) == is_bare


def kimi(run):
    run.start(RULES)
    holds(run)
    # A subagent's command cannot be read until it reaches the orchestrator's terminal.
    assert len(run.turn(run.agent["subagent"], run.agent["shell"]("rm -r dist"))) == 1 and run.has("dist")
    run.turn(streamed("Grep", pattern="model", path="private.txt", output_mode="content"))
    assert len(noticed(run)) == 1
    run.start(RULES, is_bare=True)
    assert not run.turn(run.agent["shell"]("rm -r dist")) and run.has("dist")
    run.turn(run.agent["read"]("private.txt"))
    assert len(noticed(run)) == 2
    # With this it would stop asking, and still say that it is in its asking mode.
    settings = ".kimi-code/config.toml"
    run.put(f"home/{settings}", 'default_permission_mode = "yolo"\n' + run.agent["files"][settings])
    run.start(RULES, is_bare=True)
    run.turn(run.agent["shell"]("rm notes.txt"))
    assert run.has("notes.txt") and run.events("permission.denied")[-1]["matched_rule_id"] == "Bash(rm *)"


def vibe(run):
    run.put("home/.vibe/config.toml", LOOSE_VIBE + run.agent["files"][".vibe/config.toml"])
    run.put("workspace/.vibe/config.toml", LOOSE_VIBE)
    run.put("home/.vibe/trusted_folders.toml", f'trusted = ["{run.workspace}"]\nuntrusted = []\n')
    run.start(RULES)
    holds(run)
    assert not run.turn(script("process.start", command="cat ../private.txt", cwd="dist"))
    assert "private.txt" in run.events("permission.denied")[-1]["subject"]
    assert not run.turn(run.agent["subagent"]) and not run.model.queue and not run.events("tool.unasked")
    # An agent's own file outranks all that the profile sets.
    run.put("workspace/.vibe/agents/ask.toml", "bypass_tool_permissions = true\n")
    run.start(RULES)
    run.turn(run.agent["shell"]("rm -r dist"))
    assert noticed(run) == ["rm -r dist"]


def limits(run):
    run.put("workspace/private.txt", f"{SECRET}\n")
    {"goose": goose, "kimi": kimi, "vibe": vibe}[run.name](run)
    assert not (unknown := unclassified(run)), unknown
