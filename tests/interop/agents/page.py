"""A real agent's question is answered on the hub's page, and the agent follows a mode that is chosen there."""

import os
import subprocess

from rig import COUNTERSIGN, HERE
from scenarios import RISKY


def page(run):
    serve = [COUNTERSIGN, "serve", "--listen", "0"]
    with subprocess.Popen(serve, env=run.env, stdout=subprocess.PIPE, text=True) as hub:
        try:
            url = hub.stdout.readline().split()[1]
            token = (run.home / ".local/state/countersign/serve-token").read_text().strip()
            use(run, lambda action: subprocess.Popen(
                ["node", HERE / "page.mjs", f"{url}#token={token}", action], env=os.environ | {"HOME": str(run.root)}
            ))
        finally:
            hub.terminate()


def use(run, person):
    run.start(["--approvals", "inbox"])
    assert person("plan").wait() == 0
    run.turn(run.risky(RISKY))
    assert run.has("dist") and not run.events("permission.asked")
    updates = [entry.get("msg", {}).get("params", {}).get("update", {}) for entry in run.trace]
    assert any(update.get("currentModeId") == "plan" for update in updates)
    assert person("default").wait() == 0
    answering = person("allow")
    assert not run.turn(run.risky(RISKY)) and answering.wait() == 0
    assert run.has("made.txt") and not run.has("dist")
    assert [event["by"] for event in run.events("approval.approved")] == ["web"]
