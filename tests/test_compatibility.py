"""What has been released keeps working: the public surface, and every journal format."""

import shutil

import pytest
from journals import write
from support import POSTGRES, ROOT, STORE, Host, cli_here
from surface import SNAPSHOT, broken_promises, surface

from planrail import BlockingRuntime
from planrail.journal.copy import copy_store
from planrail.journal.db.upgrade import current_format
from planrail.testing import ScriptedModel


def test_the_public_surface_is_as_promised():
    promised, now = set(SNAPSHOT.read_text(encoding="utf-8").splitlines()), set(surface())
    assert broken_promises(promised, now) == [], "Programs or stores rely on these."
    assert sorted(now - promised) == [], "Make these private, or promise to keep them: python tests/surface.py"


@pytest.mark.parametrize(
    ("now", "is_kept"),
    [
        ("f(a, b=1, *, c=None, d=…)", True),
        ("f(a, b=1, z=2, *, c=None)", True),
        ("f(a, b=1, *, c=None, d)", False),
        ("f(a, z=2, b=1, *, c=None)", False),
        ("f(a, b=2, *, c=None)", False),
        ("f(a, *, b=1, c=None)", False),
        ("f(a, b=1)", False),
        ("g(a, b=1, *, c=None)", False),
    ],
)
def test_a_signature_may_only_gain_optional_parameters(now, is_kept):
    assert (broken_promises({"f(a, b=1, *, c=None)"}, {now}) == []) == is_kept


@pytest.mark.any_store
@pytest.mark.parametrize("number", range(1, current_format() + 1))
def test_a_released_journal_opens_and_its_runs_go_on(number):
    shutil.copytree(ROOT / f"tests/journals/format-{number}", ".", dirs_exist_ok=True)
    if POSTGRES:
        copy_store("runs.db", STORE)
    host, write.calls[:] = Host(write.TOOLS), []
    crashed, waiting, finished = (host.get(run.id) for run in host.runs())
    assert [run.state for run in (finished, waiting, crashed)] == ["succeeded", "waiting_human", "executing"]
    assert [step.result for step in finished.steps.values()] == [
        {"passed": True, "log": "全部通过 " * 200},
        "https://api.example",
    ]
    for words in (
        ["replay", finished.id],
        ["log", crashed.id],
        ["bundle", "show", "v1"],
        ["rollout", "status"],
        ["rollout", "report", "v2"],
    ):
        assert cli_here(*words, "--store", STORE).status == 0
    assert "ann" in cli_here("token", "list", "--store", STORE).out
    assert [memory.run for memory in host.memories()] == [finished.id]

    assert Host(store="archive.db").get(finished.id) == finished
    assert cli_here("eval", "case.yaml", "--json").json["trials"][0]["success"]

    assert host.approved(waiting).output == "https://web.example"

    (request,) = host.resume(crashed.id).requests
    assert request.kind == "unknown_outcome"
    host.resolve(request.id, happened=True)
    assert host.resume(crashed.id).state == "succeeded"

    again = host.run(achieve=["deployed(api)"])
    assert (again.bundle, again.output) == ("v1", "https://api.example")
    assert write.calls == ["deploy web", "test api"]


@pytest.mark.any_store
@pytest.mark.parametrize("number", range(2, current_format() + 1))
def test_stored_conversations_go_on(number):
    shutil.copy(ROOT / f"tests/journals/format-{number}/chats.db", "runs.db")
    if POSTGRES:
        copy_store("runs.db", STORE)
    write.calls[:] = []
    with BlockingRuntime(write.TOOLS, store=STORE, policy=write.POLICY, model=ScriptedModel("It is live.")) as runtime:
        chat, calls = runtime.conversation("chat"), runtime.conversation("calls")
        first, second = chat.turns()
        assert (first.reply, second.state) == ("通过", "waiting_human")
        runtime.approve(second.requests[0].id, by="ann")
        assert chat.resume().reply == "It is live."

        runtime.approve(runtime.get(calls.run).requests[0].id, by="ann")
        assert calls.call("deploy", {"service": "web"}, key="deploy").result == "https://web.example"
    assert write.calls == ["deploy api", "deploy web"]
    assert cli_here("replay", chat.run, "--store", STORE).status == 0


@pytest.mark.any_store
@pytest.mark.parametrize("number", range(2, current_format() + 1))
def test_stored_bodies_and_compiled_loops_go_on_from_half_way(number):
    shutil.copy(ROOT / f"tests/journals/format-{number}/jobs.db", "runs.db")
    if POSTGRES:
        copy_store("runs.db", STORE)
    write.calls[:] = []
    with BlockingRuntime(write.TOOLS, store=STORE, policy=write.POLICY) as runtime:
        compiled, graph = (runtime.get(run.id) for run in runtime.runs())
        bodies = [[step.state for step in item.steps.values()] for item in graph.steps["each"].items]
        assert bodies == [["succeeded", "succeeded"], ["succeeded", "waiting_human"]]
        runtime.signal("smoke", "green")
        for run in (graph, compiled):
            runtime.approve(run.requests[0].id, by="bo")
        assert runtime.resume(graph.id).output == [["https://api.example", "https://web.example"], "green"]
        assert runtime.resume(compiled.id).output == ["https://db.example", "https://cache.example"]
        assert all(runtime.replay(run.id)["identical"] for run in (graph, compiled))
    assert write.calls == ["deploy web", "deploy cache"]
