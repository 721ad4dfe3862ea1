"""A wall clock that is set back stretches no pause. The core is driven by hand, so nothing here waits."""

import pytest
from support import plan, step

from planrail import tool
from planrail.core import events as e
from planrail.core.commands import StartCall
from planrail.core.machine import StateMachine

NOW, HOUR = 1_000_000.0, 3600


def started(only_step):
    machine, spec = StateMachine(), tool(lambda: 1, name="look", risk="low", retries=1).spec
    who = {"name": "ann", "roles": [], "permissions": [], "tenant": "default"}
    machine.handle([e.RunStarted("run", "", who, plan(only_step)), e.Resumed({"tools": [spec.to_dict()]})], NOW)
    return machine


@pytest.mark.parametrize("waking", [e.Woke(), e.Resumed()], ids=["the same driver", "a new one"])
def test_a_retry_is_no_further_off_than_it_was(waking):
    machine = started(step("a", "look"))
    machine.handle([e.CallEnded(0, "retryable", error="busy", retry_after=2)], NOW)
    machine.handle([waking], NOW - HOUR)
    assert machine.wake_at == NOW - HOUR + 2
    assert [type(command) for command in machine.handle([e.Woke()], machine.wake_at)[1]] == [StartCall]


def test_a_poll_ends_when_its_time_is_up():
    machine = started(step("a", "look", poll={"every": 1, "for": 3}, success_criteria=["result == 2"]))
    now = NOW - HOUR
    while not machine.state.ended:
        machine.handle([e.CallEnded(len(machine.state.calls.all) - 1, "returned", 1)], now)
        if machine.wake_at:
            machine.handle([e.Woke()], now := machine.wake_at)
    assert (now, len(machine.state.calls.all)) == (NOW - HOUR + 3, 4)
