"""What a call did to the files in its snapshots: the record that its undo goes by, and the diff that people read."""

import difflib
import os
from collections.abc import Iterator, Mapping

from planrail.runtime.files import real_paths
from planrail.runtime.files.snapshots import MAX_SNAPSHOT_BYTES, SavedFiles, parents_of, route_entry, text_of
from planrail.runtime.files.trees import (
    Entry,
    content_of,
    digest_of,
    mark_of,
    outside_digests,
    outside_targets,
    written_since,
)
from planrail.runtime.secrets import Secrets
from planrail.tools.resources import display

MAX_DIFF_CHARACTERS = 100_000

# Keys of `CallEnded.changes`, beside the resources. None has a colon before its first space, so none is a resource.
UNSEEN = "unseen"  # the files could not be read after the call: ["", why]
OUTSIDE = "outside "  # then a number. Something that a link leads to changed: ["", its name]

Changes = dict[str, list[str]]


def key_of(path: str) -> str:
    """Returns the key of a path's marks in `changes`: a digest, which holds no secret and is valid text."""
    return f"path {digest_of(os.fsencode(path))[:24]}"


def shown(path: str) -> str:
    return os.fsencode(display(f"file:{path}", os.getcwd()).partition(":")[2]).decode(errors="backslashreplace")


def differing(saved: SavedFiles, now: Mapping[str, Entry]) -> list[str]:
    """Lists the paths that are not as they were saved, parents first."""
    return sorted(path for path in {*saved.entries, *now} if saved.entries.get(path) != now.get(path))


def rerouted(saved: SavedFiles) -> list[str]:
    """Lists what has changed on the way to the declared paths, so that they lead somewhere else."""
    steps = ((path, before, route_entry(path)[0]) for path, (before, _) in saved.route.items())
    return [path for path, before, now in steps if now != before and {before, now} != {"absent", "folder"}]


def changed_outside(saved: SavedFiles, now: Mapping[str, Entry]) -> list[str]:
    """Lists what has changed outside the trees, among all that their links led to or lead to."""
    trees = saved.trees
    found = rerouted(saved)
    parents = parents_of(trees)
    for before in saved.outside:
        found += [path for path, digest in outside_digests(trees, before, parents).items() if digest != before[path]]
    known = {path for before in saved.outside for path in before}
    new = [path for path in outside_targets(trees, now) if path not in known]
    found += written_since(trees, new, parents, saved.taken)
    return list(dict.fromkeys([*found, *_written_through_new_hard_links(saved, now)]))


def _written_through_new_hard_links(saved: SavedFiles, now: Mapping[str, Entry]) -> Iterator[str]:
    known = {entry.hard_links for entry in saved.entries.values()}
    for path, entry in now.items():
        is_new = entry.hard_links.startswith("inode") and entry.hard_links not in known
        if is_new and (status := real_paths.status_of(path)) and status.st_mtime_ns > saved.taken:
            yield path


def record(saved: SavedFiles, now: Mapping[str, Entry], secrets: Secrets) -> Changes:
    """Returns the marks, before and after, of all that the call changed."""
    paths = differing(saved, now)
    changes = {key_of(path): [mark_of(saved.entries.get(path)), mark_of(now.get(path))] for path in paths}
    for path, (before, _) in saved.route.items():
        if (after := route_entry(path)[0]) != before:
            changes[key_of(path)] = [before, after]
    for number, path in enumerate(changed_outside(saved, now)):
        changes[f"{OUTSIDE}{number}"] = ["", secrets.scrub(shown(path))]
    return changes


def diff(saved: SavedFiles, now: Mapping[str, Entry], secrets: Secrets) -> str:
    labels = {root: real_paths.path_of(name) for name, roots in saved.roots.items() for root in roots}
    lines = []
    size = 0
    for path in differing(saved, now):
        if saved.trees.area(path)[0] == "plain" and size <= MAX_DIFF_CHARACTERS:
            root = next(filter(labels.__contains__, real_paths.upwards(path)))
            label = secrets.scrub(shown(labels[root] + path[len(root) :]))
            for line in _diff_lines(path, label, saved.entries.get(path), now.get(path), secrets):
                lines.append(line)
                size += len(line) + 1
    text = "\n".join(lines)
    return text if size <= MAX_DIFF_CHARACTERS else text[:MAX_DIFF_CHARACTERS] + "\n… (cut)"


def _diff_lines(path: str, label: str, old: Entry | None, new: Entry | None, secrets: Secrets) -> Iterator[str]:
    if old and new and old.kind == new.kind and old.mode != new.mode:
        yield f"Mode of {label} changed from {old.mode:o} to {new.mode:o}"
    if old and new and old.digest == new.digest and old.kind == new.kind:
        return
    if new and new.kind == "link":
        yield f"{label} links to {secrets.scrub(content_of(path, new).decode(errors='backslashreplace'))}"
    elif old and old.kind == "link":
        yield f"Link {label} removed"
    old, new = (entry if entry and entry.kind == "file" else None for entry in (old, new))
    if not (old or new):
        return
    if (old and old.copy is None) or (new and new.size > MAX_SNAPSHOT_BYTES):
        yield f"{label} changed"
        return
    before = text_of(old.copy) if old else ""
    try:
        after = secrets.scrub(content_of(path, new).decode()) if new else ""
    except UnicodeDecodeError:
        after = None
    if before is None or after is None:
        yield f"Binary file {label} changed"
        return
    names = label if old else "/dev/null", label if new else "/dev/null"
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), *names, lineterm="")
    yield from list(lines) or [f"{label} changed"]
