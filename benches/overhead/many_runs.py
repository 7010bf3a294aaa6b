"""How long a question takes among many runs: many_runs.py COUNTERSIGN [RUNS]

The real proxy writes one journal, of an allowed and a refused call. The others are sealed copies with other ids, paths
and hosts. It needs `cryptography`, which the peers of tests/interop have.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}}
RESULT = json.dumps({**HELLO, "tools": [{"name": name, "inputSchema": {}} for name in ["read", "write"]], "content": []})
# Answers each request at once.
SERVER = f"""while read -r line; do case $line in *'"id":'*) id=${{line#*'"id":'}}
printf '{{"jsonrpc":"2.0","id":%s,"result":%s}}\\n' "${{id%%,*}}" '{RESULT}';; esac; done"""


def record(program: str) -> None:
    arguments = {"path": "/data/00000.txt", "url": "https://host-00000.test/"}
    calls = [("tools/call", {"name": name, "arguments": arguments}) for name in ["read", "write"]]
    words = [program, "mcp", "--name", "files", "--allow", "mcp__files__read", "--", "sh", "-c", SERVER]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as proxy:
        assert proxy.stdin and proxy.stdout
        for method, params in [("initialize", HELLO), *calls]:
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            print(json.dumps(request, separators=(",", ":")), file=proxy.stdin, flush=True)
            proxy.stdout.readline()


def sealed(text: str, key: Ed25519PrivateKey) -> str:
    previous, lines = "0" * 64, []
    for line in text.splitlines():
        covered, has_seal, _ = line[:-75].partition(',"signature":')
        if has_seal:
            signature = key.sign(f"countersign journal seal\n{previous}{covered}".encode())
            covered += f',"signature":"{signature.hex()}"'
        previous = hashlib.sha256((previous + covered).encode()).hexdigest()
        lines.append(f'{covered},"hash":"{previous}"}}\n')
    return "".join(lines)


def multiply(home: Path, runs: int) -> None:
    key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex((home / "journal.key").read_text().split(":")[1]))
    (first,) = (home / "journal").glob("*.jsonl")
    text = first.read_text()
    for number in range(1, runs):
        run = f"{first.stem[:16]}a{number:09}"
        own = text.replace(first.stem, run).replace("00000.t", f"{number:05}.t")
        own = re.sub(r"perm_[0-9a-f]{8}", f"perm_{number:08x}", own)
        first.with_stem(run).write_text(sealed(own, key))


def timed(program: str, options: str) -> str:
    started = time.monotonic()
    said = subprocess.run([program, "audit", *options.split()], capture_output=True, text=True, check=True).stdout
    print(f"{time.monotonic() - started:7.2f} s  {len(said.splitlines()):6} lines  audit {options}", flush=True)
    return said


def main(program: str, runs: int) -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ["COUNTERSIGN_HOME"] = home
        record(program)
        multiply(Path(home), runs)
        print(f"{runs} runs. The first question builds the index.")
        found = timed(program, f"export --format calls --path /data/{runs // 2:05}.txt")
        call = json.loads(found.splitlines()[0])["id"]
        for options in [f"--id {call}", "--path /data/00007.txt", "--host host-00007.test", "--by nobody"]:
            timed(program, f"show {options}")
        timed(program, "summary")
        timed(program, "verify all")


main(os.path.abspath(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 50_000)
