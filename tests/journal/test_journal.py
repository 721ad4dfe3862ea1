import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import STORE, Host, history, step

from planrail import InputError, StoreError, tool
from planrail.journal.blobs import Unpacker, pack
from planrail.journal.db import sqlite
from planrail.journal.db.upgrade import current_format
from planrail.journal.journal import Journal
from planrail.runtime.replay import replay

TEXT = st.sampled_from(["$v", '"$v"', "x" * 300, "长" * 700, ""])
VALUES = st.recursive(TEXT | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner))


@given(VALUES)
def test_any_value_survives_packing(value):
    blobs = {}
    text = pack(value, blobs)
    assert Unpacker(blobs.__getitem__).unpack(text) == value


def sql(*statement):
    with closing(sqlite3.connect(STORE)) as db, db:
        return db.execute(*statement).fetchall()


def test_a_large_value_is_stored_once_however_it_is_passed_along(host):
    big = "".join(f"line {n}\n" for n in range(2000))
    steps = (
        step("a", "echo", value={"text": big}),
        step("b", "echo", value="${a.text}"),
        step("c", "note", text=["${b}", "${a}"]),
    )
    run = host.steps(*steps, output="${b}")
    with closing(Journal(STORE)) as journal, journal.transaction() as db:
        stored = "".join(text for (text,) in db.execute("SELECT events FROM turns UNION ALL SELECT value FROM blobs"))
    assert (stored.count("line 1999"), host.get(run.id).output) == (1, big)


@pytest.mark.sqlite
def test_commits_are_synced_to_a_write_ahead_log():
    with closing(sqlite.connect(str(Path(STORE).resolve()))) as db:
        assert [
            db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "synchronous", "user_version")
        ] == ["wal", 2, current_format()]


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda: sql("PRAGMA user_version=99"), "journal format 99"),
        (lambda: sql("PRAGMA application_id=7"), "another program's database"),
        (lambda: Path(STORE).write_bytes(b"not a database" * 100), "is not a Planrail store"),
        (lambda: Path(STORE).write_bytes(Path(STORE).read_bytes()[:5000]), "damaged"),
        (lambda: sql("UPDATE turns SET events = replace(events, 'ann', 'eve')"), "entry 0 is missing or altered"),
        (lambda: sql("UPDATE blobs SET value = replace(value, 'medium', 'low')"), "does not match its digest"),
        (lambda: sql("DELETE FROM blobs"), "is missing"),
    ],
)
@pytest.mark.sqlite
def test_a_damaged_or_newer_store_is_refused_and_nothing_is_called(host, kit, damage, expected):
    run = host.steps(step("m", "mail", to="ann"))
    host.approve(run.requests[0].id, by="bo")
    damage()
    with pytest.raises(StoreError, match=expected):
        host.resume(run.id)
    assert kit.calls == []


@pytest.mark.sqlite
def test_a_full_disk_starts_no_new_effect_and_the_run_resumes_once_there_is_room(kit, host, monkeypatch):
    commit = Journal.commit

    def commit_without_room(journal, batches):
        if kit.calls:  # SQLite's own page limit raises the same error as a full disk
            journal._db._connection(synced=True).execute("PRAGMA max_page_count=1")
        return commit(journal, batches)

    kit.add(tool(name="big", risk="medium")(lambda: kit.calls.append(("big", None)) or "x" * 100_000))
    with monkeypatch.context() as full, pytest.raises(StoreError, match="disk is full"):
        full.setattr(Journal, "commit", commit_without_room)
        host.steps(step("a", "big"), step("b", "note", text="x", after="a"))
    run = host.resume(host.runs()[0].id)
    assert (run.steps["a"].state, kit.names) == ("unknown", ["big"])


@pytest.mark.sqlite
def test_looking_creates_no_store_and_other_databases_are_named():
    with pytest.raises(InputError, match="does not exist"):
        Host().get("abc")
    assert (Host().runs(), list(Path().iterdir())) == ([], [])
    with pytest.raises(InputError, match="mysql:// stores are not supported"):
        Host(store="mysql://user:secret@host/db").runs()


def test_a_clock_set_back_does_not_let_a_latecomer_pass_in_line_for_a_lock(monkeypatch):
    with closing(Journal(STORE)) as journal:
        assert [journal.locks.take(ticket, ["table:t"]) for ticket in ("c/1", "b/1")] == [None, "table:t"]
        monkeypatch.setattr("time.time", lambda: 1000.0)
        assert journal.locks.take("a/1", ["table:t"]) == "table:t"
        journal.locks.free("c/1", ["table:t"])
        assert [journal.locks.take(ticket, ["table:t"]) for ticket in ("a/1", "b/1")] == ["table:t", None]


def test_replay_notices_a_conclusion_that_does_not_follow(host):
    turns = history(host.steps(step("a", "echo", value=1), output="${a}").id).turns
    turns[-1].events[-1].output = 2
    assert (replay(turns)["identical"], replay(turns)["differs_at"]) == (False, len(turns) - 1)
