"""When a process that uses PostgreSQL is taken for dead, and which poolers are refused."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from support import POSTGRES, STORE, Host, finish, history, plan, save, start, step, until

from planrail import Refused, RunBusy, StoreError
from planrail.journal.journal import Journal
from planrail.tools.adapters.python import load_tools

psycopg = pytest.importorskip("psycopg")
pytestmark = pytest.mark.cluster

TOOLS = """
import os, time
from pathlib import Path
from planrail import tool

def slowly():
    if not Path("entered").exists():
        if Path("fork").exists() and not os.fork():
            os.closerange(0, 3)
            while not Path("go").exists():
                time.sleep(0.01)
            os._exit(0)
        Path("entered").touch()
        while not Path("go").exists():
            time.sleep(0.01)
    with open("paid", "a") as file:
        return bool(file.write("x"))

@tool(risk="medium", writes=["account:a"], reconcile=lambda: Path("paid").exists() or None)
def pay() -> bool:
    return slowly()

@tool(risk="medium")
def pay_blindly() -> bool:
    return slowly()
"""


def sql(statement, store=STORE):
    with psycopg.connect(store, autocommit=True) as admin:
        cursor = admin.execute(statement)
        return cursor.fetchall() if cursor.description else None


def clear_drivers():
    with closing(Journal(STORE)) as journal, journal.transaction() as db:
        db.execute("UPDATE runs SET driver = NULL")


def sessions():
    return sql("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'it'")


def cut_off():
    sql(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        "WHERE datname = current_database() AND application_name = 'it'"
    )


def pass_a_minute(store=STORE):
    sql("UPDATE planrail.processes SET since = since - interval '61 s'", store)


def is_timed():
    return bool(sql("SELECT 1 FROM planrail.processes WHERE token LIKE '%/lost'"))


def freeze(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


@pytest.fixture
def host(monkeypatch):
    Path("tools.py").write_text(TOOLS)
    monkeypatch.setattr("planrail.runtime.local.tool_executor.GRACE", 0.1)
    return Host(load_tools("tools.py"))


@pytest.fixture
def paying(host):
    """Starts a process, and waits until it is inside its call. With another TMPDIR, it is as if on another machine."""
    started = []

    def begin(tool="pay", *, is_remote, store=STORE):
        environment = os.environ | ({"TMPDIR": os.getcwd()} if is_remote else {})
        words = "--plan", save(plan(step("a", tool))), "--tools", "tools.py", "--store", f"{store}?application_name=it"
        started.append(process := start("run", *words, env=environment))
        until(Path("entered").exists)
        return process, Host(store=store).runs()[0].id

    yield begin
    Path("go").touch()
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.parametrize("is_remote", [True, False])
def test_a_driver_that_is_cut_off_keeps_its_run_and_its_locks(host, paying, is_remote):
    driver, run = paying(is_remote=is_remote)
    freeze(driver)
    cut_off()
    pass_a_minute()  # its absence counts from when it is noticed
    with pytest.raises(RunBusy, match="has lost its connection" if is_remote else "is driving"):
        host.resume(run)
    with closing(Journal(STORE)) as other:
        assert other.locks.take("rival/1", ["account:a"]) == "account:a"
        with pytest.raises(RunBusy):
            other.hand_to_workers(run)
    if not is_remote:  # its file lock shows that it lives, however long it is away
        pass_a_minute()
        with pytest.raises(RunBusy):
            host.resume(run)
    Path("go").touch()
    driver.send_signal(signal.SIGCONT)
    finish(driver)
    assert (host.resume(run).state, Path("paid").read_text()) == ("succeeded", "x")


def test_a_process_that_comes_back_gets_a_whole_minute_the_next_time(host, paying):
    driver, run = paying(is_remote=True)
    for _ in range(2):
        freeze(driver)
        cut_off()
        with pytest.raises(RunBusy, match="has lost its connection"):
            host.resume(run)
        pass_a_minute()
        driver.send_signal(signal.SIGCONT)
        until(lambda: not is_timed())


def test_a_process_killed_on_this_machine_is_dead_at_once(host, paying):
    driver, run = paying(is_remote=False)
    driver.kill()
    driver.wait()
    assert (host.resume(run).state, Path("paid").read_text()) == ("succeeded", "x")


@pytest.mark.parametrize("has_forked", [False, True])
def test_a_process_killed_on_another_machine_is_dead_after_a_minute(host, paying, has_forked):
    if has_forked:
        Path("fork").touch()
    driver, run = paying(is_remote=True)
    driver.kill()
    until(lambda: sessions() == [(0,)])
    with pytest.raises(RunBusy, match="Try again in 60 s"):
        host.resume(run)
    pass_a_minute()
    assert (host.resume(run).state, Path("paid").read_text()) == ("succeeded", "x")


def test_a_neighbour_tells_other_machines_of_a_death(host, paying, monkeypatch):
    driver, run = paying(is_remote=True)
    with closing(Journal(STORE)) as neighbour:
        with monkeypatch.context() as there:
            there.setattr(tempfile, "tempdir", os.getcwd())
            token = neighbour._db.token
        driver.kill()
        until(is_timed)
        assert (host.resume(run).state, Path("paid").read_text()) == ("succeeded", "x")
        until(lambda: [path.name.rpartition("-")[2] for path in Path().glob("planrail-processes-*/*")] == [token])


@pytest.mark.parametrize("comes_back", [True, False])
def test_reconcile_waits_until_it_is_known_whether_the_caller_lives(host, paying, monkeypatch, comes_back):
    from planrail.journal.locks import LockTable

    driver, run = paying(is_remote=True)
    freeze(driver)
    cut_off()
    clear_drivers()  # a worker takes a run without asking
    has_waited, is_in_doubt = threading.Event(), LockTable.is_in_doubt
    monkeypatch.setattr(LockTable, "is_in_doubt", lambda *given: (is_in_doubt(*given), has_waited.set())[0])
    with ThreadPoolExecutor() as pool:
        resumed = pool.submit(host.resume, run)
        assert has_waited.wait(30) and not Path("paid").exists()
        if comes_back:
            Path("go").touch()
            driver.send_signal(signal.SIGCONT)
            finish(driver)
        else:
            pass_a_minute()
        state = resumed.result().state
    assert (host.resume(run).state if comes_back else state, Path("paid").read_text()) == ("succeeded", "x")


def test_a_person_cannot_say_that_an_absent_processs_call_did_not_happen(host, paying):
    driver, run = paying("pay_blindly", is_remote=True)
    freeze(driver)
    cut_off()
    clear_drivers()
    (request,) = host.resume(run).requests
    with pytest.raises(Refused, match="may still be running"):
        host.resolve(request.id, happened=False)
    pass_a_minute()
    host.resolve(request.id, happened=False)
    assert (host.resume(run).state, Path("paid").read_text()) == ("succeeded", "x")


def test_a_process_that_is_frozen_while_the_server_restarts_is_not_taken_for_dead(paying):
    from servers.cluster import Postgres

    with Postgres.running() as server:
        host = Host(load_tools("tools.py"), store=(store := f"{server.url}/postgres"))
        frozen, run = paying(is_remote=True, store=store)
        freeze(frozen)
        server.stop(crash=True)
        server.start()
        with pytest.raises(RunBusy):
            host.resume(run)
        pass_a_minute(store)
        assert "may still be running" in host.resume(run).requests[0].message
        Path("go").touch()
        frozen.send_signal(signal.SIGCONT)
        assert finish(frozen).status == 4
        assert (host.resume(run).state, Path("paid").read_text()) == ("succeeded", "x")


def test_an_idle_process_connects_again_and_writes_what_it_owes():
    from planrail.core.events import Woke

    run, database = Host().steps().id, os.environ["PGDATABASE"]
    with closing(Journal(f"{STORE}?application_name=it")) as idle, psycopg.connect(STORE, autocommit=True) as inside:
        assert idle._db.token
        sql(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false", f"{POSTGRES}/postgres")
        inside.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'it' "
                       "AND datname = current_database()")  # fmt: skip
        idle.defer_write(lambda: idle.enqueue(run, Woke()))
        assert idle.has_deferred
        sql(f"ALTER DATABASE {database} ALLOW_CONNECTIONS true", f"{POSTGRES}/postgres")
        until(lambda: not idle.has_deferred)
        assert len(history(run).inbox) == 1
        cut_off()
        until(lambda: sessions() != [(0,)])


def test_a_forked_child_has_its_own_connections_and_leaves_its_parents_alone():
    code = f"""
import os, sys
from planrail.journal.journal import Journal

def session():
    with journal.transaction():
        return journal._db.token, journal._db._anchor.execute("SELECT pg_backend_pid()").fetchone()

journal = Journal({STORE!r})
journal.locks.hold("run/1", ["account:a"])
before = session()
if not os.fork():
    print(not set(session()) & set(before), journal.locks.take("run/2", ["account:a"]))
    journal.close()
    sys.exit()
os.wait()
print(session() == before, journal.locks.is_held("account:a"))
journal.close()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("True account:a\nTrue True\n", "")


# Poolers


@contextmanager
def pooler(mode, **settings):
    from servers.cluster import PgBouncer

    with PgBouncer.running(POSTGRES, {"pool_mode": mode, **settings}) as running:
        yield running


@pytest.mark.parametrize("mode", ["transaction", "statement"])
@pytest.mark.parametrize(
    "settings", [{}, {"default_pool_size": 1}, {"server_round_robin": 1}], ids=["last_used", "one", "round_robin"]
)
def test_a_pooler_that_shares_sessions_is_refused_before_anything_is_changed(mode, settings):
    with pooler(mode, **settings) as bouncer:
        if "default_pool_size" not in settings:
            with ThreadPoolExecutor(4) as pool:  # leaves it several idle backends
                list(pool.map(lambda _: sql("SELECT pg_sleep(0.1)", bouncer.url), range(4)))
        for _ in range(5):
            with pytest.raises(StoreError, match="behind a pooler in transaction or statement mode"):
                Host(store=bouncer.url).runs()
        assert "planrail" not in str(sql("SHOW search_path", bouncer.url))
    assert sql("SELECT 1 FROM pg_namespace WHERE nspname = 'planrail'") == []


def test_a_busy_pooler_in_transaction_mode_is_refused():
    enough = threading.Event()

    def keep_busy(url):
        with psycopg.connect(url, autocommit=True, prepare_threshold=None) as client:
            while not enough.is_set():
                client.execute("SELECT pg_sleep(random() / 200)")

    with pooler("transaction") as bouncer, ThreadPoolExecutor(6) as pool:
        load = [pool.submit(keep_busy, bouncer.url) for _ in range(6)]
        try:
            for _ in range(30):
                with pytest.raises(StoreError, match="behind a pooler"):
                    Host(store=bouncer.url).runs()
        finally:
            enough.set()
        assert [client.result() for client in load] == [None] * 6


def test_a_pooler_in_session_mode_works(paying):
    with pooler("session") as bouncer:
        host = Host(load_tools("tools.py"), store=bouncer.url)
        driver, run = paying(is_remote=True, store=bouncer.url)
        with pytest.raises(RunBusy, match="is driving"):
            host.resume(run)
        Path("go").touch()
        assert (finish(driver).status, host.get(run).state, Path("paid").read_text()) == (0, "succeeded", "x")


def test_a_pooler_that_is_switched_to_transaction_mode_is_refused_from_then_on():
    def is_refused():
        try:
            journal.runs()
        except StoreError as error:
            return "behind a pooler" in error.message

    with pooler("session") as bouncer, closing(Journal(bouncer.url)) as journal:
        assert journal._db.token and journal.runs() == []
        bouncer.configure({"pool_mode": "transaction"})
        bouncer.process.send_signal(signal.SIGHUP)
        assert until(is_refused)
