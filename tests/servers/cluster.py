"""Real PostgreSQL, Temporal and PgBouncer on loopback. As a script, it runs a command with the first two up.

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
    def running(cls, *settings):
        with tempfile.TemporaryDirectory(prefix="planrail-") as folder:
            (server := cls(folder, *settings)).start()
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


class PgBouncer(Server):
    crash = signal.SIGKILL

    def __init__(self, folder, postgres_url, settings):
        super().__init__(folder)
        self.options = {"env": os.environ | {"LD_LIBRARY_PATH": str(INSTALLED / "pgbouncer/lib")}}
        if os.geteuid() == 0:  # it refuses to run as root
            self.options["user"] = "nobody"
            shutil.chown(folder, "nobody")
        self.url = f"postgresql://planrail@127.0.0.1:{self.port}"
        self._target = f"host=127.0.0.1 port={postgres_url.rpartition(':')[2]}"
        (self.folder / "users").write_text('"planrail" ""\n')
        self.configure(settings)

    def configure(self, settings):
        own = {"listen_addr": "127.0.0.1", "listen_port": self.port, "unix_socket_dir": ""}
        own |= {"auth_type": "trust", "auth_file": "users", "admin_users": "planrail"}
        lines = ["[databases]", f"* = {self._target}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in (own | settings).items()]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")

    def command(self):
        return [INSTALLED / "bin/pgbouncer", "pgbouncer.ini"]

    is_up = Postgres.is_up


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
