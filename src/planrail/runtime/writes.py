"""What a call changed in the resources that it declares, and putting its files back."""

import contextlib
import os
from dataclasses import dataclass
from functools import partial

from planrail.core.commands import StartCall
from planrail.core.events import CallEnded
from planrail.core.state import Call
from planrail.errors import ToolFailed
from planrail.runtime import files, threads
from planrail.runtime.world import World
from planrail.tools.resources import display


@dataclass
class Before:
    versions: dict[str, str]
    around: dict[str, str]  # for each folder that holds a write, the version of all the rest of it


async def look_before(world: World, command: StartCall) -> Before:
    writes = command.call.intent.writes
    around = await world.versions_around(command.watch, writes) if writes else {}
    return Before(await world.versions(command.watch), around)


async def note_changes(world: World, command: StartCall, seen: Before, ended: CallEnded) -> None:
    """If this fails, the run's own write will look like an outside one, which errs on the safe side."""
    saved, around = command.call.intent.snapshots or {}, seen.around
    with contextlib.suppress(ToolFailed):
        after = await world.versions(command.watch)
        around_after = await world.versions_around(around, command.call.intent.writes or ())
        before = seen.versions | {name: snapshot["version"] for name, snapshot in saved.items() if snapshot}
        own = [name for name in after if before[name] != after[name] and around.get(name) == around_after.get(name)]
        ended.changes = {name: [before[name], after[name]] for name in own} or None
        diffs = []
        for name, now in (await world.snapshots(name for name in saved if name in (ended.changes or ()))).items():
            if now and saved[name]:
                shown_as = display(name, os.getcwd()).partition(":")[2]
                diffs.append(await threads.call(partial(files.diff_snapshots, shown_as, saved[name], now)))
        ended.diff = "\n".join(diffs) or None


def put_files_back(world: World, undone: Call, versions: dict[str, str]) -> None:
    snapshots = undone.intent.snapshots or {}
    # A call that was cut off left no record of what it wrote, and a person has said to go ahead.
    changes, unrecorded = undone.changes or {}, not undone.changes and undone.was_cut_off
    changed = [name for name in snapshots if unrecorded or name in changes]
    for name in changed:
        if name in changes and versions[name] not in changes[name]:
            raise ToolFailed(f"{display(name, os.getcwd())} has changed since the step wrote it, and is left as it is")
    for name in changed:
        files.restore_snapshot(name.partition(":")[2], snapshots[name], world.journal.path, world.secrets.restore)
