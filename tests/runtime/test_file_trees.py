"""Rule 8 on random file trees. PLANRAIL_TEST_TREES sets how many of each sort are tried."""

import contextlib
import os
import random
import shutil
import stat

import pytest
from support import plan, step
from trees import paths, picture, put, writer

from planrail import BlockingRuntime, ToolFailed

COUNT = int(os.environ.get("PLANRAIL_TEST_TREES", "15"))
NAMES = ["a", "b", "c", "d.py", ".git", "__pycache__", os.fsdecode(b"\xe9")]
TREE, OUTSIDE = "w/t", "w/out"
ORDINARY = ["file", "file", "folder", "folder", "edit", "edit", "mode", "remove", "link", "hard link", "rename"]
THROUGH = ["through"] * 6
HARD = [*THROUGH, "pipe", "hard link out"]  # these reach outside the tree, or make what cannot be kept


def is_folder(path):
    return os.path.isdir(path) and not os.path.islink(path)


def is_file(path):
    return os.path.isfile(path) and not os.path.islink(path)


def remove(path):
    if is_folder(path):
        for folder in filter(is_folder, paths(path)):
            os.chmod(folder, 0o700)
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


@contextlib.contextmanager
def writable(path):
    """Makes a read-only file or folder writable for a while, as a tool that is not root would."""
    mode = stat.S_IMODE(os.stat(path).st_mode)
    os.chmod(path, mode | 0o200)
    try:
        yield
    finally:
        os.chmod(path, mode)


def mutate(chance, more_kinds):
    existing = list(paths(TREE))
    folders = list(filter(is_folder, existing))
    path = chance.choice(existing or [TREE])
    if folders and chance.random() < 0.6:
        path = os.path.join(chance.choice(folders), chance.choice(NAMES))
    kind = chance.choice([*ORDINARY, *more_kinds])
    content = chance.choice([b"", b"same", b"\xff\0", str(chance.random()).encode()])
    others = [other for other in existing if not (path + os.sep).startswith(other + os.sep)]
    others = [other for other in others if not other.startswith(path + os.sep)]
    if kind == "edit" and (found := list(filter(is_file, existing))):
        with writable(file := chance.choice(found)):
            put(file, content)
    elif kind == "mode" and (is_file(path) or is_folder(path)):
        os.chmod(path, chance.choice([0o700, 0o755, 0o555, 0o2750] if is_folder(path) else [0o600, 0o444, 0o4755]))
    elif kind == "through" and (found := list(filter(os.path.islink, existing))):
        link = chance.choice(found)
        if os.path.realpath(link).startswith(os.path.realpath("w") + os.sep) and (
            os.path.isfile(link) or os.path.isdir(link)
        ):
            with contextlib.suppress(PermissionError):
                if os.path.isfile(link):
                    put(link, content)
                elif not os.path.lexists(f"{link}/new"):
                    put(f"{link}/new", content)
    elif kind not in ("edit", "mode", "through") and is_folder(parent := os.path.dirname(path)):
        with writable(parent):
            remove(path)
            replace(chance, kind, path, content, others)


def replace(chance, kind, path, content, others):
    if kind == "file":
        put(path, content)
    elif kind == "folder":
        os.mkdir(path)
    elif kind == "pipe":
        os.mkfifo(path)
    elif kind == "link":
        target = chance.choice([*others[:3], path, "w", OUTSIDE, f"{OUTSIDE}/kept", "w/nothing"])
        os.symlink(chance.choice([os.path.abspath(target), os.path.relpath(target, os.path.dirname(path))]), path)
    elif kind == "hard link" and (found := list(filter(is_file, others))):
        os.link(chance.choice(found), path)
    elif kind == "hard link out":
        os.link(f"{OUTSIDE}/shared", path)
    elif kind == "rename" and others:
        with contextlib.suppress(PermissionError):
            os.rename(chance.choice(others), path)


def grow(chance, *, hard):
    remove("w")
    put(f"{OUTSIDE}/kept", "kept")
    put(f"{TREE}/a/.git/HEAD", "ref")
    put(f"{TREE}/b/d.py", "code")
    put(f"{OUTSIDE}/shared", "shared")
    for _ in range(chance.randint(0, 20)):
        mutate(chance, HARD if hard else [])


def calls(chance, declared, *, hard):
    """Up to three tools that change the tree one after another. The last may fail midway."""

    def action(fails):
        declared.append(os.path.relpath(os.path.realpath(TREE)))
        # A link that one call makes, writes through and removes leaves no trace, so hard changes come first or last.
        mutate(chance, THROUGH if hard else [])
        for _ in range(chance.randint(0, 3)):
            mutate(chance, [])
        mutate(chance, HARD if hard else [])
        if fails:
            raise ToolFailed("midway")

    count, fails = chance.randint(1, 3), chance.random() < 0.2
    tools = [writer(lambda n=n: action(fails and n == count - 1), TREE, name=f"t{n}") for n in range(count)]
    return tools, plan(*(step(f"s{n}", f"t{n}", after=[f"s{n - 1}"] if n else []) for n in range(count)))


def without_caches(found):
    """Which name of a hard-linked file comes first may be a cache's, so that goes too."""
    return {path: it[:4] for path, it in found.items() if "__pycache__" not in path}


def run_and_roll_back(chance, *, hard, meanwhile=lambda declared: None):
    declared = [TREE]
    tools, steps = calls(chance, declared, hard=hard)
    with BlockingRuntime(tools, store="runs.db") as runtime:
        run = runtime.run(plan=steps)
        assert run.state == "succeeded" or "midway" in run.detail, run.detail
        meanwhile(declared)
        return runtime.rollback(run.id)


def differences(before, *, caches):
    now = picture()
    if not caches:
        before, now = without_caches(before), without_caches(now)
    return {path: (before.get(path), now.get(path)) for path in before | now if before.get(path) != now.get(path)}


@pytest.mark.parametrize("seed", range(COUNT))
def test_changes_inside_a_tree_are_all_put_back(seed):
    grow(chance := random.Random(seed), hard=False)
    before, outside = picture(), picture(OUTSIDE, exact=True)
    run = run_and_roll_back(chance, hard=False)
    assert ([request.message for request in run.requests], run.open_risks) == ([], [])
    # A failed call that changed nothing but caches is not undone.
    assert differences(before, caches=run.state == "succeeded") == {}
    assert picture(OUTSIDE, exact=True) == outside


@pytest.mark.parametrize("seed", range(COUNT))
def test_any_change_is_put_back_or_the_run_says_that_it_is_not(seed):
    grow(chance := random.Random(f"hard {seed}"), hard=True)
    before, outside = picture(), {}

    def look_outside(declared):
        """The file that is shared by a hard link is part of the tree too."""
        inside = tuple(path + os.sep for path in [*declared, f"{OUTSIDE}/shared"])
        outside.update({path: it for path, it in picture(exact=True).items() if not (path + os.sep).startswith(inside)})

    run = run_and_roll_back(chance, hard=True, meanwhile=look_outside)
    assert {path: it for path, it in picture(exact=True).items() if path in outside} == outside
    assert run.open_risks or differences(before, caches=False) == {}


@pytest.mark.parametrize("seed", range(COUNT))
def test_what_someone_else_wrote_afterwards_is_never_lost(seed):
    grow(chance := random.Random(f"later {seed}"), hard=False)
    theirs = []

    def write(declared):
        found = [path for path in paths(TREE) if "__pycache__" not in path and not os.path.islink(path)]
        path = chance.choice(found or [f"{OUTSIDE}/kept"])
        with writable(path):
            theirs.append(f"{path}/theirs" if is_folder(path) else path)
            put(theirs[0], "theirs")

    run_and_roll_back(chance, hard=False, meanwhile=write)
    assert picture()[theirs[0]][3] == b"theirs"
