"""How long a question takes among many runs: many_runs.py COUNTERSIGN [RUNS]

The real proxy writes each journal, of one allowed and one refused call.
"""

import concurrent.futures
import json
import os
import subprocess
import sys
import tempfile
import time

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}}
RESULT = json.dumps({**HELLO, "tools": [{"name": name, "inputSchema": {}} for name in ["read", "write"]], "content": []})
# Answers each request at once. A shell starts faster than Python.
SERVER = f"""while read -r line; do case $line in *'"id":'*) id=${{line#*'"id":'}}
printf '{{"jsonrpc":"2.0","id":%s,"result":%s}}\\n' "${{id%%,*}}" '{RESULT}';; esac; done"""


def record(program: str, number: int) -> None:
    arguments = {"path": f"/data/{number}.txt", "url": f"https://host-{number}.test/"}
    calls = [("tools/call", {"name": name, "arguments": arguments}) for name in ["read", "write"]]
    words = [program, "mcp", "--name", "files", "--allow", "mcp__files__read", "--", "sh", "-c", SERVER]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as proxy:
        assert proxy.stdin and proxy.stdout
        for method, params in [("initialize", HELLO), *calls]:
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            print(json.dumps(request, separators=(",", ":")), file=proxy.stdin, flush=True)
            proxy.stdout.readline()


def timed(program: str, options: str) -> str:
    started = time.monotonic()
    said = subprocess.run([program, "audit", *options.split()], capture_output=True, text=True, check=True).stdout
    print(f"{time.monotonic() - started:7.2f} s  {len(said.splitlines()):6} lines  audit {options}", flush=True)
    return said


def main(program: str, runs: int) -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as home:
        os.environ["COUNTERSIGN_HOME"] = home
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda number: record(program, number), range(runs)))
        print(f"{runs} runs. The first question builds the index.")
        found = timed(program, f"export --format calls --path /data/{runs // 2}.txt")
        call = json.loads(found.splitlines()[0])["id"]
        for options in [f"--id {call}", "--path /data/7.txt", "--host host-7.test", "--by nobody"]:
            timed(program, f"show {options}")
        timed(program, "summary")
        timed(program, "verify all")


main(os.path.abspath(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 50_000)
