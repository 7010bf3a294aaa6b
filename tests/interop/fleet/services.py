"""PostgreSQL, hubs and a load balancer, on loopback and with TLS between them."""

import asyncio
import contextlib
import http.client
import json
import os
import random
import shutil
import socket
import ssl
import subprocess
import threading
from pathlib import Path

COUNTERSIGN = os.environ["COUNTERSIGN"]
APPROVER = "approver-secret"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def at(home):
    return {**os.environ, "COUNTERSIGN_HOME": str(home)}


def make_certificates(folder):
    """An authority, and its certificate for 127.0.0.1."""
    common = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    own = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key"
    for options in ["-subj /CN=ca -keyout ca.key -out ca.pem", f"-subj /CN=hub -keyout key.pem -out cert.pem {own}"]:
        subprocess.run(f"{common} {options}".split(), cwd=folder, check=True, capture_output=True)


class Postgres:
    def __init__(self, folder):
        found = os.environ.get("POSTGRES_BIN") or max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
        if not found:
            raise SystemExit("Install postgresql, or set POSTGRES_BIN.")
        self.programs, self.folder, port = Path(found), folder / "postgres", free_port()
        self.url = f"postgres://hub@127.0.0.1:{port}"
        # It refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None
        self.folder.mkdir()
        for name in ["cert.pem", "key.pem", "ca.pem"]:
            shutil.copy(folder / name, self.folder)
        if self.user:
            folder.chmod(0o711)
            for path in [self.folder, *self.folder.iterdir()]:
                shutil.chown(path, self.user)
        self.run("initdb", "--no-sync", "--auth=trust", "--username=hub")
        with open(self.folder / "data/postgresql.conf", "a") as settings:
            settings.write(f"port={port}\nlisten_addresses='127.0.0.1'\nunix_socket_directories=''\n")
            settings.write("ssl=on\nssl_cert_file='../cert.pem'\nssl_key_file='../key.pem'\nssl_ca_file='../ca.pem'\n")
        rules = self.folder / "data/pg_hba.conf"
        own = "hostssl all bound 127.0.0.1/32 scram-sha-256\n"
        own += "hostssl all certified 127.0.0.1/32 trust clientcert=verify-ca\n"
        rules.write_text(own + rules.read_text())

    def run(self, program, *arguments):
        command = [self.programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self.run("pg_ctl", "start", "--log=log")

    def sql(self, statement):
        subprocess.run([self.programs / "psql", "-qc", statement, f"{self.url}/postgres"], check=True)

    def crash(self):
        self.run("pg_ctl", "stop", "--mode=immediate")


class Hub:
    def __init__(self, folder, name, database):
        self.folder, self.home, self.database, self.port = folder, folder / name, database, free_port()
        self.trust = ssl.create_default_context(cafile=folder / "ca.pem")

    def start(self):
        options = f"""serve --listen {self.port} --tls-cert cert.pem --tls-key key.pem --token-file approvers
            --worker-token-file workers --database {self.database}/postgres?sslmode=verify-full --database-ca ca.pem"""
        with open(f"{self.home}.log", "a") as log:
            self.process = subprocess.Popen(
                [COUNTERSIGN, *options.split()], cwd=self.folder, env=at(self.home), stdout=subprocess.PIPE, stderr=log
            )
        assert self.process.stdout.readline(), Path(f"{self.home}.log").read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def request(self, path, body=None):
        """The status and the body, or nothing if the hub is away."""
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.trust, timeout=30)
        headers = {"Authorization": f"Bearer {APPROVER}", "Content-Type": "application/json"}
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            connection.request("POST" if body else "GET", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        return None, "{}"

    def call(self, method, **params):
        """The result, or None."""
        _, text = self.request("/rpc", json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
        return json.loads(text).get("result") if text else None


def balance(hubs):
    """Returns a port that passes each connection to any hub that takes it."""

    async def pour(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()

    async def accept(reader, writer):
        for hub in random.sample(hubs, len(hubs)):
            with contextlib.suppress(OSError):
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", hub.port)
                await asyncio.gather(pour(reader, far_writer), pour(far_reader, writer))
                break
        writer.close()

    async def serve():
        await (await asyncio.start_server(accept, sock=listener)).serve_forever()

    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=asyncio.run, args=[serve()], daemon=True).start()
    return listener.getsockname()[1]
