"""Each question that a run put to a planner, as its journal tells it: what the planner had, said and was told."""

from collections.abc import Sequence
from dataclasses import dataclass

from planrail.core import events as e
from planrail.core.chat.context import context_for_chat
from planrail.core.fold import iter_applied
from planrail.core.planner_api import PlannerContext
from planrail.core.planning.context import context_for
from planrail.core.state import RunState
from planrail.core.turn import TurnContext

_VERDICTS = (
    e.PlanAccepted, e.ProposalRefused, e.ProposalTaken, e.RunEnded, e.Stopping,
    e.ChatCallsAccepted, e.ChatPlanAccepted, e.ChatProbesAccepted, e.ChatTurnEnded,
)  # fmt: skip


@dataclass
class RecordedDecision:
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


def recorded_decisions(turns: Sequence[e.Turn]) -> list[RecordedDecision]:
    """Those that were answered."""
    state, answered = RunState(), list[RecordedDecision]()
    pending: RecordedDecision | None = None
    for number, turn, event in iter_applied(state, turns):
        if isinstance(event, e.PlannerAsked):
            own = state.planning.delegations.get(event.step or "")
            planner = own.planners[-1] if own else state.planning.planner or ""
            current = state.conversation.chat.open if state.conversation else None
            planner = current.started.planner if current else planner
            context = (context_for_chat if current else context_for)(TurnContext(state), event)
            pending = RecordedDecision(
                event, planner, context, len(state.calls.all), e.Decided(event.turn), seconds=turn.at
            )
        elif isinstance(event, e.Decided) and pending and state.planning.proposal is event:
            pending.decided, pending.answered_in, pending.seconds = event, number, turn.at - pending.seconds
            answered.append(pending)
        elif isinstance(event, _VERDICTS) and answered and answered[-1] is pending:
            pending.verdict, pending = event, None
    return answered


def answers_before_calls(turns: Sequence[e.Turn]) -> list[int]:
    """By call: how many of the planner's questions had been answered when it started."""
    state = RunState()
    return [
        len(state.objective.answers) for *_, event in iter_applied(state, turns) if isinstance(event, e.CallStarted)
    ]


def sensitive_tools(turns: Sequence[e.Turn]) -> set[str]:
    """At any time, since a run's tools can change while it waits."""
    setups = [
        event.setup or {} for turn in turns for event in turn.events if isinstance(event, e.Resumed | e.Configured)
    ]
    return {tool["name"] for setup in setups for tool in setup.get("tools", ()) if tool.get("sensitive")}
