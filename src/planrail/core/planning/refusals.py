"""Refuses a proposal, and stops a run whose planner cannot do better."""

from collections.abc import Iterable

from planrail.checks.report import Diagnostic
from planrail.core.events import ProposalRefused
from planrail.core.execution import completion
from planrail.core.limits import on_limit_reached, stop
from planrail.core.planner_api import without_remarks
from planrail.core.turn import TurnContext


def refuse(turn: TurnContext, diagnostics: Iterable[Diagnostic]) -> None:
    state, budget, found = turn.state, turn.config.budget, list(diagnostics)
    errors = [diagnostic for diagnostic in found if diagnostic.severity == "error"]
    limit = str(errors[0].path[1]) if all(error.code == "over_budget" for error in errors) else None
    if limit and budget.on_exhausted == "ask":  # the proposal stays, to be checked against the new limit
        on_limit_reached(turn, limit, errors[0].message)
        return
    asked = state.planning.asked
    turn.emit(ProposalRefused([diagnostic.to_dict() for diagnostic in found]))
    *earlier, last = (without_remarks(refusal["decision"]) for refusal in state.planning.refusals)
    if denial := next((error for error in errors if error.code == "permission_denied"), None):
        stop(turn, "denied", denial.message, "cleanup")
    elif limit and (asked is None or state.usage.by_limit()[limit] >= getattr(budget, limit)):
        stop(turn, "budget_exhausted", errors[0].message, "halt")
    elif asked is None:
        stop(turn, "invalid_plan", "The plan did not pass the check.", "halt")
    elif last in earlier:
        stop_repeating(turn, f"The planner repeated a refused proposal. {errors[0].message}", asked.step)


def stop_repeating(turn: TurnContext, detail: str, open_step: str | None) -> None:
    """A planner that is stuck on one step fails that step, so that the one above can try another way."""
    if open_step in turn.state.planning.delegations:
        completion.give_up(turn, detail, open_step)
    else:
        stop(turn, "loop_detected", detail, "cleanup")
