"""Tells a live process on this machine from a dead one at once: each holds a file lock, which ends when it does."""

import contextlib
import os
import sys
import threading
from typing import BinaryIO, Literal
from weakref import WeakSet

_opening = threading.RLock()
_holders: WeakSet["ProcessLocks"] = WeakSet()


class ProcessLocks:
    """Each process's file is named by `prefix` and its token."""

    def __init__(self, folder: str, prefix: str = "") -> None:
        self._folder, self._prefix = folder, prefix
        self._held: BinaryIO | None = None

    def hold(self, token: str) -> None:
        if self._held is not None:
            return
        with _opening:
            while self._held is None:
                os.makedirs(self._folder, exist_ok=True)
                file = open(self._path(token), "ab", buffering=0)  # noqa: SIM115
                _lock(file, is_probe=False)
                if os.fstat(file.fileno()).st_nlink:
                    self._held = file
                    _holders.add(self)
                else:  # another process found it before it was locked, and removed it
                    file.close()

    def probe(self, token: str) -> Literal["held", "free", "absent"]:
        try:
            with _opening, open(self._path(token), "rb", buffering=0) as file:
                return "free" if _lock(file, is_probe=True) else "held"
        except FileNotFoundError:
            return "absent"

    def tokens(self) -> list[str]:
        return [name.removeprefix(self._prefix) for name in os.listdir(self._folder) if name.startswith(self._prefix)]

    def remove_if_free(self, token: str) -> None:
        with contextlib.suppress(OSError), _opening, open(self._path(token), "rb", buffering=0) as file:
            if _lock(file, is_probe=True):
                if sys.platform == "win32":  # it cannot remove an open file, and so never removes a held one
                    file.close()
                os.unlink(self._path(token))

    def release(self) -> None:
        """The file stays, as evidence that its holder has gone."""
        with _opening:
            file, self._held = self._held, None
            if file is not None:
                file.close()

    def _path(self, token: str) -> str:
        return os.path.join(self._folder, self._prefix + token)


def _lock(file: BinaryIO, *, is_probe: bool) -> bool:
    """A probe does not wait, and shares the lock, so that two probes do not take each other for the holder."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK if is_probe else msvcrt.LK_LOCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB if is_probe else fcntl.LOCK_EX)
    except (BlockingIOError, PermissionError):
        if not is_probe:
            raise
        return False
    return True


def _release_in_child() -> None:
    """Closing the child's copy leaves the lock to the parent alone."""
    _opening.release()
    for locks in list(_holders):
        locks.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_release_in_child)
