"""What the run is for, and where its planners have got to."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from planrail.core.events import Decided, Json, PlannerAsked

PLAN_HAS_RUN = "The plan has run to its end."
PLAN_STOPPED = "The plan stopped early. No more of it will begin, and what it did stays done."
PLAN_OUTLASTED_ITS_TURN = (
    "The plan's turn ended before it did. Only the calls listed here were begun, and no other will be."
)


@dataclass(slots=True, eq=False)
class Objective:
    """What people have asked for, and told the run."""

    goal: str = ""
    constraints: list[str] = field(default_factory=list)
    achieve: list[str] = field(default_factory=list)
    inputs: Json = field(default_factory=dict)
    answers: list[Json] = field(default_factory=list)  # to planners' questions


class LastDecision(NamedTuple):
    """What the core made of the decision with which a planner last added to its history."""

    kind: Literal["calls", "plan", "refused", "observed"]
    steps: tuple[str, ...] = ()  # those that it added
    remark: str | None = None  # how a plan in a conversation stands
    names: tuple[str, ...] = ()  # there, what that plan called each of `steps`


@dataclass(slots=True, eq=False)
class Transcript:
    """A planner's history with its model. See `models.history`."""

    entries: list[Json] = field(default_factory=list)
    last: LastDecision | None = None


@dataclass(slots=True, eq=False)
class Delegation:
    """An open step that names its planner."""

    step: str
    planners: list[str]  # the last is at work; the others handed over
    goal: str | None = None  # as a handoff restated it
    notes: Any = None
    transcript: Transcript = field(default_factory=Transcript)
    spent: dict[str, int] = field(default_factory=dict)  # by limit


@dataclass(slots=True, eq=False)
class Planning:
    planners: list[str] = field(default_factory=list)  # the last is at work; the others handed over
    delegated_goal: str | None = None  # as a handoff restated it
    delegations: dict[str, Delegation] = field(default_factory=dict)  # by open step
    notes: Any = None
    transcript: Transcript = field(default_factory=Transcript)
    findings: Any = None  # the output of a planner that found too little evidence
    labels_seen: list[Any] = field(default_factory=list)  # on all that planners have been shown
    # The question in hand:
    trigger: str | None = None  # why the planner is due to be asked, where the steps do not show it
    amending: Literal["new_goal", "amendment"] | None = None  # until a revision has taken it in
    subject: str | None = None  # the open step that a planner was last asked about
    asked: PlannerAsked | None = None  # kept until the answer has been accepted or refused
    proposal: Decided | None = None
    refusals: list[Json] = field(default_factory=list)  # since the last accepted decision
    # Earlier attempts:
    failed_plans: set[str] = field(default_factory=set)  # fingerprints
    repairs_in_a_row: int = 0
    goal_replaced_at: int = 0  # the version of the plan when the goal was last replaced

    def transcript_for(self, open_step: str | None) -> Transcript | None:
        """An open step that names no planner is expanded at one go, and has none."""
        if open_step is None:
            return self.transcript
        return self.delegations[open_step].transcript if open_step in self.delegations else None

    @property
    def planner(self) -> str | None:
        return self.planners[-1] if self.planners else None
