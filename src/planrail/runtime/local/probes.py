"""Looks at the world for one run: locks, resource versions, facts, and copies of files about to be written."""

import asyncio
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from planrail import values
from planrail.core.commands import Prepare, total_key, totals_ticket
from planrail.core.events import Prepared
from planrail.errors import ToolFailed, describe
from planrail.journal.journal import Journal
from planrail.plans.definitions import ASK
from planrail.plans.facts import Atom, Fact, match_placeholders
from planrail.runtime.files.snapshots import Snapshot, take_snapshots
from planrail.runtime.files.versions import Versioner
from planrail.runtime.local import threads
from planrail.runtime.local.locks import Locks
from planrail.runtime.secrets import Secrets
from planrail.tools.catalog import Catalog
from planrail.tools.resources import PathIndex, display, scheme_of
from planrail.tools.tool import Tool

PROBE_TIMEOUT = 300


class World:
    def __init__(
        self, run: str, catalog: Catalog, journal: Journal, secrets: Secrets, check: Callable[[int, str], Any]
    ) -> None:
        """`check` finds the function of a rule, by the rule's number and the function's name."""
        self.check = check
        self.run, self.catalog, self.journal, self.secrets = run, catalog, journal, secrets
        self.find_ask_tool: Callable[[], Tool[..., Any]] | None = None  # a run's driver has one
        self.locks = Locks(run, journal)
        self._looks: dict[tuple[str, ...], asyncio.Future[dict[str, str]]] = {}  # not yet started
        self._under_way: dict[tuple[str, ...], asyncio.Future[dict[str, str]]] = {}
        self._reached: dict[str, set[str]] = {}  # by resource, the real paths that its latest version came from
        self._unindexed: set[str] = set()  # the resources whose real paths are not yet in `_readers`
        self._readers: dict[str, set[str]] = {}  # by real path, the resources that were read there
        self._read_paths = PathIndex()

    def tool(self, name: str) -> Tool[..., Any]:
        return self.find_ask_tool() if name == ASK and self.find_ask_tool else self.catalog[name]

    async def prepare(self, command: Prepare) -> Prepared:
        wait = command.lock_wait
        if held := await self.locks.take(command.ticket, command.locks, wait, shared=command.optimistic):
            return Prepared(command.ticket, error=f"{held} has been locked by another call for {wait:g} s.")
        once = self._once_record(command)
        try:
            versions = await self.versions(command.versions)
            facts = [str(Fact(atom, await self._holds(atom))) for atom in command.facts]
            snapshots = await self.snapshots(command.snapshots)
        except ToolFailed as error:
            return Prepared(command.ticket, error=self.redacted_error(error))
        self._note_reads(command.versions)
        return Prepared(command.ticket, versions or None, facts or None, once, snapshots or None)

    async def read_totals(self, command: Prepare, prepared: Prepared) -> None:
        """Last of all, since every other call under the same limits waits until this one is counted or turned away."""
        names = sorted({f"total:{series}" for series, _ in command.totals})
        if await self.locks.take(totals_ticket(command.ticket), names, command.lock_wait):
            prepared.error = f"A limit's total has been locked by another call for {command.lock_wait:g} s."
        else:
            prepared.totals = {total_key(*each): self.journal.total(*each) for each in command.totals}

    def release(self, ticket: int | str) -> None:
        self.locks.free(ticket)
        if type(ticket) is int:
            self.locks.free(totals_ticket(ticket))

    def prepare_at_once(self, command: Prepare) -> Prepared | None:
        """None where there is something to probe or to wait for."""
        if command.versions or command.facts or command.snapshots or command.question or command.totals:
            return None
        if self.locks.try_to_take(command.ticket, command.locks, shared=command.optimistic):
            return None
        return Prepared(command.ticket, once=self._once_record(command))

    def _once_record(self, command: Prepare) -> dict[str, Any] | None:
        records = (self.journal.once(key) for key in (command.once, command.once_fallback) if key)
        return next(filter(None, records), None)

    def redacted_error(self, error: BaseException) -> str:
        """An error as the journal may hold it."""
        text: str = self.secrets.scrub(describe(error).encode(errors="backslashreplace").decode())
        return text if len(text) <= 4000 else f"{text[:2000]} … {text[-2000:]}"

    async def versions(self, resources: Sequence[str]) -> dict[str, str]:
        """Calls that ask for the same ones share the next look at them, which starts after they have all asked."""
        if not resources:
            return {}
        if (key := tuple(resources)) not in self._looks:
            look = self._looks[key] = asyncio.ensure_future(self._look(key))
            look.add_done_callback(lambda _: look.cancelled() or look.exception())  # all who asked may have left
        return dict(await asyncio.shield(self._looks[key]))

    async def _look(self, resources: tuple[str, ...]) -> dict[str, str]:
        if earlier := self._under_way.get(resources):
            await asyncio.wait([earlier])
        self._under_way[resources] = self._looks.pop(resources)
        try:
            return await self._versions_now(resources)
        finally:
            del self._under_way[resources]

    async def _versions_now(self, resources: tuple[str, ...]) -> dict[str, str]:
        custom, found = self.catalog._resources, {}
        if built_in := [name for name in resources if scheme_of(name) not in custom]:
            found = await ask(lambda: {name: self._built_in_version(name) for name in built_in}, "A version")
        for resource in (name for name in resources if name not in found):
            scheme, _, name = resource.partition(":")
            version = await ask(partial(custom[scheme], name), _version_of(resource), plain=True)
            found[resource] = values.digest(version)
        return found

    def is_built_in(self, resource: str) -> bool:
        return scheme_of(resource) not in self.catalog._resources

    def _built_in_version(self, resource: str, without: Sequence[str] = ()) -> str:
        versioner = Versioner(self.journal.path, without)
        try:
            version = versioner.version(resource)
        except Exception as error:
            raise _NotHad(_version_of(resource), error) from None
        if not without and self._reached.get(resource) != versioner.reached:
            self._reached[resource] = versioner.reached
            self._unindexed.add(resource)
        return version

    async def versions_without(self, resources: Iterable[str], paths: Sequence[str]) -> dict[str, str]:
        """The version of each built-in resource, leaving out these real paths."""
        return {name: await ask(partial(self._built_in_version, name, paths), "A version") for name in resources}

    def _note_reads(self, resources: Iterable[str]) -> None:
        for resource in self._unindexed.intersection(resources):
            self._unindexed.discard(resource)
            for path in self._reached[resource]:
                if (place := f"file:{path}") not in self._readers:
                    self._read_paths.add(place)
                self._readers.setdefault(place, set()).add(resource)

    def read_through_links(self, paths: Iterable[str]) -> list[str]:
        """The resources read so far that overlap these real paths. The core compares names, so it misses links."""
        places = {place for path in paths for place in self._read_paths.overlapping(f"file:{path}")}
        return sorted({resource for place in places for resource in self._readers[place]})

    async def _holds(self, atom: Atom) -> bool:
        probe = self.catalog._probes[atom[0]]
        terms = match_placeholders(probe.pattern, atom)
        if terms is None:
            raise ToolFailed(f"The probe for {Fact(probe.pattern)} does not fit {Fact(atom)}.")
        answer = await ask(lambda: probe(**terms), f"The fact {Fact(atom)}")
        if not isinstance(answer, bool):
            raise ToolFailed(f"The probe for {Fact(atom)} must return True or False, not {type(answer).__name__}.")
        return answer

    async def snapshots(self, resources: Sequence[str]) -> dict[str, Snapshot | None]:
        if not resources:
            return {}
        take = partial(take_snapshots, resources, self.journal.path, self.secrets)
        taken: dict[str, Snapshot | None] = await ask(take, f"A copy of {', '.join(resources)}")
        return taken


class _NotHad(ToolFailed):
    def __init__(self, what: str, error: Exception) -> None:
        super().__init__(f"{what} could not be had: {describe(error).rstrip('.')}.")


def _version_of(resource: str) -> str:
    return f"The version of {display(resource, os.getcwd())}"


async def ask(function: Any, what: str, *, plain: bool = False) -> Any:
    """Calls the function in a thread. Any failure is a ToolFailed that names `what`."""
    try:
        answer = await threads.call(function, PROBE_TIMEOUT)
        return values.to_json(answer, what) if plain else answer
    except Exception as error:
        raise error if isinstance(error, _NotHad) else _NotHad(what, error) from None
