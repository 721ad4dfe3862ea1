"""Real PostgreSQL and Temporal on loopback. As a script, it runs a command with both up, and stops them after.

PLANRAIL_SERVERS names the folder that `make test-cluster` installs them in.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psycopg

INSTALLED = Path(os.environ.get("PLANRAIL_SERVERS") or Path(tempfile.gettempdir(), "planrail-servers"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


class Server:
    def __init__(self, folder):
        self.folder, self.port, self.process = Path(folder), free_port(), None

    def start(self):
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(self.command(), stdout=log, stderr=log, cwd=self.folder, **self.options)
        deadline = time.monotonic() + 60
        while not self.is_up():
            assert self.process.poll() is None and time.monotonic() < deadline, (self.folder / "log").read_text()
            time.sleep(0.1)

    def stop(self, *, crash=False):
        self.process.send_signal(self.crash if crash else signal.SIGINT)
        self.process.wait(60)

    @classmethod
    @contextlib.contextmanager
    def running(cls):
        with tempfile.TemporaryDirectory(prefix="planrail-") as folder:
            (server := cls(folder)).start()
            try:
                yield server
            finally:
                server.stop(crash=True)


class Postgres(Server):
    crash = signal.SIGQUIT

    def __init__(self, folder):
        super().__init__(folder)
        self.options = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if self.options:
            shutil.chown(folder, "nobody")
        command = [INSTALLED / "bin/initdb", "-D", "data", "-U", "planrail", "-A", "trust", "-E", "UTF8", "--no-locale"]
        subprocess.run([*command, "--no-sync"], cwd=folder, check=True, stdout=subprocess.DEVNULL, **self.options)
        self.url = f"postgresql://planrail@127.0.0.1:{self.port}"

    def command(self):
        return [
            INSTALLED / "bin/postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-k",
            "",
            "-N",
            "300",
        ]

    def is_up(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(f"{self.url}/postgres"):
            return True


class Temporal(Server):
    crash = signal.SIGKILL

    def __init__(self, folder):
        super().__init__(folder)
        self.address = f"127.0.0.1:{self.port}"
        self.options = {"env": os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}}

    def command(self):
        where = ["--ip", "127.0.0.1", "--port", str(self.port), "--db-filename", "temporal.db"]
        quiet = ["--headless", "--log-level", "error", "--sqlite-pragma", "journal_mode=WAL"]
        return [INSTALLED / "bin/temporal", "server", "start-dev", *where, *quiet]

    def is_up(self):
        command = [INSTALLED / "bin/temporal", "operator", "namespace", "describe", "-n", "default"]
        return not subprocess.run([*command, "--address", self.address], capture_output=True).returncode


if __name__ == "__main__":
    with Postgres.running() as postgres, Temporal.running() as temporal:
        addresses = {"PLANRAIL_TEST_POSTGRES": postgres.url, "PLANRAIL_TEST_TEMPORAL": temporal.address}
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | addresses).returncode)
