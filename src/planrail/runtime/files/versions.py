"""The versions of `file:` and `git:` resources. They go by content, so saving the same bytes again changes nothing."""

import hashlib
import os
import stat
import subprocess
from collections import deque
from collections.abc import Collection, Iterable, Iterator

from planrail.errors import ToolFailed
from planrail.runtime.files.real_paths import is_store, is_within, path_of, upwards

IGNORED = frozenset([".git", ".planrail", "__pycache__"])
MISSING = "missing"
_LINK, _SUBMODULE = b"120000", b"160000"  # modes in git's index


class Versioner:
    """Works out one version. Linked folders are read once each, however many links lead to them."""

    def __init__(self, store: str, without: Collection[str] = ()) -> None:
        """`without` holds real paths to leave out."""
        self._store = store
        self._without = frozenset(without)
        # A write may make the folders on its way.
        self._above = {folder for path in without for folder in upwards(path)}
        self._read: set[str] = set()
        self._digests: dict[str, bytes] = {}  # of linked files
        self.reached: set[str] = set()  # the real paths of the resource, and of what its links lead to

    def version(self, resource: str) -> str:
        scheme, _, name = resource.partition(":")
        path = os.path.realpath(path_of(resource))
        self.reached.add(path)
        return self._git_version(path, name.partition("#")[2]) if scheme == "git" else self.file_version(path)

    def file_version(self, path: str, *, linked_folders: bool = True) -> str:
        links: deque[tuple[str, str]] = deque()
        marks = list(self._marks("", os.path.realpath(path), links, is_linked=False))
        if linked_folders:
            marks += self._linked_marks(links)
        return hashlib.sha256(b"".join(marks)).hexdigest()[:32] if marks else MISSING

    def _linked_marks(self, links: deque[tuple[str, str]]) -> Iterator[bytes]:
        """The marks of all that these links lead to. Links to folders that are found there join the queue."""
        while links:
            name, target = links.popleft()
            self.reached.add(target)
            if not is_within(target, self._without):
                # A digest, so that names do not grow along a chain of links.
                label = hashlib.sha256(os.fsencode(name)).hexdigest()
                yield from self._marks(os.sep + label, target, links, is_linked=True)

    def _marks(self, name: str, root: str, links: deque[tuple[str, str]], *, is_linked: bool) -> Iterator[bytes]:
        """A mark for the root and for all under it, parents first."""
        stack = [(name, root)]
        while stack:
            name, path = stack.pop()
            if is_linked and path in self._read:
                continue
            try:
                status = os.lstat(path)
                children = sorted(os.listdir(path), reverse=True) if stat.S_ISDIR(status.st_mode) else []
                mark = self._mark(name, path, status, links)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                if not is_linked:
                    raise
                children = []
                mark = _unreadable_mark(path)
            else:
                self._read.add(path)
            if path not in self._above:
                yield os.fsencode(name) + b"\0" + mark
            for child in children:
                inner = os.path.join(path, child)
                if child not in IGNORED and not is_store(inner, self._store) and inner not in self._without:
                    stack.append((os.path.join(name, child), inner))

    def _mark(self, name: str, path: str, status: os.stat_result, links: deque[tuple[str, str]]) -> bytes:
        kind = b"%d" % stat.S_IFMT(status.st_mode)
        runs = b"%d" % (status.st_mode & stat.S_IXUSR)
        if stat.S_ISREG(status.st_mode):
            return kind if is_store(path, self._store) else _digest(path) + runs
        if not stat.S_ISLNK(status.st_mode):
            return kind
        text = os.fsencode(os.readlink(path)) + b"\0"
        target = os.path.realpath(path)
        self.reached.add(target)
        if os.path.isdir(target):
            links.append((name, target))
        if not os.path.isfile(target) or is_store(target, self._store) or is_within(target, self._without):
            return text + kind
        if target not in self._digests:
            self._digests[target] = _digest(target)
        return text + self._digests[target] + runs

    def _git_version(self, path: str, ref: str) -> str:
        """Returns a ref's commit or, with no ref, HEAD and whatever is changed, staged, untracked or linked to."""
        if not os.path.isdir(path):
            return MISSING
        revision = f"{ref or 'HEAD'}^{{commit}}"
        commit = _git(path, "rev-parse", "--verify", "--quiet", "--end-of-options", revision).decode().strip()
        if ref:
            return commit or MISSING
        index = _git(path, "ls-files", "--stage", "-z")
        hasher = hashlib.sha256(index)
        versions: dict[str, str] = {}
        for entry, changed in self._changed(path, index):
            if (target := os.path.realpath(changed)) not in versions:
                is_left_out = is_within(target, self._without)
                versions[target] = MISSING if is_left_out else self.file_version(target)
            if target != changed:
                self.reached.add(target)
            hasher.update(entry + versions[target].encode())
        self._read.add(path)
        targets = [(link, os.path.realpath(link)) for link in _tracked_links(path, index)]
        outside = deque((os.path.relpath(link, path), to) for link, to in targets if not is_within(to, [path]))
        hasher.update(b"".join(self._linked_marks(outside)))
        return f"{commit[:12] or 'unborn'}+{hasher.hexdigest()[:20]}"

    def _changed(self, path: str, index: bytes) -> Iterable[tuple[bytes, str]]:
        """The entries of `git status`, each with its path."""
        top = os.fsdecode(_git(path, "rev-parse", "--show-toplevel")).rstrip("\n")
        options = "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none"
        found = []
        for entry in _git(path, "status", *options, ".").split(b"\0")[:-1]:
            changed = os.path.normpath(os.path.join(top, os.fsdecode(entry[3:])))
            is_left_out = changed.startswith(self._store) or is_within(changed, self._without)
            if not (is_left_out or IGNORED.intersection(changed[len(top) :].split(os.sep))):
                found.append((entry, changed))
        # A write that is left out may be all that makes a submodule dirty, so that one is read either way.
        written = [module for module in _tracked(path, index, _SUBMODULE) if module in self._above]
        return [item for item in found if item[1] not in written] + [(b"", module) for module in written]


def _digest(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _unreadable_mark(path: str) -> bytes:
    try:
        status = os.lstat(path)
    except OSError:
        return b"unreadable"
    return b"unreadable %d %d" % (status.st_size, status.st_mtime_ns)


def _tracked(path: str, index: bytes, mode: bytes) -> list[str]:
    entries = (entry for entry in index.split(b"\0") if entry.startswith(mode))
    return [os.path.normpath(os.path.join(path, os.fsdecode(entry.partition(b"\t")[2]))) for entry in entries]


def _tracked_links(path: str, index: bytes) -> Iterator[str]:
    """The links in a repository and its submodules. Git watches their text, and not what they lead to."""
    yield from _tracked(path, index, _LINK)
    for module in _tracked(path, index, _SUBMODULE):
        if module != path and not os.path.islink(module) and os.path.exists(os.path.join(module, ".git")):
            yield from _tracked_links(module, _git(module, "ls-files", "--stage", "-z"))


def _git(path: str, *words: str) -> bytes:
    done = subprocess.run(
        ["git", "--no-optional-locks", "-C", path, *words], capture_output=True, stdin=subprocess.DEVNULL
    )
    if done.returncode and done.stderr:
        raise ToolFailed(done.stderr.decode(errors="replace").strip())
    return done.stdout
