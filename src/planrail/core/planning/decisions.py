"""What each kind of decision, by a planner or in the caller's own plan, brings about."""

from collections.abc import Callable

from pydantic import ValidationError

from planrail.checks.plan import parse_facts
from planrail.checks.report import Diagnostic
from planrail.core.events import Decided, ProposalTaken
from planrail.core.execution import completion, probes, subplans
from planrail.core.limits import on_limit_reached, stop
from planrail.core.planner_api import Decision
from planrail.core.planning.proposed_plans import consider_plan
from planrail.core.planning.refusals import refuse
from planrail.core.turn import TurnContext
from planrail.documents.shapes import faults
from planrail.errors import InputError
from planrail.text import suggest


def consider(turn: TurnContext, proposal: Decided) -> None:
    """May leave the proposal pending, to be considered again when a probe, a call or a person has answered."""
    if proposal.error:
        _planner_failed(turn, proposal.error, is_transient=proposal.passing)
    elif proposal.exhausted:
        _planner_ran_out(turn, proposal.exhausted)
    elif proposal.usage and (limit := overspent_limit(turn)):
        on_limit_reached(turn, limit)
    else:
        try:
            decision = Decision.model_validate(proposal.decision)
        except ValidationError as error:
            refuse(turn, [Diagnostic("bad_decision", fault.message, fault.hint) for fault in faults(error)])
            return
        asked = turn.state.planning.asked
        _BY_KIND[decision.decision](turn, decision, asked.step if asked else None)


def _planner_failed(turn: TurnContext, error: str, *, is_transient: bool) -> None:
    if is_transient and turn.state.usage.steps:  # work has been done, so keep the run alive
        turn.emit(ProposalTaken())
        message = f"{error} Approve to ask the planner again, or reject to stop."
        turn.open_request("model", message, details={"detail": error})
    else:
        stop(turn, "planner_error", error, "cleanup")


def _planner_ran_out(turn: TurnContext, limit: str) -> None:
    state, max_tokens = turn.state, turn.config.budget.max_tokens
    own = subplans.remaining_budget(state, state.planning.subject, limit)
    if own and (max_tokens is None or own.amount < max_tokens - state.usage.tokens):
        completion.give_up(turn, f'the max_tokens of step "{own.step}" leaves too little room', own.step)
    else:
        turn.emit(ProposalTaken())
        on_limit_reached(turn, limit)


def overspent_limit(turn: TurnContext) -> str | None:
    spent = turn.state.usage.by_limit()
    for limit in ("max_tokens", "max_planning_tokens", "max_cost"):
        if (allowed := getattr(turn.config.budget, limit)) is not None and spent[limit] > allowed:
            return limit
    return None


def _reason(decision: Decision) -> str | None:
    return decision.reason or decision.reason_summary


def _finish(turn: TurnContext, decision: Decision, expanding: str | None) -> None:
    if expanding and decision.status == "completed":
        if failure := completion.failure(turn, expanding):
            refuse(turn, [Diagnostic("step_failed", failure, "Repair or replace the step.")])
        else:
            consider_plan(turn, decision, expanding)
    elif expanding in turn.state.planning.delegations:
        completion.give_up(turn, _reason(decision) or "The planner found too little evidence", expanding)
    elif problems := completion.finish(turn, decision):
        refuse(turn, problems)


def _give_up(turn: TurnContext, decision: Decision, expanding: str | None) -> None:
    completion.give_up(turn, _reason(decision), expanding)


def _unreadable(turn: TurnContext, decision: Decision, expanding: str | None) -> None:
    message = _reason(decision) or "The reply is not a decision."
    refuse(turn, [Diagnostic("bad_reply", message, "Answer again, in full.")])


def _observe(turn: TurnContext, decision: Decision, expanding: str | None) -> None:
    try:
        facts = parse_facts(decision.facts)
    except InputError as error:
        refuse(turn, [Diagnostic("bad_decision", error.message, error.hint)])
        return
    if probes.are_fresh(turn, facts):
        turn.emit(ProposalTaken(observed=True))


def _hand_off(turn: TurnContext, decision: Decision, expanding: str | None) -> None:
    if decision.to in turn.config.planners:
        turn.emit(ProposalTaken(planner=decision.to, goal=decision.goal))
    else:
        hint = suggest(decision.to or "", turn.config.planners)
        refuse(turn, [Diagnostic("unknown_planner", f'There is no planner "{decision.to}".', hint)])


def _clarify(turn: TurnContext, decision: Decision, expanding: str | None) -> None:
    state = turn.state
    turn.emit(ProposalTaken())
    # An answer may add an input, and never change one that steps have used.
    name = decision.input if decision.input not in state.objective.inputs or not state.plan.version else None
    details = {key: value for key, value in (("input", name), ("schema", decision.answer_schema)) if value}
    turn.open_request("question", decision.question or "", details=details or None)


def _request_human(turn: TurnContext, decision: Decision, expanding: str | None) -> None:
    turn.emit(ProposalTaken())
    turn.open_request("planner", _reason(decision) or decision.question or "The planner asks for a person's review.")


# Each also takes the open step that the planner was asked about.
_BY_KIND: dict[str, Callable[[TurnContext, Decision, str | None], None]] = {
    "plan": consider_plan,
    "patch": consider_plan,
    "tool_call": consider_plan,
    "finish": _finish,
    "give_up": _give_up,
    "unreadable": _unreadable,
    "observe": _observe,
    "handoff": _hand_off,
    "clarify": _clarify,
    "request_human": _request_human,
}
