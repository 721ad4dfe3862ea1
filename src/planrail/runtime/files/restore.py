"""Writes entries back to disk. It follows no link, and each step leaves a state that a second run can go on from."""

import contextlib
import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator, Mapping

from planrail.runtime.files.real_paths import status_of
from planrail.runtime.files.trees import TEMPORARY, Entry, content_of, digest_of, has_access

# Added to a folder's mode while its entries are changed. The sticky bit tells this from a person's `chmod u+w`.
WRITABLE = stat.S_IRWXU | stat.S_ISVTX
_CANNOT_REPLACE = (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EROFS)
_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)  # Windows has none; the caller has found a plain file there

Targets = dict[str, Entry | None]  # what each path is to become, parents first


def restore(targets: Targets, contents: Mapping[str, bytes], now: Mapping[str, Entry]) -> None:
    opened = {}
    try:
        for folder in sorted(now.keys() & map(os.path.dirname, targets)):
            if now[folder].kind == "folder" and not has_access(folder, os.W_OK):
                with contextlib.suppress(PermissionError):  # its files may still be writable
                    os.chmod(folder, now[folder].mode | WRITABLE)
                    opened[folder] = now[folder].mode
        for path, target in reversed(targets.items()):
            if path in now and (target is None or (target.kind == "folder") != (now[path].kind == "folder")):
                (os.rmdir if now[path].kind == "folder" else os.unlink)(path)
                opened.pop(path, None)
        first_names: dict[str, str] = {}  # of files that have several
        for path, target in targets.items():
            if target and target.kind == "folder":
                _make_folder(path, target)
            elif target and target.kind == "link":
                with _replacing(path) as temporary:
                    os.symlink(os.fsdecode(contents[path]), temporary)
                    _try_to_set_owner(temporary, target)
            elif target:
                _make_file(path, target, now.get(path), contents.get(path), first_names)
        opened |= {path: target.mode for path, target in targets.items() if target and target.kind == "folder"}
    finally:
        for folder in sorted(opened, reverse=True):
            _set_mode(folder, opened[folder])


def can_overwrite(target: Entry, now: Entry | None) -> bool:
    """Whether the file that is there is the one to put back, with its other names, so that it is written in place."""
    if now is None or now.kind != "file" or not target.hard_links:
        return False
    return target.hard_links in (now.hard_links, f"inode {now.inode}")


def _make_folder(path: str, target: Entry) -> None:
    if status_of(path):
        _try_to_set_owner(path, target)
        return
    with _replacing(path) as temporary:
        os.mkdir(temporary, 0o700)
        _try_to_set_owner(temporary, target)
        os.chmod(temporary, target.mode | WRITABLE)


def _make_file(path: str, target: Entry, now: Entry | None, content: bytes | None, first_names: dict[str, str]) -> None:
    status = status_of(path)
    is_alone = status is not None and stat.S_ISREG(status.st_mode) and status.st_nlink == 1
    is_same_content = now is not None and now.kind == "file" and now.digest == target.digest
    if can_overwrite(target, now):
        _overwrite(path, target, None if is_same_content else content)
    elif target.hard_links and first_names.setdefault(target.hard_links, path) != path:
        with _replacing(path) as temporary:
            os.link(first_names[target.hard_links], temporary)
    elif is_alone and is_same_content:
        _overwrite(path, target, None)
    else:
        content = content_of(path, target) if content is None else content
        try:
            _replace_file(path, target, content, keeps_attributes=is_alone)
        except OSError as error:
            if not (is_alone and error.errno in _CANNOT_REPLACE):
                raise
            _overwrite(path, target, content)  # it is another user's, a mount point, or in a read-only folder


def _replace_file(path: str, target: Entry, content: bytes, *, keeps_attributes: bool) -> None:
    """Puts a new file there in one step, so that other names of the old one are not written through."""
    with _replacing(path) as temporary:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            if keeps_attributes:
                shutil.copystat(path, temporary)  # for its extended attributes
                os.chmod(temporary, 0o600)
            file.write(content)
        os.utime(temporary)
        (_set_owner if keeps_attributes else _try_to_set_owner)(temporary, target)
        os.chmod(temporary, target.mode)


def _overwrite(path: str, target: Entry, content: bytes | None) -> None:
    if content is not None:
        if not has_access(path, os.W_OK):
            os.chmod(path, 0o600)
        with open(os.open(path, os.O_WRONLY | os.O_TRUNC | _NO_FOLLOW), "wb") as file:
            file.write(content)
    _try_to_set_owner(path, target)
    _set_mode(path, target.mode)


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[str]:
    """Gives a name to build an entry under, and moves it into place. A second run clears what a killed one left."""
    folder, name = os.path.split(path)
    temporary = os.path.join(folder, TEMPORARY + digest_of(os.fsencode(name))[:16])
    _remove(temporary)
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        _remove(temporary)


def _remove(path: str) -> None:
    if status := status_of(path):
        (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(path)


def _set_mode(path: str, mode: int) -> None:
    if stat.S_IMODE(os.lstat(path).st_mode) != mode:
        os.chmod(path, mode)


def _set_owner(path: str, target: Entry) -> None:
    status = os.lstat(path)
    if sys.platform != "win32" and target.owner not in ("", f"{status.st_uid}:{status.st_gid}"):
        user, group = map(int, target.owner.split(":"))
        os.lchown(path, user, group)


def _try_to_set_owner(path: str, target: Entry) -> None:
    """Sets the owner if allowed. The content is worth having back anyway, and the final check reports the owner."""
    with contextlib.suppress(PermissionError):
        _set_owner(path, target)
