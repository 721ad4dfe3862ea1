"""Exporting runs, and deleting them."""

import contextlib
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import STORE, Host, cli_here, everything_stored, history, step, until

from planrail import InputError, tool
from planrail.journal import prune
from planrail.journal.blob_store import PendingBlobs, run_holder, unpacker
from planrail.journal.db import sqlite
from planrail.journal.journal import Journal


def do(*words):
    return cli_here(*words, "--store", STORE, "--json")


def large(word):
    return {"rows": [f"{word} {n} " * 100 for n in range(20)], "$v": "a key of the user's own"}


def test_an_archive_opens_as_a_store_that_can_only_be_read(host, kit):
    done = host.steps(step("a", "echo", value=large("kept")))
    waiting = host.steps(step("r", "refund", amount=5))
    assert do("archive", "old/runs.db").json["runs"] == [done.id, waiting.id]
    assert [path.name for path in Path("old").iterdir()] == ["runs.db"]
    assert [history(run.id, "old/runs.db") for run in (done, waiting)] == [history(done.id), history(waiting.id)]
    assert cli_here("replay", done.id, "--store", "old/runs.db").status == 0
    assert (
        "it is an archive" in cli_here("approve", waiting.requests[0].id, "--as", "ann", "--store", "old/runs.db").err
    )
    assert "it is an archive" in cli_here("signal", "ci", "--store", "old/runs.db").err
    assert "is there already" in do("archive", "old/runs.db").err
    assert kit.names == ["echo"]


def test_json_lines_hold_each_run_whole(host):
    first, _ = host.steps(step("a", "echo", value=large("一\u2028"))), host.steps(step("a", "echo"))
    do("archive", "runs.jsonl", first.id)
    (row,) = map(json.loads, Path("runs.jsonl").read_bytes().split(b"\n")[:-1])
    results = [event["result"] for turn in row["turns"] for event in turn["events"] if event["event"] == "CallEnded"]
    assert (row["format"], row["id"], row["state"], results) == (1, first.id, "succeeded", [large("一\u2028")])


def test_pruning_deletes_a_runs_values_and_spares_those_that_others_hold(host):
    old = host.steps(step("a", "echo", value=large("private")), step("b", "echo", value=large("shared")))
    other = host.steps(step("b", "echo", value=large("shared")))
    assert do("prune", old.id, "--dry-run").json["deleted"] == [old.id]
    assert b"private" in everything_stored()
    assert do("prune", old.id, "--archive", "old.db").json["deleted"] == [old.id]
    assert b"private" not in everything_stored()
    assert host.get(other.id).steps["b"].result == large("shared")
    assert history(old.id, "old.db").state().plan.steps["a"].result == large("private")
    with pytest.raises(InputError, match="There is no run"):
        host.get(old.id)


def test_only_old_runs_that_need_nothing_more_are_pruned(kit, monkeypatch):
    @tool(risk="medium")
    def drops() -> None:
        raise ConnectionError("the line dropped")

    host, now = Host([*kit, drops]), time.time
    with monkeypatch.context() as patched:
        patched.setattr(time, "time", lambda: now() - 10 * 86_400)
        old, waiting = host.steps(step("a", "echo")), host.steps(step("r", "refund", amount=1))
        doubtful = host.cancel(host.steps(step("d", "drops")).id)
    new = host.steps(step("a", "echo"))
    assert do("prune", "--older-than", "5", "--tenant", "other").json["deleted"] == []
    found = do("prune", "--older-than", "5").json
    assert (found["deleted"], found["kept"]) == ([old.id], sorted([waiting.id, doubtful.id]))
    assert {run.id for run in host.runs()} == {waiting.id, doubtful.id, new.id}
    assert [do("prune", *words).status for words in ([], [waiting.id], ["nope"], ["--older-than", "nan"])] == [
        2,
        1,
        2,
        2,
    ]


def test_nothing_is_deleted_if_the_archive_cannot_be_written(host):
    run = host.steps(step("a", "echo"))
    Path("taken.db").write_text("mine")
    assert [do("prune", run.id, "--archive", name).status for name in ("taken.db", "a.zip", "taken.db/a.db")] == [2] * 3
    assert (host.get(run.id).state, Path("taken.db").read_text()) == ("succeeded", "mine")


def test_a_once_key_outlives_its_run(kit):
    calls = []

    @tool(risk="medium", once="welcome:{user}")
    def welcome(user: str) -> dict:
        calls.append(user)
        return large(user)

    host = Host([welcome])
    assert do("prune", host.steps(step("w", "welcome", user="ann")).id).status == 0
    assert (host.steps(step("w", "welcome", user="ann")).steps["w"].result, calls) == (large("ann"), ["ann"])


def test_a_run_that_changed_since_it_was_chosen_is_kept(host):
    run = host.steps(step("b", "book", room="a"))
    with contextlib.closing(Journal(STORE)) as journal:
        chosen = prune.last_turns(journal)
        host.rollback(run.id)
        assert prune.prune(journal, chosen) == []


def test_a_value_that_a_new_run_takes_up_during_pruning_is_kept(host, monkeypatch):
    old, made, real = host.steps(step("a", "echo", value=large("both"))), [], prune._delete_unused_blobs

    def after_another_run(journal):
        made.append(host.steps(step("a", "echo", value=large("both"))))
        real(journal)

    with contextlib.closing(Journal(STORE)) as journal:
        monkeypatch.setattr(prune, "_delete_unused_blobs", after_another_run)
        assert prune.prune(journal, prune.last_turns(journal)) == [old.id]
    assert host.get(made[0].id).steps["a"].result == large("both")


@pytest.mark.cluster
def test_a_value_that_a_writer_has_yet_to_commit_is_kept(host):
    old, waiting = host.steps(step("a", "echo", value=large("both"))), host.steps(step("r", "refund", amount=1))

    def is_pruning_blocked():
        with pruner.transaction() as db:
            return db.execute("SELECT FROM pg_locks WHERE NOT granted AND relation = 'blobs'::regclass").rowcount

    with (
        contextlib.closing(Journal(STORE)) as writer,
        contextlib.closing(Journal(STORE)) as pruner,
        ThreadPoolExecutor() as pool,
    ):
        with writer.transaction() as db:
            writer._db.hold_runs([waiting.id], is_slow=True)
            blobs = PendingBlobs()
            text = blobs.pack([[large("both")]], run_holder(waiting.id))
            blobs.store(db)
            pruning = pool.submit(prune.prune, pruner, prune.last_turns(pruner, runs=[old.id]))
            until(is_pruning_blocked)
        assert pruning.result() == [old.id]
        with writer.transaction() as db:
            assert unpacker(db).unpack(text) == [[large("both")]]


def test_the_next_pruning_deletes_the_values_that_an_interrupted_one_left(host, monkeypatch):
    first, second = (host.steps(step("a", "echo", value=large(word))) for word in ("private", "other"))
    with monkeypatch.context() as patched:
        patched.setattr(prune, "_delete_unused_blobs", lambda journal: None)
        do("prune", first.id)
    assert b"private" in everything_stored()
    monkeypatch.setattr(prune, "_BLOBS_AT_ONCE", 3)
    do("prune", second.id)
    assert b"private" not in everything_stored()


def test_a_once_record_that_was_undone_no_longer_holds_its_values():
    @tool(risk="medium", once="welcome", compensate=lambda result: None)
    def welcome() -> dict:
        return large("private")

    host = Host([welcome])
    run = host.rollback(host.steps(step("w", "welcome")).id)
    assert do("prune", run.id).json["deleted"] == [run.id]
    assert b"private" not in everything_stored()


@pytest.mark.sqlite
@pytest.mark.parametrize("words", [[], ["--older-than", "5"]], ids=["by_id", "by_age"])
def test_pruning_does_the_same_work_among_many_runs_as_among_few(host, monkeypatch, words):
    def instructions_among(others):
        for _ in range(others):
            host.steps(step("a", "echo", value=large("shared")), step("b", "echo", value=os.urandom(300).hex()))
        now, connect, instructions = time.time, sqlite.connect, []
        with monkeypatch.context() as patched:
            patched.setattr(time, "time", lambda: now() - 10 * 86_400)
            old = host.steps(step("a", "echo", value=large("shared")), step("b", "echo", value=large("own")))

        def counting(*args, **options):
            connection = connect(*args, **options)
            connection.set_progress_handler(lambda: instructions.append(1), 1)
            return connection

        with monkeypatch.context() as patched:
            patched.setattr(sqlite, "connect", counting)
            assert do("prune", *(words or [old.id])).json["deleted"] == [old.id]
        return len(instructions)

    few = instructions_among(2)
    assert instructions_among(18) < few + 18  # a scan would take several for each run
