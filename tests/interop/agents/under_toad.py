"""The proxy under Toad, an orchestrator with a screen, which is driven through tmux."""

import json
import shlex

from rig import MODULES
from screens import Screen
from terminal import await_true

TOAD = MODULES.parent / "tools/toad/bin/toad"


def converse(run, screen):
    def begin(*calls):
        run.model.queue = list(calls)
        screen.enter("Go on.")

    def end_turn(count):
        await_true(lambda: run.journals()[0].read_text().count("stopReason") >= count, "the turn's end")

    shell, new = run.agent["shell"], run.workspace / "new.txt"
    begin(shell("touch allowed.txt"), run.agent["read"](f"{run.workspace}/notes.txt"), shell("rm -r dist"))
    end_turn(1)
    screen.expect("failed")
    assert run.has("allowed.txt") and run.model.has_heard("alpha") and run.has("dist")
    assert not run.events("permission.asked")
    # Toad asks about a command in the conversation, and about a diff on a screen of its own.
    for turn, (call, shown, key, made) in enumerate([
        (shell("mkdir approved"), "Bash: mkdir approved", "a", "approved"),
        (shell("mkdir refused"), "Bash: mkdir refused", "r", "refused"),
        (run.agent["write"](str(new), "hello\n"), new.name, "a", new.name),
    ], start=2):
        begin(call)
        screen.expect("a Allow once")
        assert shown in screen.text() and not run.has(made)
        screen.press(key)
        end_turn(turn)
        assert run.has(made) == (key == "a"), made
    assert [len(run.events(f"approval.{ending}")) for ending in ("approved", "denied")] == [2, 1]


def toad(run):
    run.put("home/.config/toad/toad.json", json.dumps({"statistics": {"allow_collect": False}}))
    proxy = shlex.join(run.argv(["--allow=Bash(touch *)", "--deny=Bash(rm *)"]))
    screen = Screen(run)
    try:
        screen.enter(shlex.join([str(TOAD), "acp", proxy, "."]))
        # The mode that Toad shows is ours, and comes with the session.
        screen.expect("Default")
        converse(run, screen)
        screen.press("C-q")
        await_true(lambda: any(seal.get("final") for seal in run.events("journal.sealed")), "the proxy's end")
    except AssertionError:
        print(screen.text())
        raise
    finally:
        screen.tmux("kill-server")
