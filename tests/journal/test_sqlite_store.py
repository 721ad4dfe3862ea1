"""What a SQLite store does about checkpoints and forks."""

import os
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing

import pytest
from support import until

from planrail.journal.db import sqlite_checkpoints
from planrail.journal.db.sqlite import Connection, Sqlite

FRAME = 4096 + 24
PRELUDE = """
import os, signal, sys, threading, time
from planrail import StoreError
from planrail.journal.db import sqlite_checkpoints
from planrail.journal.db.sqlite import Sqlite

sqlite_checkpoints.HAS_RESET_BUG, store = True, Sqlite("runs.db")

def put(name, into=store):
    with into.transaction() as db:
        db.execute("INSERT INTO blobs VALUES (?, ?)", [name, "x" * 3000])
"""


def python(code, *words):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *words]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def output(process):
    try:
        said = process.communicate(timeout=60)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return said


def put(store, name, size=3000, synced=True):
    with store.transaction(synced=synced) as db:
        db.execute("INSERT INTO blobs VALUES (?, ?)", [str(name), "x" * size])


def stored():
    with closing(sqlite3.connect("runs.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return {name for (name,) in db.execute("SELECT name FROM blobs")}


@pytest.fixture
def store():
    with closing(Sqlite("runs.db")) as opened:
        yield opened


def test_the_versions_with_the_wal_reset_bug_are_known():
    affected = [(3, 40, 1), (3, 44, 5), (3, 45, 0), (3, 49, 9), (3, 50, 6), (3, 51, 0), (3, 51, 2)]
    fixed = [(3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 52, 0), (3, 53, 1)]
    assert [*filter(sqlite_checkpoints.has_reset_bug, affected + fixed)] == affected


@pytest.mark.parametrize("synced", [True, False])
def test_nobody_can_commit_during_a_checkpoint(store, monkeypatch, synced):
    monkeypatch.setattr(sqlite_checkpoints, "HAS_RESET_BUG", True)
    refusals, execute = [], Connection.execute

    def with_a_rival(connection, statement, *values):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect("runs.db", timeout=0)) as rival, pytest.raises(sqlite3.Error) as refusal:
                rival.execute("BEGIN IMMEDIATE")
            refusals.append(refusal.value.sqlite_errorname)
        return execute(connection, statement, *values)

    monkeypatch.setattr(Connection, "execute", with_a_rival)
    for name in range(3):
        put(store, name, sqlite_checkpoints.PAGES * 4096, synced)
        put(store, f"small {name}", 1, synced)
    assert (refusals, len(stored())) == (["SQLITE_BUSY"] * 3, 6)
    with store.transaction(synced=synced) as db:
        assert db.execute("PRAGMA wal_autocheckpoint").fetchone() == (0,)


@pytest.mark.parametrize("has_bug", [True, False])
def test_the_log_stays_small_though_each_writer_commits_only_once(store, monkeypatch, has_bug):
    monkeypatch.setattr(sqlite_checkpoints, "HAS_RESET_BUG", has_bug)
    if not has_bug:
        monkeypatch.delattr(sqlite_checkpoints, "is_full")  # a fixed version does not even look
    put(store, "keeps the log open")
    for name in range(60):
        with closing(Sqlite("runs.db")) as passing:
            put(passing, name, 40_000)
    assert sqlite_checkpoints.PAGES * FRAME <= os.path.getsize("runs.db-wal") < (sqlite_checkpoints.PAGES + 20) * FRAME
    assert len(stored()) == 61


def test_processes_and_threads_that_write_at_once_lose_nothing(store):
    put(store, "first")
    code = """
        def write(name):
            for n in range(60):
                put(f"{sys.argv[1]} {name} {n}")

        threads = [threading.Thread(target=write, args=[name]) for name in "ab"]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    """
    for writer in [python(code, name) for name in "xyz"]:
        output(writer)
    assert (len(stored()), os.path.getsize("runs.db-wal") < 2 * sqlite_checkpoints.PAGES * FRAME) == (361, True)


def test_a_kill_during_a_checkpoint_leaves_nothing_stuck(store):
    put(store, "first")
    code = """
        sqlite_checkpoints.checkpoint = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        for n in range(1000):
            put(str(n))
            print(n, flush=True)
    """
    committed = (killed := python(code)).communicate(timeout=60)[0].split()
    put(store, "last")
    assert (killed.returncode, stored()) == (-9, {"first", *committed, "last"})


def test_a_forked_child_does_not_keep_a_dead_parent_alive(store):
    code = """
        token = store.token
        if not os.fork():
            print(token, store.token, flush=True)
        sys.stdin.read()
    """
    with python(code) as parent:
        parents, childs = parent.stdout.readline().split()
        assert store.liveness(parents) == "alive"
        parent.kill()
        parent.wait()
        assert (store.liveness(parents), store.liveness(childs)) == ("dead", "alive")
    until(lambda: store.liveness(childs) == "dead")


def test_a_child_that_closes_the_store_leaves_its_parent_present():
    code = """
        token = store.token
        put("before")
        if not os.fork():
            store.close()
            sys.exit()
        os.wait()
        put("after")
        print(Sqlite("runs.db").liveness(token))
    """
    assert (output(python(code)), stored()) == ("alive\n", {"before", "after"})


@pytest.mark.parametrize("childs_store", ["store", "Sqlite('runs.db')"])
def test_a_childs_commits_outlast_its_parents_close(childs_store):
    """With an inherited connection open, the child would take no lock, and the parent would delete the log under it."""
    code = f"""
        put("parent")
        (has_written, written), (has_closed, closed) = os.pipe(), os.pipe()
        if not os.fork():
            put("child 1", own := {childs_store})
            os.write(written, b".")
            os.read(has_closed, 1)
            put("child 2", own)
            os._exit(0)
        os.close(written)
        os.read(has_written, 1)
        put("parent again")
        store.close()
        os.write(closed, b".")
        os.wait()
    """
    output(python(code))
    assert stored() == {"parent", "parent again", "child 1", "child 2"}


def test_forks_wait_for_the_transactions_of_other_threads():
    code = """
        def write():
            for n in range(200):
                with store.transaction():
                    put(f"parent {n}")
                    time.sleep(0.001)
                    store.liveness("another")

        (writer := threading.Thread(target=write)).start()
        for n in range(10):
            if not os.fork():
                put(f"child {n}")
                os._exit(0)
            assert os.wait()[1] == 0
        writer.join()
    """
    output(python(code))
    assert len(stored()) == 210


def test_a_child_forked_inside_a_transaction_is_refused_and_does_not_end_it():
    code = """
        with store.transaction():
            put("before")
            if not os.fork():
                try:
                    put("child")
                except StoreError as error:
                    print(error.message)
                sys.exit()
            os.wait()
            put("after")
    """
    assert "forked in the middle of a transaction" in output(python(code))
    assert stored() == {"before", "after"}
