"""Runs each scenario that applies to one agent. Start it through `run`."""

import io
import shutil
import socket
import sys
import tempfile
import threading
import time
import traceback
from contextlib import redirect_stdout
from pathlib import Path

import scenarios
import terminal
from agents import ACP_ONLY, AGENTS, PORT, WITH_HOOKS
from differential import differential
from guard import guard, guard_contained, guard_in_sandbox
from leaks import leaks, leaks_in_terminal
from limits import limits
from logins import EXPIRED, login
from misreadings import misreadings
from mock_model import MockModel
from own_files import own_files
from page import page
from rig import Run
from screens import screens, screens_in_sandbox
from under_toad import toad
from working_day import working_day, working_day_in_terminal
from wrapped import wrapped

SCENARIOS = {
    "guard": (guard, list(AGENTS)),
    "sandboxed": (guard_in_sandbox, list(AGENTS)),
    "contained": (guard_contained, list(WITH_HOOKS)),
    "limits": (limits, list(ACP_ONLY)),
    "working-day": (working_day, list(WITH_HOOKS)),
    "working-day-terminal": (working_day_in_terminal, list(WITH_HOOKS)),
    "conduct": (scenarios.conduct, list(WITH_HOOKS)),
    "differential": (differential, list(WITH_HOOKS)),
    "misreadings": (misreadings, list(WITH_HOOKS)),
    "own-files": (own_files, list(WITH_HOOKS)),
    "login": (login, list(EXPIRED)),
    "reasons": (scenarios.reasons, list(WITH_HOOKS)),
    "terminal": (terminal.terminal, list(WITH_HOOKS)),
    "terminal-sandboxed": (terminal.terminal_in_sandbox, list(WITH_HOOKS)),
    "leaks": (leaks, list(WITH_HOOKS)),
    "leaks-terminal": (leaks_in_terminal, list(WITH_HOOKS)),
    "asks-once": (terminal.asks_once, ["claude", "codex"]),
    "installed": (terminal.installed, ["claude", "codex"]),
    "wrapped": (wrapped, ["codex", "opencode"]),
    "screens": (screens, list(WITH_HOOKS)),
    "screens-sandboxed": (screens_in_sandbox, ["claude"]),
    "v2": (scenarios.version_2, ["claude", "codex"]),
    "page": (page, ["claude", "codex"]),
    "acpx": (scenarios.acpx, ["claude"]),
    "toad": (toad, ["claude", "goose"]),
}


def play(agent, name, options):
    root = Path(tempfile.mkdtemp(prefix="agent")).resolve()
    model = MockModel(PORT, root / "model.jsonl")
    model.handle_error = lambda *_: None  # a cancelled turn hangs up on the model
    threading.Thread(target=model.serve_forever, daemon=True).start()
    run = Run(agent, root, model, options)
    try:
        SCENARIOS[name][0](run)
        run.stop()
        run.check_journals()
    except (AssertionError, EOFError, KeyError, TimeoutError):
        traceback.print_exc(file=sys.stdout)
        print(f"  FAILED: the journals, the agent's stderr and the model's requests are in {root}")
        return False
    finally:
        run.stop()
        model.shutdown()
        model.server_close()
    shutil.rmtree(root, ignore_errors=True)
    return True


def report(agent, name, options):
    """Plays a scenario and prints its output in one piece, since other agents run at the same time."""
    started = time.monotonic()
    with redirect_stdout(io.StringIO()) as output:
        passed = play(agent, name, options)
    sys.stdout.write(f"{agent}: {name} ({time.monotonic() - started:.0f} s)\n{output.getvalue()}")
    return passed


def main(agent, scenario="all", *options):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("The agents only run in a network namespace with nothing but loopback: use `run`.")
    wanted = set(SCENARIOS if scenario == "all" else scenario.split(","))
    if agent not in AGENTS or not wanted <= set(SCENARIOS):
        sys.exit(f"The agents are {', '.join(AGENTS)}. The scenarios are {', '.join(SCENARIOS)}.")
    names = [name for name, (_, agents) in SCENARIOS.items() if agent in agents and name in wanted]
    results = [report(agent, name, list(options)) for name in names]
    return 0 if all(results) else 1


sys.exit(main(*sys.argv[1:]))
