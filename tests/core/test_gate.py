"""The gate needs a resolved call and its origin, and no graph."""

from types import SimpleNamespace

from planrail.core import events as e
from planrail.core.call_equality import call_digest
from planrail.core.commands import StartCall
from planrail.core.execution import gate
from planrail.core.execution.gate_outcomes import Denied, Pending, Started
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.fold import fold
from planrail.core.queues import Watchlist
from planrail.core.turn import TurnContext

AN_OUTSIDE_AGENT = SimpleNamespace(
    tightened=lambda turn, call, verdict, prepared: verdict,
    refusal=lambda turn, call: None,
    rests_on=lambda turn, call: Watchlist(),
    covering_approval=lambda turn, call, verdict: None,
    note=lambda turn, call: None,
    sources=lambda turn, call: dict.fromkeys(call.arguments, "the agent"),
)


def refund(kit, amount):
    rule = {"tool": "refund", "effect": "deny", "when": "arguments.amount > 100"}
    opening = [
        e.RunStarted("r", "", {"name": "agent", "tenant": "default"}),
        e.Resumed({"tools": [kit.by_name["refund"].spec.to_dict()], "policy": {"rules": [rule]}}),
        e.PlanAccepted(1, {}, [{"id": "call", "tool": "refund"}]),
    ]
    turn, arguments = TurnContext(fold([e.Turn(0, opening)])), {"amount": amount}
    call = ResolvedCall(
        turn.state.plan.tasks["call"],
        turn.config.specs["refund"],
        **dict.fromkeys(["unedited", "requested", "arguments"], arguments),
        **{name: [] for name in ("labels", "reads", "writes", "needs")},
        digest=call_digest("refund", "1", arguments),
        once=None,
    )
    return turn, call


def test_a_call_with_no_graph_is_denied_by_the_policy(kit):
    turn, call = refund(kit, 500)
    assert (type(gate.check(turn, call, AN_OUTSIDE_AGENT)), turn.events) == (Denied, [])


def test_a_call_with_no_graph_waits_for_its_approval_and_then_starts(kit):
    turn, call = refund(kit, 5)
    assert gate.check(turn, call, AN_OUTSIDE_AGENT) == Pending()
    (request,) = turn.events
    assert (request.arguments, request.sources) == ({"amount": 5}, {"amount": "the agent"})
    turn.emit(e.Answered(request.id, "approve", "ann", 0))
    outcome = gate.check(turn, call, AN_OUTSIDE_AGENT)
    assert (type(outcome), outcome.call.intent.approval, turn.commands[0].call) == (Started, request.id, outcome.call)
    assert ([type(command) for command in turn.commands], "graph" in vars(turn)) == ([StartCall], False)
