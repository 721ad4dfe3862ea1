"""The rules through real processes: kills, races, a full disk, and the commands that put things right."""

import resource
import signal
from pathlib import Path

import pytest
from support import cli, cli_here, finish, plan, save, start, step, until

TOOLS = """
import os, time
from pathlib import Path
from planrail import tool

def note(text):
    with open("ledger", "a") as file:
        print(text, file=file)

@tool(risk="medium", effects=["paid({order})"], compensate=lambda result, order: note(f"undo {order}"))
def pay(order: str) -> str:
    note(order)
    while Path("hold").exists():
        time.sleep(0.01)
    return f"receipt {order}"

@tool(risk="high", effects=["sent({to})"])
def send(to: str) -> str:
    note(to)
    return to

@tool(risk="medium")
def bulky(name: str) -> str:
    note(name)
    return os.urandom(100_000).hex()
"""


@pytest.fixture(autouse=True)
def project(workdir):
    Path("tools.py").write_text(TOOLS)
    Path("planrail.yaml").write_text("tools: [tools.py]\n")


def ledger():
    return Path("ledger").read_text().splitlines() if Path("ledger").exists() else []


def newest():
    return cli("list", "--json").json[0]["id"]


def held_in_a_call():
    Path("hold").touch()
    process = start("run", "--plan", save(plan(step("a", "pay", order="1"), step("b", "pay", order="${a}"))))
    until(ledger)
    return process


def test_a_call_cut_off_by_a_kill_is_resolved_and_later_rolled_back():
    process = held_in_a_call()
    run = newest()
    assert cli("resume", run).status == 4
    process.kill()
    finish(process)
    Path("hold").unlink()
    assert "Its process is gone" in cli("status", run).out
    request = cli("resume", run, "--json").json["requests"][0]["id"]
    assert "need the call's result" in cli("resolve", request, "--happened").err
    assert cli("resolve", request, "--happened", "--result", '"found"').status == 0
    assert cli("rollback", run).status == 0
    assert ledger() == ["1", "found", "undo found", "undo 1"]


@pytest.mark.parametrize("how", ["cancel", "ctrl-c"])
def test_a_stop_from_outside_lets_the_call_finish_and_starts_nothing_new(how):
    process = held_in_a_call()
    run = newest()
    stopper = start("cancel", run, "--as", "ann") if how == "cancel" else process.send_signal(signal.SIGINT)
    until(lambda: any(word in cli("log", run).out for word in ("Cancelled by ann", "interrupted")))
    Path("hold").unlink()
    assert (finish(process).status, stopper and finish(stopper).status) == ((1, 0) if stopper else (130, None))
    assert ledger() == ["1"]
    # On a slow machine the few seconds' grace may run out first, and then the truth is that nobody knows.
    assert cli("status", run, "--json").json["steps"]["a"]["state"] in ("succeeded", "unknown")


def test_of_processes_that_race_to_answer_one_wins_and_the_others_are_told():
    request = cli("run", "--plan", save(plan(step("a", "send", to="x"))), "--json").json["requests"][0]["id"]
    verbs = ["approve", "reject", "approve"]
    racers = [finish(racer) for racer in [start(verb, request, "--as", f"p{n}") for n, verb in enumerate(verbs)]]
    (winner,) = [verb for verb, racer in zip(verbs, racers, strict=True) if f"Request {request} is" not in racer.err]
    assert ledger() == (["x"] if winner == "approve" else [])


def test_an_amended_goal_withdraws_the_old_request():
    first = cli("run", "--achieve", "sent(ann)", "--json").json
    amended = cli("amend", first["id"], "--achieve", "sent(bo)", "--json").json
    assert "void" in cli("approve", first["requests"][0]["id"], "--as", "cy").err
    assert cli("approve", amended["requests"][0]["id"], "--as", "cy").status == 0
    assert (amended["plan_version"], ledger()) == (2, ["bo"])


def test_a_journal_that_cannot_grow_starts_no_new_effect():
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (700_000, 700_000))

    names = [f"n{n}" for n in range(8)]
    chain = [step(name, "bulky", name=name, after=names[:n][-1:]) for n, name in enumerate(names)]
    stopped = cli("run", "--plan", save(plan(*chain)), preexec_fn=small_files)
    assert (stopped.status, "Check the disk's space" in stopped.err) == (2, True)
    done = ledger()
    assert 0 < len(done) < len(names)
    (request,) = cli("resume", newest(), "--json").json["requests"]
    assert (request["step"], ledger()) == (done[-1], done)
    assert (cli("resolve", request["id"], "--happened").status, ledger()) == (0, names)


def test_status_names_the_lock_that_a_run_waits_for():
    Path("planrail.yaml").write_text("tools: [tools.py]\ntool_options: {pay: {writes: ['till:main']}}\n")
    first = held_in_a_call()
    second = start("run", "--plan", "plan.json")
    until(lambda: "holds: till:main" in cli("status", newest()).out)
    Path("hold").unlink()
    assert (finish(first).status, finish(second).status) == (0, 0)


def test_one_command_approves_several_requests():
    run = cli("run", "--plan", save(plan(step("a", "send", to="${item}", for_each=["x", "y"]))), "--json").json
    assert cli("approve", *(request["id"] for request in run["requests"]), "--as", "ann").status == 0
    assert sorted(ledger()) == ["x", "y"]


def test_a_cancellation_that_comes_too_late_says_so_and_what_is_left(monkeypatch):
    Path("tools.py").write_text(TOOLS)
    run = cli("run", "--tools", "tools.py", "--plan", save(plan(step("p", "pay", order="a"))), "--json").json["id"]
    refused = cli("cancel", run)
    assert refused.status == 1 and "already succeeded" in refused.err and "roll it back" in refused.err

    # As if the run had ended just after the cancellation was recorded.
    monkeypatch.setattr("planrail.runtime.inbox.InboxWriter.request_cancellation", lambda *_: None)
    late = cli_here("cancel", run)
    assert late.status == 1 and "ended by itself" in late.out
    assert cli(*late.out.splitlines()[-1].partition("planrail ")[2].split()).status == 0
    assert Path("ledger").read_text().splitlines() == ["a", "undo a"]
