"""Real file trees for tests: making them, and picturing them with no help from the code under test."""

import os
import stat
import subprocess
from pathlib import Path

from support import Host, step

from planrail import tool


def put(path, content="x", mode=None):
    path = Path(os.fsdecode(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    if mode is not None:
        path.chmod(mode)


def repoint(link, target):
    os.unlink(link)
    os.symlink(target, link)


def git(folder, *words):
    settings = ["user.name=t", "user.email=t@example.com", "protocol.file.allow=always", "maintenance.auto=false"]
    options = [word for setting in settings for word in ("-c", setting)]
    return subprocess.run(["git", "-C", folder, *options, *words], check=True, capture_output=True, text=True).stdout


def commit(folder):
    if not os.path.lexists(f"{folder}/.git"):
        git(folder, "init", "--template=")
    git(folder, "add", "-A")
    git(folder, "commit", "--allow-empty", "-m", "work")


def paths(root):
    """The root and all under it, following no link."""
    if os.path.lexists(root):
        yield root
        if stat.S_ISDIR(os.lstat(root).st_mode):
            for name in sorted(os.listdir(root)):
                yield from paths(os.path.join(root, name))


def picture(root="w", *, exact=False):
    """Type, mode, owner, content and hard links of each path. `exact` adds what any write to a file would change."""
    found, first_names = {}, {}
    for path in paths(root):
        status = os.lstat(path)
        found[path] = [status.st_mode, status.st_uid, status.st_gid]
        if stat.S_ISLNK(status.st_mode):
            found[path].append(os.readlink(path))
        elif stat.S_ISREG(status.st_mode):
            found[path] += [Path(path).read_bytes(), first_names.setdefault(status.st_ino, path)]
            if exact:
                found[path] += [status.st_ino, status.st_mtime_ns]
    return found


def writer(action, *declared, name="change", **options):
    """A tool that declares these paths and runs the action."""

    def change() -> None:
        action()

    return tool(change, name=name, risk="medium", writes=[f"file:{path}" for path in declared], **options)


def written(action, *declared, **options):
    """Runs such a tool, and gives the host and the run."""
    host = Host([writer(action, *declared)], **options)
    return host, host.steps(step("c", "change"))
