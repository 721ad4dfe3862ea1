"""Threads for users' sync functions."""

import os
import threading
from collections import deque
from collections.abc import Callable

_IDLE_SECONDS = 10


class _Pool:
    """Grows as needed, and its threads are daemons: a tool that never returns must not keep the process alive.

    Waking a thread costs more than a quick job. So one is woken at a time, and it wakes the next if jobs are left.
    """

    def __init__(self) -> None:
        self._start_empty()
        if hasattr(os, "register_at_fork"):  # a forked process has none of its parent's threads
            os.register_at_fork(after_in_child=self._start_empty)

    def _start_empty(self) -> None:
        self._jobs: deque[Callable[[], None]] = deque()
        self._sleepers: list[threading.Lock] = []
        self._lock = threading.Lock()
        self._is_waking = False

    def submit(self, job: Callable[[], None]) -> None:
        self._jobs.append(job)
        self._wake_one()

    def _wake_one(self) -> None:
        with self._lock:
            if self._is_waking or not self._jobs:
                return
            self._is_waking = True
            if self._sleepers:
                return self._sleepers.pop().release()
        try:
            threading.Thread(target=self._serve, name="planrail-tool", daemon=True).start()
        except RuntimeError:  # the system has no more threads, so the job waits for one of ours
            self._is_waking = False

    def _serve(self) -> None:
        bell = threading.Lock()
        bell.acquire()
        while True:
            self._is_waking = False
            while self._run_next(bell):
                pass
            if not bell.acquire(timeout=_IDLE_SECONDS):
                with self._lock:
                    if bell in self._sleepers:
                        return self._sleepers.remove(bell)
                bell.acquire()

    def _run_next(self, bell: threading.Lock) -> bool:
        with self._lock:
            if not self._jobs:
                self._sleepers.append(bell)
                return False
            job = self._jobs.popleft()
        if self._jobs and not self._is_waking:
            self._wake_one()
        job()
        return True


submit = _Pool().submit
