"""The `Origin` of a call that a plan's step makes."""

from planrail.checks.dependencies import conflict
from planrail.core.events import Prepared
from planrail.core.execution import argument_sources, plan_approvals, staleness, subplans
from planrail.core.execution.gate_outcomes import GateOutcome, OverBudget, Pending, Refused
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.limits import limit_on_call
from planrail.core.queues import NOTHING_WATCHED, Watchlist
from planrail.core.turn import TurnContext
from planrail.policy.verdicts import Verdict, also_asking
from planrail.tools.resources import display


def tightened(turn: TurnContext, call: ResolvedCall, verdict: Verdict, prepared: Prepared | None) -> Verdict:
    if not call.spec.has_side_effects:
        return verdict
    if turn.state.resources.stale_results and (basis := argument_sources.outdated_basis(turn, call.task.step)):
        why = f'it was planned from a result of step "{basis}" that has since changed'
        return also_asking(verdict, why)
    if turn.config.policy.approve_plans and not verdict.approvers and not plan_approvals.was_shown(turn, call):
        return also_asking(verdict, "no approved plan showed it")
    return verdict


def refusal(turn: TurnContext, call: ResolvedCall) -> GateOutcome | None:
    state, task = turn.state, call.task
    if limit := limit_on_call(turn, call.spec.name, call.spec.cost):
        return OverBudget(limit)
    if state.planning.delegations and (spent := subplans.exhausted_budget(state, task.step, ["max_steps"])):
        return Refused("budget", spent.reason)
    if (call.reads or call.writes) and not task.attempts:
        return _write_conflict(turn, call)
    return None


def _write_conflict(turn: TurnContext, call: ResolvedCall) -> Refused | None:
    """One that the check could not see, since it did not yet know the resources' names."""
    graph = turn.graph
    node = graph.nodes[call.task.step]
    for name in (*call.writes, *call.reads):
        is_write = name in call.writes
        if rivals := turn.indexes.touches.rivals(graph, node, call.spec, name, is_write):
            found = conflict(node, graph.order[rivals.bit_length() - 1], display(name, turn.config.folder), is_write)
            return Refused("conflict", f"write conflict. {found.message} {found.hint}")
    return None


def rests_on(turn: TurnContext, call: ResolvedCall) -> Watchlist:
    if not turn.state.resources.readers:
        return NOTHING_WATCHED
    return staleness.to_watch(turn, turn.graph.nodes[call.task.step], call.needs)


def if_stale(turn: TurnContext, call: ResolvedCall, versions: dict[str, str]) -> GateOutcome | None:
    is_stale = staleness.redo_stale_work(turn, turn.graph.nodes[call.task.step], call.needs, versions)
    return Pending() if is_stale else None


def covering_approval(turn: TurnContext, call: ResolvedCall, verdict: Verdict) -> str | None:
    return plan_approvals.covering(turn, call, verdict)


def note(turn: TurnContext, call: ResolvedCall) -> str | None:
    id = call.task.step
    return turn.graph.nodes[id].step.description if turn.state.plan.steps[id].proposed else None


def sources(turn: TurnContext, call: ResolvedCall) -> dict[str, str]:
    return argument_sources.sources(turn, call.task, call.arguments)
