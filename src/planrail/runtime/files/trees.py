"""Reads what is on disk under the paths that a call declares, exactly and without following links."""

import hashlib
import os
import stat
import struct
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from planrail.runtime.files.real_paths import is_store, is_within, status_of, upwards

TEMPORARY = ".planrail-undo-"  # starts the name of what an undo is about to move into place
ABSENT = "absent"  # the mark of a path that has no entry

Kind = Literal["file", "folder", "link", "other"]
Area = Literal["plain", "git", "cache", "store"]
_AREAS: dict[str, Area] = {".git": "git", "__pycache__": "cache", ".planrail": "store"}


@dataclass(frozen=True, slots=True)
class Entry:
    """What is at one path. "other" is a special file, the store, or a folder that cannot be read."""

    kind: Kind
    mode: int
    owner: str  # uid:gid
    digest: str = ""  # of a file's content, or a link's text
    hard_links: str = ""  # "names DIGEST" if all its other names are in the trees, "inode NUMBER" if not
    staged: str = ""  # of a git index: a digest without the file times, which `git status` refreshes
    inode: int = field(default=0, compare=False)
    size: int = field(default=0, compare=False)
    copy: Any = field(default=None, compare=False)  # the content as a snapshot holds it, if it was kept

    @property
    def mark(self) -> str:
        """A short form of all that counts when asking whether someone else has changed the entry."""
        return f"{self.kind} {self.mode:o} {self.owner} {(self.staged or self.digest)[:20]}"


def mark_of(entry: Entry | None) -> str:
    return entry.mark if entry else ABSENT


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def content_of(path: str, entry: Entry) -> bytes:
    if entry.kind == "link":
        return os.fsencode(os.readlink(path))
    with open(path, "rb") as file:
        return file.read()


class Trees:
    """The real paths that a call declares, with all under them."""

    def __init__(self, roots: Iterable[str], store: str) -> None:
        self.roots = frozenset(roots)
        self.store = store
        self.tops = {root for root in self.roots if root == os.sep or not self.hold(os.path.dirname(root))}

    def hold(self, path: str) -> bool:
        return is_within(path, self.roots)

    def area(self, path: str) -> tuple[Area, str]:
        """The sort of folder that the path is in, and that folder. A declared path is plain wherever it is."""
        found: tuple[Area, str] = "plain", ""
        for place in upwards(path):
            if place in self.roots:
                break
            if area := _AREAS.get(os.path.basename(place)):
                found = area, place
        return found

    def walk(self) -> Iterator[tuple[str, os.stat_result]]:
        stack = list(self.tops)
        while stack:
            path = stack.pop()
            is_left_out = is_store(path, self.store) and path != self.store
            if is_left_out or os.path.basename(path).startswith(TEMPORARY) or not (status := status_of(path)):
                continue
            yield path, status
            if stat.S_ISDIR(status.st_mode):
                stack += _children(path)

    def scan(self) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        names: dict[tuple[int, int, int], list[str]] = defaultdict(list)
        for path, status in self.walk():
            try:
                entries[path] = self.entry(path, status)
            except FileNotFoundError:
                continue
            if status.st_nlink > 1 and entries[path].kind == "file":
                names[status.st_dev, status.st_ino, status.st_nlink].append(path)
        for (_, inode, count), paths in names.items():
            if len(paths) == count:
                hard_links = "names " + digest_of(os.fsencode("\0".join(sorted(paths))))[:20]
            else:
                hard_links = f"inode {inode}"
            entries |= {path: replace(entries[path], hard_links=hard_links) for path in paths}
        return entries

    def entry(self, path: str, status: os.stat_result) -> Entry:
        mode = stat.S_IMODE(status.st_mode)
        owner = f"{status.st_uid}:{status.st_gid}"
        if stat.S_ISLNK(status.st_mode):
            return Entry("link", 0, owner, digest_of(os.fsencode(os.readlink(path))))
        if stat.S_ISDIR(status.st_mode) and has_access(path, os.R_OK | os.X_OK):
            return Entry("folder", mode, owner)
        if path == self.store or not stat.S_ISREG(status.st_mode):
            return Entry("other", mode, owner, str(stat.S_IFMT(status.st_mode)))
        area = self.area(path)[0]
        staged = ""
        if area == "store" or not has_access(path, os.R_OK):
            return Entry("other", mode, owner, digest_of(b"%d %d" % (status.st_size, status.st_mtime_ns)))
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            if area == "git" and os.path.basename(path) == "index":
                file.seek(0)
                staged = _staged(file.read())
        return Entry("file", mode, owner, digest, staged=staged, inode=status.st_ino, size=status.st_size)


def has_access(path: str, rights: int) -> bool:
    return os.access(path, rights, effective_ids=os.access in os.supports_effective_ids)


def _children(folder: str) -> list[str]:
    try:
        names = os.listdir(folder) if has_access(folder, os.R_OK | os.X_OK) else []
    except (FileNotFoundError, NotADirectoryError):
        names = []
    return [os.path.join(folder, name) for name in sorted(names)]


def _staged(index: bytes) -> str:
    """A digest of the modes, objects, flags and names in a git index of version 2 or 3. Empty for any other."""
    hasher = hashlib.sha256()
    start = 12
    try:
        signature, version, count = struct.unpack_from(">4sII", index)
        if signature != b"DIRC" or version not in (2, 3):
            return ""
        for _ in range(count):
            (flags,) = struct.unpack_from(">H", index, start + 60)
            name = start + (64 if flags & 0x4000 else 62)
            end = index.index(b"\0", name)
            if min(end - name, 0xFFF) != flags & 0xFFF:  # its objects are not named by SHA-1
                return ""
            hasher.update(index[start + 24 : start + 28] + index[start + 40 : end + 1])
            start += (end - start + 8) // 8 * 8
    except (struct.error, ValueError):
        return ""
    return hasher.hexdigest()


def outside_targets(trees: Trees, paths: Iterable[str]) -> list[str]:
    """Where the links among these paths lead, if that is outside the trees."""
    return sorted({target for path in paths if (target := _target(path)) and not trees.hold(target)})


def _target(path: str) -> str | None:
    """Returns where a link leads, or None. The `.git` file of a worktree or a submodule counts as a link."""
    if os.path.islink(path):
        return os.path.realpath(path)
    if os.path.basename(path) == ".git" and os.path.isfile(path) and has_access(path, os.R_OK):
        with open(path, "rb") as file:
            line = file.readline(4096).rstrip(b"\r\n")
        if line.startswith(b"gitdir: ") and b"\0" not in line:
            return os.path.realpath(os.path.join(os.path.dirname(path), os.fsdecode(line.removeprefix(b"gitdir: "))))
    return None


def outside_digests(trees: Trees, targets: Iterable[str], parents: Collection[str]) -> dict[str, str]:
    """Gives each target a digest that any write there changes. No file is opened."""
    seen: set[str] = set()
    found = {}
    for target in targets:
        hasher = hashlib.sha256()
        for path, status in _reachable(trees, target, seen, parents):
            times = (status.st_size, status.st_ctime_ns) if stat.S_ISREG(status.st_mode) else ()
            link = os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""
            hasher.update(ascii((path, status.st_mode, link, *times)).encode())
        found[target] = hasher.hexdigest()[:20]
    return found


def written_since(trees: Trees, targets: Iterable[str], parents: Collection[str], time_ns: int) -> list[str]:
    """The targets in which something has changed since then, by the file system's clock."""
    seen: set[str] = set()
    return [
        target
        for target in targets
        if any(
            status.st_ctime_ns > time_ns and (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))
            for _, status in list(_reachable(trees, target, seen, parents))
        )
    ]


def _reachable(
    trees: Trees, target: str, seen: set[str], parents: Collection[str]
) -> Iterator[tuple[str, os.stat_result]]:
    """Yields all that a link leads to outside the trees, except `parents`, which writes in the trees change too."""
    stack = [target]
    while stack:
        path = stack.pop()
        is_ignored = _AREAS.get(os.path.basename(path)) in ("cache", "store") or is_store(path, trees.store)
        if path in seen or path in trees.roots or is_ignored:
            continue
        seen.add(path)
        try:
            status = os.lstat(path)
        except OSError:
            continue
        if path not in parents:
            yield path, status
        if stat.S_ISDIR(status.st_mode):
            stack += _children(path)
        elif (further := _target(path)) and not trees.hold(further):
            stack.append(further)
