#!/usr/bin/env python3
"""Memory and time under a million calls, a stalled reader, a flood, and input at and past each limit.

Usage: endure.py COUNTERSIGN

It fails if a case gets the wrong answer, or passes its cap on memory or time. Use a release build on Linux.
"""

import itertools
import json
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from links import ECHO, Link

MIB = 1 << 20
SECONDS_FOR_A_CASE = 300


def call(arguments: str, number: int = -1, tool: str = "echo") -> bytes:
    params = f'{{"name":"{tool}","arguments":{arguments}}}'
    return f'{{"jsonrpc":"2.0","id":{number},"method":"tools/call","params":{params}}}\n'.encode()


def pour(link: Link, lines: Iterable[bytes]) -> threading.Thread:
    """Writes without waiting for any response."""

    def write() -> None:
        link.input.writelines(lines)
        link.input.flush()

    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    return writer


def refusal(link: Link, line: bytes, limit: str) -> str:
    pour(link, [line])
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
    pour(link, (call("{}", number, "big") for number in range(100, 600)))
    time.sleep(3)
    for _ in range(500):
        link.await_result()
    return "500 results of 1 MiB, unread for 3 s, all arrive"


def flood(link: Link) -> str:
    lines = (call('{"text":"a"}', number) if number % 2 else b"{broken\n" for number in range(100, 400_100))
    pour(link, lines)
    assert sum("result" in link.response() for _ in range(400_000)) == 200_000
    return "200,000 calls and as many broken lines, all answered"


def largest_message(link: Link) -> str:
    padding = 64 * MIB + 1 - len(call('{"text":"a","more":""}'))
    pour(link, [call(f'{{"text":"a","more":"{"x" * padding}"}}')])
    link.await_result()
    return "a call of exactly 64 MiB is forwarded"


def past_message_size(link: Link) -> str:
    padding = 64 * MIB + 2 - len(call('{"text":""}'))
    return refusal(link, call(f'{{"text":"{"x" * padding}"}}'), "limits.message_size")


def endless_line(link: Link) -> str:
    pour(link, itertools.repeat(b"x" * MIB, 1024)).join()
    return "1 GiB, " + refusal(link, b"\n", "limits.message_size")


def past_nesting(link: Link) -> str:
    return refusal(link, call(f'{{"a":{"[" * 127}{"]" * 127}}}'), "limits.nesting")


def past_command_size(link: Link) -> str:
    return refusal(link, call(json.dumps({"text": "a", "command": "a" * (MIB + 1)})), "limits.command_size")


def past_pending_approvals(link: Link) -> str:
    pour(link, (call(f'{{"command":"make {number}"}}', number) for number in range(100, 1124))).join()
    return refusal(link, call('{"command":"make"}'), "limits.pending_approvals")


CASES: list[tuple[Callable[[Link], str], int]] = [
    (million_calls, 24),
    (stalled_reader, 48),
    (flood, 48),
    (largest_message, 400),
    (past_message_size, 160),
    (endless_line, 160),
    (past_nesting, 24),
    (past_command_size, 32),
    (past_pending_approvals, 64),
]


def main(binary: str) -> None:
    proxy = [str(Path(binary).resolve()), "mcp", "--name", "echo", "--allow", "mcp__echo", "--ask", "Bash(make *)"]
    for case, most_mib in CASES:
        with tempfile.TemporaryDirectory() as home:
            signal.alarm(SECONDS_FOR_A_CASE)
            link = Link([*proxy, "--approvals", "inbox", "--", *ECHO], home).open_mcp()
            start = time.perf_counter()
            outcome = case(link)
            print(f"{case.__name__:24} {time.perf_counter() - start:6.2f} s {link.mib():5.0f} MiB  {outcome}")
            assert link.mib() <= most_mib, f"the cap is {most_mib} MiB"
            link.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
