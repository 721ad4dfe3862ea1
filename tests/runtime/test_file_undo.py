"""Rule 8 for files: what is reported undone is as it was, and an undo touches nothing else."""

import errno
import itertools
import os
import shutil
import time
from pathlib import Path

import pytest
from support import STORE, Host, everything_stored, plan, step, until
from trees import commit, git, paths, picture, put, repoint, writer, written

from planrail import BlockingRuntime, ToolFailed
from planrail.runtime.files import change_records, snapshots
from planrail.runtime.files.versions import Versioner
from planrail.runtime.local import probes, write_tracking

ODD = os.fsdecode(b"caf\xe9")


@pytest.fixture(autouse=True)
def tree():
    put("w/t/a", "one")
    put("w/t/sub/b", "two", 0o600)
    put("w/v1/app", "v1")
    put("w/v2/app", "v2")
    put("w/v2/more", "precious")
    os.symlink("v1", "w/current")
    os.symlink("nothing", "w/dangling")
    os.symlink("loop", "w/loop")


def assert_undone(host, run, before):
    run = host.rollback(run.id)
    assert ([request.message for request in run.requests], run.open_risks) == ([], [])
    assert picture() == before


def assert_refused(host, run, words):
    before = picture(exact=True)
    run = host.rollback(run.id)
    assert words in run.requests[0].message
    assert (len(run.open_risks), picture(exact=True)) == (1, before)
    return run


UNDONE = {
    "a link repointed": ("w/current", lambda: repoint("w/current", "v2")),
    "a link replaced by a file": ("w/current", lambda: (os.unlink("w/current"), put("w/current"))),
    "a link replaced by a folder": ("w/current", lambda: (os.unlink("w/current"), put("w/current/app"))),
    "a link written through": ("w/current", lambda: put("w/current/app")),
    "a dangling link written through": ("w/dangling", lambda: put("w/dangling")),
    "a loop mended": ("w/loop", lambda: repoint("w/loop", "v2")),
    "a file under a linked parent": ("w/current/app", lambda: put("w/current/app")),
    "a folder replaced by a link": ("w/t", lambda: (shutil.rmtree("w/t/sub"), os.symlink("../v2", "w/t/sub"))),
    "a file replaced by a link": ("w/t/a", lambda: (os.unlink("w/t/a"), os.symlink("../v2/app", "w/t/a"))),
    "a new link to its own parent": ("w/t", lambda: os.symlink("..", "w/t/up")),
    "a mode alone": ("w/t", lambda: os.chmod("w/t/sub/b", 0o644)),
    "a folder's mode": ("w/t", lambda: os.chmod("w/t", 0o500)),
    "a read-only folder": ("w/t", lambda: (put("w/t/sub/b", mode=0o400), os.chmod("w/t/sub", 0o500))),
    "an empty folder": ("w/t", lambda: os.mkdir("w/t/empty")),
    "new parents": ("w/x/y/z", lambda: (put("w/x/y/z"), put("w/x/y/__pycache__/z.pyc"))),
    "a parent pruned": ("w/t/sub/b", lambda: shutil.rmtree("w/t/sub")),
    "a file made a folder": ("w/t/a", lambda: (os.unlink("w/t/a"), put("w/t/a/inner"))),
    "a new pipe": ("w/t", lambda: os.mkfifo("w/t/pipe")),
    "a new cache": ("w/t", lambda: (put("w/t/new/m.py"), put("w/t/new/__pycache__/m.pyc"))),
    "a new repository": ("w/t", lambda: commit("w/t/sub")),
    "a new hard link": ("w/t", lambda: os.link("w/t/a", "w/t/twin")),
}


@pytest.mark.parametrize("case", UNDONE)
def test_it_is_put_back(case):
    declared, action = UNDONE[case]
    before = picture()
    host, run = written(action, declared)
    assert (run.state, picture() != before) == ("succeeded", True)
    assert_undone(host, run, before)


def test_a_deleted_tree_comes_back_with_its_repository_caches_hard_links_and_odd_names():
    commit("w/t")
    put("w/t/__pycache__/a.pyc", b"\xff\0")
    os.link("w/t/a", "w/t/sub/twin")
    put(f"w/t/{ODD}")
    os.symlink(ODD, "w/t/odd")
    before = picture()
    assert_undone(*written(lambda: shutil.rmtree("w/t"), "w/t"), before)


def test_files_that_the_call_left_alone_are_not_written():
    os.mkfifo("w/t/pipe")
    os.symlink("../v2", "w/t/linked")
    before = picture(exact=True)
    host, run = written(lambda: put("w/t/new"), "w/t")
    assert (host.rollback(run.id).open_risks, picture(exact=True)) == ([], before)


def test_a_commit_is_undone_though_git_status_has_refreshed_the_index():
    commit("w/t")
    put("w/t/a", "edited")
    before = picture()
    host, run = written(lambda: commit("w/t"), "w/t")
    index = Path("w/t/.git/index").read_bytes()
    os.utime("w/t/a", (1, 1))
    git("w/t", "status")
    assert Path("w/t/.git/index").read_bytes() != index
    assert_undone(host, run, before)


def test_a_commit_is_not_undone_over_what_someone_has_staged_since():
    commit("w/t")
    host, run = written(lambda: commit("w/t"), "w/t")
    git("w/t", "rm", "--cached", "a")
    assert_refused(host, run, "w/t/.git/index has changed since")


def test_a_later_commit_stays_when_the_call_did_not_touch_the_repository():
    commit("w/t")
    host, run = written(lambda: put("w/t/a", "edited"), "w/t")
    commit("w/t")
    kept = picture("w/t/.git", exact=True)
    assert host.rollback(run.id).open_risks == []
    assert (Path("w/t/a").read_text(), picture("w/t/.git", exact=True)) == ("one", kept)


def test_a_commit_made_while_the_call_waited_to_start_is_not_taken_for_its_own(monkeypatch):
    def take_and_wait(*args):
        taken = snapshots.take_snapshots(*args)
        commit("w/t")
        return taken

    commit("w/t")
    monkeypatch.setattr(probes, "take_snapshots", take_and_wait)
    monkeypatch.setattr(write_tracking, "_FRESH_NS", 0)
    host, run = written(lambda: put("w/t/a"), "w/t")
    assert_undone(host, run, picture() | {"w/t/a": [*picture()["w/t/a"][:3], b"one", "w/t/a"]})
    assert_refused(*written(lambda: commit("w/t"), "w/t"), "before the step started")


def test_a_repository_too_large_to_keep_stops_only_the_undo_that_needs_it(monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_SNAPSHOT_BYTES", 10_000)
    commit("w/t")
    put("w/t/.git/objects/pack/large", bytes(20_000))
    before = picture()
    assert_undone(*written(lambda: (put("w/t/a"), commit("w/t")), "w/t"), before)
    assert_refused(*written(lambda: shutil.rmtree("w/t"), "w/t"), "pack/large cannot be put back")


def test_a_cache_made_later_goes_only_with_a_folder_that_the_call_made():
    host, run = written(lambda: put("w/t/new/m.py"), "w/t")
    put("w/t/__pycache__/a.pyc")
    expected = {path: it for path, it in picture().items() if not path.startswith("w/t/new")}
    put("w/t/new/__pycache__/m.pyc")
    assert_undone(host, run, expected)


LATER = {
    "an edit": lambda: put("w/t/a", "theirs"),
    "a deletion": lambda: os.unlink("w/t/a"),
    "a mode": lambda: os.chmod("w/t/a", 0o640),
    "another file": lambda: put("w/t/theirs"),
    "a repository in a new folder": lambda: put("w/t/new/.git/HEAD"),
    "a link to equal content": lambda: (os.rename("w/t", "w/moved"), os.symlink("moved", "w/t")),
}


@pytest.mark.parametrize("case", LATER)
def test_someone_elses_change_stops_the_undo_before_it_touches_anything(case):
    host, run = written(lambda: (put("w/t/a"), put("w/t/new/c")), "w/t")
    LATER[case]()
    assert_refused(host, run, "has changed since")


def test_a_parent_link_that_has_moved_stops_the_undo_until_it_is_back():
    before = picture()
    host, run = written(lambda: put("w/current/app", "v2"), "w/current/app")
    repoint("w/current", "v2")
    run = assert_refused(host, run, "w/current, on the way")
    repoint("w/current", "v1")
    assert (host.approved(run).open_risks, picture()) == ([], before)


def test_a_parent_link_that_the_call_moved_is_put_back_only_if_it_is_declared():
    def action():
        put("w/current/app")
        repoint("w/current", "v2")

    before = picture()
    assert_undone(*written(action, "w/current/app", "w/current"), before)
    assert_refused(*written(action, "w/current/app"), "w/current, on the way")


@pytest.mark.parametrize("made_by_the_call", [False, True])
def test_a_write_through_a_link_to_an_undeclared_place_is_reported_and_left(made_by_the_call):
    if not made_by_the_call:
        os.symlink("../v2", "w/t/out")
    before = picture("w/t")

    def action():
        if made_by_the_call:
            os.symlink("../v2", "w/t/out")
        put("w/t/out/app", "V2")
        put("w/t/a")

    host, run = written(action, "w/t")
    outside = picture("w/v2", exact=True)
    assert "w/v2, which a link leads to, changed" in host.rollback(run.id).requests[0].message
    assert (picture("w/t"), picture("w/v2", exact=True)) == (before, outside)


def test_a_write_through_a_link_to_a_declared_place_is_undone():
    os.symlink("../v2", "w/t/out")
    before = picture()
    assert_undone(*written(lambda: put("w/t/out/app"), "w/t", "w/v2"), before)


def test_a_later_change_behind_a_link_neither_stops_the_undo_nor_is_undone():
    os.symlink("../v2", "w/t/out")
    before = picture("w/t")
    host, run = written(lambda: put("w/t/a"), "w/t")
    put("w/v2/app", "theirs")
    assert (host.rollback(run.id).open_risks, picture("w/t"), Path("w/v2/app").read_text()) == ([], before, "theirs")


def test_a_commit_in_a_worktree_is_reported():
    commit("w/t")
    git("w/t", "worktree", "add", "../side")
    host, run = written(lambda: commit("w/side"), "w/side")
    assert "worktrees/side" in host.rollback(run.id).requests[0].message


def test_hard_links_to_files_outside():
    before, outside = picture(), picture("w/v2", exact=True)
    assert_undone(*written(lambda: (os.unlink("w/t/a"), os.link("w/v2/app", "w/t/a")), "w/t"), before)
    assert picture("w/v2", exact=True) == outside
    os.link("w/v2/app", "w/t/twin")
    before = picture()
    assert_undone(*written(lambda: put("w/t/twin"), "w/t"), before)
    assert_refused(*written(lambda: os.unlink("w/t/twin"), "w/t"), "it was a hard link")


def test_a_write_through_a_hard_link_that_the_call_made_is_reported():
    host, run = written(lambda: (os.link("w/v2/app", "w/t/twin"), put("w/t/twin")), "w/t")
    assert "w/t/twin, which a link leads to, changed" in host.rollback(run.id).requests[0].message


def test_a_backup_made_of_hard_links_is_not_written_through():
    host, run = written(lambda: put("w/t/a", "new"), "w/t")
    os.link("w/t/a", "w/backup")
    assert host.rollback(run.id).open_risks == []
    assert (Path("w/t/a").read_text(), Path("w/backup").read_text()) == ("one", "new")


def test_special_files_are_not_made_again():
    os.mkfifo("w/t/pipe")
    host, run = written(lambda: None, "w/t/pipe")
    assert host.rollback(run.id).open_risks == ['"c" (change) took effect, and was not undone']
    assert_refused(*written(lambda: os.unlink("w/t/pipe"), "w/t"), "pipe cannot be put back")


@pytest.mark.parametrize("store", ["w/t/runs.db", "w/t/.planrail"])
def test_the_store_may_live_in_the_tree(store):
    os.symlink("..", "w/t/sub/up")
    host, run = written(lambda: (put("w/t/a"), put("w/t/new")), "w/t", store=store)
    assert (host.rollback(run.id).open_risks, host.get(run.id).rolled_back) == ([], True)
    assert (Path("w/t/a").read_text(), os.path.exists("w/t/new")) == ("one", False)


def test_overlapping_writes_are_undone_in_turn():
    tools = [
        writer(lambda: put("w/current/app", "1"), "w/current/app", name="first"),
        writer(lambda: repoint("w/current", "v2"), "w/current", name="second"),
        writer(lambda: put("w/current/new/app", "3"), "w/current/new/app", name="third"),
        writer(lambda: (shutil.rmtree("w/v1"), shutil.rmtree("w/v2")), "w", "w/v2/new", name="fourth"),
    ]
    names = ["first", "second", "third", "fourth"]
    later = [step(name, name, after=earlier) for earlier, name in itertools.pairwise(names)]
    before, host = picture(), Host(tools)
    run = host.steps(step("first", "first"), *later)
    assert run.state == "succeeded"
    assert_undone(host, run, before)


def test_an_undo_that_dies_at_any_point_goes_on_when_it_is_run_again(monkeypatch):
    os.link("w/t/a", "w/t/twin")
    put("w/t/locked/c")
    os.chmod("w/t/locked", 0o500)
    before = picture()

    def action():
        os.chmod("w/t/locked", 0o700)
        put("w/t/locked/c", "changed")
        os.chmod("w/t/locked", 0o500)
        shutil.rmtree("w/t/sub")
        os.symlink("../v2", "w/t/sub")
        os.unlink("w/t/a")
        put("w/t/a/inner")

    def dying(real, left):
        """Once it is dead, its clean-up does nothing either."""

        def operation(*args, **options):
            if any(f"{os.sep}w{os.sep}t" in str(arg) for arg in args) and next(left, None) is None:
                raise OSError(errno.EIO, "dead")
            return real(*args, **options)

        return operation

    with BlockingRuntime([writer(action, "w/t")], store=STORE) as runtime:
        for count in itertools.count():
            run, left = runtime.run(plan=plan(step("c", "change"))), iter(range(count))
            with monkeypatch.context() as patch:
                for name in ("chmod", "mkdir", "rmdir", "unlink", "replace", "link", "symlink"):
                    patch.setattr(os, name, dying(getattr(os, name), left))
                run = runtime.rollback(run.id)
            if not run.requests:
                break
            runtime.approve(run.requests[0].id, by="ann")
            assert (runtime.resume(run.id).open_risks, picture()) == ([], before), count
    assert (count > 8, picture()) == (True, before)


def test_a_call_that_failed_cleanly_after_changing_only_a_mode_is_undone():
    def action():
        os.chmod("w/t/sub/b", 0o666)
        raise ToolFailed("no")

    before = picture()
    host, run = written(action, "w/t")
    assert run.state == "failed"
    assert_undone(host, run, before)


def test_an_undo_says_so_when_the_look_after_the_call_failed(monkeypatch):
    def unreadable(*args):
        raise OSError(errno.EIO, "Input/output error")

    def action():
        put("w/t/a", "changed")
        patch.setattr(os, "listdir", unreadable)

    with monkeypatch.context() as patch:
        host, run = written(action, "w/t")
    run = assert_refused(host, run, "What the step wrote is not known")
    put("w/t/a", "one")
    assert host.approved(run).open_risks == []


def test_an_undo_checks_what_it_wrote(monkeypatch):
    host, run = written(lambda: os.chmod("w/t/a", 0o600), "w/t")
    monkeypatch.setattr(os, "chmod", lambda *args, **options: None)  # as some mounts do
    assert "is not as it was" in host.rollback(run.id).requests[0].message


def test_secrets_in_names_and_link_texts_stay_out_of_the_journal():
    secret = "hunter2-secret"
    put(f"w/t/{secret}")
    os.symlink(f"../{secret}", "w/t/link")
    before = picture()
    host, run = written(lambda: shutil.rmtree("w/t"), "w/t", secrets={"KEY": secret})
    assert_undone(host, run, before)
    assert secret.encode() not in everything_stored()


def test_the_diff_shows_text_modes_and_links(monkeypatch):
    def action():
        put("w/t/a", "uno")
        os.chmod("w/t/sub/b", 0o644)
        os.symlink("a", "w/t/link")
        put("w/t/raw", b"\xff")
        put("w/t/.git/HEAD")

    assert written(action, "w/t")[1].steps["c"].diff.splitlines() == [
        *("--- w/t/a", "+++ w/t/a", "@@ -1 +1 @@", "-one", "+uno"),
        "w/t/link links to a",
        "Binary file w/t/raw changed",
        "Mode of w/t/sub/b changed from 600 to 644",
    ]
    monkeypatch.setattr(change_records, "MAX_DIFF_CHARACTERS", 9)
    assert written(lambda: put("w/t/a"), "w/t")[1].steps["c"].diff == "--- w/t/a\n… (cut)"


def written_in_the_first_format(monkeypatch, action, declared):
    """The journal gets a snapshot of the entries under the real path, and versions alone as the call's changes."""

    def take(resources, store, secrets):
        root, entries = os.path.realpath(declared), {}
        for path in paths(root):
            row = entries[path[len(root) + 1 :]] = {"mode": os.lstat(path).st_mode & 0o7777}
            if os.path.islink(path):
                row["link"] = os.readlink(path)
            elif os.path.isfile(path):
                row["text"] = Path(path).read_text()
        return {resources[0]: {"entries": entries, "version": Versioner(store).file_version(root)}}

    with monkeypatch.context() as patch:
        patch.setattr(probes, "take_snapshots", take)
        return written(action, declared)


def test_a_snapshot_of_the_first_format_rolls_back(monkeypatch):
    os.symlink("a", "w/t/link")
    before = picture()
    host, run = written_in_the_first_format(monkeypatch, lambda: (shutil.rmtree("w/t"), put("w/t/new/c")), "w/t")
    put("w/t/new/__pycache__/c.pyc")
    assert_undone(host, run, before)
    host, run = written_in_the_first_format(monkeypatch, lambda: put("w/t/a"), "w/t")
    put("w/t/a", "theirs")
    assert_refused(host, run, "has changed since")


def test_a_snapshot_of_the_first_format_goes_only_through_links_that_are_older(monkeypatch):
    until(lambda: time.time() > os.lstat("w/current").st_ctime + 0.02)
    before = picture()
    assert_undone(*written_in_the_first_format(monkeypatch, lambda: put("w/current/app"), "w/current"), before)
    host, run = written_in_the_first_format(monkeypatch, lambda: repoint("w/current", "v2"), "w/current")
    assert_refused(host, run, "The link w/current is newer")
