"""Looks at the world for one run: locks, resource versions, facts, and copies of files about to be written."""

import asyncio
import os
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

from planrail import values
from planrail.core.commands import Prepare
from planrail.core.events import Prepared
from planrail.errors import ToolFailed, describe
from planrail.journal.sqlite import Journal
from planrail.plans.facts import Atom, Fact, match_holes
from planrail.runtime import files, threads
from planrail.runtime.secrets import Secrets
from planrail.tools.catalog import Catalog
from planrail.tools.resources import PATH_SCHEMES, display

PROBE_TIMEOUT = 300
LOCK_PATIENCE = 600  # or the tool's own time-out, if that is longer


class World:
    def __init__(self, run: str, catalog: Catalog, journal: Journal, secrets: Secrets) -> None:
        self.run, self.catalog, self.journal, self.secrets = run, catalog, journal, secrets
        self._locked: set[Any] = set()

    async def prepare(self, command: Prepare) -> Prepared:
        patience = max(command.timeout, LOCK_PATIENCE)
        if held := await self.lock(command.ticket, command.locks, patience, shared=command.optimistic):
            return Prepared(command.ticket, error=f"{held} has been locked by another call for {patience:g} s.")
        once = self.journal.once(command.once) if command.once else None
        try:
            versions = await self.versions(command.versions)
            facts = [str(Fact(atom, await self._holds(atom))) for atom in command.facts]
            snapshots = await self.snapshots(command.snapshots)
        except ToolFailed as error:
            return Prepared(command.ticket, error=self.told(error))
        return Prepared(command.ticket, versions or None, facts or None, once, snapshots or None)

    def prepare_at_once(self, command: Prepare) -> Prepared | None:
        """None where there is something to probe or to wait for."""
        if command.versions or command.facts or command.snapshots:
            return None
        if self._try_lock(command.ticket, command.locks, command.optimistic):
            return None
        return Prepared(command.ticket, once=self.journal.once(command.once) if command.once else None)

    def told(self, error: BaseException) -> str:
        """An error as the journal may hold it."""
        text: str = self.secrets.scrub(describe(error).encode(errors="backslashreplace").decode())
        return text if len(text) <= 4000 else f"{text[:2000]} … {text[-2000:]}"

    async def lock(self, ticket: Any, names: list[str], patience: float, *, shared: bool = False) -> str | None:
        """Returns None once the locks are held, or the name of one that stayed busy."""
        deadline, pause = time.monotonic() + patience, 0.002
        while held := self._try_lock(ticket, names, shared):
            if time.monotonic() > deadline:
                return held
            await asyncio.sleep(pause := min(pause * 2, 0.1))
        return None

    def _try_lock(self, ticket: Any, names: list[str], shared: bool) -> str | None:
        real = [_through_links(name) for name in names]
        held = self.journal.lock(self.ticket_name(ticket), real, self.run if shared else None) if real else None
        if real and not held:
            self._locked.add(ticket)
        return held

    def ticket_name(self, ticket: Any) -> str:
        return f"{self.run}/{ticket}"

    def unlock(self, ticket: Any) -> None:
        if ticket in self._locked:
            self._locked.discard(ticket)
            self.journal.unlock(self.ticket_name(ticket))

    def unlock_all(self) -> None:
        for ticket in list(self._locked):
            self.unlock(ticket)

    async def versions(self, resources: Iterable[str]) -> dict[str, str]:
        return {resource: await self._version(resource) for resource in resources}

    async def _version(self, resource: str) -> str:
        scheme, _, name = resource.partition(":")
        what = f"The version of {display(resource, os.getcwd())}"
        if custom := self.catalog._resources.get(scheme):
            return values.digest(await _asked(lambda: custom(name), what, plain=True))
        reader = files.git_version if scheme == "git" else files.file_version
        return str(await _asked(partial(reader, name, self.journal.path), what))

    async def versions_around(self, resources: Iterable[str], writes: Iterable[str]) -> dict[str, str]:
        """For each folder that holds one of `writes`, the version of all the rest of it."""
        written = [path for name in writes if (path := _real_path(name))]
        found = {}
        for resource in resources:
            scheme, _, name = resource.partition(":")
            folder = None if scheme in self.catalog._resources else _real_path(resource)
            if folder and not any(path == folder or files.is_inside(folder, path) for path in written):
                reader = files.git_version if scheme == "git" else files.file_version
                found[resource] = await _asked(partial(reader, name, self.journal.path, written), resource)
        return found

    async def _holds(self, atom: Atom) -> bool:
        probe = self.catalog._probes[atom[0]]
        terms = match_holes(probe.pattern, atom)
        if terms is None:
            raise ToolFailed(f"The probe for {Fact(probe.pattern)} does not fit {Fact(atom)}.")
        answer = await _asked(lambda: probe(**terms), f"The fact {Fact(atom)}")
        if not isinstance(answer, bool):
            raise ToolFailed(f"The probe for {Fact(atom)} must return True or False, not {type(answer).__name__}.")
        return answer

    async def snapshots(self, resources: Iterable[str]) -> dict[str, files.Snapshot | None]:
        take = partial(files.take_snapshot, store=self.journal.path, scrub=self.secrets.scrub)
        return {name: await _asked(partial(take, name.partition(":")[2]), f"A copy of {name}") for name in resources}


async def _asked(function: Any, what: str, *, plain: bool = False) -> Any:
    try:
        answer = await threads.call(function, PROBE_TIMEOUT)
        return values.to_json(answer, what) if plain else answer
    except Exception as error:
        raise ToolFailed(f"{what} could not be had: {describe(error).rstrip('.')}.") from None


def _real_path(resource: str) -> str | None:
    scheme, _, name = resource.partition(":")
    return os.path.realpath(name.partition("#")[0] if scheme == "git" else name) if scheme in PATH_SCHEMES else None


def _through_links(resource: str) -> str:
    scheme, _, name = resource.partition(":")
    return f"{scheme}:{os.path.realpath(name)}" if scheme in PATH_SCHEMES else resource
