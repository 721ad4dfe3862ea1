"""An open step that names a planner is a run within the run: that planner has its own notes, tools and budget there."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from planrail.checks.report import Diagnostic
from planrail.core.execution.rule_inputs import rule_variables
from planrail.core.state import ENDED, RunState
from planrail.core.turn import TurnContext
from planrail.plans.document import Step, all_steps
from planrail.policy.verdicts import as_enforced, judge
from planrail.text import suggest


class Remaining(NamedTuple):
    step: str
    amount: float


class Exhausted(NamedTuple):
    """An open step whose own budget leaves no room."""

    step: str
    reason: str


def owner(state: RunState, id: str) -> str | None:
    """The open step whose planner answers for this step's failure. None: the run's own planner does."""
    found = None
    for whole in reversed(state.plan.enclosing(id)[1:]):
        if whole not in state.plan.steps or state.plan.steps[whole].state in ENDED:
            break
        found = whole if whole in state.planning.delegations else found
    return found


def usable_tools(turn: TurnContext, open_step: str | None) -> list[str]:
    """Each worker on the way to this planner narrows what it may call, and none widens it."""
    state = turn.state
    planners = [
        *state.planning.planners,
        *(name for part in state.delegations_over(open_step) for name in part.planners),
    ]
    limits = [turn.config.workers[name] for name in planners if name in turn.config.workers]
    return [
        tool for tool in turn.config.specs if all(any(fnmatchcase(tool, each) for each in limit) for limit in limits)
    ]


def hidden_tools(turn: TurnContext, open_step: str | None) -> dict[str, str]:
    """Denied now, whatever the arguments, each with why. A rule that reads a result not yet there hides nothing."""
    config, known = turn.config, rule_variables(turn)
    verdicts = {
        name: as_enforced(config.policy, judge(config.policy, config.specs[name], config.principal, known))
        for name in usable_tools(turn, open_step)
    }
    return {name: verdict.reason for name, verdict in verdicts.items() if verdict.denied and not verdict.faulty}


def forbidden_tools(turn: TurnContext, steps: Iterable[Step], open_step: str | None) -> Iterator[Diagnostic]:
    usable = usable_tools(turn, open_step) if turn.config.workers else turn.config.specs
    for step in steps:
        for tool in (inner.tool for inner in all_steps([step])):
            if tool in turn.config.specs and tool not in usable:
                message = f'This planner may not use "{tool}".'
                yield Diagnostic("unknown_tool", message, suggest("", usable, "Or give up."), step.id)
        if step.planner and step.planner not in turn.config.planners:
            hint = suggest(step.planner, turn.config.planners)
            yield Diagnostic("unknown_planner", f'There is no planner "{step.planner}".', hint, step.id)


def remaining_budget(state: RunState, open_step: str | None, limit: str) -> Remaining | None:
    """The least that any enclosing step's own budget has left of a limit."""
    found = []
    for part in state.delegations_over(open_step):
        if (allowed := state.plan.definitions[part.step].get("budget", {}).get(limit)) is not None:
            found.append(Remaining(part.step, allowed - part.spent.get(limit, 0)))
    return min(found, key=lambda remaining: remaining.amount, default=None)


def exhausted_budget(state: RunState, id: str | None, limits: Iterable[str]) -> Exhausted | None:
    for limit in limits:
        if (left := remaining_budget(state, id, limit)) and left.amount <= 0:
            allowed = state.plan.definitions[left.step]["budget"][limit]
            return Exhausted(left.step, f'the {limit} ({allowed}) of step "{left.step}" is used up')
    return None
