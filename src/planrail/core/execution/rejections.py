"""A rejection sticks to the call's content, and no `allow` rule covers what a planner writes to get round it."""

from planrail.core.call_equality import content_keys
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.state import Task
from planrail.core.turn import TurnContext
from planrail.tools.spec import ToolSpec


def rejection_of(turn: TurnContext, call: ResolvedCall) -> str | None:
    """Who rejected an equal call, and why."""
    state = turn.state
    if not state.requests.rejected_calls:
        return None
    definition = state.plan.definition_of(call.task)
    keys = [*content_keys(call.spec.name, definition, call.unedited, call.arguments)]
    if state.conversation:  # as edited, or as a submitted plan showed it: before the tool's own types saw it
        keys += content_keys(call.spec.name, definition, None, {**call.spec.defaults, **call.requested})
    return next(filter(None, map(state.requests.rejected_calls.get, keys)), None)


def why_ask_after_a_rejection(turn: TurnContext, spec: ToolSpec, task: Task | None) -> str | None:
    rejected_in = turn.state.requests.rejected_tools.get(spec.name)
    if rejected_in and task and task.version > rejected_in:
        return "it was planned after a person rejected another call of it"
    return None
