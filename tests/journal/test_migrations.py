"""Upgrading a store. The "next release" here is a real process that has one more migration than this one."""

import contextlib
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from journals import write
from support import POSTGRES, ROOT, STORE, Host, cli_here, everything_stored, plan, step, until

from planrail import BlockingRuntime, StoreError, tool
from planrail.core.events import Woke
from planrail.journal import prune
from planrail.journal.db import backfills, postgres_schema, sqlite_schema, upgrade
from planrail.journal.db.sqlite_seal import MOVED, seal
from planrail.journal.db.upgrade import current_format
from planrail.journal.journal import Journal

pytestmark = pytest.mark.any_store

NEXT_FORMAT = current_format() + 1
NEXT_RELEASE = """
import os, signal, sys
from planrail import StoreError
from planrail.journal.db import migrations, postgres_schema, sqlite_schema
from planrail.journal.db.schema import Migration, Schema
from planrail.journal.journal import Journal

store, *orders = sys.argv[1:]

def reach(point):
    if f"die {point}" in orders:
        os.kill(os.getpid(), signal.SIGKILL)
    if f"pause {point}" in orders:
        print(point, flush=True)
        sys.stdin.readline()

def backfill(db, tables):
    reach("created")
    db.execute("INSERT INTO notes SELECT id, ? FROM runs", ["x" * 3_000_000])  # more than SQLite keeps in memory
    reach("filled")

for dialect in (sqlite_schema, postgres_schema):
    dialect.write_format = lambda db, number, real=dialect.write_format: real(db, number) or reach("numbered")
notes = Schema(tables=("notes (run TEXT, text TEXT)",), indexes=("notes_by_run ON notes (run)",))
migrations.MIGRATIONS.append(Migration(notes, notes, backfill))

journal = Journal(store)
journal.runs()
reach("opened")
try:
    with journal.transaction() as db:
        reach("committed")
        print(db.execute("SELECT count(*) FROM notes").fetchone()[0], "notes")
except StoreError as error:
    print(error)
"""


@pytest.fixture
def next_release():
    started = []

    def start(*orders):
        command = [sys.executable, "-c", NEXT_RELEASE, STORE, *orders]
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def output(process):
    return process.communicate(timeout=60)[0]


def proceed(process):
    print(file=process.stdin, flush=True)


def query(statement, store=STORE):
    with contextlib.closing(Journal(store)) as journal, journal._db.transaction(writes=False) as db:
        return db.execute(statement).fetchall()


def format_of(store=STORE):
    return query("SELECT format FROM store" if "://" in store else "PRAGMA user_version", store)[0][0]


@contextlib.contextmanager
def first_release(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(upgrade, "MIGRATIONS", [])
        patched.setattr(sqlite_schema, "write_format", lambda db, number: db.execute("PRAGMA user_version=1"))
        patched.setattr(postgres_schema, "write_format", lambda db, number: None)
        yield


@pytest.fixture
def released(monkeypatch):
    """The files that the first release wrote. With PostgreSQL, its store has their rows, and is in format 1 too."""
    shutil.copytree(ROOT / "tests/journals/format-1", ".", dirs_exist_ok=True)
    if POSTGRES:
        with first_release(monkeypatch):
            assert cli_here("copy", STORE, "--store", "runs.db").status == 0
    assert format_of() == 1
    return Host(write.TOOLS)


# The runner


@pytest.mark.parametrize("point", ["created", "filled", "numbered"])
def test_a_kill_during_an_upgrade_leaves_the_store_as_it_was(host, next_release, point):
    waiting = host.steps(step("r", "refund", amount=5))
    assert next_release(f"die {point}").wait(60) == -signal.SIGKILL
    with contextlib.closing(Journal(STORE)) as journal:
        assert (format_of(), journal._db.has_table("notes")) == (current_format(), False)
    assert host.approved(waiting).state == "succeeded"
    assert output(next_release()) == "1 notes\n"


def test_a_kill_just_after_an_upgrade_leaves_it_whole(host, next_release):
    host.steps()
    assert next_release("die committed").wait(60) == -signal.SIGKILL
    with pytest.raises(StoreError, match=f"journal format {NEXT_FORMAT}"):
        host.runs()
    assert output(next_release()) == "1 notes\n"


def test_of_two_processes_that_upgrade_at_once_one_does_it_and_both_go_on(host, next_release):
    host.steps()
    second = next_release("pause opened", "die created")
    assert second.stdout.readline() == "opened\n"
    first = next_release("pause filled")
    assert first.stdout.readline() == "filled\n"
    proceed(second)
    assert len(host.runs()) == 1  # readers are not kept waiting
    proceed(first)
    assert (output(first), output(second)) == ("1 notes\n", "1 notes\n")


def test_a_process_that_waits_for_an_upgrade_takes_it_over_if_the_other_dies(host, next_release):
    host.steps()
    first, second = next_release("pause filled"), next_release("pause opened")
    assert (first.stdout.readline(), second.stdout.readline()) == ("filled\n", "opened\n")
    proceed(second)
    first.kill()
    assert output(second) == "1 notes\n"


def test_an_upgrade_is_refused_while_an_older_process_drives_a_run(kit, next_release):
    entered, go_on = threading.Event(), threading.Event()
    kit.add(tool(lambda: entered.set() or go_on.wait(60), name="pay", risk="medium"))
    with BlockingRuntime(kit, store=STORE) as runtime, ThreadPoolExecutor() as pool:
        driving = pool.submit(runtime.run, plan=plan(step("a", "pay")))
        assert entered.wait(60)
        refusal = output(next_release())
        go_on.set()
        run = driving.result()
    assert f"to journal format {NEXT_FORMAT}: an older Planrail is driving {run.id}.\nStop that process" in refusal
    assert (run.state, output(next_release())) == ("succeeded", "1 notes\n")


def test_an_upgrade_is_refused_while_a_call_outlasts_its_run(host, next_release):
    host.steps()
    with contextlib.closing(Journal(STORE)) as journal:
        journal.locks.hold("ended/1", ["call:abc"])
        assert "is driving ended" in output(next_release())


def test_an_older_process_that_was_idle_can_read_afterwards_but_not_act(kit, host, next_release):
    done, waiting = host.steps(step("a", "echo")), host.steps(step("r", "refund", amount=5))
    with BlockingRuntime(kit, store=STORE) as runtime, contextlib.closing(Journal(STORE)) as journal:
        assert runtime.run(plan=plan(step("a", "echo"))).state == "succeeded"
        runtime.approve(waiting.requests[0].id, by="ann")
        journal.locks.free("none/1", [])
        assert output(next_release()) == "3 notes\n"
        for attempt in (
            lambda: runtime.run(plan=plan(step("n", "note", text=1))),
            lambda: runtime.resume(waiting.id),
            lambda: runtime.cancel(waiting.id),
            lambda: journal.enqueue(waiting.id, Woke()),
            lambda: journal.locks.take("any/1", ["table:t"]),
            lambda: prune.prune(journal, prune.last_turns(journal, runs=[done.id])),
        ):
            with pytest.raises(StoreError, match=f"journal format {NEXT_FORMAT}.*\nUpgrade Planrail"):
                attempt()
        assert (runtime.get(done.id), len(runtime.runs()), kit.names) == (done, 3, ["echo", "echo"])


@pytest.mark.cluster
def test_a_claim_that_commits_just_before_an_upgrade_is_noticed(host, next_release):
    run = host.steps(step("r", "refund", amount=5))
    with contextlib.closing(Journal(STORE)) as journal:
        assert journal._db.token
        upgrading = next_release("pause opened")
        upgrading.stdout.readline()
        with journal.transaction():
            journal._db.hold_runs([run.id], is_slow=True)
            journal.claim(run.id)
            proceed(upgrading)
            until(lambda: query("SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'runs'::regclass"))
        assert f"is driving {run.id}" in output(upgrading)


# Stores of the first release


def test_reading_leaves_a_store_in_its_format_and_the_first_write_upgrades_it(released):
    crashed, waiting, finished = released.runs()
    for words in (["status", crashed.id], ["log", waiting.id], ["prune", finished.id, "--dry-run"]):
        assert cli_here(*words, "--store", STORE).status in (0, 3)
    assert cli_here("archive", "new.db", "--store", STORE).status == 0
    assert Host(store="new.db").get(finished.id) == released.get(finished.id)
    assert format_of() == 1
    assert released.approved(released.get(waiting.id)).state == "succeeded"  # the crashed run's driver is no obstacle
    assert format_of() == current_format()


def test_pruning_an_upgraded_store_spares_what_is_shared_and_leaves_nothing_else(released, monkeypatch):
    monkeypatch.setattr(backfills, "_ROWS_AT_ONCE", 1)
    crashed, waiting, finished = (released.get(run.id) for run in released.runs())
    assert cli_here("prune", finished.id, "--store", STORE).status == 0
    assert [released.get(run.id) for run in (crashed, waiting)] == [crashed, waiting]
    with contextlib.closing(Journal(STORE)) as journal:
        prune.prune(journal, prune.last_turns(journal))
    assert query("SELECT (SELECT count(*) FROM blobs), (SELECT count(*) FROM blob_refs)") == [(0, 0)]


def test_the_backfill_finds_every_holder_that_writers_record(kit, monkeypatch):
    def large(word):
        return {"rows": [[f"{word} {n} " * 100] * 12 for n in range(20)]}

    kit.add(tool(lambda user: large(user), name="welcome", risk="medium", once="welcome:{user}"))
    host = Host(kit)
    host.steps(step("w", "welcome", user="ann"), step("a", "echo", value=large("shared")))
    waiting = host.steps(step("a", "echo", value=large("shared")), step("r", "refund", amount=5))
    host.reject(waiting.requests[0].id, by="ann", comment="in the inbox " * 100)
    recorded = query("SELECT holder, blob FROM blob_refs")
    monkeypatch.setattr(backfills, "_ROWS_AT_ONCE", 1)
    with contextlib.closing(Journal(STORE)) as journal, journal.transaction() as db:
        db.execute("DELETE FROM blob_refs")
        db.execute("INSERT INTO blobs VALUES ('unused', '\"left over\"')")
        backfills.fill_blob_refs(db, (postgres_schema if POSTGRES else sqlite_schema).table_names(db))
    assert set(query("SELECT holder, blob FROM blob_refs")) == {*recorded, ("released:", "unused")}
    assert {holder.partition(":")[0] for holder, _ in recorded} == {"run", "once"}


@pytest.mark.parametrize("store", ["archive.db", "runs.db"], ids=["archive", "moved"])
def test_a_sealed_store_opens_whole_and_is_not_upgraded(store):
    shutil.copytree(ROOT / "tests/journals/format-1", ".", dirs_exist_ok=True)
    with contextlib.closing(Journal("runs.db")) as journal, journal._db._transaction(True, True) as db:
        seal(db, f"{MOVED}postgresql://elsewhere")
    host = Host(write.TOOLS, store=store)
    finished = host.get(host.runs()[-1].id)
    assert finished.output == "https://api.example"
    for attempt in (
        lambda: host.run(achieve=["deployed(api)"]),
        lambda: host.rollback(finished.id),
        lambda: host.signal("ci"),
    ):
        with pytest.raises(StoreError, match=r"it is an archive|have moved to postgresql://elsewhere"):
            attempt()
    assert (format_of(store), host.get(finished.id)) == (1, finished)


def test_pruning_an_old_archive_erases_its_values():
    shutil.copy(ROOT / "tests/journals/format-1/archive.db", ".")
    assert cli_here("prune", Host(store="archive.db").runs()[0].id, "--store", "archive.db").status == 0
    assert "全部通过".encode() not in Path("archive.db").read_bytes()


@pytest.mark.cluster
def test_a_role_that_can_only_read_opens_an_older_store(released, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c default_transaction_read_only=on")
    assert [released.get(run.id).state for run in released.runs()] == ["executing", "waiting_human", "succeeded"]


@pytest.mark.cluster
def test_copying_an_older_store_brings_its_blob_references_and_a_refused_copy_changes_nothing():
    shutil.copytree(ROOT / "tests/journals/format-1", ".", dirs_exist_ok=True)
    shutil.copy("runs.db", "second.db")
    assert cli_here("copy", STORE, "--store", "runs.db").status == 0
    assert "in use already" in cli_here("copy", STORE, "--store", "second.db").err
    assert format_of("second.db") == 1
    crashed, waiting, finished = Host().runs()
    assert cli_here("prune", finished.id, "--store", STORE).status == 0
    assert [Host().get(run.id) for run in (crashed, waiting)] == [
        Host(store="runs.db").get(run.id) for run in (crashed, waiting)
    ]
    assert "全部通过".encode() in everything_stored()
