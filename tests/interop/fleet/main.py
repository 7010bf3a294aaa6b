"""Every approval ends exactly once, and every shipped journal verifies, whatever fails in between."""

import collections
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from services import APPROVER, COUNTERSIGN, Hub, Postgres, at, balance, make_certificates

HERE = Path(__file__).resolve().parent
WORKERS = 50
CALLS_AT_ONCE = 2
PHASE = 200  # Calls that must end between one failure and the next.


def until(what, probe):
    deadline = time.monotonic() + 90
    while not probe():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)


class Worker(threading.Thread):
    """A proxy whose client keeps a few calls waiting."""

    def __init__(self, folder, number, port, stopping):
        super().__init__(daemon=True)
        self.home, self.stopping, self.calls, self.results = folder / f"ci-{number}", stopping, 0, {}
        self.home.mkdir()
        (self.home / "hub-token").write_text(f"secret-{number}")
        command = f"mcp --name work --hub https://127.0.0.1:{port} --hub-ca {folder}/ca.pem --".split()
        with open(self.home / "stderr", "a") as log:
            self.process = subprocess.Popen(
                [COUNTERSIGN, *command, sys.executable, "-S", HERE / "server.py"],
                cwd=HERE, env=at(self.home), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True,
            )

    def send(self, method, params):
        message = {"jsonrpc": "2.0", "id": self.calls, "method": method, "params": params}
        print(json.dumps(message), file=self.process.stdin, flush=True)
        self.calls += 1

    def run(self):
        self.send("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}})
        self.process.stdout.readline()
        while True:
            while not self.stopping.is_set() and self.calls - len(self.results) <= CALLS_AT_ONCE:
                self.send("tools/call", {"name": "step", "arguments": {"call": self.calls}})
            if len(self.results) == self.calls - 1:
                break
            response = json.loads(self.process.stdout.readline())
            self.results[response["id"]] = not response["result"].get("isError")
        self.process.stdin.close()
        self.process.wait()


def approve(hub, choice, confirmed):
    """Gives one answer to all that it finds, while others give the opposite."""
    while True:
        entries = hub.call("approvals.list") or []
        for entry in random.sample(entries, min(len(entries), 20)):
            if hub.call("approvals.answer", id=entry["id"], digest=entry["digest"], choice=choice):
                confirmed.append((entry["id"], choice))
        time.sleep(0.05)


def disturb(hubs, postgres, workers, confirmed):
    def progress(what):
        goal = len(confirmed) + PHASE
        until(what, lambda: len(confirmed) >= goal)
        print(f"ok: answers go through {what}", flush=True)

    def connected(hub):
        lines = hub.request("/metrics")[1].splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith("countersign_workers "))

    until("the workers", lambda: sum(map(connected, hubs)) == len(workers))
    progress("with two hubs")
    hubs[0].kill()
    until("the workers to move", lambda: connected(hubs[1]) == len(workers))
    progress("after one was killed")
    hubs[0].start()
    progress("with it back")
    postgres.crash()
    until("the hubs to notice", lambda: all(hub.request("/healthz")[0] == 503 for hub in hubs))
    time.sleep(2)
    before = len(confirmed)
    time.sleep(2)
    assert len(confirmed) == before, "an answer went through without the database"
    postgres.start()
    until("the hubs to recover", lambda: all(hub.request("/healthz")[0] == 200 for hub in hubs))
    progress("after the database crashed")


def check(hubs, workers, confirmed):
    endings = {}
    for worker in workers:
        (journal,) = (worker.home / "journal").glob("*.jsonl")
        for copy in [hub.home / "journal" / journal.name for hub in hubs]:
            until(copy, lambda copy=copy, own=journal: copy.exists() and copy.read_bytes() == own.read_bytes())
        records = [json.loads(line) for line in journal.read_text().splitlines()]
        asked = [record["id"] for record in records if record["event"] == "permission.asked"]
        ended = [record for record in records if record["event"].startswith("approval.")]
        assert sorted(asked) == sorted(record["id"] for record in ended) and len(asked) == len(worker.results)
        endings |= {record["id"]: record["choice"] for record in ended}
        lines = (worker.home / "stderr").read_text().splitlines()
        ran = sorted(int(line.split()[1]) for line in lines if line.startswith("ran "))
        assert ran == sorted(call for call, allowed in worker.results.items() if allowed)
        assert len(ran) == sum(record["event"] == "approval.approved" for record in ended)
    assert len(dict(confirmed)) == len(confirmed), "two approvers were both told that their answer counted"
    assert all(endings[call] == choice for call, choice in confirmed)
    for hub in hubs:
        assert hub.call("approvals.list") == []
        verified = subprocess.check_output([COUNTERSIGN, "audit", "verify", "all", "--json"], env=at(hub.home))
        assert len({json.loads(line)["worker"] for line in verified.splitlines()}) == len(workers)
    print(f"ok: {len(endings)} approvals ended once each, {dict(collections.Counter(endings.values()))}")
    print(f"ok: {len(workers)} shipped journals verify at both hubs", flush=True)


def check_trust(folder, hub):
    """Without the authority's certificate, the hub is nobody."""
    command = [COUNTERSIGN, *f"approvals list --hub https://127.0.0.1:{hub.port} --hub-token-file approvers".split()]
    refused = subprocess.run(command, cwd=folder, env=at(folder / "laptop"), capture_output=True, text=True, check=False)
    assert refused.returncode == 2 and "certificate" in refused.stderr, refused.stderr
    subprocess.run([*command, "--hub-ca", "ca.pem"], cwd=folder, env=at(folder / "laptop"), check=True)


def check_addresses(folder, postgres):
    """The options of libpq. The certificate names 127.0.0.1, and not localhost."""
    postgres.sql("CREATE ROLE bound LOGIN SUPERUSER PASSWORD 'word'; CREATE ROLE certified LOGIN SUPERUSER")
    for place, options, fault in [
        ("bound:word@127.0.0.1", "channel_binding=require&sslrootcert=ca.pem", None),
        ("hub@localhost", "sslmode=verify-ca&sslrootcert=ca.pem", None),
        ("hub@localhost", "sslmode=verify-full&sslrootcert=ca.pem", "not valid for name"),
        ("hub@localhost", "sslmode=verify-ca&sslrootcert=cert.pem", "certificate"),
        ("certified@127.0.0.1", "sslrootcert=ca.pem&sslcert=cert.pem&sslkey=key.pem", None),
        ("certified@127.0.0.1", "sslrootcert=ca.pem", "client certificate"),
        ("hub@127.0.0.1", "sslcrl=list.pem", "`sslcrl`"),
    ]:
        url = f"{postgres.url.replace('hub@127.0.0.1', place)}/postgres?{options}"
        command = [COUNTERSIGN, "serve", "--listen", "0", "--database", url]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, cwd=folder, env=at(folder / "trial"), text=True, **pipes) as hub:
            has_started = bool(hub.stdout.readline())
            hub.terminate()
            said = hub.stderr.read()
        assert has_started if fault is None else not has_started and fault in said, (url, said)


def check_outage(folder, hub, postgres):
    postgres.crash()
    options = f"approvals list --hub https://127.0.0.1:{hub.port} --hub-token-file approvers --hub-ca ca.pem"
    command = [COUNTERSIGN, *options.split()]
    failed = subprocess.run(command, cwd=folder, env=at(folder / "laptop"), capture_output=True, text=True, check=False)
    postgres.start()
    assert failed.returncode == 2 and "database cannot be used" in failed.stderr, failed.stderr


def main():
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        make_certificates(folder)
        (folder / "approvers").write_text(APPROVER)
        (folder / "workers").write_text("".join(f"ci-{number} secret-{number}\n" for number in range(WORKERS)))
        postgres = Postgres(folder)
        postgres.start()
        cleanup.callback(postgres.crash)
        hubs = [Hub(folder, name, postgres.url) for name in ["hub-a", "hub-b"]]
        for hub in hubs:
            hub.start()
            cleanup.callback(hub.kill)
        check_trust(folder, hubs[0])
        check_addresses(folder, postgres)
        check_outage(folder, hubs[0], postgres)
        port, stopping, confirmed = balance(hubs), threading.Event(), []
        workers = [Worker(folder, number, port, stopping) for number in range(WORKERS)]
        for worker in workers:
            worker.start()
            cleanup.callback(worker.process.kill)
        for hub in hubs:
            for choice in ["allow_once", "deny"]:
                threading.Thread(target=approve, args=[hub, choice, confirmed], daemon=True).start()
        disturb(hubs, postgres, workers, confirmed)
        stopping.set()
        until("the workers to finish", lambda: not any(worker.is_alive() for worker in workers))
        check(hubs, workers, confirmed)
        for hub in hubs:
            hub.kill()
        tests = ["cargo", "test", "--quiet", "--test", "teams", "--", "store::", "workers::", "operations::"]
        subprocess.run(tests, cwd=HERE, env={**os.environ, "COUNTERSIGN_TEST_POSTGRES": postgres.url}, check=True)


main()
