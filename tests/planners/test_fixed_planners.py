"""State machines and policies, which need no model."""

import pytest
from support import Host, save

from planrail import InputError, tool


def polling(visits, **changes):
    states = {
        "look": {
            "tool": "count",
            "next": [{"to": "act", "when": "result >= 3"}, {"to": "look"}],
            "max_visits": visits,
        },
        "act": {"tool": "refund", "arguments": {"amount": "${look}"}, "next": "finish"},
    }
    for name, change in changes.items():
        states[name] = {**states.get(name, {}), **change}
    return {"start": "look", "states": states, "output": "${act}"}


@pytest.fixture
def machine(kit):
    looks = iter(range(1, 100))
    kit.add(tool(risk="low", name="count")(lambda: next(looks)))
    return lambda given: Host(kit, planner="m", planners={"m": {"machine": given}})


def test_a_machine_loops_until_its_condition_holds_and_refers_to_the_latest_visit(machine):
    host = machine(save(polling(5)))
    assert host.approved(host.run("Go")).output == 3


def test_a_loop_ends_at_its_bound(machine):
    run = machine(polling(2)).run("Go")
    assert (run.state, len(run.steps), '"look" has had its 2 visits' in run.detail) == ("failed", 2, True)


def test_a_failure_takes_its_own_transition(machine):
    mend = {"tool": "count", "next": "finish"}
    given = {"start": "try", "states": {"try": {"tool": "fail", "next": "finish", "on_failure": "mend"}, "mend": mend}}
    assert machine(given).run("Go").state == "succeeded"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (polling(None), "loop with no bound"),
        (polling(2, look={"on_limit": "look"}), "loop with no bound"),
        (polling(2, act={"next": "finnish"}), 'Did you mean "finish"'),
        (polling(2, act={"next": "look"}), "no way from"),
        (polling(2, act={"next": [{"to": "finish", "when": "true"}]}), "no way out"),
        (polling(2, act={"next": [{"to": "finish", "when": "1 +"}, {"to": "fail"}]}), "cannot be used"),
        (polling(2, act={"arguments": {"amount": "${lok}"}}), "names no state"),
        (polling(2, act={"next": [{"to": "finish", "when": "steps.lok > 1"}, {"to": "fail"}]}), "names no state"),
        (polling(2, island={"tool": "count", "next": "finish"}), "Nothing leads to"),
    ],
)
def test_a_machine_that_may_not_end_is_refused_before_any_run(machine, given, expected):
    with pytest.raises(InputError, match=expected):
        machine(given).run("Go")


def test_a_late_state_with_a_wrong_call_stops_the_run_before_its_first(machine):
    run = machine(polling(5, act={"tool": "refnd"})).run("Go")
    assert (run.steps, 'Did you mean "refund"' in run.detail) == ({}, True)


def test_a_missing_input_stops_a_machine_before_its_first_call(machine):
    run = machine(polling(5, act={"arguments": {"amount": "${inputs.sum}"}})).run("Go")
    assert (run.steps, "--input sum=" in run.detail) == ({}, True)


def test_a_call_that_code_repeats_is_really_made_again(machine, kit):
    order = {"a": ("off", "b"), "b": ("on", "c"), "c": ("off", "finish")}
    states = {name: {"tool": "note", "arguments": {"text": text}, "next": to} for name, (text, to) in order.items()}
    machine({"start": "a", "states": states}).run("Go")
    Host(
        kit, planner="p", planners={"p": {"policy": lambda c: ["note", {"text": 1}] if len(c.steps) < 2 else None}}
    ).run("Go")
    assert kit.of("note") == ["off", "on", "off", 1, 1]


def test_a_policy_may_be_async_and_its_arguments_are_literal(kit):
    async def choose(context):
        return None if context.steps else ("echo", {"value": "${x}"})

    assert Host(kit, planner="p", planners={"p": {"policy": choose}}).run("Go").output == "${x}"


def test_a_policy_that_never_ends_is_stopped(kit):
    run = Host(kit, planner="p", planners={"p": {"policy": lambda _: ("echo", {})}}).run("Go")
    assert run.reason == "loop_detected"
