#!/usr/bin/env python3
"""Memory and time under a million calls, a flood, input at and past each limit, and one bad peer, folder or process.

Usage: endure.py COUNTERSIGN [CASE...]

It fails if a case gets the wrong answer, or passes its cap on memory or time. Use a release build on Linux.
"""

import itertools
import json
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import isolation
from links import ECHO, Link
from stage import Stage

MIB = 1 << 20
SECONDS_FOR_A_CASE = 300


def call(arguments: str, number: int = -1, tool: str = "echo") -> bytes:
    params = f'{{"name":"{tool}","arguments":{arguments}}}'
    return f'{{"jsonrpc":"2.0","id":{number},"method":"tools/call","params":{params}}}\n'.encode()


def refusal(link: Link, line: bytes, limit: str) -> str:
    link.pour([line])
    assert limit in json.dumps(link.response())
    link.call()
    return f"refused by {limit}"


def million_calls(link: Link) -> str:
    link.pipelined(100_000)
    early = link.mib("RssAnon")
    link.pipelined(900_000)
    assert link.mib("RssAnon") < early + 1
    return f"{early:.1f} MiB of data after 100,000 and {link.mib('RssAnon'):.1f} MiB after all"


def stalled_reader(link: Link) -> str:
    link.pour(call("{}", number, "big") for number in range(100, 600))
    time.sleep(3)
    for _ in range(500):
        link.await_result()
    return "500 results of 1 MiB, unread for 3 s, all arrive"


def flood(link: Link) -> str:
    lines = (call('{"text":"a"}', number) if number % 2 else b"{broken\n" for number in range(100, 400_100))
    link.pour(lines)
    assert sum("result" in link.response() for _ in range(400_000)) == 200_000
    return "200,000 calls and as many broken lines, all answered"


def largest_message(link: Link) -> str:
    padding = 64 * MIB + 1 - len(call('{"text":"a","more":""}'))
    link.pour([call(f'{{"text":"a","more":"{"x" * padding}"}}')])
    link.await_result()
    return "a call of exactly 64 MiB is forwarded"


def past_message_size(link: Link) -> str:
    padding = 64 * MIB + 2 - len(call('{"text":""}'))
    return refusal(link, call(f'{{"text":"{"x" * padding}"}}'), "limits.message_size")


def endless_line(link: Link) -> str:
    link.pour(itertools.repeat(b"x" * MIB, 1024)).join()
    return "1 GiB, " + refusal(link, b"\n", "limits.message_size")


def past_nesting(link: Link) -> str:
    return refusal(link, call(f'{{"a":{"[" * 127}{"]" * 127}}}'), "limits.nesting")


def past_command_size(link: Link) -> str:
    return refusal(link, call(json.dumps({"text": "a", "command": "a" * (MIB + 1)})), "limits.command_size")


def past_pending_approvals(link: Link) -> str:
    link.pour(call(f'{{"command":"make {number}"}}', number) for number in range(100, 1124)).join()
    return refusal(link, call('{"command":"make"}'), "limits.pending_approvals")


CASES: list[tuple[Callable[[Link], str], int]] = [
    (million_calls, 32),
    (stalled_reader, 48),
    (flood, 48),
    (largest_message, 400),
    (past_message_size, 160),
    (endless_line, 160),
    (past_nesting, 32),
    (past_command_size, 40),
    (past_pending_approvals, 64),
]


def before_echo(case: Callable[[Link], str]) -> Callable[[Stage], str]:
    rules = ["--name", "echo", "--allow", "mcp__echo", "--ask", "Bash(make *)", "--approvals", "inbox"]
    return lambda stage: case(stage.start("mcp", *rules, "--", *ECHO).open_mcp())


def main(binary: str, *chosen: str) -> None:
    cases = [(case.__name__, before_echo(case), most_mib) for case, most_mib in CASES]
    cases += [(case.__name__, case, most_mib) for case, most_mib in isolation.CASES]
    for name, case, most_mib in cases:
        if chosen and name not in chosen:
            continue
        with tempfile.TemporaryDirectory() as home, closing(Stage(Path(binary).resolve(), Path(home))) as stage:
            signal.alarm(SECONDS_FOR_A_CASE)
            start = time.perf_counter()
            outcome = case(stage)
            print(f"{name:24} {time.perf_counter() - start:6.2f} s {stage.peak_mib():5.0f} MiB  {outcome}", flush=True)
            assert stage.peak_mib() <= most_mib, f"the cap is {most_mib} MiB"


if __name__ == "__main__":
    main(*sys.argv[1:])
