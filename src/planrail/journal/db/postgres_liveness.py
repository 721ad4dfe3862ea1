"""Decides whether another process that uses a PostgreSQL store is alive.

Its advisory lock shows that it is. A missing one shows only that it has lost its connection, while its calls may run
on. So it is dead only if its file lock on this machine has ended, or once it has stayed away for AWAY_SECONDS.
"""

import contextlib
import hashlib
import os
import socket
import tempfile
from pathlib import Path
from typing import Any

import psycopg

from planrail.journal.db.base import AWAY_SECONDS, Liveness
from planrail.journal.db.process_locks import ProcessLocks

Connection = psycopg.Connection[Any]

# The table `processes` has three kinds of row, each of which counts only until the server restarts:
#   TOKEN       the process has connected
#   TOKEN/lost  when it was first found without its lock
#   first       when any process first connected
_REGISTER = """
WITH found AS (DELETE FROM processes WHERE token = %(token)s || '/lost')
INSERT INTO processes
VALUES (%(token)s, pg_postmaster_start_time(), now()), ('first', pg_postmaster_start_time(), now())
ON CONFLICT (token) DO UPDATE SET server = excluded.server, since = now() WHERE processes.server <> excluded.server"""
# The shared lock lasts until the commit, so a process that comes back meanwhile finds the row, and deletes it.
_TIME_ABSENCE = """
INSERT INTO processes
SELECT CASE WHEN EXISTS (SELECT FROM processes WHERE token = %(token)s AND server = pg_postmaster_start_time())
            THEN %(token)s || '/lost' ELSE 'first' END, pg_postmaster_start_time(), now()
WHERE pg_try_advisory_xact_lock_shared(%(key)s)
ON CONFLICT (token) DO UPDATE SET server = excluded.server,
    since = CASE WHEN processes.server = excluded.server THEN least(processes.since, now()) ELSE now() END
RETURNING token, extract(epoch FROM now() - since)"""
_RECORD_DEATH = """
INSERT INTO processes
SELECT token, pg_postmaster_start_time(), 'epoch' FROM unnest(ARRAY[%(token)s, %(token)s || '/lost']) AS token
WHERE pg_try_advisory_xact_lock_shared(%(key)s)
ON CONFLICT (token) DO UPDATE SET server = excluded.server, since = excluded.since
WHERE (processes.server, processes.since) <> (excluded.server, excluded.since)"""
_HOLDS_ANYTHING = """
SELECT EXISTS (SELECT FROM runs WHERE driver = %(token)s) OR EXISTS (SELECT FROM locks WHERE driver = %(token)s)"""
_FORGET = "DELETE FROM processes WHERE token IN (%(token)s, %(token)s || '/lost')"


def _parameters(token: str) -> dict[str, Any]:
    return {"token": token, "key": int(token, 16)}


class Registry:
    """Each method takes the connection that holds this process's advisory lock, outside any transaction."""

    def __init__(self, store_id: str) -> None:
        self._files = _files_of(store_id)

    def register(self, anchor: Connection, token: str) -> None:
        if self._files:
            with contextlib.suppress(OSError):  # then others wait for this process, as for one on another machine
                self._files.hold(token)
        anchor.execute("SELECT pg_advisory_lock(%(key)s)", _parameters(token))
        anchor.execute(_REGISTER, _parameters(token))

    def unregister(self, anchor: Connection | None, token: str) -> None:
        """If the server cannot be told, the file stays, so that the next process on this machine tells it."""
        if self._files:
            self._files.release()
        if anchor:
            with contextlib.suppress(psycopg.Error):
                anchor.execute("DELETE FROM locks WHERE driver = %s", [token])
                anchor.execute("UPDATE runs SET driver = NULL WHERE driver = %s", [token])
                self._forget(anchor, token)

    def liveness(self, anchor: Connection, token: str) -> Liveness:
        if (file := self._probe(token)) != "absent":
            return "alive" if file == "held" else "dead"
        try:
            absence = anchor.execute(_TIME_ABSENCE, _parameters(token)).fetchone()
        except (psycopg.errors.InsufficientPrivilege, psycopg.errors.ReadOnlySqlTransaction):
            return "away"  # a role that can only read cannot tell
        if absence is None:
            return "alive"
        row, seconds = absence
        if seconds < AWAY_SECONDS:
            return "away"
        return "missing" if row == "first" else "dead"

    def report_deaths(self, anchor: Connection) -> None:
        """Tells other machines of the processes that have ended on this one, so that they need not wait."""
        if not self._files:
            return
        with contextlib.suppress(OSError):
            for token in self._files.tokens():
                if self._probe(token) != "free":
                    continue
                if anchor.execute(_HOLDS_ANYTHING, _parameters(token)).fetchall()[0][0]:
                    anchor.execute(_RECORD_DEATH, _parameters(token))
                else:
                    self._forget(anchor, token)

    def _forget(self, anchor: Connection, token: str) -> None:
        anchor.execute(_FORGET, _parameters(token))
        if self._files:
            self._files.remove_if_free(token)

    def _probe(self, token: str) -> str:
        try:
            return self._files.probe(token) if self._files else "absent"
        except OSError:
            return "absent"


def _files_of(store_id: str) -> ProcessLocks | None:
    """The names differ by machine and boot, since a copy of a file, or one on a shared disk, may not show its lock."""
    if not hasattr(os, "getuid"):
        return None
    boot = ""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    try:
        folder = Path(tempfile.gettempdir(), f"planrail-processes-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
    except OSError:
        return None
    if found.st_uid != os.getuid() or found.st_mode & 0o022:  # another user could fake a death
        return None
    machine = hashlib.sha256(f"{socket.gethostname()} {boot}".encode()).hexdigest()[:16]
    return ProcessLocks(str(folder), f"{store_id}-{machine}-")
