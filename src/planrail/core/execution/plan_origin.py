"""The `Origin` of a call that a plan's step makes."""

from planrail import values
from planrail.checks.conflicts import conflict
from planrail.core.events import Prepared
from planrail.core.execution import argument_sources, plan_approvals, staleness, subplans
from planrail.core.execution.contention import position_of
from planrail.core.execution.gate_outcomes import Blocked, GateOutcome, OverBudget, Pending, Refused
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.limits import limit_on_call, remaining_model_budget
from planrail.core.queues import NOTHING_WATCHED, BusyResource, Watchlist
from planrail.core.turn import TurnContext
from planrail.plans.definitions import ASK
from planrail.policy.verdicts import Verdict, also_asking
from planrail.tools.resources import display

_TOKENS_OF_INSTRUCTIONS, _TOKENS_OF_A_REPLY = 200, 16_000


def tightened(turn: TurnContext, call: ResolvedCall, verdict: Verdict, prepared: Prepared | None) -> Verdict:
    if not call.spec.has_side_effects:
        return verdict
    if turn.state.resources.stale_results and (basis := argument_sources.outdated_basis(turn, call.task.root)):
        why = f'it was planned from a result of step "{basis}" that has since changed'
        return also_asking(verdict, why)
    if turn.config.policy.approve_plans and not verdict.approvers and not plan_approvals.was_shown(turn, call):
        return also_asking(verdict, "no approved plan showed it")
    return verdict


def refusal(turn: TurnContext, call: ResolvedCall) -> GateOutcome | None:
    state, task = turn.state, call.task
    if limit := limit_on_call(turn, call.spec.name, call.spec.cost):
        return OverBudget(limit)
    if state.planning.delegations and (spent := subplans.exhausted_budget(state, task.root, ["max_steps"])):
        return Refused("budget", spent.reason)
    if call.spec.name == ASK:
        return _without_room_to_ask(turn, call)
    if (call.reads or call.writes) and not task.attempts:
        return _write_conflict(turn, call)
    return None


def _without_room_to_ask(turn: TurnContext, call: ResolvedCall) -> GateOutcome | None:
    """Near the limit on tokens, asks go one at a time, since each is told all that is left."""
    if (meter := remaining_model_budget(turn)) is None:
        return None
    if meter.cost_left is not None and meter.cost_left <= 0:
        return OverBudget("max_cost")
    if meter.tokens_left is None:
        return None
    asks = [other.intent.arguments for other in turn.state.calls.running.values() if other.intent.tool == ASK]
    prompts = [
        len(values.dumps(arguments).encode()) // 4 + _TOKENS_OF_INSTRUCTIONS for arguments in (*asks, call.arguments)
    ]
    if asks and meter.tokens_left < sum(
        2 * (prompt + _TOKENS_OF_A_REPLY) for prompt in prompts
    ):  # each may be repaired
        return Blocked(BusyResource(ASK, "write", False))
    return OverBudget("max_tokens") if meter.tokens_left <= prompts[-1] else None


def _write_conflict(turn: TurnContext, call: ResolvedCall) -> Refused | None:
    """One that the check could not see, since it did not yet know the resources' names."""
    position = position_of(turn, call.task)
    for name in (*call.writes, *call.reads):
        is_write = name in call.writes
        for level, rival in turn.indexes.touches.rivals(turn.graph, position, call.spec, name, is_write):
            found = conflict(level.node, rival, display(name, turn.config.folder), is_write)
            return Refused("conflict", f"write conflict. {found.message} {found.hint}")
    return None


def rests_on(turn: TurnContext, call: ResolvedCall) -> Watchlist:
    if not turn.state.resources.readers:
        return NOTHING_WATCHED
    return staleness.to_watch(turn, call.task, call.needs)


def if_stale(turn: TurnContext, call: ResolvedCall, versions: dict[str, str]) -> GateOutcome | None:
    is_stale = staleness.redo_stale_work(turn, call.task, call.needs, versions)
    return Pending() if is_stale else None


def covering_approval(turn: TurnContext, call: ResolvedCall, verdict: Verdict) -> str | None:
    return plan_approvals.covering(turn, call, verdict)


def note(turn: TurnContext, call: ResolvedCall) -> str | None:
    return turn.node_of(call.task).step.description if turn.state.plan.steps[call.task.root].proposed else None


def sources(turn: TurnContext, call: ResolvedCall) -> dict[str, str]:
    return argument_sources.sources(turn, call.task, call.arguments)
