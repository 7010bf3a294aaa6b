"""What a confined process can connect to."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from scene import COUNTERSIGN, Scene

CURL = "curl -sS --fail --max-time 10"


class Network(Scene):
    def host(self):
        """Starts a server on loopback. Returns its port, and the paths that it is asked for."""
        asked = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                asked.append(self.path)
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return server.server_address[1], asked

    def unix_socket(self, name):
        """Starts listening. Returns a command that connects."""
        listener = socket.socket(socket.AF_UNIX)
        self.addCleanup(listener.close)
        listener.bind(str(self.root / name))
        listener.listen()
        return f"python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{self.root / name}\")'"

    def test_without_the_table_the_network_is_left_alone(self):
        port, _ = self.host()
        self.works(f"{CURL} http://127.0.0.1:{port}/", self.unix_socket("socket"), 'test -z "$HTTP_PROXY"')

    def test_an_allowed_host_is_reached_and_a_denied_one_is_not(self):
        (allowed, reached), (denied, unreached) = self.host(), self.host()
        self.policy(f"network = {{ allow = ['127.0.0.1'], deny = ['127.0.0.1:{denied}'] }}")
        self.works(f"{CURL} http://127.0.0.1:{allowed}/plain", f"{CURL} -p http://127.0.0.1:{allowed}/tunnel")
        self.fails(f"{CURL} http://127.0.0.1:{denied}/", f"{CURL} -p http://127.0.0.1:{denied}/")
        self.assertIn(f"network policy blocks 127.0.0.1:{denied}", self.inside(f"curl -s 127.0.0.1:{denied}")[1])
        self.assertEqual((reached, unreached), (["/plain", "/tunnel"], []))

    def test_the_proxy_is_the_only_way_out(self):
        port, asked = self.host()
        self.policy("network.allow = ['127.0.0.1']")
        self.fails(f"{CURL} --noproxy '*' http://127.0.0.1:{port}/")
        self.assertEqual(asked, [])

    def test_loopback_is_refused_unless_it_is_listed(self):
        port, asked = self.host()
        self.policy("network.allow = ['*']")
        self.fails(*(f"{CURL} --noproxy '' http://{host}:{port}/" for host in ("127.0.0.1", "localhost")))
        self.assertEqual(asked, [])
        self.policy(f"network.allow = ['localhost:{port}']")
        self.works(f"{CURL} http://localhost:{port}/")

    def test_only_a_listed_loopback_port_leads_outside(self):
        (listed, reached), (other, unreached) = self.host(), self.host()
        self.policy(f"network.allow = ['localhost:{listed}']")
        self.works(f"{CURL} localhost:{listed}/plain", f"{CURL} --noproxy '*' 127.0.0.1:{listed}/direct")
        self.works(f"python3 -m http.server -b 127.0.0.1 {other} & {CURL} --retry 9 --retry-connrefused localhost:{other}/")
        self.assertEqual((reached, unreached), (["/plain", "/direct"], []))
        self.assertEqual(self.outside(COUNTERSIGN, "audit", "show", "all").count("--tool Network"), 2)

    def test_unix_sockets_have_their_own_list(self):
        listed, unlisted = self.unix_socket("listed"), self.unix_socket("unlisted")
        self.policy(f"network.unix_sockets = ['{self.root}/listed']")
        self.works(listed)
        self.fails(unlisted)

    def test_the_sessions_bus_is_closed_even_without_the_table(self):
        self.env["XDG_RUNTIME_DIR"] = str(self.home)
        bus = self.unix_socket("home/bus")
        self.fails(bus)
        self.policy("filesystem.read = ['~/bus']")
        self.works(bus)
