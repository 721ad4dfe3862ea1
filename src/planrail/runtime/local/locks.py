"""One run's locks. The journal says who has each and who is next; this waits for them."""

import asyncio
import contextlib
import os
import time
from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from planrail.errors import StoreError
from planrail.journal.journal import Journal
from planrail.runtime.files.real_paths import real_path

_LONGEST_PAUSE = 0.05


class _Queue:
    """A runtime's calls that want the same locks. Only the first asks the journal."""

    def __init__(self) -> None:
        self.front, self.freed = asyncio.Lock(), asyncio.Event()
        self.loop = asyncio.get_running_loop()


_queues: WeakKeyDictionary[Journal, WeakValueDictionary[tuple[str, ...], _Queue]] = WeakKeyDictionary()


class Locks:
    def __init__(self, run: str, journal: Journal) -> None:
        self._run, self._journal = run, journal
        self._names: dict[Any, tuple[str, ...]] = {}  # by ticket: held, or waited for
        self._prefix = f"{run}/{os.urandom(4).hex()}"  # an earlier driver's call may still hold its own ticket

    def name_of(self, ticket: Any) -> str:
        return f"{self._prefix}/{ticket}"

    def names(self, ticket: Any) -> tuple[str, ...]:
        return self._names.get(ticket, ())

    def note(self, ticket: Any, names: Sequence[str]) -> tuple[str, Sequence[str]]:
        """For locks that the caller will write to the journal itself."""
        self._names[ticket] = tuple(names)
        return self.name_of(ticket), names

    def give_up(self, ticket: Any) -> tuple[str, Sequence[str]]:
        """They stay held, and it falls to the caller to free them."""
        return self.name_of(ticket), self._names.pop(ticket, ())

    def try_to_take(self, ticket: Any, resources: list[str], *, shared: bool = False) -> str | None:
        """Returns None if the locks are now held. If not, the ticket has a place in line, and this names a busy one."""
        if not resources:
            return None
        names = self._names[ticket] = _lock_names(resources)
        return self._journal.locks.take(self.name_of(ticket), names, self._run if shared else None)

    async def take(self, ticket: Any, resources: list[str], timeout: float, *, shared: bool = False) -> str | None:
        """Returns None once the locks are held, or the name of one that stayed busy.

        It waits past `timeout` while it is not yet known whether the holder lives, so that a dead one's call is
        reconciled and not put to a person.
        """
        if not resources:
            return None
        queue = _queues.setdefault(self._journal, WeakValueDictionary()).setdefault(_lock_names(resources), _Queue())
        deadline, pause, is_last_try = time.monotonic() + timeout, 0.001, False
        # One that already has a place in the journal's line must not wait here for someone behind it.
        async with contextlib.nullcontext() if ticket in self._names else queue.front:
            while busy := self.try_to_take(ticket, resources, shared=shared):
                if is_last_try:
                    self.free(ticket)
                    return busy
                is_last_try = time.monotonic() > deadline and not self._journal.locks.is_in_doubt(busy)
                queue.freed.clear()
                timer = queue.loop.call_later(pause := min(pause * 2, _LONGEST_PAUSE), queue.freed.set)
                await queue.freed.wait()
                timer.cancel()
        return None

    def free(self, ticket: Any) -> None:
        if names := self._names.get(ticket):
            self._journal.locks.free(self.name_of(ticket), names)
            del self._names[ticket]
            if (queues := _queues.get(self._journal)) and (queue := queues.get(names)):
                queue.loop.call_soon_threadsafe(queue.freed.set)

    def free_soon(self, *tickets: Any) -> None:
        """Now, or else when the store is back."""
        try:
            for ticket in tickets:
                self.free(ticket)
        except StoreError:
            for ticket in filter(self._names.__contains__, tickets):
                self._journal.defer_write(partial(self._journal.locks.free, *self.give_up(ticket)))

    def free_all(self) -> None:
        self.free_soon(*self._names)


def _lock_names(resources: list[str]) -> tuple[str, ...]:
    """One name for each place, whatever link or scheme leads to it."""
    return tuple(sorted({f"file:{path}" if (path := real_path(name)) else name for name in resources}))
