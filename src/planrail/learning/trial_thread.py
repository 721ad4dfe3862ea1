"""Runs a trial apart from its caller, and stops one that computes for too long."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import TypeVar

T = TypeVar("T")
MAX_PROCESSOR_SECONDS = 10.0
_WITH_NO_CLOCK = 9  # times as long, where only the wall clock can be read
_one_at_a_time = threading.Lock()


class TooMuchWork(SystemExit):
    """As an exit, it passes through the event loop and every handler of errors."""


def in_its_own_thread(work: Callable[[], T], *, is_limited: bool = False) -> T:
    """One at a time, since a trial changes the process's folder; in a thread, since the caller's may have a loop.

    A run's budget cannot interrupt the check or the start of a loop, and both take minutes on a large enough list.
    """
    with _one_at_a_time, ThreadPoolExecutor(1) as pool:
        thread = pool.submit(threading.get_ident).result()
        clock = _clock_of(thread)
        began, running = clock(), pool.submit(work)
        while not wait([running], timeout=0.1).done:
            if is_limited and clock() - began > MAX_PROCESSOR_SECONDS:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(TooMuchWork))
                if not wait([running], timeout=30).not_done:  # it has a folder to leave and to remove
                    raise TooMuchWork
        return running.result()


def _clock_of(thread: int) -> Callable[[], float]:
    if sys.platform != "win32" and hasattr(time, "pthread_getcpuclockid"):
        return partial(time.clock_gettime, time.pthread_getcpuclockid(thread))
    return lambda: time.monotonic() / _WITH_NO_CLOCK
