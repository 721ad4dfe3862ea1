"""Refuses a connection pooler that does not give each client a session of its own, which advisory locks need."""

import contextlib
from collections.abc import Callable
from typing import Any

import psycopg

from planrail.errors import StoreError

_PROBE_KEY = "1347179084, 2"
_ROUNDS = 8


def backend_of(connection: psycopg.Connection[Any]) -> int:
    return int(connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0])


def require_own_session(
    connection: psycopg.Connection[Any], connect: Callable[[], psycopg.Connection[Any]], name: str
) -> int | None:
    """Gives the connection's backend if there is a pooler, and None if not. It changes no setting in the backends.

    Two clients take turns. A pooler that shares backends either hands both the one that was used last, or moves a
    client from one to another. An idle pool shows it in the first round; the others are for a busy one.
    """
    if backend_of(connection) == connection.info.backend_pid:  # a pooler makes up the number that it announces
        return None
    with contextlib.closing(connect()) as other:
        clients = (connection, other)
        for client in clients:  # some poolers keep a client on its backend only once it holds such a lock
            client.execute(f"SELECT pg_advisory_lock_shared({_PROBE_KEY})", prepare=False)
        ours, theirs = set[int](), set[int]()
        for _ in range(_ROUNDS):
            ours |= {backend_of(connection), backend_of(connection)}
            theirs |= {backend_of(other), backend_of(other)}
        for client in clients:
            client.execute(f"SELECT pg_advisory_unlock_shared({_PROBE_KEY})", prepare=False)
    if len(ours) > 1 or len(theirs) > 1 or ours == theirs:
        raise StoreError(
            f"Cannot use the store {name}: it is behind a pooler in transaction or statement mode, "
            "where a live process cannot be told from a dead one.",
            "Connect to PostgreSQL directly, or through a pooler in session mode (PgBouncer: pool_mode = session).",
        )
    return ours.pop()
