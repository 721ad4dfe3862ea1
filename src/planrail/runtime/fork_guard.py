"""Stops a forked process from using a runtime whose threads, event loop and connections stayed in its parent."""

import os

from planrail.errors import InputError


class ForkGuard:
    """A runtime belongs to the process that first uses it, until that process closes it."""

    def __init__(self) -> None:
        self._owner: int | None = None

    @property
    def is_inherited(self) -> bool:
        return self._owner not in (None, os.getpid())

    def claim(self) -> None:
        if self.is_inherited:
            raise InputError(
                f"This runtime was in use in process {self._owner} when this process was forked from it.",
                "Make a runtime in each process, or fork before the runtime's first use.",
            )
        self._owner = os.getpid()

    def release(self) -> None:
        self._owner = None
