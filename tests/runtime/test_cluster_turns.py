"""Turns that worker processes drive, on real Temporal and PostgreSQL."""

import contextlib
from pathlib import Path

import pytest
from chat_provider import MODEL, Pause, call
from hosting import in_a_process
from support import STORE, cli, finish, history, save, start, until
from test_cluster import TEMPORAL, TOOLS, Fleet, ledger

from planrail import BlockingRuntime, Refused
from planrail.runtime.replay import replay
from planrail.tools.adapters.python import load_tools

pytestmark = pytest.mark.cluster


@pytest.fixture
def fleet(provider):
    save({"tools": [TOOLS], "store": STORE, "model": MODEL}, "planrail.yaml")
    Path("ledger").touch()
    with BlockingRuntime(load_tools(TOOLS), store=STORE, temporal=TEMPORAL, model=MODEL) as runtime:
        made = Fleet(runtime)
        try:
            yield made
        finally:
            for worker in made.workers:
                worker.kill()
                finish(worker)
        assert all(replay(history(run.id).turns)["identical"] for run in runtime.runs())


@pytest.fixture
def chat(fleet):
    return fleet.runtime.conversation("c", principal="me")


def first(events, kind):
    return next(event for event in events if event.type == kind)


def test_a_workers_reply_comes_in_pieces_and_its_calls_run_on_their_queues(fleet, chat, provider):
    near, far, pause = fleet.worker(), fleet.worker("--queue", "far"), Pause()
    provider.will_say([call("here", name="a"), call("there", name="b")], ["Both ", "are ", pause, "done."])
    events, said = chat.stream("Do both"), ""
    while said != "Both are ":
        said += first(events, "text.delta").text
    pause.set()
    assert first(events, "text.delta").text == "done."
    turn = first(events, "turn.ended").turn
    assert (turn.reply, [it.result for it in turn.calls]) == ("Both are done.", [near.pid, far.pid])
    assert fleet.runtime.rollback(turn.run).open_risks == []
    assert (ledger("undid", "a"), ledger("undid", "b")) == ([near.pid], [far.pid])


def test_workers_go_on_with_a_turn_from_the_service_once_it_is_approved(fleet, provider):
    worker = fleet.worker()
    provider.will_say(call("gated", name="a"), "Done.")
    with in_a_process("--temporal", TEMPORAL) as site:
        me = site.person("me", "runs:start")
        turn = me.ok("POST", "conversations/c/messages", {"text": "Do it"})
        assert turn["state"] == "waiting_human"
        assert site.admin.respond(turn).is_success
        until(lambda: me.read("conversations/c")["turns"][0]["reply"] == "Done.")
    assert ledger("did", "a") == [worker.pid]


def test_an_approval_from_a_command_leaves_the_turn_with_the_workers(fleet, provider):
    worker = fleet.worker()
    provider.will_say(call("gated", name="a"), "Done.")
    waiting = cli("chat", "Do it", "--temporal", TEMPORAL, "--json")
    approved = cli("approve", waiting.json["requests"][0]["id"], "--as", "ann")
    assert (waiting.status, approved.status, ledger("did", "a")) == (3, 0, [worker.pid])
    assert "Done." in approved.out


def test_a_late_answer_gets_a_turn_of_its_own(fleet, chat, provider):
    fleet.worker()
    provider.will_say(call("gated", name="a"), "It still waits.", call("gated", name="a"), "Done.")
    request = chat.send("Do it").requests[0]
    assert chat.send("Well?").reply == "It still waits."
    fleet.runtime.approve(request.id, by="ann")
    until(lambda: chat.turns()[-1].reply == "Done.")
    assert len(ledger("did", "a")) == 1


def test_a_worker_killed_during_a_reply_has_it_taken_back_and_asked_for_again(fleet, chat, provider):
    victim, pause = fleet.worker(), Pause()
    provider.will_say(["Half", pause], "Whole.")
    events = chat.stream("Hello")
    assert first(events, "text.delta").text == "Half"
    victim.kill()
    fleet.worker()
    assert first(events, "text.discarded").text == "Half"
    assert first(events, "turn.ended").turn.reply == "Whole."
    pause.set()


@pytest.mark.parametrize("victim", ["caller", "driver"])
def test_a_call_on_a_queue_is_made_once_whichever_worker_is_killed(fleet, chat, provider, victim):
    driver, far = fleet.worker(), fleet.worker("--queue", "far")
    Path("gate-a").touch()
    provider.will_say(call("there", name="a"), "Done.")
    events = chat.stream("Do it")
    first(events, "step.started")
    until(lambda: ledger("began", "a"))
    (killed := far if victim == "caller" else driver).kill()
    killed.wait()
    other = fleet.worker(*(["--queue", "far"] if victim == "caller" else []))
    Path("gate-a").unlink()
    first(events, "turn.ended")
    turn = until(lambda: (now := chat.turns()[-1]).reply and now, 40)
    assert ledger("did", "a") == [other.pid if victim == "caller" else far.pid]
    assert (turn.calls[-1].took_effect, len(provider.requests)) == (True, 2)
    assert ledger("looked", "a") == ([other.pid] if victim == "caller" else [])


def test_a_killed_service_with_no_workers_goes_on_with_its_turn_when_it_starts_again(fleet, provider):
    provider.will_say(["Half", pause := Pause()], "Whole.")
    with in_a_process() as site:
        asked = {"json": {"text": "Hello"}, "headers": {"accept": "text/event-stream"}}
        with site.admin.stream("POST", "conversations/c/messages", **asked):
            until(pause.reached.is_set)
            site.process.kill()
    with in_a_process() as site:
        assert until(lambda: site.admin.read("conversations/c")["turns"][0]["reply"]) == "Whole."
    pause.set()


def test_a_chat_is_rolled_back_on_its_calls_queues_though_workers_are_killed(fleet, provider):
    driver, far = fleet.worker(), fleet.worker("--queue", "far")
    provider.will_say(call("there", name="a"), "Done.", "Hello.")
    run = cli("chat", "Do it", "--conversation", "c", "--temporal", TEMPORAL, "--json").json["run"]
    far.kill()
    rollback = start("rollback", run)
    until(lambda: 'waits on the queue "far"' in cli("status", run).out)
    driver.kill()
    _, far = fleet.worker(), fleet.worker("--queue", "far")
    assert (finish(rollback).status, ledger("undid", "a")) == (0, [far.pid])
    assert cli("chat", "Hello", "--conversation", "c", "--temporal", TEMPORAL, "--json").json["reply"] == "Hello."


def test_an_undo_that_fails_on_its_queue_waits_for_a_person_and_is_tried_there_again(fleet, chat, provider):
    _, far = fleet.worker(), fleet.worker("--queue", "far")
    provider.will_say(call("there", name="a"), "Done.")
    run = chat.send("Do it").run
    Path("ledger").unlink()
    Path("ledger").mkdir()  # so the hook cannot write to it
    (request,) = fleet.runtime.rollback(run).requests
    Path("ledger").rmdir()

    def resolved():
        with contextlib.suppress(Refused):  # its worker frees the call's lock just after it reports
            return fleet.runtime.resolve(request.id, happened=False, by="ann")

    until(resolved)
    assert (fleet.runtime.resume(run).open_risks, ledger("undid", "a")) == ([], [far.pid])
