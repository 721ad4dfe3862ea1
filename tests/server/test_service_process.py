"""`planrail serve` as a process: starting, being killed and being stopped."""

import socket
from pathlib import Path

import pytest
from hosting import in_a_process, other_server
from support import STORE, cli, plan, step, until

TOOLS = """
import os
import time
from pathlib import Path

from planrail import tool


def write(line):
    with open("effects", "a") as file:
        file.write(line + "\\n")


@tool(risk="medium")
def slow(name: str) -> None:
    write(name)
    while not Path("go").exists():
        time.sleep(0.01)


@tool(risk="high")
def pay(name: str) -> None:
    write(name)


@tool(risk="low")
def ready() -> bool:
    return Path("go").exists()


@tool(risk="low")
def inherited() -> bool:
    return "PLANRAIL_TOKEN" in os.environ
"""


@pytest.fixture(autouse=True)
def project():
    Path("tools.py").write_text(TOOLS)
    Path("planrail.yaml").write_text("tools: [tools.py]\nserver: {limits: {requests_per_second: 100000}}")
    Path("effects").touch()


def effects():
    return Path("effects").read_text().split()


def test_after_kill_9_timers_go_on_approvals_stand_and_no_effect_is_repeated():
    polling = step("r", "ready", poll={"every": 0.05, "for": 600}, success_criteria=["result"])
    with in_a_process() as site:
        waiting = site.admin.run(step("p", "pay", name="paid"))
        started = [site.admin.ok("POST", "runs", {"plan": plan(it)}) for it in (polling, step("s", "slow", name="cut"))]
        until(effects)
        site.process.kill()
    Path("go").touch()
    with in_a_process() as site:
        site.admin.settled(started[0], "succeeded")
        assert site.admin.settled(started[1])["requests"][0]["kind"] == "unknown_outcome"
        site.admin.respond(waiting).raise_for_status()
        site.admin.settled(waiting, "succeeded")
    assert effects() == ["cut", "paid"]


def test_sigterm_lets_a_call_finish_starts_nothing_new_and_ends_streams():
    steps = [step("a", "slow", name="a"), step("b", "slow", name="b", depends_on=["a"])]
    with in_a_process() as site:
        run = site.admin.ok("POST", "runs", {"plan": plan(*steps)})
        events = site.admin.events(run)
        next(events)
        until(effects)
        site.process.terminate()
        list(events)
        Path("go").touch()
        assert site.process.wait(30) == 0
    assert (effects(), cli("status", run["id"], "--store", STORE, "--json").json["steps"]["a"]["state"]) == (
        ["a"],
        "succeeded",
    )
    with in_a_process() as site:
        site.admin.settled(run, "succeeded")
    assert effects() == ["a", "b"]


def test_a_run_that_a_command_started_is_approved_and_finished_by_the_service():
    Path("plan.yaml").write_text("steps: [{id: p, tool: pay, arguments: {name: paid}}, {id: i, tool: inherited}]")
    run = cli("run", "--plan", "plan.yaml", "--store", STORE, "--json").json
    with in_a_process() as site:
        site.admin.respond(run).raise_for_status()
        site.admin.settled(run, "succeeded")
        assert site.admin.run(step("i", "inherited"))["steps"]["i"]["result"] is False
    assert effects() == ["paid"]


def test_spans_go_to_the_collector_that_the_environment_names():
    with other_server(lambda _: (200, b"")) as collector:
        with in_a_process(OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, NO_PROXY="127.0.0.1") as site:
            site.admin.run(step("r", "ready"))
        assert {it.path for it in collector.received} == {"/v1/traces"}
        assert b"execute_tool ready" in b"".join(it.body for it in collector.received)


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ("{limit: {}}", 'Did you mean "limits"?'),
        ("{webhooks: {a: {url: 'http://127.0.0.1:1/', secret_env: NOT_SET}}}", "NOT_SET, which is not set"),
        ("{jwt: {issuer: a, audience: b, jwks_url: 'http://id.example/keys'}}", "https://"),
    ],
)
def test_a_fault_in_the_settings_stops_it_at_the_start(server, words):
    Path("planrail.yaml").write_text(f"tools: [tools.py]\nserver: {server}")
    done = cli("serve", "--port", "0")
    assert done.status == 2 and words in done.err


def test_a_port_in_use_is_explained():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("serve", "--port", str(taken.getsockname()[1]))
    assert done.status == 2 and "already in use" in done.err
