"""The built-in resources: versions of files, folders and git trees, and the copies that let a write be undone."""

import base64
import contextlib
import difflib
import hashlib
import os
import stat
import subprocess
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from planrail.errors import ToolFailed
from planrail.tools.resources import PATH_SCHEMES

MAX_SNAPSHOT_BYTES = 8 * 2**20
MAX_DIFF_CHARACTERS = 100_000
_IGNORED = frozenset([".git", ".planrail", "__pycache__"])

Snapshot = dict[str, Any]  # its "version", and its "entries" by relative path; the path "" is the resource itself


def _walk(root: str, store: str, without: Sequence[str] = ()) -> Iterator[tuple[str, str, os.stat_result]]:
    """The resource and all under it, parents first. The store is left out: writing the journal changes nothing."""
    stack = [("", os.path.realpath(root))]
    while stack:
        name, path = stack.pop()
        try:
            status = os.lstat(path)
            children = sorted(os.listdir(path), reverse=True) if stat.S_ISDIR(status.st_mode) else []
        except (FileNotFoundError, NotADirectoryError):
            continue
        if not any(is_inside(left_out, path) for left_out in without):  # a write may make the folders on its way
            yield name, path, status
        for child in children:
            inner = os.path.join(path, child)
            if child not in _IGNORED and not _is_store(inner, store) and inner not in without:
                stack.append((os.path.join(name, child), inner))


def real_path(resource: str) -> str | None:
    """Where a `file:` or `git:` resource is, through any links."""
    scheme, _, name = resource.partition(":")
    return os.path.realpath(name.partition("#")[0] if scheme == "git" else name) if scheme in PATH_SCHEMES else None


def is_inside(path: str, folder: str) -> bool:
    return path.startswith(folder.rstrip(os.sep) + os.sep)


def _is_store(path: str, store: str) -> bool:
    return path.startswith(store) and path[len(store) :] in ("", "-wal", "-shm", "-drivers")


def file_version(root: str, store: str, without: Sequence[str] = ()) -> str:
    """By content, not by time: saving the same bytes again changes nothing."""
    hasher, found = hashlib.sha256(), False
    for name, path, status in _walk(root, store, without):
        found = True
        hasher.update(os.fsencode(name) + b"\0" + _content_mark(path, status))
    return hasher.hexdigest()[:32] if found else "missing"


def _content_mark(path: str, status: os.stat_result) -> bytes:
    target = os.fsencode(os.readlink(path)) + b"\0" if stat.S_ISLNK(status.st_mode) else b""
    if not os.path.isfile(path):
        return target + b"%d" % stat.S_IFMT(status.st_mode)
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return target + hashlib.file_digest(file, "sha256").digest() + b"%d" % (status.st_mode & stat.S_IXUSR)
    return b"gone"


def git_version(name: str, store: str, without: Sequence[str] = ()) -> str:
    """`path#ref` is that ref's commit. A bare path is HEAD, with whatever is changed, staged or untracked."""
    path, _, ref = name.partition("#")
    if not os.path.isdir(path):
        return "missing"
    commit = (
        _git(path, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref or 'HEAD'}^{{commit}}")
        .decode()
        .strip()
    )
    if ref:
        return commit or "missing"
    top = os.fsdecode(_git(path, "rev-parse", "--show-toplevel")).rstrip("\n")
    hasher = hashlib.sha256(_git(path, "ls-files", "--stage", "-z"))
    for entry in _git(path, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", ".").split(b"\0")[
        :-1
    ]:
        changed = os.path.join(top, os.fsdecode(entry[3:]))
        is_left_out = changed.startswith(store) or any(is_inside(changed + os.sep, other) for other in without)
        if not (is_left_out or _IGNORED.intersection(changed[len(top) :].split(os.sep))):
            hasher.update(entry + file_version(changed, store).encode())
    return f"{commit[:12] or 'unborn'}+{hasher.hexdigest()[:20]}"


def _git(path: str, *words: str) -> bytes:
    done = subprocess.run(
        ["git", "--no-optional-locks", "-C", path, *words], capture_output=True, stdin=subprocess.DEVNULL
    )
    if done.returncode and done.stderr:
        raise ToolFailed(done.stderr.decode(errors="replace").strip())
    return done.stdout


def take_snapshot(root: str, store: str, scrub: Callable[[str], str]) -> Snapshot | None:
    """None if it is too large to keep, or holds something that could not be put back."""
    entries: dict[str, Any] = {}
    size = 0
    for name, path, status in _walk(root, store):
        size += status.st_size if stat.S_ISREG(status.st_mode) else 100
        if size > MAX_SNAPSHOT_BYTES or not _is_unicode(name):
            return None
        entry = entries[name] = {"mode": stat.S_IMODE(status.st_mode)}
        if stat.S_ISLNK(status.st_mode):
            entry["link"] = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                content = file.read()
            text = scrub(content.decode(errors="surrogateescape"))
            if _raw(text) != content:
                entry["with_secrets"] = hashlib.sha256(content).hexdigest()
            is_text = _is_unicode(text)
            entry["text" if is_text else "base64"] = text if is_text else base64.b64encode(_raw(text)).decode()
        elif not stat.S_ISDIR(status.st_mode):
            return None
    return {"entries": entries, "version": file_version(root, store)}


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _kind(entry: dict[str, Any]) -> str:
    return "link" if "link" in entry else "file" if "text" in entry or "base64" in entry else "folder"


def _content(entry: dict[str, Any], root: str, restore: Callable[[str], str]) -> bytes:
    content = _raw(entry["text"]) if "text" in entry else base64.b64decode(entry["base64"])
    if "with_secrets" in entry:
        content = _raw(restore(content.decode(errors="surrogateescape")))
        if hashlib.sha256(content).hexdigest() != entry["with_secrets"]:
            raise ToolFailed(f"{root} held a secret that is not set, or has changed. Set it as it was")
    return content


def restore_snapshot(root: str, snapshot: Snapshot, store: str, restore: Callable[[str], str]) -> None:
    entries = snapshot["entries"]
    real = os.path.realpath(root)
    contents = {name: _content(entry, root, restore) for name, entry in entries.items() if _kind(entry) == "file"}
    for name, path, status in reversed(list(_walk(root, store))):
        kind = "folder" if stat.S_ISDIR(status.st_mode) else "file" if stat.S_ISREG(status.st_mode) else "link"
        if name not in entries or kind == "link" or kind != _kind(entries[name]):
            (os.rmdir if kind == "folder" else os.unlink)(path)
    for name, entry in entries.items():
        path = os.path.join(real, name) if name else real
        if _kind(entry) == "link":
            os.symlink(entry["link"], path)
            continue
        if _kind(entry) == "folder":
            os.makedirs(path, exist_ok=True)
        else:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                file.write(contents[name])
        os.chmod(path, entry["mode"])


def diff_snapshots(shown_as: str, before: Snapshot, after: Snapshot) -> str:
    parts = []
    for name in sorted({*before["entries"], *after["entries"]}):
        old, new = before["entries"].get(name, {}), after["entries"].get(name, {})
        label = os.path.join(shown_as, name) if name else shown_as
        if old.get("base64") != new.get("base64"):
            parts.append(f"Binary file {label} changed")
        elif old.get("text") != new.get("text"):
            lines = [entry.get("text", "").splitlines() for entry in (old, new)]
            names = (label if old else "/dev/null", label if new else "/dev/null")
            parts += list(difflib.unified_diff(lines[0], lines[1], *names, lineterm="")) or [f"{label} changed"]
    text = "\n".join(parts)
    return text if len(text) <= MAX_DIFF_CHARACTERS else text[:MAX_DIFF_CHARACTERS] + "\n… (cut)"
