"""The run as a whole, and its parts."""

from dataclasses import dataclass, field

from planrail.core.events import Json, RunEnded, RunStarted, Stopping
from planrail.core.state.call import CallLog, Undo
from planrail.core.state.conversation import Conversation
from planrail.core.state.facts import Facts
from planrail.core.state.planning import Delegation, Objective, Planning
from planrail.core.state.request import Requests
from planrail.core.state.resources import Resources
from planrail.core.state.task import PlanState
from planrail.core.state.transitions import RunPhase
from planrail.core.state.usage import LoopRecord, Usage


@dataclass(slots=True, eq=False)
class RunState:
    started: RunStarted = field(init=False)
    created: float = 0
    updated: float = 0
    phase: RunPhase = "pending"
    paused: bool = True  # no driver is advancing it
    cancelled: bool = False
    clock: float | None = None  # when its time was last counted; None while it waits for a person
    stopping: Stopping | None = None
    ended: RunEnded | None = None
    # Its tools, policy and budget, as drivers have recorded them:
    setup: Json = field(default_factory=dict)  # replaced, and never changed in place
    first_setup: Json = field(default_factory=dict)
    raised_limits: Json = field(default_factory=dict)  # by a person

    earlier_runs: list[str] = field(default_factory=list)  # that it has taken over, oldest first
    first_created: float = 0  # of those, or its own
    retried_as: str | None = None

    conversation: Conversation | None = None
    objective: Objective = field(default_factory=Objective)
    planning: Planning = field(default_factory=Planning)
    plan: PlanState = field(default_factory=PlanState)
    calls: CallLog = field(default_factory=CallLog)
    undo: Undo = field(default_factory=Undo)
    facts: Facts = field(default_factory=Facts)
    resources: Resources = field(default_factory=Resources)
    requests: Requests = field(default_factory=Requests)
    usage: Usage = field(default_factory=Usage)
    loops: LoopRecord = field(default_factory=LoopRecord)
    unlisted_transitions: list[str] = field(default_factory=list)  # see `transitions`

    @property
    def id(self) -> str:
        return self.started.run

    def is_own(self, run: str) -> bool:
        return run == self.id or run in self.earlier_runs

    @property
    def tenant(self) -> str:
        return str(self.started.principal["tenant"])

    @property
    def watch_only(self) -> bool:
        return bool(self.setup.get("policy", {}).get("watch_only"))

    @property
    def is_unfinished(self) -> bool:
        """Whether a driver has something to do, with no word from a person. For a turn, see `chat.progress`."""
        if self.conversation:
            return False
        if self.ended:
            return bool(self.calls.running or (self.undo.queue and not self.requests.open))
        return self.phase != "waiting_human"

    def delegations_over(self, id: str | None) -> list[Delegation]:
        delegations = self.planning.delegations
        return [delegations[whole] for whole in self.plan.enclosing(id) if whole in delegations]

    def charge(self, id: str | None, limit: str, amount: int) -> None:
        """Counts it against the budget of each open step that this step of the plan is part of."""
        for delegation in self.delegations_over(id):
            delegation.spent[limit] = delegation.spent.get(limit, 0) + amount
