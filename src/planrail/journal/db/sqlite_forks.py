"""Keeps a forked child off its parent's SQLite connections.

SQLite notes in memory which locks its process holds, and a child inherits the notes but not the locks. So a child
can damage the file by closing an inherited connection, or by opening a new one beside it. Therefore every connection
is closed before a fork, and opened again when it is next needed.
"""

import os
import threading
import time
from collections.abc import Sequence
from typing import Protocol
from weakref import WeakSet

from planrail.errors import StoreError

# Its hook is registered first so that it runs after ours: a transaction that we wait for may need its lock.
from planrail.journal.db import process_locks  # noqa: F401

_TIMEOUT_SECONDS = 35  # for other threads' transactions to end


class Store(Protocol):
    name: str
    mutex: threading.RLock

    @property
    def is_in_transaction(self) -> bool: ...
    def disconnect(self) -> None: ...
    def reset_process_state(self) -> Sequence[object]: ...


_forking = threading.RLock()
_stores: WeakSet[Store] = WeakSet()
_paused: list[Store] = []
_inherited: set[str] = set()  # the files that were in a transaction when this process was forked


def watch(store: Store) -> None:
    with _forking:
        _stores.add(store)


def require_not_inherited(path: str) -> None:
    if path in _inherited:
        raise StoreError(
            f"Cannot use the store {path}: this process was forked in the middle of a transaction on it.",
            'Start the process with multiprocessing\'s "spawn" method.',
        )


def _before_fork() -> None:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        _forking.acquire()
        stores = list(_stores)
        _paused.extend(store for store in stores if store.mutex.acquire(timeout=0.05))
        if len(_paused) == len(stores) or time.monotonic() > deadline:
            break
        _resume()  # the thread that is busy with one store may be waiting for another
        time.sleep(0.001)
    for store in _paused:
        if not store.is_in_transaction:
            store.disconnect()


def _resume() -> None:
    while _paused:
        _paused.pop().mutex.release()
    _forking.release()


def _in_child() -> None:
    _resume()
    for store in list(_stores):
        for connection in store.reset_process_state():
            import ctypes

            ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))  # so that not even the exit closes it
            _inherited.add(store.name)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_resume, after_in_child=_in_child)
