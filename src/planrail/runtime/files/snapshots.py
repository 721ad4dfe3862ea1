"""The copy of a `file:` resource that is taken before a call writes it, as the journal holds it and as it is read."""

import base64
import os
import stat
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from planrail.errors import ToolFailed
from planrail.runtime.files import real_paths
from planrail.runtime.files.trees import Entry, Trees, content_of, digest_of, outside_digests, outside_targets
from planrail.runtime.files.versions import Versioner
from planrail.runtime.secrets import Secrets

MAX_SNAPSHOT_BYTES = 8 * 2**20
_ENTRY_BYTES = 100  # what a folder or a link counts for

Snapshot = dict[str, Any]


def take_snapshots(resources: Iterable[str], store: str, secrets: Secrets) -> dict[str, Snapshot | None]:
    """Takes a snapshot of each resource, or None if it is too large, a special file, or a pattern."""
    roots = {name: real_paths.places(real_paths.path_of(name)) for name in resources}
    kept = {
        name: places for name, places in roots.items() if not _is_pattern(name) and _can_be_kept(Trees(places, store))
    }
    trees = Trees((root for places in kept.values() for root in places), store)
    entries: dict[str, dict[str, Entry]] = {root: {} for root in trees.roots}
    for path, entry in trees.scan().items():
        for root in filter(entries.__contains__, real_paths.upwards(path)):
            entries[root][path] = entry
    snapshots: dict[str, Snapshot | None] = dict.fromkeys(roots)
    for name, places in kept.items():
        snapshots[name] = _snapshot(name, {root: entries[root] for root in places}, trees, secrets)
    return snapshots


def _is_pattern(resource: str) -> bool:
    path = real_paths.path_of(resource)
    holds_a_list = '["' in path
    return ("*" in path or "~" in path.split(os.sep) or holds_a_list) and not os.path.lexists(path)


def _can_be_kept(trees: Trees) -> bool:
    size = 0
    for path, status in trees.walk():
        if path == trees.store and path not in trees.roots:
            continue
        if path in trees.roots and (path == trees.store or trees.entry(path, status).kind == "other"):
            return False
        if trees.area(path)[0] == "plain":
            size += status.st_size if stat.S_ISREG(status.st_mode) else _ENTRY_BYTES
        if size > MAX_SNAPSHOT_BYTES:
            return False
    return True


def _snapshot(resource: str, by_root: dict[str, dict[str, Entry]], trees: Trees, secrets: Secrets) -> Snapshot:
    def packed(path: str) -> Any:
        return _pack(os.fsencode(path), secrets)

    entries = {path: entry for found in by_root.values() for path, entry in found.items()}
    copies = _copies(entries, trees, secrets)
    rows = [
        [packed(root), [_row(packed(path[len(root) :]), entry, copies.get(path)) for path, entry in found.items()]]
        for root, found in by_root.items()
    ]
    route = [path for path in real_paths.route(real_paths.path_of(resource)) if not trees.hold(path)]
    outside = outside_digests(trees, outside_targets(trees, entries), parents_of(trees))
    return {
        "version": Versioner(trees.store).version(resource),
        "trees": rows,
        "route": [[packed(path), *route_entry(path)] for path in route],
        "outside": [[packed(path), digest] for path, digest in outside.items()],
        "taken": time.time_ns(),
    }


def _row(name: Any, entry: Entry, copy: Any) -> list[Any]:
    return [name, entry.kind, entry.mode, entry.owner, entry.digest, entry.hard_links, entry.staged, copy]


def _copies(entries: dict[str, Entry], trees: Trees, secrets: Secrets) -> dict[str, Any]:
    """Copies every plain file and link. Then, while there is room, git's own files, its objects, and caches."""

    def rank(path: str) -> tuple[bool, bool, bool, int]:
        area = trees.area(path)[0]
        return area != "plain", area == "cache", f"{os.sep}objects{os.sep}" in path, entries[path].size

    copies = {}
    room = MAX_SNAPSHOT_BYTES
    for path in sorted((path for path, entry in entries.items() if entry.kind in ("file", "link")), key=rank):
        entry = entries[path]
        if entry.size <= room or entry.kind == "link":
            try:
                content = content_of(path, entry)
            except FileNotFoundError:
                continue
            if digest_of(content) == entry.digest:  # else someone is writing it
                copies[path] = _pack(content, secrets)
                room = room - entry.size
    return copies


def parents_of(trees: Trees) -> set[str]:
    """The folders that hold the trees or the store."""
    return {folder for path in (*trees.tops, trees.store) for folder in real_paths.upwards(os.path.dirname(path))}


def route_entry(path: str) -> tuple[str, int]:
    """Returns what kind of thing is at a path on the way to a resource, and its mode."""
    if (status := real_paths.status_of(path)) is None:
        return "absent", 0
    if stat.S_ISLNK(status.st_mode):
        return f"link {digest_of(os.fsencode(os.readlink(path)))[:20]}", 0
    return "folder" if stat.S_ISDIR(status.st_mode) else "file", stat.S_IMODE(status.st_mode)


def _pack(content: bytes, secrets: Secrets) -> Any:
    """Encodes bytes as JSON, without secrets. Most are plain text."""
    text = secrets.scrub(content.decode(errors="surrogateescape"))
    raw = text.encode(errors="surrogateescape")
    is_text = text.encode(errors="replace") == raw
    if is_text and raw == content:
        return text
    packed = {"text": text} if is_text else {"base64": base64.b64encode(raw).decode()}
    return packed if raw == content else packed | {"with_secrets": digest_of(content)}


def text_of(packed: Any) -> str | None:
    """A copy as text, with secrets hidden. None if it is binary."""
    return packed if isinstance(packed, str) else packed.get("text")


def unpack(packed: Any, secrets: Secrets, what: str) -> bytes:
    text = text_of(packed)
    content = base64.b64decode(packed["base64"]) if text is None else text.encode()
    if isinstance(packed, dict) and "with_secrets" in packed:
        content = secrets.restore(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        if digest_of(content) != packed["with_secrets"]:
            raise ToolFailed(f"{what} held a secret that is not set, or has changed. Set it as it was")
    return content


@dataclass
class SavedFiles:
    """The snapshots of one call, read back. Every path is a real one, as it was before the call."""

    trees: Trees
    roots: dict[str, list[str]]  # by resource
    entries: dict[str, Entry] = field(default_factory=dict)
    route: dict[str, tuple[str, int]] = field(default_factory=dict)  # the folders and links on the way to the trees
    outside: list[dict[str, str]] = field(default_factory=list)  # for each resource, digests of what it links to
    taken: int = 0


def is_first_format(snapshots: Mapping[str, Snapshot | None]) -> bool:
    """Whether the snapshots are of the older kind: only plain entries, and no record of where the path led."""
    return any(snapshot and "entries" in snapshot for snapshot in snapshots.values())


def read_snapshots(snapshots: Mapping[str, Snapshot | None], store: str, secrets: Secrets) -> SavedFiles:
    def path_in(packed: Any) -> str:
        return os.fsdecode(unpack(packed, secrets, "The name of a file"))

    kept = {name: snapshot for name, snapshot in snapshots.items() if snapshot}
    roots = {name: [path_in(root) for root, _ in snapshot["trees"]] for name, snapshot in kept.items()}
    saved = SavedFiles(Trees((root for places in roots.values() for root in places), store), roots)
    for name, snapshot in kept.items():
        for root, (_, rows) in zip(roots[name], snapshot["trees"], strict=True):
            for inner, *fields, copy in rows:
                if copy is not None or root + path_in(inner) not in saved.entries:
                    kind, mode, owner, digest, hard_links, staged = fields
                    saved.entries[root + path_in(inner)] = Entry(
                        kind, mode, owner, digest, hard_links=hard_links, staged=staged, copy=copy
                    )
        saved.route |= {path_in(path): (what, mode) for path, what, mode in snapshot["route"]}
        saved.outside.append({path_in(path): digest for path, digest in snapshot["outside"]})
        saved.taken = max(saved.taken, snapshot["taken"])
    return saved


def read_first_format(snapshots: Mapping[str, Snapshot | None], store: str, now: Mapping[str, Entry]) -> SavedFiles:
    """Reads older snapshots. They lack owners, hard links, `.git` and caches, so those are taken from `now`."""
    roots = {name: [os.path.realpath(real_paths.path_of(name))] for name, snapshot in snapshots.items() if snapshot}
    saved = SavedFiles(Trees((root for (root,) in roots.values()), store), roots)
    for name, (root,) in roots.items():
        for inner, row in (snapshots[name] or {})["entries"].items():
            path = os.path.join(root, inner) if inner else root
            owner = now[path].owner if path in now else ""
            if "link" in row:
                entry = Entry("link", 0, owner, digest_of(os.fsencode(row["link"])), copy=row["link"])
            elif "text" in row or "base64" in row:
                raw = row["text"].encode() if "text" in row else base64.b64decode(row["base64"])
                digest = row.get("with_secrets", digest_of(raw))
                hard_links = now[path].hard_links if path in now else ""
                entry = Entry("file", row["mode"], owner, digest, hard_links, copy=row)
            else:
                entry = Entry("folder", row["mode"], owner)
            saved.entries[path] = entry
    saved.entries |= {path: it for path, it in now.items() if saved.trees.area(path)[0] != "plain" or path == store}
    return saved
