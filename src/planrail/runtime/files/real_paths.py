"""Where the paths of `file:` and `git:` resources lead."""

import errno
import os
from collections.abc import Collection, Iterator

from planrail.tools.resources import PATH_SCHEMES

_MAX_LINKS = 40  # in one path, as on Linux


def path_of(resource: str) -> str:
    scheme, _, name = resource.partition(":")
    return name.partition("#")[0] if scheme == "git" else name


def real_path(resource: str) -> str | None:
    """Where a `file:` or `git:` resource is, through any links."""
    return os.path.realpath(path_of(resource)) if resource.partition(":")[0] in PATH_SCHEMES else None


def places(path: str) -> list[str]:
    """Lists what a write to the path may change: what has that name and, if that is a link, its final target."""
    folder, name = os.path.split(os.path.abspath(path))
    itself = os.path.join(os.path.realpath(folder), name)
    try:
        os.stat(path)
    except OSError as error:
        if error.errno == errno.ELOOP:
            return [itself]
    return list(dict.fromkeys([itself, os.path.realpath(path)]))


def route(path: str) -> list[str]:
    """Lists each folder and link that the system passes on its way to the path, and the end of that way."""
    passed = []
    drive, rest = os.path.splitdrive(os.path.abspath(path))
    here = drive + os.sep
    links = 0
    ahead = rest.split(os.sep)[::-1]
    while ahead and links <= _MAX_LINKS:
        step = os.path.normpath(os.path.join(here, ahead.pop()))
        passed.append(step)
        if os.path.islink(step):
            drive, target = os.path.splitdrive(os.readlink(step))
            ahead += target.split(os.sep)[::-1]
            links += 1
            if target.startswith(os.sep):
                here = (drive or os.path.splitdrive(here)[0]) + os.sep
        else:
            here = step
    return list(dict.fromkeys(passed))


def status_of(path: str) -> os.stat_result | None:
    """The `lstat` of the path, or None if nothing is there."""
    try:
        return os.lstat(path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise


def upwards(path: str) -> Iterator[str]:
    """The path, then each folder that holds it."""
    yield path
    while (parent := os.path.dirname(path)) != path:
        yield parent
        path = parent


def is_inside(path: str, folder: str) -> bool:
    return path.startswith(folder.rstrip(os.sep) + os.sep)


def is_within(path: str, roots: Collection[str]) -> bool:
    """Whether the path is one of the roots, or inside one."""
    return bool(roots) and any(place in roots for place in upwards(path))


def is_store(path: str, store: str) -> bool:
    """Whether the path is one of the store's files. Those are never opened: closing one would drop SQLite's locks."""
    return path.startswith(store) and path[len(store) :] in ("", "-wal", "-shm", "-journal", "-drivers")
