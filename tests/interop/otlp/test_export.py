import http.server
import json
import os
import subprocess
import tempfile
import threading
import time
import unittest
from pathlib import Path

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

COUNTERSIGN = os.environ["COUNTERSIGN"]
SERVER = Path(os.environ["PEERS"]) / "node_modules/.bin/mcp-server-filesystem"
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


class Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        own, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        status = own.status if self.headers["Authorization"] == "Bearer a b" else 401
        own.tries += 1
        if status == 200:
            kind = {"/v1/traces": ExportTraceServiceRequest, "/v1/logs": ExportLogsServiceRequest}[self.path]
            request = kind.FromString(body)
            size = request.ByteSize()
            request.DiscardUnknownFields()
            assert request.ByteSize() == size, "a field is not in the definitions"
            if kind is ExportTraceServiceRequest:
                own.spans += [span for one in request.resource_spans for span in one.scope_spans[0].spans]
            else:
                own.logs += [log for one in request.resource_logs for log in one.scope_logs[0].log_records]
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def attributes(item):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in item.attributes}


class Export(unittest.TestCase):
    def setUp(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.root), "COUNTERSIGN_HOME": str(self.root / "state")}
        self.env["OTEL_EXPORTER_OTLP_HEADERS"] = "Authorization=Bearer%20a%20b"
        self.own = self.enterContext(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Receiver))
        self.own.status, self.own.tries, self.own.spans, self.own.logs = 200, 0, [], []
        threading.Thread(target=self.own.serve_forever, daemon=True).start()
        self.addCleanup(self.own.shutdown)
        self.export = [COUNTERSIGN, "audit", "export", "--otlp", f"http://127.0.0.1:{self.own.server_port}"]
        (self.root / "work").mkdir()

    def start(self, words, **options):
        process = self.enterContext(subprocess.Popen(words, cwd=self.root / "work", env=self.env, text=True, **options))
        self.addCleanup(process.terminate)
        return process

    def proxy(self):
        words = [COUNTERSIGN, "mcp", "--allow", "mcp__filesystem__read_*", "--", SERVER, "."]
        proxy = self.start(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        client = {"name": "editor", "version": "1"}
        self.ask(proxy, "initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client})
        return proxy

    def ask(self, proxy, method, params):
        print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=proxy.stdin, flush=True)
        return json.loads(proxy.stdout.readline())

    def read(self, proxy, path, **more):
        self.ask(proxy, "tools/call", {"name": "read_text_file", "arguments": {"path": path}, **more})

    def until(self, probe):
        deadline = time.monotonic() + 30
        while not probe():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)

    def send(self):
        return subprocess.run(self.export, env=self.env, capture_output=True, text=True, check=False)

    def test_calls_follow_the_conventions(self):
        (self.root / "work/a.txt").write_text("a")
        proxy = self.proxy()
        self.ask(proxy, "tools/list", {})
        self.read(proxy, "a.txt", _meta={"traceparent": f"00-{TRACE}-{PARENT}-01"})
        self.read(proxy, "none.txt", _meta={"traceparent": "00-nonsense"})
        self.ask(proxy, "tools/call", {"name": "write_file", "arguments": {"path": "b", "content": "b"}})
        proxy.communicate()
        self.own.status = 400
        self.assertEqual(self.send().returncode, 2)
        self.own.status = 200
        self.assertEqual([self.send().stdout[:6] for _ in range(2)], ["Sent 3", "Sent 0"])
        first, second, _ = spans = self.own.spans
        self.assertEqual((first.trace_id.hex(), first.parent_span_id.hex()), (TRACE, PARENT))
        self.assertEqual((len(second.trace_id), second.parent_span_id), (16, b""))
        self.assertEqual((first.name, first.kind), ("tools/call read_text_file", Span.SPAN_KIND_CLIENT))
        expected = {"mcp.method.name": "tools/call", "gen_ai.operation.name": "execute_tool"}
        expected |= {"gen_ai.tool.name": "read_text_file", "countersign.client": "editor"}
        self.assertEqual(attributes(first), attributes(first) | expected)
        self.assertEqual([attributes(span).get("error.type") for span in spans], [None, "tool_error", "denied"])
        self.assertEqual(second.status.code, Status.STATUS_CODE_ERROR)
        self.assertLess(abs(first.start_time_unix_nano / 1e9 - time.time()), 120)
        self.assertEqual([log.span_id for log in self.own.logs], [span.span_id for span in spans])

    def test_nothing_is_lost_or_repeated_over_an_outage_and_a_restart(self):
        follower, proxy = self.start([*self.export, "--follow"]), self.proxy()
        self.read(proxy, "1")
        self.until(lambda: len(self.own.logs) == 1)
        self.assertIn("another export", self.send().stderr)
        self.own.status, self.own.tries = 503, 0
        self.read(proxy, "2")
        self.until(lambda: self.own.tries > 1)
        follower.kill()
        follower.wait()
        self.read(proxy, "3")
        self.own.tries = 0
        self.start([*self.export, "--follow"])
        self.until(lambda: self.own.tries > 0)
        self.own.status = 200
        self.read(self.proxy(), "4")
        self.until(lambda: len(self.own.logs) >= 4)
        paths = [json.loads(attributes(span)["countersign.subject"])["path"] for span in self.own.spans]
        self.assertEqual(paths, ["1", "2", "3", "4"])

    def test_progress_of_version_1_is_read(self):
        proxy = self.proxy()
        self.read(proxy, "1")
        self.read(proxy, "2")
        proxy.communicate()
        self.send()
        (record,), (journal,) = (self.root / "state/otlp").iterdir(), (self.root / "state/journal").glob("*.jsonl")
        record.write_text(Path(__file__).with_name("progress-1.txt").read_text().replace("RUN", journal.stem))
        self.assertIn("Sent 1 call ", self.send().stdout)
