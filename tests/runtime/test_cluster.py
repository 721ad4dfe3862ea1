"""Worker processes, on real Temporal and PostgreSQL."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from chat_provider import MODEL
from hosting import in_a_process
from support import ROOT, STORE, cli, finish, history, plan, save, start, states, step, until

from planrail import BlockingRuntime, InputError, Refused
from planrail.journal.journal import Journal
from planrail.runtime.replay import replay
from planrail.runtime.runtime import coordinator_of
from planrail.tools.adapters.python import load_tools

pytestmark = pytest.mark.cluster
TEMPORAL = os.environ.get("PLANRAIL_TEST_TEMPORAL")
TOOLS = str(ROOT / "tests/servers/cluster_tools.py")


class Fleet:
    def __init__(self, runtime):
        self.runtime, self.workers = runtime, []

    def worker(self, *words, cwd=None, **environment):
        self.workers.append(
            process := start(
                "worker", "--temporal", TEMPORAL, "--heartbeat", "1", *words, env=os.environ | environment, cwd=cwd
            )
        )
        assert "Working on" in process.stdout.readline(), process.stderr.read()
        return process

    def submit(self, *steps):
        return self.runtime.start(plan=plan(*steps), principal="me").id

    def until(self, id, holds):
        return until(lambda: holds(run := self.runtime.get(id)) and run, 90)

    def ended(self, id, state="succeeded"):
        run = self.until(id, lambda run: run.state in ("succeeded", "failed"))
        assert run.state == state, run.detail
        assert replay(history(id).turns)["identical"]
        return run

    def by_pid(self, pid):
        return next(worker for worker in self.workers if worker.pid == pid)


@pytest.fixture
def fleet():
    save({"tools": [TOOLS], "store": STORE}, "planrail.yaml")
    Path("ledger").touch()
    with BlockingRuntime(load_tools(TOOLS), store=STORE, temporal=TEMPORAL) as runtime:
        yield (made := Fleet(runtime))
    for worker in made.workers:
        worker.kill()
        finish(worker)


def ledger(what, name):
    """The processes that did it."""
    return [
        int(line.split()[2]) for line in Path("ledger").read_text().splitlines() if line.startswith(f"{what} {name} ")
    ]


def held_at_gate(fleet, tool, *more):
    Path("gate-a").touch()
    id = fleet.submit(step("a", tool, name="a"), step("b", "here", name="b", depends_on=["a"]), *more)
    return id, fleet.by_pid(until(lambda: ledger("began", "a"))[0])


def test_an_approval_given_while_every_worker_is_down_takes_effect_when_one_returns(fleet):
    first = fleet.worker()
    waiting = cli("run", "--plan", save(plan(step("a", "gated", name="a"))), "--temporal", TEMPORAL, "--json")
    assert waiting.status == 3
    first.terminate()
    assert first.wait(60) == 0
    os.mkdir("elsewhere")
    request = waiting.json["requests"][0]["id"]
    assert cli("approve", request, "--as", "ann", "--no-resume", "--store", STORE, cwd="elsewhere").status == 0
    assert ledger("did", "a") == []
    second = fleet.worker()
    assert cli("resume", waiting.json["id"], "--store", STORE, cwd="elsewhere").status == 0
    assert ledger("did", "a") == [second.pid]


def test_a_tools_calls_and_hooks_run_on_its_queue_and_values_never_reach_temporal(fleet):
    near, far = fleet.worker(), fleet.worker("--queue", "far")
    steps = step("a", "here", name="a"), step("b", "there", name="b"), step("big", "big", size=10**7)
    run = fleet.runtime.run(plan=plan(*steps, step("n", "length", text="${big}"), output=["${a}", "${b}", "${n}"]))
    assert run.output == [near.pid, far.pid, 10**7]
    assert fleet.runtime.rollback(run.id).open_risks == []
    assert (ledger("undid", "a"), ledger("undid", "b")) == ([near.pid], [far.pid])
    sent = [f"{run.id}/{call.id}" for call in history(run.id).state().calls.all if call.intent.tool != "here"]
    histories = [workflow_history(fleet, name) for name in (run.id, *sent)]
    assert all(len(it.to_json()) < 30_000 and "private" not in str(it.events) for it in histories)


def test_workers_plan_with_the_rollouts_bundles_and_roll_a_canary_back(fleet):
    shutil.copy(ROOT / "tests/versioned/desk.py", ".")
    planners = {"good": {"use": "desk:Good"}, "bad": {"use": "desk:Bad"}}
    save({"tools": ["desk.py"], "store": STORE, "planners": planners}, "planrail.yaml")
    fleet.worker()
    for name, move in (("good", ["promote"]), ("bad", ["canary", "--share", "100", "--min-runs", "1"])):
        cli("bundle", "create", name, "--planner", name, "--suite", "desk.py")
        cli("bundle", "evaluate", name)
        assert cli("rollout", *move, name).status == 0
    first = cli("run", "Handle order1", "--temporal", TEMPORAL, "--json").json
    until(lambda: cli("rollout", "status", "--json").json["canary"] is None)
    cli("rollout", "shadow", "bad")
    second = cli("run", "Handle order2", "--temporal", TEMPORAL, "--json").json
    assert [(run["bundle"], run["state"]) for run in (first, second)] == [("bad", "failed"), ("good", "succeeded")]
    until(lambda: cli("rollout", "report", "bad", "--json").json.get("decisions") == 3)
    assert cli("prune", first["id"], second["id"], "--archive", "old.db").status == 0


def workflow_history(fleet, name):
    async def fetch():
        temporal = await coordinator_of(fleet.runtime).temporal.connection()
        return await temporal.client.get_workflow_handle(f"{temporal._prefix}/{name}").fetch_history()

    return fleet.runtime._wait(fetch())


@pytest.mark.parametrize("tool", ["here", "there"])
def test_a_killed_workers_call_is_reconciled_and_then_made_once(fleet, tool):
    queue = ["--queue", "far"] if tool == "there" else []
    pids = {fleet.worker(*queue).pid for _ in range(2)}
    if queue:
        fleet.worker()
    id, victim = held_at_gate(fleet, tool)
    victim.kill()
    victim.wait()
    Path("gate-a").unlink()
    fleet.ended(id)
    assert ledger("looked", "a") == ledger("did", "a") == list(pids - {victim.pid})


@pytest.mark.parametrize("tool", ["here", "there"])
def test_a_frozen_workers_call_is_unknown_until_it_wakes_and_is_never_repeated(fleet, tool):
    fleet.worker("--queue", "far" if tool == "there" else "default")
    if tool == "there":
        fleet.worker()
    id, victim = held_at_gate(fleet, tool)
    victim.send_signal(signal.SIGSTOP)
    fleet.worker("--queue", "default", "--queue", "far")
    Path("gate-a").unlink()
    (request,) = fleet.until(id, lambda run: run.requests).requests
    assert request.kind == "unknown_outcome"
    with pytest.raises(Refused, match="may still be running"):
        fleet.runtime.resolve(request.id, happened=False)
    victim.send_signal(signal.SIGCONT)
    assert fleet.ended(id).steps["a"].result == victim.pid
    assert (ledger("began", "a"), len(ledger("did", "b"))) == ([victim.pid], 1)


def test_a_call_on_a_queue_outlives_its_driver_and_keeps_its_lock(fleet):
    driver, far = fleet.worker(), fleet.worker("--queue", "far")
    id, _ = held_at_gate(fleet, "locked")
    driver.kill()
    fleet.worker()
    rival = fleet.submit(step("r", "locked", name="r"))
    until(lambda: sum(type(turn.events[0]).__name__ == "Resumed" for turn in history(id).turns) == 2, 60)
    assert "waits for a lock" in cli("status", rival).out
    Path("gate-a").unlink()
    assert fleet.ended(id).steps["a"].attempts == fleet.ended(rival).steps["r"].attempts == 1
    assert Path("ledger").read_text().startswith(f"began a {far.pid}\ndid a ")
    assert "RequestOpened" not in str(history(id).turns)


def test_a_once_key_holds_across_workers(fleet):
    for _ in range(2):
        fleet.worker("--slots", "2")
    results = {
        fleet.ended(id).steps["s"].result for id in [fleet.submit(step("s", "single", name="s")) for _ in range(8)]
    }
    assert list(results) == ledger("did", "s")


def test_the_heartbeat_setting_gives_the_time_out_and_a_worker_with_a_slower_one_keeps_to_it(fleet):
    fleet.worker("--heartbeat", "2")
    fleet.worker("--queue", "far", "--heartbeat", "600")
    id, _ = held_at_gate(fleet, "there")
    assert cli("cancel", id).status == 0
    assert len(ledger("cancelled", "a")) == 1  # the cancellation came with a heartbeat
    scheduled = [event.activity_task_scheduled_event_attributes for event in workflow_history(fleet, id).events]
    assert {it.heartbeat_timeout.seconds for it in scheduled if it.activity_id} == {11}


def test_a_cancellation_reaches_a_call_on_a_queue_and_withdraws_one_that_waits(fleet):
    fleet.worker()
    unserved = fleet.submit(step("u", "there", name="u"))
    fleet.until(unserved, lambda run: states(run) == {"u": "running"})
    assert states(fleet.runtime.cancel(unserved)) == {"u": "cancelled"}
    fleet.worker("--queue", "far")
    id, _ = held_at_gate(fleet, "there")
    assert cli("cancel", id).status == 0
    assert (len(ledger("cancelled", "a")), ledger("began", "u"), ledger("began", "b")) == (1, [], [])


def test_workers_with_other_tool_versions_refuse_until_one_fits_or_is_told_to_upgrade(fleet):
    fleet.worker("--queue", "default", "--queue", "far", VERSION="2")
    id, doomed = fleet.submit(step("a", "there", name="a")), fleet.submit(step("c", "here", name="c"))
    until(lambda: 'its there has version "2", not "1"' in cli("status", id).out)
    assert fleet.runtime.cancel(doomed).reason == "cancelled"
    fitting = fleet.worker()
    until(lambda: "having there version 2, not 1" in cli("status", id).out, 60)
    assert Path("ledger").read_text() == ""
    far = fleet.worker("--queue", "far")
    assert fleet.ended(id).steps["a"].result == far.pid
    fitting.kill()
    upgrading = fleet.worker("--upgrade", VERSION="2")
    assert fleet.ended(fleet.submit(step("b", "here", name="b"))).steps["b"].result == upgrading.pid


@pytest.mark.parametrize(
    ("settings", "folder", "words"),
    [
        ({"tool_options": {"reading": {"risk": "medium"}}}, ".", 'its reading has risk "medium", not "high"'),
        ({"tools": [str(ROOT / "examples/release/tools.py")]}, ".", "it has no tool"),
        ({}, "elsewhere", "the run's paths start from"),
    ],
)
def test_a_worker_that_is_set_up_otherwise_refuses_the_run(fleet, settings, folder, words):
    os.makedirs(folder, exist_ok=True)
    fleet.worker(
        "--config", os.path.abspath(save({"tools": [TOOLS], "store": STORE} | settings, "other.yaml")), cwd=folder
    )
    id = fleet.submit(step("a", "reading", name="a"))
    until(lambda: words in cli("status", id).out)
    assert fleet.runtime.get(id).state == "pending"


def test_a_call_whose_basis_changed_while_it_was_queued_needs_a_new_approval(fleet):
    Path("source").write_text("v1")
    fleet.worker()
    run = fleet.runtime.run(plan=plan(step("a", "reading", name="a")))
    following = start("approve", run.requests[0].id, "--as", "ann")
    assert 'waits on the queue "far"' in following.stderr.readline()
    following.send_signal(signal.SIGINT)
    assert "The workers go on with it" in finish(following).out
    Path("source").write_text("v2")
    fleet.worker("--queue", "far", "--slots", "1")
    assert fleet.until(run.id, lambda run: run.requests).requests[0].changes == ["file:source changed"]
    assert ledger("began", "a") == []


def test_a_busy_queue_is_not_taken_for_an_unserved_one(fleet):
    fleet.worker()
    fleet.worker("--queue", "far", "--slots", "1")
    first, _ = held_at_gate(fleet, "there")
    second = fleet.submit(step("c", "there", name="c"))
    time.sleep(7)  # two looks at the queue
    assert "waits on the queue" not in cli("status", second).out
    Path("gate-a").unlink()
    assert fleet.ended(first) and fleet.ended(second)


def test_a_worker_that_is_given_back_a_run_that_it_lost_claims_it_afresh(fleet):
    fleet.worker()
    id, _ = held_at_gate(fleet, "here", step("g", "gated", name="g"))
    with closing(Journal(STORE)) as other:
        other.claim(id, as_worker=True)

    async def as_if_timed_out():
        temporal = await coordinator_of(fleet.runtime).temporal.connection()
        await temporal.client.get_workflow_handle(f"{temporal._prefix}/{id}").terminate()
        await temporal.wake(id)

    fleet.runtime._wait(as_if_timed_out())
    fleet.until(id, lambda run: run.steps["a"].state == "unknown")
    Path("gate-a").unlink()
    fleet.until(id, lambda run: run.steps["b"].state == "succeeded")
    assert len(ledger("began", "a")) == 1


def test_runs_that_wait_for_a_person_or_a_timer_take_no_slot(fleet):
    save({"tools": [TOOLS], "store": STORE, "policy": {"approval_ttl": 2}}, "planrail.yaml")
    fleet.worker("--slots", "2")
    polling = step("p", "ready", poll={"every": 3, "for": 600}, success_criteria=["result"])
    sleepers, waiters = ([fleet.submit(it) for _ in range(3)] for it in (polling, step("g", "gated", name="g")))
    fleet.ended(fleet.submit(step("a", "here", name="a")))
    for id in waiters:
        fleet.until(id, lambda run: run.requests and not run.requests[0].id.endswith("-1"))
    for id in sleepers:
        fleet.until(id, lambda run: run.steps and run.steps["p"].error)
    Path("ready").touch()
    assert all(fleet.ended(id).usage["seconds"] >= 3 for id in sleepers)


def test_a_long_lived_run_continues_as_new(fleet):
    from planrail.runtime.temporal.workflows import DRIVES_PER_WORKFLOW

    fleet.worker()
    run = fleet.runtime.run(plan=plan(step("a", "gated", name="a")))

    def has_continued():
        fleet.runtime.resume(run.id)
        return (
            workflow_history(fleet, run.id)
            .events[0]
            .workflow_execution_started_event_attributes.continued_execution_run_id
        )

    until(has_continued, 5 * DRIVES_PER_WORKFLOW)
    fleet.runtime.approve(run.requests[0].id, by="ann")
    fleet.ended(run.id)


def test_a_stopped_worker_finishes_its_call_and_passes_the_run_on(fleet):
    fleet.worker()
    id, leaving = held_at_gate(fleet, "here")
    leaving.terminate()
    fleet.until(id, lambda run: run.state == "pending")
    Path("gate-a").unlink()
    assert leaving.wait(60) == 0
    successor = fleet.worker()
    fleet.ended(id)
    assert (ledger("did", "a"), ledger("did", "b"), ledger("looked", "a")) == ([leaving.pid], [successor.pid], [])


def test_the_service_hands_over_new_runs_and_those_that_it_had(fleet):
    with in_a_process() as site:
        before = site.admin.run(step("a", "gated", name="a"))
    worker = fleet.worker()
    with in_a_process("--temporal", TEMPORAL) as site:
        body, key = {"plan": plan(step("b", "gated", name="b"))}, {"idempotency-key": "k"}
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(lambda _: site.admin.ok("POST", "runs", body, headers=key), range(4)))
        for run in (before, site.admin.settled(replies[0])):
            site.admin.respond(run).raise_for_status()
            assert list(site.admin.events(run))[-1]["state"] == "succeeded"
    assert ledger("did", "a") == ledger("did", "b") == [worker.pid]


def test_the_release_example_is_planned_asked_about_and_amended_across_two_services(fleet, workdir):
    shutil.copytree(ROOT / "examples/release", workdir, dirs_exist_ok=True)
    save({"tools": ["tools.py"], "store": STORE, "temporal": TEMPORAL}, "planrail.yaml")
    fleet.worker()
    with in_a_process() as one, in_a_process() as other:
        run = one.admin.run(achieve=["deployed(api)"])
        other.admin.respond(run, "answer", answer="service").raise_for_status()
        run = one.admin.asked_anew(run)
        amended = cli("amend", run["id"], "--achieve", "deployed(web)", "--json").json
        assert amended["requests"][0]["arguments"]["service"] == "web"
        assert other.admin.respond(run).status_code == 409
        other.admin.respond(amended).raise_for_status()
        one.admin.settled(run, "succeeded")
    assert os.listdir("production") == ["web"]


def test_an_unreachable_temporal_gets_a_clear_error_and_nothing_is_submitted(fleet):
    from servers.cluster import free_port

    file, closed = save(plan(step("a", "here", name="a"))), f"127.0.0.1:{free_port()}"
    for words in (["run", "--plan", file], ["serve", "--port", "0"], ["worker"]):
        done = cli(*words, "--temporal", closed)
        assert (done.status, f"Cannot use Temporal at {closed}" in done.err) == (2, True), done.err
    done = cli("run", "--plan", file, "--temporal", TEMPORAL, env=os.environ | {"TEMPORAL_NAMESPACE": "missing"})
    assert (done.status, "missing is not found" in done.err, fleet.runtime.runs()) == (2, True, []), done.err
    with pytest.raises(InputError, match="cannot share a SQLite store"):
        BlockingRuntime(store="runs.db", temporal=TEMPORAL)


def test_tls_a_client_certificate_and_an_api_key_come_from_temporals_variables(fleet):
    from servers.gateway import gateway

    fleet.worker()
    words = ["run", "--plan", save(plan(step("a", "here", name="a"))), "--temporal"]
    with gateway(TEMPORAL) as (address, settings, headers):
        assert cli(*words, address).status == 2
        assert cli(*words, address, env=os.environ | settings | {"TEMPORAL_API_KEY": "the-key"}).status == 0
    assert ("authorization", "Bearer the-key") in headers


def test_a_handle_follows_a_run_that_workers_drive_and_deps_cannot_reach_them(fleet):
    document = plan(step("a", "here", name="a"))
    with pytest.raises(InputError) as refused:
        fleet.runtime.start(plan=document, deps=object())
    assert (refused.value.code, fleet.runtime.runs()) == ("deps_need_local_run", [])
    handle = fleet.runtime.start(plan=document, key="k")
    assert fleet.runtime.start(plan=document, key="k").id == handle.id
    worker = fleet.worker()
    assert [event.type for event in handle.events()][-3:] == ["step.started", "step.ended", "run.ended"]
    assert fleet.runtime.run(plan=document, key="k") == handle.result()
    assert (handle.result().state, ledger("began", "a")) == ("succeeded", [worker.pid])


def event_wait(id="w", timeout=600, **fields):
    return {"id": id, "wait": {"event": "ci", "timeout": timeout}, **fields}


def resting(fleet, id):
    return fleet.until(id, lambda run: run.state == "waiting_human")


def test_a_body_spans_queues_and_a_retry_does_only_what_is_left(fleet):
    near, far = fleet.worker(), fleet.worker("--queue", "far")
    body = [step("g", "gated", name="${item}"), step("t", "there", name="far-${item}", depends_on=["g"])]
    id = fleet.submit({"id": "each", "for_each": ["a", "b"], "steps": body, "output": ["${g}", "${t}"]})
    yes, no = resting(fleet, id).requests
    fleet.runtime.approve(yes.id, by="ann")
    fleet.runtime.reject(no.id, by="ann")
    fleet.ended(id, "failed")
    retry = cli("retry", id, "--json").json
    assert [it["step"] for it in retry["requests"]] == ["each[1]/g"]
    fleet.runtime.approve(retry["requests"][0]["id"], by="ann")
    assert fleet.ended(retry["id"]).steps["each"].result == [[near.pid, far.pid]] * 2
    assert fleet.runtime.rollback(retry["id"]).open_risks == []
    for what in ("did", "undid"):
        assert [ledger(what, name) for name in ("a", "b", "far-a", "far-b")] == [[near.pid]] * 2 + [[far.pid]] * 2


def test_a_retry_keeps_the_runs_own_policy_and_works_over_http(fleet):
    fleet.worker()
    policy = {"rules": [{"tool": "here", "effect": "require_approval"}]}
    with BlockingRuntime(load_tools(TOOLS), store=STORE, temporal=TEMPORAL, policy=policy) as runtime:
        run = runtime.run(plan=plan(step("a", "here", name="a"))).to_dict()
    with in_a_process("--temporal", TEMPORAL) as site:
        for retry in (lambda id: cli("retry", id, "--json").json, lambda id: site.admin.ok("POST", f"runs/{id}/retry")):
            site.admin.respond(run, "reject")
            run = site.admin.settled(retry(site.admin.settled(run, "failed")["id"]))
            assert (run["state"], ledger("did", "a")) == ("waiting_human", [])
        site.admin.respond(run)
    assert fleet.ended(run["id"]).id.endswith("r2")


def test_a_worker_asks_its_own_model(fleet, provider):
    provider.will_say("one", '{"n": 2}')
    fleet.worker("--model", MODEL)
    counted = {"id": "b", "ask": "Count ${a}", "returns": {"type": "object", "required": ["n"]}}
    run = fleet.ended(fleet.submit({"id": "a", "ask": "Say one"}, counted))
    assert (run.steps["b"].result, run.usage["model_calls"]) == ({"n": 2}, 2)


def test_an_event_sent_while_every_worker_is_down_reaches_its_run(fleet):
    first = fleet.worker()
    resting(fleet, id := fleet.submit(event_wait(), event_wait("next", depends_on=["w"])))
    first.terminate()
    first.wait(60)
    assert "resume" not in cli("signal", "ci", "--data", "1").out
    fleet.worker()
    fleet.until(id, lambda run: [it.step for it in run.requests] == ["next"])
    with in_a_process("--temporal", TEMPORAL) as site:
        assert site.admin.ok("POST", "events", {"name": "ci", "data": 2}) == {"waiting": 1}
    assert [it.result for it in fleet.ended(id).steps.values()] == [1, 2]


def test_workers_end_a_timer_and_time_a_wait_out_by_themselves(fleet):
    fleet.worker()
    timer = fleet.submit({"id": "s", "wait": {"seconds": 2.1}}, step("a", "here", name="a", depends_on=["s"]))
    alone = fleet.submit(event_wait(timeout=0.5))
    beside_a_timer = fleet.submit(event_wait(timeout=0.5), {"id": "s", "wait": {"seconds": 600}})
    assert "did not come within" in fleet.ended(alone, "failed").detail
    fleet.until(beside_a_timer, lambda run: run.steps["w"].state == "failed")
    fleet.ended(timer)


def test_an_event_or_a_cancellation_cuts_into_a_sleep(fleet):
    fleet.worker()
    id = fleet.submit(event_wait(), {"id": "s", "wait": {"seconds": 600}})
    fleet.until(id, lambda run: run.requests)
    assert fleet.runtime.signal("ci", 1) == [id]
    fleet.until(id, lambda run: run.steps["w"].state == "succeeded")
    assert fleet.runtime.cancel(id).reason == "cancelled"
