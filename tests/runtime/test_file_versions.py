"""What the versions of `file:` and `git:` resources cover."""

import hashlib
import os

import pytest
from support import Host, step
from trees import commit, git, put, repoint, writer

from planrail import tool
from planrail.runtime.files.versions import Versioner


def version(resource):
    return Versioner(os.path.realpath("runs.db")).version(resource)


@pytest.fixture(autouse=True)
def tree():
    put("src/main.py", "main")
    put("lib/deep/a.py", "tested")
    os.symlink("../lib", "src/lib")


def test_a_tree_with_no_linked_folder_has_the_version_that_stored_approvals_hold():
    put("plain/run", "#!", 0o755)
    put("plain/sub/b", b"\xff", 0o600)
    put("plain/.git/HEAD")
    put("plain/__pycache__/b.pyc")
    os.symlink("../src/main.py", "plain/file")
    os.symlink("sub", "plain/inner")
    os.symlink("nothing", "plain/dangling")
    assert [version(f"file:plain{rest}") for rest in ("", "/run", "/none")] == [
        "90aac2534940ea5550dfffde2ab368d8",
        "5fd8a5c34acaab8e3ed95f20fe4f70f1",
        "missing",
    ]


@pytest.mark.parametrize("scheme", ["file", "git"])
def test_a_change_behind_any_number_of_links_changes_the_version(scheme):
    put("far/b.py")
    os.symlink("../../far", "lib/deep/far")
    os.symlink("../lib", "far/back")
    commit("src")
    seen = [version(f"{scheme}:src")]
    for path in ("lib/deep/a.py", "lib/new.py", "far/b.py"):
        put(path, "changed")
        seen.append(version(f"{scheme}:src"))
    put("lib/__pycache__/a.pyc")
    assert (len(set(seen)), version(f"{scheme}:src")) == (4, seen[-1])


def test_each_file_is_read_once_however_many_ways_lead_to_it(monkeypatch):
    for level in range(30):
        put(f"{level}/file")
        for name in "ab":
            os.symlink(f"../{(level + 1) % 30}", f"{level}/{name}")
    read, digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda file, name: read.append(file.name) or digest(file, name))
    version("file:0")
    assert sorted(read) == sorted(os.path.realpath(f"{level}/file") for level in range(30))


@pytest.fixture
def submodule():
    commit("src")
    put("app/readme")
    commit("app")
    git("app", "submodule", "add", "../src", "module")
    git("app", "config", "submodule.module.ignore", "all")
    commit("app")
    os.symlink("../lib", "app/lib")
    put("app/.git/info/exclude", "/lib")


def test_a_submodule_is_watched_with_its_links_whatever_git_is_told_to_ignore(submodule):
    seen = [version("git:app")]
    for path in ("lib/deep/a.py", "app/module/main.py", "app/module/new.py"):
        put(path, "changed")
        seen.append(version("git:app"))
    assert len(set(seen)) == 4


def reads_made(read, declared, action):
    """How often a step that reads is run, when a write comes between it and a step with side effects."""
    reads = []
    look = tool(lambda: reads.append(1), name="look", risk="low", reads=[read])
    host = Host([look, writer(action, declared), tool(lambda: 1, name="ship", risk="medium")])
    run = host.steps(step("l", "look"), step("c", "change", after="l"), step("s", "ship", after="c"))
    assert run.state in ("succeeded", "waiting_human")
    return len(reads)


@pytest.mark.parametrize("read", ["file:src", "git:src", "file:src/lib/deep"])
@pytest.mark.parametrize("path", ["src/lib/deep/a.py", "lib/deep/a.py", "lib/deep/new/b.py"])
def test_the_runs_own_write_through_a_link_makes_nothing_stale(read, path):
    commit("src")
    assert reads_made(read, path, lambda: put(path, "own")) == 1


def test_the_runs_own_repointing_of_a_link_makes_nothing_stale():
    assert reads_made("file:src", "src/lib", lambda: repoint("src/lib", "../lib/deep")) == 1


def test_the_runs_own_write_in_a_submodule_makes_nothing_stale(submodule):
    assert reads_made("git:app", "app/module/main.py", lambda: put("app/module/main.py", "own")) == 1


def test_another_change_behind_the_link_during_the_runs_own_write_is_seen():
    assert reads_made("file:src", "lib/deep/a.py", lambda: (put("lib/deep/a.py"), put("lib/other.py"))) == 2
