"""Tells a live driver from a dead one at once: each holds a file lock, which the system frees when it dies."""

import contextlib
import os
import secrets
from typing import Any


class Presence:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._held: Any = None
        self._token = secrets.token_hex(8)

    @property
    def token(self) -> str:
        if self._held is None:
            os.makedirs(self._folder, exist_ok=True)
            lock = self._lock(self._token)
            lock.acquire()
            self._held = lock
        return self._token

    def is_alive(self, token: str) -> bool:
        if token == self._token:
            return True
        if not os.path.exists(os.path.join(self._folder, token)):
            return False
        lock = self._lock(token)
        try:
            lock.acquire(blocking=False)
        except TimeoutError:
            return True
        self._remove(lock)
        return False

    def close(self) -> None:
        if self._held is not None:
            self._remove(self._held)
            self._held = None

    def _lock(self, token: str) -> Any:
        from filelock import FileLock

        return FileLock(os.path.join(self._folder, token), thread_local=False)

    @staticmethod
    def _remove(lock: Any) -> None:
        lock.release()
        with contextlib.suppress(OSError):
            os.unlink(lock.lock_file)
