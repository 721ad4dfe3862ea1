"""The tables for lists, search and the audit follow a store through an upgrade, pruning, an archive and a copy."""

import contextlib
import shutil

import pytest
from support import ROOT, STORE, Host, cli_here, step

from planrail.journal.audit import AuditFilter, find_entries
from planrail.journal.db.index_backfill import index_stored_runs
from planrail.journal.excerpts import json_excerpt
from planrail.journal.journal import Journal
from planrail.journal.run_list import RunFilter, RunList

TABLES = ("run_words", "run_outcomes", "audit")


def seen(store=STORE, search=None):
    with contextlib.closing(Journal(store)) as journal, journal._db.transaction(writes=False) as db:
        is_indexed = journal._db.has_table("audit")
        runs, _ = RunList(db, RunFilter("default", search=search), is_indexed=is_indexed).page(None, 50, None)
        entries = find_entries(db, AuditFilter("default"), None, 50) if is_indexed else []
        words = db.execute("SELECT run, words FROM run_words").fetchall() if is_indexed else []
    return (
        [(run.id, run.label, run.ended, run.detail) for run in runs],
        sorted(entry[1:] for entry in entries),
        {(run, word) for run, text in words for word in text.split()},
    )


@pytest.fixture
def filled(host):
    host.rollback(host.steps(step("a", "book", room="1"), step("b", "note", text=1)).id)
    host.cancel(host.steps(step("r", "refund", amount=1)).id)
    host.approved(host.steps(step("r", "refund", amount=2), step("f", "fail", message="long " * 200, depends_on=["r"])))
    waiting = host.steps(step("r", "refund", amount=3))
    host.approve(waiting.requests[0].id, by="bob")
    return waiting


@pytest.mark.any_store
def test_the_backfill_and_an_archive_give_what_commits_wrote(host, filled):
    written = seen()
    assert [run[1] for run in written[0]] == ["waiting_human", "failed", "cancelled", "partly_rolled_back"]
    assert cli_here("archive", "all.db", "--store", STORE).status == 0
    with contextlib.closing(Journal(STORE)) as journal, journal.transaction() as db:
        for table in TABLES:
            db.execute(f"DELETE FROM {table}")
        index_stored_runs(db)
    assert seen() == seen("all.db") == written
    host.resume(filled.id)
    assert seen()[1] == written[1]  # the answer that was in the inbox is not entered again


@pytest.mark.any_store
def test_pruning_takes_a_runs_rows_and_no_others(host, filled):
    with contextlib.closing(Journal(STORE)) as journal, journal.transaction() as db:
        ended = [run.id for run in host.runs()[1:]]
        db.executemany("INSERT INTO slack_messages VALUES (?, '{}')", [[f"{id}-1"] for id in (*ended, filled.id)])
        db.execute("INSERT INTO nonces VALUES ('expired', 1), ('current', 1e12)")
    assert cli_here("prune", *ended, "--store", STORE).status == 0
    with contextlib.closing(Journal(STORE)) as journal, journal.transaction() as db:
        left = [{row[0] for row in db.execute(f"SELECT * FROM {it}")} for it in (*TABLES, "slack_messages", "nonces")]
    assert left == [{filled.id}, set(), {filled.id}, {f"{filled.id}-1"}, {"current"}]


@pytest.mark.cluster
def test_a_copy_has_them_too(kit):
    host = Host(kit, store="old.db")
    host.rollback(host.approved(host.steps(step("a", "book", room="1"), step("r", "refund", amount=1))).id)
    assert cli_here("copy", STORE, "--store", "old.db").status == 0
    assert seen() == seen("old.db") and all(seen())


def test_a_store_of_format_1_lists_as_it_is_and_is_searched_and_audited_once_upgraded():
    shutil.copytree(ROOT / "tests/journals/format-1", ".", dirs_exist_ok=True)
    assert [run[1] for run in seen("runs.db")[0]] == ["executing", "waiting_human", "succeeded"]
    assert (len(seen("runs.db", "API deployed")[0]), seen("runs.db", "run_tests")[0]) == (1, [])
    with contextlib.closing(Journal("runs.db")) as journal:
        journal._db.upgrade()
    runs, entries, _ = seen("runs.db", "run_tests API")
    assert [(label, ended is not None) for _, label, ended, _ in runs] == [("succeeded", True)]
    assert [entry[2:4] for entry in entries] == [("ann", "approve")]


def test_an_excerpt_is_compact_json_and_marked_only_if_it_is_cut():
    assert json_excerpt({"a": [1, 2.0, None, "é"]}, 22) == '{"a":[1,2.0,null,"é"]}'
    assert [json_excerpt("x" * n, 6) for n in (4, 5, 10**6)] == ['"xxxx"', '"xxxx…', '"xxxx…']
