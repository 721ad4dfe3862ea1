"""Each question that a run put to a planner, as its journal tells it: what the planner had, said and was told."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from planrail.core import events as e
from planrail.core.fold import APPLY, begin_turn
from planrail.core.planner_api import PlannerContext
from planrail.core.planning.context import context_for
from planrail.core.state import RunState
from planrail.core.turn import Work

_VERDICTS = (e.PlanAccepted, e.ProposalRefused, e.ProposalTaken, e.RunEnded, e.Stopping)


@dataclass
class Question:
    asked: e.PlannerAsked
    planner: str
    context: PlannerContext
    calls_before: int  # how many calls had started
    decided: e.Decided
    answered_in: int = 0  # the number of the turn that holds the answer
    seconds: float = 0
    verdict: e.Event | None = None  # the first thing that the core concluded from it

    @property
    def number(self) -> int:
        return self.asked.turn


def questions(turns: Sequence[e.Turn]) -> list[Question]:
    """Those that were answered."""
    state, answered = RunState(), list[Question]()
    pending: Question | None = None
    for number, at, event in _applied(turns, state):
        if isinstance(event, e.PlannerAsked):
            own = state.delegations.get(event.step or "")
            planner = own.planners[-1] if own else state.planner or ""
            context = context_for(Work(state), event)
            pending = Question(event, planner, context, len(state.calls), e.Decided(event.turn), seconds=at)
        elif isinstance(event, e.Decided) and pending and state.proposal is event:
            pending.decided, pending.answered_in, pending.seconds = event, number, at - pending.seconds
            answered.append(pending)
        elif isinstance(event, _VERDICTS) and answered and answered[-1] is pending:
            pending.verdict, pending = event, None
    return answered


def answers_before_calls(turns: Sequence[e.Turn]) -> list[int]:
    """By call: how many of the planner's questions had been answered when it started."""
    state = RunState()
    return [len(state.answers) for *_, event in _applied(turns, state) if isinstance(event, e.CallStarted)]


def sensitive_tools(turns: Sequence[e.Turn]) -> set[str]:
    """At any time, since a run's tools can change while it waits."""
    setups = [event.setup or {} for turn in turns for event in turn.events if isinstance(event, e.Resumed)]
    return {tool["name"] for setup in setups for tool in setup.get("tools", ()) if tool.get("sensitive")}


def _applied(turns: Sequence[e.Turn], state: RunState) -> Iterator[tuple[int, float, e.Event]]:
    """Each event, with its turn's number and time, just after it has been applied to the state."""
    for number, turn in enumerate(turns):
        begin_turn(state, turn.at, turn.events[0])
        for event in turn.events:
            APPLY[type(event)](state, event)
            yield number, turn.at, event
