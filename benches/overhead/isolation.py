"""The cases of the endurance run in which one peer, folder or process is bad, and all else must go on."""

import fcntl
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from typing import Any

from links import ECHO, TROUBLED, VERSION, HttpLink, Link
from stage import Stage

ALLOW_ALL = ("--mode", "bypassPermissions")


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def gateway(stage: Stage, role: str) -> Link:
    commands = {"bad": [*TROUBLED, role], "good": ECHO}
    servers = {name: {"command": words[0], "args": words[1:]} for name, words in commands.items()}
    file = stage.write("servers.json", json.dumps({"mcpServers": servers}))
    return stage.start("mcp", "--servers", file, *ALLOW_ALL).open_mcp()


def agent(stage: Stage, *options: str) -> Link:
    link = stage.start("acp", *options, "--", *TROUBLED, "agent")
    link.request("initialize", protocolVersion=1, clientCapabilities={})
    return link


def open_session(stage: Stage, link: Link, folder: str) -> str:
    (stage.home / folder).mkdir(exist_ok=True)
    link.send("session/new", cwd=str(stage.home / folder), mcpServers=[])
    return str(link.response()["result"]["sessionId"])


def ask(link: Link, session: str, command: str) -> None:
    link.send("session/prompt", sessionId=session, prompt=[{"type": "text", "text": command}])


def allow_always(link: Link, session: str, command: str) -> None:
    ask(link, session, command)
    question = link.response()
    option = [own for own in question["params"]["options"] if own["kind"] == "allow_always"][-1]
    link.write(id=question["id"], result={"outcome": {"outcome": "selected", "optionId": option["optionId"]}})
    assert link.response()["result"]["optionId"] == "allow_once"


def longest_wait(link: Link, is_over: Callable[[list[Any]], bool], **params: str) -> tuple[float, list[Any]]:
    """How long an unrelated request waits at worst, and what else has arrived meanwhile."""
    longest, others = 0.0, list[Any]()
    while not is_over(others):
        start = time.perf_counter()
        link.write(id="unrelated", method="_ping", params=params)
        while (message := link.response())["id"] != "unrelated":
            others.append(message)
        longest = max(longest, time.perf_counter() - start)
        time.sleep(0.005)
    return longest, others


def stuck_server(stage: Stage) -> str:
    link = gateway(stage, "stuck")
    link.send("tools/call", name="stuck", arguments={"text": "word " * 300_000})
    wait = seconds(link.call) + seconds(lambda: link.request("ping"))
    assert wait < 1 and "stopped reading" in json.dumps(link.response())
    leaving = gateway(stage, "stuck")
    leaving.send("tools/call", name="stuck", arguments={"text": "word " * 300_000})
    ending = seconds(leaving.close)
    return f"another server answers in {wait * 1e3:.0f} ms; a proxy ends {ending:.0f} s after its client"


def endless_pages(stage: Stage) -> str:
    link = gateway(stage, "pages")
    for _ in range(20):
        link.request("tools/list")
        link.call()
    assert stage.journal_mb() < 100
    return f"the other server's tools work; {stage.journal_mb():.0f} MB of journal"


def write_many_files(stage: Stage, name: str) -> None:
    for folder in range(5000):
        first = stage.write(f"{name}/{folder // 70}/{folder}/0")
        for number in range(1, 100):
            os.link(first, f"{first}{number}")


def large_folder(stage: Stage) -> str:
    write_many_files(stage, "work")
    link = agent(stage, "--deny", "Read(.env)")
    session, start = open_session(stage, link, "work"), time.perf_counter()
    ask(link, session, "grep -r key . && grep -r value .")
    wait, [answer] = longest_wait(link, bool)
    assert answer["result"]["optionId"] == "allow_once" and wait < 0.05, (answer, wait)
    return f"allowed after {time.perf_counter() - start:.1f} s; others wait {wait * 1e3:.0f} ms at most"


def question_judged_again(stage: Stage) -> str:
    write_many_files(stage, "work")
    stage.write("state/policy.toml", "ask = ['Bash(grep *)']")
    link = agent(stage)
    ask(link, open_session(stage, link, "work"), "grep -r key .")
    assert link.response()["method"] == "session/request_permission"
    stage.write("state/policy.toml", "allow = ['Bash(grep *)']\ndeny = ['Read(.env)']")
    wait, others = longest_wait(link, lambda others: any("result" in own for own in others))
    assert others[-1]["result"]["optionId"] == "allow_once" and wait < 0.05, (others, wait)
    return f"others wait {wait * 1e3:.0f} ms at most"


def large_folder_joins_sandbox(stage: Stage) -> str:
    write_many_files(stage, "large")
    stage.write("state/policy.toml", "sandbox_mode = 'workspace-write'\ndeny = ['Read(**/.env)']")
    (stage.home / "work").mkdir(exist_ok=True)
    link = agent(stage, "--workspace", str(stage.home / "work"))
    session, start = open_session(stage, link, "work"), time.perf_counter()
    link.send("session/new", cwd=str(stage.home / "large"), mcpServers=[])
    wait, [answer] = longest_wait(link, bool, sessionId=session)
    assert "result" in answer and wait < 0.05, (answer, wait)
    return f"it opens after {time.perf_counter() - start:.1f} s; others wait {wait * 1e3:.0f} ms at most"


def closed_workspaces(stage: Stage) -> str:
    def write_rules(count: int) -> None:
        stage.write("state/policy.toml", f"allow = {json.dumps([f'Bash(task{own} *)' for own in range(count)])}")

    write_rules(900)
    link = agent(stage)
    for number in range(300):
        link.request("session/close", sessionId=open_session(stage, link, f"work{number}"))
    session, before, end = open_session(stage, link, "work"), stage.journal_mb(), time.monotonic() + 3
    write_rules(901)
    wait, _ = longest_wait(link, lambda _: time.monotonic() > end)
    ask(link, session, "task900 now")
    link.await_result()
    grown = stage.journal_mb() - before
    assert wait < 0.05 and grown < 0.5, (wait, grown)
    return f"an edit holds traffic for {wait * 1e3:.0f} ms at most, and journals {grown:.2f} MB"


def one_more_always(stage: Stage) -> str:
    stage.write("state/grants.toml", "".join(f"[[grant]]\nrule = 'Bash(task{own})'\n" for own in range(10_000)))
    link = agent(stage)
    session = open_session(stage, link, "work")
    time.sleep(2)
    before, busy = stage.journal_mb(), link.cpu_seconds()
    for number in range(20):
        allow_always(link, session, f"other{number}")
        time.sleep(0.1)
    each, grown = (link.cpu_seconds() - busy) / 20, (stage.journal_mb() - before) / 20
    assert "other19" in (stage.state / "grants.toml").read_text() and each < 0.05 and grown < 0.02, (each, grown)
    return f"each takes {each * 1e3:.0f} ms of processor time, and journals {grown * 1e3:.0f} kB"


def suspended_proxy(stage: Stage) -> str:
    stage.write("state/grants.toml", "[[grant]]\nrule = 'Bash(make)'\n")
    suspended, link = agent(stage), agent(stage)
    session = open_session(stage, link, "work")
    suspended.process.send_signal(signal.SIGSTOP)
    start = time.perf_counter()
    listed = stage.run("grants", "list")
    listing = time.perf_counter() - start
    lock = os.open(stage.state, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    always = seconds(lambda: allow_always(link, session, "other"))
    link.process.terminate()
    ending = seconds(link.process.wait)
    os.close(lock)
    suspended.process.send_signal(signal.SIGCONT)
    assert "Bash(make)" in listed.stdout and listed.stderr and listing < 5 and always < 1 and ending < 10
    return f"listed in {listing:.0f} s; with a lock held, always takes {always * 1e3:.0f} ms and SIGTERM {ending:.1f} s"


def send_raw(link: HttpLink, body: str, unsent: int = 0) -> socket.socket:
    headers = {**link.headers, "Host": f"127.0.0.1:{link.connection.port}", "Content-Length": len(body) + unsent}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    connection = socket.create_connection(("127.0.0.1", link.connection.port))
    connection.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n{body}".encode())
    return connection


def unread_replies(stage: Stage) -> str:
    link = stage.listen(*ALLOW_ALL, "--", *TROUBLED, "huge")
    link.open_mcp()
    call = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "huge"}}
    unread = [send_raw(link, json.dumps({**call, "id": number})) for number in range(100, 160)]
    time.sleep(30)
    assert link.mib("RssAnon") < 64, link.mib("RssAnon")
    link.request("ping")
    return f"{link.mib('RssAnon'):.0f} MiB of data are left after 30 s, with {len(unread)} replies unread"


def half_sent_requests(stage: Stage) -> str:
    stage.prefix = ["prlimit", "--nofile=128"]
    link = stage.listen(*ALLOW_ALL, "--", *ECHO)
    link.connection.close()
    idle = [send_raw(link, "{", unsent=100) for _ in range(150)]
    wait = seconds(lambda: link.open_mcp().call())
    assert wait < 15
    return f"beside {len(idle)} of them, a new client is served in {wait:.1f} s"


def in_proportion(busy_with: Callable[[int], float], count: int) -> str:
    ratio = min(busy_with(count) for _ in range(2)) / min(busy_with(count // 10) for _ in range(2))
    assert ratio < 14, ratio
    return f"{count:,} take {ratio:.1f} times the processor time of a tenth as many"


def many_http_sessions(stage: Stage) -> str:
    server = subprocess.Popen([*TROUBLED, "http"], stdout=subprocess.PIPE, text=True)
    assert server.stdout
    url = f"http://127.0.0.1:{server.stdout.readline().strip()}/mcp"

    def busy_with(count: int) -> float:
        link = stage.listen(*ALLOW_ALL, "--name", "far", "--url", url)
        before, without_session = link.cpu_seconds(), dict(link.headers)
        for _ in range(count):
            link.headers = {**without_session, "MCP-Protocol-Version": VERSION}
            link.open_mcp().call("http")
        return link.cpu_seconds() - before

    try:
        return in_proportion(busy_with, 1000)
    finally:
        server.terminate()


def many_acp_sessions(stage: Stage) -> str:
    def busy_with(count: int) -> float:
        link = agent(stage)
        before = link.cpu_seconds()
        for _ in range(count):
            ask(link, open_session(stage, link, "work"), "ls")
            link.await_result()
        return link.cpu_seconds() - before

    return in_proportion(busy_with, 10_000)


def answer_from_inbox(stage: Stage, link: Link) -> None:
    link.send("tools/call", name="echo", arguments={"text": "hello"})
    while not (listed := stage.run("approvals", "list", "--json").stdout):
        time.sleep(0.05)
    stage.run("approvals", "allow", json.loads(listed)["request_id"])
    link.await_result()


def damaged_inbox(stage: Stage) -> str:
    link = stage.start("mcp", "--name", "echo", "--approvals", "inbox", "--", *ECHO).open_mcp()
    answer_from_inbox(stage, link)
    [file] = stage.state.rglob("inbox.sqlite")
    with file.open("r+b") as database:
        database.seek(4096)
        database.write(bytes(4096))
    answer_from_inbox(stage, link)
    assert file.with_suffix(".sqlite.damaged").exists()
    return "it is set aside, and the next question is answered"


def long_paths(stage: Stage) -> str:
    stage.state = stage.home.joinpath(*["deep"] * 105)
    temporary = stage.home / ("t" * 90)
    temporary.mkdir()
    stage.prefix = ["env", f"TMPDIR={temporary}", f"COUNTERSIGN_HOME={stage.state}"]
    open_session(stage, agent(stage), "work")
    answer_from_inbox(stage, stage.start("mcp", "--name", "echo", "--approvals", "inbox", "--", *ECHO).open_mcp())
    return f"a TMPDIR of {len(str(temporary))} characters and a state path of {len(str(stage.state))} work"


CASES: list[tuple[Callable[[Stage], str], int]] = [
    (stuck_server, 48),
    (endless_pages, 200),
    (large_folder, 64),
    (question_judged_again, 64),
    (large_folder_joins_sandbox, 64),
    (closed_workspaces, 64),
    (one_more_always, 128),
    (suspended_proxy, 48),
    (unread_replies, 640),
    (half_sent_requests, 48),
    (many_http_sessions, 160),
    (many_acp_sessions, 200),
    (damaged_inbox, 48),
    (long_paths, 48),
]
