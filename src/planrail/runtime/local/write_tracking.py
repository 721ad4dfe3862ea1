"""What a call changed in the resources that it declares, and putting its files back."""

import asyncio
import sys
import time
from dataclasses import dataclass, field
from functools import cache, partial

from planrail.core.commands import StartCall
from planrail.core.events import CallEnded, CallStarted
from planrail.core.state import Call
from planrail.errors import ToolFailed
from planrail.runtime.files import change_records, real_paths, undo
from planrail.runtime.files.snapshots import is_first_format, read_snapshots
from planrail.runtime.files.trees import Entry
from planrail.runtime.local.probes import World, ask

_CLOCK_REALTIME_COARSE = 5  # the clock that Linux stamps files with
_LONGEST_TICK_MS = 20
_FRESH_NS = 10**9  # the files of an older snapshot are read again before the call, which may have waited in a queue


@dataclass
class Before:
    versions: dict[str, str]
    written: list[str]  # the real paths of the declared writes
    around: dict[str, str]  # for each resource that holds a write, the version of all the rest of it
    theirs: dict[str, Entry | None] = field(default_factory=dict)  # what others changed since the snapshots


async def look_before(world: World, command: StartCall) -> Before:
    intent = command.call.intent
    if not (intent.writes or command.watch):
        return Before({}, [], {})
    declared = [real_paths.path_of(name) for name in intent.writes or () if real_paths.real_path(name)]
    written = [place for path in declared for place in real_paths.places(path)]
    watched = list(dict.fromkeys([*command.watch, *world.read_through_links(written)]))
    holders = []
    for name in watched if written else ():
        path = world.is_built_in(name) and real_paths.real_path(name)
        if path and not real_paths.is_within(path, written):
            holders.append(name)
    around = await world.versions_without(holders, written)
    before = Before(await world.versions(watched), written, around)
    if taken := max(
        (snapshot.get("taken", 0) for snapshot in (intent.snapshots or {}).values() if snapshot), default=0
    ):
        # A later attempt may have the first one's snapshots, and what differs from those is the call's own doing.
        if intent.attempt == 1 and time.time_ns() - taken > _FRESH_NS:
            before.theirs = await ask(partial(_changed_while_waiting, world, intent), "A list of changes")
        await _let_file_times_pass(taken)
    return before


def _changed_while_waiting(world: World, intent: CallStarted) -> dict[str, Entry | None]:
    saved = read_snapshots(intent.snapshots or {}, world.journal.path, world.secrets)
    now = saved.trees.scan()
    return {path: now.get(path) for path in change_records.differing(saved, now)}


async def _let_file_times_pass(time_ns: int) -> None:
    """File times move in ticks of a few milliseconds. What the call writes must be stamped later than its snapshot."""
    if sys.platform == "linux":
        for _ in range(_LONGEST_TICK_MS):
            if time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) > time_ns:
                break
            await asyncio.sleep(0.001)


async def note_changes(world: World, command: StartCall, seen: Before, ended: CallEnded) -> None:
    snapshots = command.call.intent.snapshots or {}
    is_recorded = any(snapshots.values()) and not is_first_format(snapshots)
    try:
        after = await world.versions(list(seen.versions))
        around = await world.versions_without(seen.around, seen.written)
        before = seen.versions | {name: snapshot["version"] for name, snapshot in snapshots.items() if snapshot}
        own = [name for name in after if before[name] != after[name] and seen.around.get(name) == around.get(name)]
        changes = {name: [before[name], after[name]] for name in own}
    except ToolFailed as error:
        # The run's own write will look like an outside one, which errs on the safe side.
        changes = {change_records.UNSEEN: ["", world.redacted_error(error)]} if snapshots and not is_recorded else {}
    if is_recorded:
        try:
            compare = partial(_compare, world, command.call.intent, seen, ended)
            record, ended.diff = await ask(compare, "A list of changes")
        except ToolFailed as error:
            record = {change_records.UNSEEN: ["", world.redacted_error(error)]}
        changes |= record
    ended.changes = changes or None


def _compare(
    world: World, intent: CallStarted, seen: Before, ended: CallEnded
) -> tuple[change_records.Changes, str | None]:
    saved = read_snapshots(intent.snapshots or {}, world.journal.path, world.secrets)
    now = saved.trees.scan()
    record = change_records.record(saved, now, world.secrets)
    for path, entry in seen.theirs.items():
        record.pop(change_records.key_of(path), None)
        if now.get(path) != entry and saved.trees.area(path)[0] != "cache":
            raise ToolFailed(f"{change_records.shown(path)} changed after its copy was taken, before the step started")
    caches = {change_records.key_of(path) for path in {*saved.entries, *now} if saved.trees.area(path)[0] == "cache"}
    if ended.outcome != "returned" and caches.issuperset(record):
        return {}, None  # any record would count the failed call as one that took effect
    return record, change_records.diff(saved, now, world.secrets) or None


def put_files_back(world: World, undone: Call) -> None:
    """Undoes the call's `file:` writes, or raises ToolFailed."""
    snapshots, store = undone.intent.snapshots or {}, world.journal.path
    # A call that was cut off left no record of what it wrote, and a person has said to go ahead.
    changes = None if undone.was_cut_off and not undone.changes else undone.changes or {}
    if is_first_format(snapshots):
        started = cache(partial(_start_time, world, undone))
        undo.undo_first_format(snapshots, changes, store, world.secrets, started)
    else:
        undo.undo(read_snapshots(snapshots, store, world.secrets), changes, world.secrets)


def _start_time(world: World, call: Call) -> float:
    """When the first attempt at the call started: later ones may have its snapshots."""
    for turn in world.journal.read(world.run).turns:
        if any(isinstance(event, CallStarted) and event.digest == call.intent.digest for event in turn.events):
            return turn.at
    return 0
