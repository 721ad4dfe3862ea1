"""What only a PostgreSQL store does. The rest of the suite runs on one too, under `make test-cluster`."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from kit import RELEASE
from support import POSTGRES, STORE, Host, cli, everything_stored, history, plan, step, until

from planrail import BlockingRuntime, RunBusy, StoreError, tool
from planrail.journal.journal import Journal

pytestmark = pytest.mark.cluster


def sql(statement):
    with closing(Journal(STORE)) as journal, journal.transaction() as db:
        db.execute(statement)


def test_a_driver_that_lost_its_run_cannot_write_and_its_result_arrives_late(kit):
    entered, go_on = threading.Event(), threading.Event()
    kit.add(tool(lambda: entered.set() or (go_on.wait(30) and "paid"), name="pay", risk="medium"))
    steps = step("a", "pay"), step("b", "note", text="${a}")
    with BlockingRuntime(kit, store=STORE) as runtime, closing(Journal(STORE)) as other, ThreadPoolExecutor() as pool:
        driving = pool.submit(runtime.run, plan=plan(*steps))
        assert entered.wait(30)
        (run,) = other.runs()
        turns = len(other.claim(run.id, as_worker=True).turns)
        go_on.set()
        with pytest.raises(RunBusy, match=r"taken run \w+ over"):
            driving.result()
        until(lambda: history(run.id).inbox)
        assert (len(history(run.id).turns), kit.calls) == (turns, [])
    assert (Host(kit).resume(run.id).state, kit.calls) == ("succeeded", [("note", "paid")])


def test_a_runtime_carries_on_after_its_connections_are_cut(kit):
    with BlockingRuntime(kit, store=STORE) as runtime, closing(Journal(STORE)) as other:
        runtime.run(plan=plan(step("a", "note", text=1)))
        sql("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = current_database() "
            "AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')")  # fmt: skip
        assert runtime.run(plan=plan(step("a", "note", text=2))).state == "succeeded"
        assert other._db.liveness(runtime._coordinator.journal._db.token) == "alive"


def test_nul_and_very_long_keys_are_stored(kit, host):
    kit.change("book", once="room:{room}", writes=["room:{room}"])
    room = "a\0" + os.urandom(4000).hex()
    runs = [host.run(goal="a\0b", plan=plan(step("b", "book", room=room))) for _ in range(2)]
    assert ([run.state for run in runs], kit.of("book"), runs[0].goal) == (["succeeded"] * 2, [room], "a\0b")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("UPDATE store SET format = 99", "journal format 99"),
        ("DROP TABLE store", "another program's"),
        ("UPDATE turns SET events = replace(events, 'ann', 'eve')", "missing or altered"),
    ],
)
def test_a_damaged_or_newer_store_is_refused(host, damage, words):
    run = host.steps(step("m", "mail", to="ann"))
    sql(damage)
    with pytest.raises(StoreError, match=words):
        host.resume(run.id)


def test_many_first_users_make_one_schema():
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda _: Host().runs(), range(6))) == [[]] * 6


@pytest.mark.parametrize(
    ("store", "words"),
    [
        ("postgresql://me:hunter2@127.0.0.1:{closed}/x", "Connection refused"),
        ("{server}/missing?password=hunter2", 'database "missing" does not exist'),
        ("postgresql://me:hunter2%zz@127.0.0.1:{closed}/x", "not a PostgreSQL address"),
        ("postgresql://me:a@hunter2@127.0.0.1:{closed}/x", "not escaped"),
    ],
)
def test_a_store_that_cannot_be_used_is_explained_without_its_password(store, words):
    from servers.cluster import free_port

    done = cli("list", "--store", store.format(server=POSTGRES, closed=free_port()))
    assert (done.status, words in done.err, "hunter2" in done.err) == (2, True, False), done.err


def test_a_sqlite_store_is_copied_whole_and_then_acts_no_more(kit, host):
    kit.change("book", once="room:{room}")
    old = Host(kit, store="old.db")
    done, waiting, answered = old.steps(step("b", "book", room="a" * 500)), old.steps(*RELEASE), old.steps(*RELEASE)
    old.approve(answered.requests[0].id, by="ann")
    cli("token", "create", "tessa", "--permission", "admin", "--store", "old.db")
    assert cli("copy", STORE, "--store", "old.db", "--json").json == {"runs": 3}

    assert host.runs() == old.runs() and host.get(done.id) == old.get(done.id) and b"tessa" in everything_stored()
    assert host.approved(waiting).state == host.resume(answered.id).state == "succeeded"
    assert host.steps(step("b", "book", room="a" * 500)).state == "succeeded"
    assert (len(kit.of("book")), len(kit.of("deploy"))) == (1, 2)
    with pytest.raises(StoreError, match="have moved to postgresql://"):
        old.resume(answered.id)
    assert len(kit.of("deploy")) == 2
    assert "have moved already, to postgresql://" in cli("copy", STORE, "--store", "old.db").err
    Host(store="other.db").steps()
    assert "in use already" in cli("copy", STORE, "--store", "other.db").err


def test_a_store_that_is_being_driven_is_not_copied(kit):
    run = Host(kit, store="old.db").steps(*RELEASE)
    with closing(Journal("old.db")) as driver:
        driver.claim(run.id)
        assert cli("copy", STORE, "--store", "old.db").status == 4
    assert Host().runs() == [] and Host(kit, store="old.db").approved(run).state == "succeeded"
