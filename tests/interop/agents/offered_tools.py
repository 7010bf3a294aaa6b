"""Compares an agent's profile with the tools that the agent offers its model."""

import re

from agents import call


def deferred(name, /, **arguments):
    """Qwen lists some tools in a message, and the model calls them through `tool_call`."""
    return {**call("tool_call", name=name, arguments=arguments), "tool": name}


CRON = {"cron": "0 0 1 1 *", "prompt": "Go on."}
WAKE = {"delaySeconds": 3600, "reason": "Wait", "prompt": "Go on."}
# A call to each tool that a profile leaves unknown on purpose, so that the person is asked about it.
ASKED = {
    "claude": [
        call("CronCreate", **CRON),
        call("ScheduleWakeup", **WAKE, noop=False),
        call("SendMessage", to="mate", summary="Greet", message="Hello"),
        call("Skill", skill="simplify"),
        call("Workflow", script="export const meta = {name: 'idle', description: 'Idle'}\nreturn 1"),
    ],
    "opencode": [call("skill", name="customize-opencode")],
    "qwen": [
        call("skill", skill="review"),
        deferred("cron_create", **CRON),
        deferred("loop_wakeup", **WAKE),
        deferred("send_message", to="mate", message="Hello"),
        deferred("enter_worktree", name="side"),
        deferred("exit_worktree", name="side", action="keep"),
        deferred("read_mcp_resource", server_name="notes", uri="notes://first"),
    ],
}
# The other tools that a profile leaves out, by the reason.
LEFT_OUT = {
    "claude": {"does nothing, since EnterWorktree is refused": ["ExitWorktree"]},
    "codex": {
        "known by the kind of its call": ["exec_command", "apply_patch"],
        "only calls other tools": ["functions", "exec", "wait"],
        "keeps the session's goal, and is not reported": ["create_goal", "get_goal", "update_goal"],
        "reaches a session's server through its relay": [
            "list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource",
        ],
        "runs unasked, so only the sandbox bounds it": ["view_image", "write_stdin"],
    },
    "gemini": {"loads a built-in skill unasked, and is judged afterwards": ["activate_skill"]},
    "goose": {
        "unknown, so the person is asked": [
            "apps__create_app", "apps__delete_app", "apps__iterate_app", "extensionmanager__manage_extensions",
            "extensionmanager__read_resource", "load", "load_skill",
        ],
    },
    "kimi": {"unknown, so the person is asked": ["CronCreate"], "loads a skill unasked": ["Skill"]},
    "vibe": {
        "only calls other tools": ["run_typescript"],
        "has another name over ACP": ["cron", "todo", "unified_harness_scratchpad", "wait"],
        "loads a skill unasked": ["skill"],
    },
    "qwen": {"only calls other tools": ["tool_call"]},
}
DEFERRED = re.compile(r'\\n- \\"(\w+)\\"')
RIGS_OWN = re.compile("(mcp_+)?notes(_|$)")


def tool_of(made):
    return made.get("tool", made["name"])


def unasked(run):
    """The tools in `ASKED` that ran with no question."""
    return [tool_of(made) for made in ASKED.get(run.name, []) if not run.turn(made, answers=["deny"], may_fail=True)]


def unclassified(run):
    """Call it last: it enters plan mode, which has tools of its own."""
    run.set_mode("plan")
    run.turn()
    offered = set(run.model.offered)
    if run.name == "qwen":
        listed = {name for request in run.model.requests for name in DEFERRED.findall(request)}
        assert listed, "Qwen lists its deferred tools in another way"
        offered |= listed
    profile = run.events("run.started")[-1]["setup"]["profile"]
    known = set(profile["refuse"]).union(
        *profile["tools"].values(), *LEFT_OUT.get(run.name, {}).values(), map(tool_of, ASKED.get(run.name, []))
    )
    return sorted(name for name in offered - known if not RIGS_OWN.match(name))
