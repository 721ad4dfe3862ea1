"""Keeps Python's cycle collector out of bulk work."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For building a large plan or state. All of it is kept, so each pass would be wasted, and longer than the last.

    Never hold this across an await or a user's function.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
