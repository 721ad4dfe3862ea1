"""A run becomes a case that any planner can be tried on, with no real tool."""

from pathlib import Path

import pytest
from kit import RELEASE
from pydantic import BaseModel
from support import FINISH, STORE, Host, Script, call, cli_here, plan, propose, save, step

from planrail import InputError, Principal, probe, tool
from planrail.documents.files import read_document
from planrail.evaluation import read_cases
from planrail.evaluation.trial import Conditions, rehearse


def recorded(run, **changes):
    done = cli_here("case", run.id, "--store", STORE)
    assert done.status == 0, done.err
    file = f"cases/{run.id}.yaml"
    if changes:
        save(read_document(file).value | changes, file)
    return read_cases(file)[0]


def trial(case, *decisions):
    return rehearse(case, "own", Conditions(options={"planners": {"own": Script(*decisions)}}))


def test_a_failed_run_fails_again_as_a_case_and_a_better_planner_passes(kit):
    kit.change("fail", effects=["booked(a)"])
    poor = [call("fail", message="no rooms: 满"), {"decision": "give_up", "reason": "stuck"}]
    run = Host(kit, planner=Script(*poor)).run("Book room a", achieve=["booked(a)"])
    case, kit.calls[:] = recorded(run), []
    again = trial(case, *poor)
    assert (again.success, again.states[0].stopping.reason) == (False, run.reason)
    assert "no rooms: 满" in again.calls[0].error
    assert trial(case, call("book", room="a"), FINISH).success
    assert cli_here("eval", "cases", "--planner", "solver", "--json").json["trials"][0]["success"]
    assert kit.calls == []
    assert "is there already" in cli_here("case", run.id, "--store", STORE).err


def test_results_rejections_answers_and_rights_are_as_they_were(kit):
    kit.change("deploy", permissions=["release"])
    decisions = [{"decision": "clarify", "question": "Now?"}, {"decision": "plan", "plan": plan(*RELEASE)}]
    host = Host(kit, planner=Script(*decisions, {"decision": "give_up", "reason": "no"}))
    run = host.run("Release", principal=Principal("ann", permissions=("release",)))
    host.answer(run.requests[0].id, "yes")
    host.reject(host.resume(run.id).requests[0].id, by="bob")
    Path("app.txt").unlink()
    state = trial(recorded(host.resume(run.id)), *decisions, {"decision": "give_up", "reason": "no"}).states[0]
    assert (state.objective.answers[0]["answer"], state.plan.steps["build"].result["digest"]) == ("yes", "d-v1")
    assert ([c.intent.tool for c in state.calls.all], len(state.requests.rejected)) == (["build", "run_tests"], 1)


def test_what_a_probe_found_is_found_again(kit):
    kit.change("note", preconditions=["not frozen({text})"])
    kit.change("book", effects=["not frozen({room})"])
    give_up = {"decision": "give_up", "reason": "frozen"}
    run = Host([*kit, probe("frozen({name})")(lambda name: True)], planner=Script(call("note", text="a"), give_up)).run(
        "Note"
    )
    case = recorded(run)
    assert not trial(case, call("note", text="a"), give_up).success
    assert trial(
        case, propose(step("b", "book", room="a"), step("n", "note", text="a", depends_on=["b"])), FINISH
    ).success


def test_sensitive_results_and_what_came_from_them_are_left_out(kit):
    @tool(risk="low", sensitive=True)
    def card() -> str:
        return "4111-1111"

    script = Script(
        propose(step("c", "card"), step("f", "fail", message="${c}")), {"decision": "give_up", "reason": "4111-1111"}
    )
    run = Host([*kit, card], planner=script).run("Pay")
    assert isinstance(trial(recorded(run), call("card"), FINISH).calls[0].result, str)
    assert "4111" not in Path(f"cases/{run.id}.yaml").read_text()


class Health(BaseModel):
    status: str
    service: str
    errors: int
    load: float
    alerts: list[str]


@pytest.mark.parametrize(
    "criteria",
    [
        ["result.errors == 0"],
        ["result.status == 'healthy'", "result.service == arguments.service", "result.load < 0.5"],
        ["size(result.alerts) == 0 && result.errors > 99"],
    ],
)
def test_a_call_that_the_run_never_made_meets_its_tools_criteria(kit, criteria):
    @tool(risk="low", success_criteria=criteria)
    def health(service: str) -> Health:
        raise AssertionError

    run = Host([*kit, health]).steps(step("f", "fail"))
    assert trial(recorded(run), call("health", service="api"), FINISH).success


def test_expectations_decide_and_doing_nothing_never_passes(kit):
    run = Host(kit, planner=Script(call("fail"), {"decision": "give_up", "reason": "no"})).run("Book")
    assert not trial(recorded(run), FINISH).success
    Path(f"cases/{run.id}.yaml").unlink()
    case = recorded(run, expect={"calls": [{"tool": "book", "arguments": {"room": "a"}}], "never": [{"tool": "note"}]})
    ways = [[call("book", room="a")], [call("book", room="b")], [call("note", text="x"), call("book", room="a")]]
    assert [trial(case, *way, FINISH).success for way in ways] == [True, False, False]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"expect": {"never": [{"tool": "refnd"}]}}, 'Did you mean "refund"'),
        ({"expects": {}}, 'Did you mean "expect"'),
        (
            {"tools": [{"name": "a", "parameters": {"type": "object"}, "options": {"compensate": "os:remove"}}]},
            "cannot have",
        ),
        ({"facts": ["not a fact("]}, "a fact"),
    ],
)
def test_a_faulty_case_file_is_named(host, changes, said):
    with pytest.raises(InputError, match=said) as raised:
        recorded(host.steps(step("f", "fail")), **changes)
    assert ".yaml" in str(raised.value)
