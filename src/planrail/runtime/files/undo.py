"""Decides what the undo of a call's `file:` writes may put back, and refuses where it would touch anything else."""

import contextlib
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from planrail.errors import ToolFailed, describe
from planrail.runtime.files import real_paths
from planrail.runtime.files.change_records import (
    OUTSIDE,
    UNSEEN,
    Changes,
    changed_outside,
    differing,
    key_of,
    rerouted,
    shown,
)
from planrail.runtime.files.restore import WRITABLE, Targets, can_overwrite, restore
from planrail.runtime.files.snapshots import SavedFiles, Snapshot, read_first_format, unpack
from planrail.runtime.files.trees import ABSENT, Entry, Trees, mark_of
from planrail.runtime.files.versions import Versioner
from planrail.runtime.secrets import Secrets

_CLOCK_SLACK = 0.01  # seconds by which the times of files may lag


def undo(saved: SavedFiles, changes: Changes | None, secrets: Secrets) -> None:
    """Puts back what `changes` records. With None there is no record, and a person has said to discard all changes."""
    if changes is not None and not changes:
        return
    if moved := rerouted(saved):
        raise ToolFailed(f"{_named(moved)}, on the way to what the step wrote, has changed. Nothing was put back")
    now = saved.trees.scan()
    different = differing(saved, now)
    if changes is None:
        written = different
        parents = list(saved.route)
        outside = [shown(path) for path in changed_outside(saved, now)]
    else:
        if UNSEEN in changes and (different or changed_outside(saved, now)):
            raise ToolFailed(f"What the step wrote is not known, so nothing was put back. {changes[UNSEEN][1]}")
        written = [path for path in different if key_of(path) in changes or _was_left_open(saved, path, now)]
        parents = [path for path in saved.route if key_of(path) in changes]
        outside = [name for key, (_, name) in changes.items() if key.startswith(OUTSIDE)]
        if theirs := _changed_since(saved, now, different, changes):
            raise _changed_error(theirs)
    _put_back(saved, now, written, secrets, parents)
    if outside:
        raise ToolFailed(
            f"The declared files are as they were, but {_first_of(outside)}, which a link leads to, changed while the "
            "step ran and was not put back. To have that undone, add it to the tool's `writes`"
        )


def _changed_since(saved: SavedFiles, now: Mapping[str, Entry], different: list[str], changes: Changes) -> list[str]:
    """The paths that someone else has changed, in the resources and the repositories that the call wrote."""
    trees = saved.trees
    touched = [path for path in {*saved.entries, *now} if key_of(path) in changes]
    areas = {trees.area(path) for path in touched}
    above = {folder for path in touched for folder in real_paths.upwards(path)}
    roots = {
        root for name, places in saved.roots.items() if name in changes or above.intersection(places) for root in places
    }
    found = []
    for path in different:
        area = trees.area(path)
        if area[0] == "plain" or (area[0] != "cache" and area in areas):
            before = mark_of(saved.entries.get(path))
            after = changes[key_of(path)][1] if key_of(path) in changes else before
            if real_paths.is_within(path, roots) and not _is_expected(now.get(path), before, after):
                found.append(path)
    return found


def _is_expected(entry: Entry | None, before: str, after: str) -> bool:
    """Whether the entry is as the call found it or left it, or as an undo that was killed on its way left it."""
    if entry is None:
        return ABSENT in (before, after) or before.startswith("folder") != after.startswith("folder")
    return entry.mark in (before, after) or _is_opened(entry, before) or _is_opened(entry, after)


def _is_opened(entry: Entry, mark: str) -> bool:
    """Whether the entry is the folder with that mark, made writable by an undo."""
    if not mark.startswith("folder"):
        return False
    mode = int(mark.split()[1], 8)
    return entry.mode == mode | WRITABLE and replace(entry, mode=mode).mark == mark


def _was_left_open(saved: SavedFiles, path: str, now: Mapping[str, Entry]) -> bool:
    return path in now and _is_opened(now[path], mark_of(saved.entries.get(path)))


def _targets(saved: SavedFiles, now: Mapping[str, Entry], written: Iterable[str]) -> Targets:
    """Decides what each path that must change is to become. Caches go with their folders, and never block an undo."""
    trees = saved.trees
    wanted = set(written)
    targets: Targets = {}
    for path in sorted({*now, *wanted}):
        old = saved.entries.get(path)
        is_cache = trees.area(path)[0] == "cache"
        folder = os.path.dirname(path)
        parent = targets.get(folder, now.get(folder))
        if path not in trees.tops and not (parent and parent.kind == "folder"):
            if not (is_cache or (path in wanted and old is None)):
                raise _changed_error([path])
            if path in now:
                targets[path] = None
        elif path in wanted:
            if obstacle := _obstacle(old, now.get(path)):
                if not is_cache:
                    raise ToolFailed(f"{shown(path)} cannot be put back, since {obstacle}. Nothing was put back")
                old = None
            targets[path] = old
    for path in targets:
        if path == trees.store or (path in now and now[path].kind == "other" and _is_folder(path)):
            raise ToolFailed(f"{shown(path)} cannot be read, so nothing was put back")
    return targets


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _obstacle(old: Entry | None, now: Entry | None) -> str | None:
    if old is None or old.kind == "folder":
        return None
    if old.kind == "other":
        return "no copy is kept of a store, a special file or what cannot be read"
    if old.hard_links.startswith("inode") and not can_overwrite(old, now):
        return "it was a hard link to a file that the step does not declare"
    if old.copy is None and not (now and now.kind == old.kind and now.digest == old.digest):
        return "the copy that was kept had no room for it"
    return None


def _put_back(
    saved: SavedFiles, now: Mapping[str, Entry], written: Iterable[str], secrets: Secrets, parents: Collection[str] = ()
) -> None:
    """Restores the written paths. `parents` are the folders on the way that the call may have made or removed."""
    targets = _targets(saved, now, written)
    contents = {
        path: unpack(target.copy, secrets, shown(path))
        for path, target in targets.items()
        if target and target.copy is not None
    }
    needed = {
        folder for top in saved.trees.tops if targets.get(top) for folder in real_paths.upwards(os.path.dirname(top))
    }
    try:
        for path in sorted({*parents, *needed}):
            what, mode = saved.route.get(path, ("folder", None))
            if what == "folder" and not os.path.lexists(path):
                os.mkdir(path)
                if mode is not None:
                    os.chmod(path, mode)
        restore(targets, contents, now)
        for path in sorted(parents, reverse=True):
            if saved.route[path][0] == "absent":
                _remove_if_empty(path)
    except OSError as error:
        raise ToolFailed(f"Not all of the files could be put back: {describe(error)}") from None
    _verify(saved.trees, targets)


def _remove_if_empty(folder: str) -> None:
    """Removes a folder that holds nothing but a cache. Any other is in use by others."""
    with contextlib.suppress(FileNotFoundError):
        cache = os.path.join(folder, "__pycache__")
        if os.listdir(folder) == ["__pycache__"] and _is_folder(cache):
            shutil.rmtree(cache)
        if not os.listdir(folder):
            os.rmdir(folder)


def _verify(trees: Trees, targets: Targets) -> None:
    now = trees.scan()
    wrong = []
    for path, target in targets.items():
        entry = now.get(path)
        if entry and target and not target.owner:
            entry = replace(entry, owner="")
        if mark_of(entry) != mark_of(target) and trees.area(path)[0] != "cache":
            wrong.append(path)
    if wrong:
        raise ToolFailed(f"{_named(wrong)} was written back, but its content, mode or owner is not as it was")


def undo_first_format(
    snapshots: Mapping[str, Snapshot],
    changes: Changes | None,
    store: str,
    secrets: Secrets,
    started: Callable[[], float],
) -> None:
    """Undoes a call that has versions and no record of paths. `started` gives the time at which it started."""
    for name in snapshots:
        for link in filter(os.path.islink, real_paths.route(real_paths.path_of(name))):
            if os.lstat(link).st_ctime >= started() - _CLOCK_SLACK:
                raise ToolFailed(
                    f"The link {shown(link)} is newer than the copy of {shown(real_paths.path_of(name))}, "
                    "which does not say where it led. Nothing was put back"
                )
    now = Trees((os.path.realpath(real_paths.path_of(name)) for name in snapshots), store).scan()
    saved = read_first_format(snapshots, store, now)
    different = differing(saved, now)
    for name, (root,) in saved.roots.items():
        inside = [path for path in different if real_paths.is_within(path, [root])]
        if changes is not None and inside and not _versions(root, store).intersection(changes.get(name, ())):
            raise _changed_error([real_paths.path_of(name)])
    for path in different:
        if path in saved.entries and saved.entries[path].hard_links:
            raise ToolFailed(f"{shown(path)} is a hard link, and may not have been one before. Nothing was put back")
    _put_back(saved, now, different, secrets)
    for name, (root,) in saved.roots.items():
        if (changes is None or name in changes) and snapshots[name]["version"] not in _versions(root, store):
            raise ToolFailed(f"{shown(root)} was put back, but a file that it links to has changed and was not")


def _versions(path: str, store: str) -> set[str]:
    """Returns the path's version with and without linked folders, which the first format left out."""
    return {Versioner(store).file_version(path, linked_folders=follow) for follow in (True, False)}


def _changed_error(paths: list[str]) -> ToolFailed:
    return ToolFailed(f"{_named(paths)} has changed since the step ran, so nothing was put back")


def _named(paths: list[str]) -> str:
    return _first_of([shown(path) for path in paths])


def _first_of(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} (and {len(names) - 1} more)"
