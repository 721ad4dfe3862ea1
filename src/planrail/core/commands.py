"""What the core asks the shell to do. Each answer comes back as an observation."""

from dataclasses import dataclass, field
from typing import Any

from planrail.core.planner_api import Meter, PlannerContext
from planrail.core.state import Call, Task
from planrail.plans.facts import Atom

LOCK_WAIT = 600.0  # seconds; or the tool's own time-out, if that is longer


def call_lock(run: str, digest: str) -> str:
    """Held for as long as a thread that was given up on still runs."""
    return f"call:{run}/{digest}"


def once_lock(key: str) -> str:
    return f"once:{key}"


def totals_ticket(ticket: int | str) -> str:
    """Under it, a Prepare locks the totals that it reads. They are freed as soon as the call has been counted."""
    return f"{ticket}/totals"


def total_key(series: str, within: float | None) -> str:
    return series if within is None else f"{series}/{within!r}"


@dataclass(slots=True)
class Question:
    """What the user's own code is to be asked about a call."""

    task: str
    tool: str
    arguments: dict[str, Any]
    checks: dict[int, str]  # the names of the rules' checks, by the rules' numbers
    describes: bool


@dataclass(slots=True)
class Prepare:
    """Take the locks, then look at the world. They stay until Release, or until the call that inherits them ends."""

    ticket: int
    locks: list[str] = field(default_factory=list)
    optimistic: bool = False  # share the locks with this run's other optimistic calls
    versions: list[str] = field(default_factory=list)
    facts: list[Atom] = field(default_factory=list)
    once: str | None = None
    snapshots: list[str] = field(default_factory=list)
    lock_wait: float = LOCK_WAIT
    once_fallback: str | None = None  # looked up if `once` has no record
    question: Question | None = None
    totals: list[tuple[str, float | None]] = field(default_factory=list)  # each a series and a period


@dataclass(slots=True)
class Resolve:
    """Apply the tool's own validators and defaults. Release says that the answer is no longer wanted."""

    ticket: int
    tool: str
    arguments: dict[str, Any]


@dataclass(slots=True)
class Release:
    ticket: int | str  # the shell has some of its own


@dataclass(slots=True)
class StartCall:
    call: Call
    ticket: int | None = None
    watch: list[str] = field(default_factory=list)  # resources whose versions to take before the call and after it
    undoes: Call | None = None
    meter: Meter | None = None  # where the run has a limit on model use
    good_until: float | None = None  # when its approval expires, for a call that may wait in a queue


@dataclass(slots=True)
class StopCall:
    call: int


@dataclass(slots=True)
class Reconcile:
    call: Call


@dataclass(slots=True)
class MarkOnce:
    """Store this under a business key, in the same transaction as the turn. None frees the key."""

    key: str
    record: dict[str, Any] | None
    takes_over: bool = False  # otherwise a record that another run has since written gives way only to a known effect
    undone: bool = False  # this run has just undone a call under the key
    earlier_runs: tuple[str, ...] = ()  # that this one has taken over

    def over(self, held: dict[str, Any] | None, run: str) -> dict[str, Any] | None:
        """What the key comes to. News of an old attempt does not free it once another run has taken it."""
        if self.takes_over or held is None or held["run"] in (run, *self.earlier_runs):
            return self.record
        if self.undone and held["done"]:  # the two runs' attempts may have had one effect between them
            return held | {"done": False, "ended": True, "undone_by": run}
        return self.record if self.record and self.record["done"] and not held["done"] else held


@dataclass(slots=True)
class Count:
    """Add a call's amounts to the limits' totals, or take them out, in the same transaction as the turn."""

    call: int
    at: float
    amounts: dict[str, str]  # by series
    counts: bool
    run: str  # that made it


@dataclass(slots=True)
class Hold:
    """A conversation's call has not started. With no field set, it must wait for a running one to end."""

    unknown: Call | None = None  # it must wait until this one's outcome is known
    is_cleared: bool = False  # it could start, and its caller only wanted to know that
    is_over: bool = False  # what was prepared no longer covers it, so ask again at once
    seconds: float = 0  # after which to ask again, since another call is about to be retried
    request: str | None = None  # about its turn's budget


@dataclass(slots=True)
class AskPlanner:
    turn: int
    planner: str
    context: PlannerContext


@dataclass(slots=True)
class StopPlanner:
    pass


@dataclass(slots=True)
class MakeCalls:
    """Take each of these, in a conversation's turn, as far as it can go."""

    decision: int
    tasks: list[Task]


@dataclass(slots=True)
class RunPlan:
    decision: int
    plan: dict[str, Any]
    now: float


@dataclass(slots=True)
class AwaitAnswers:
    requests: list[str]


Command = (
    Resolve | Prepare | Release | StartCall | StopCall | Reconcile | MarkOnce | Count | Hold | AskPlanner | StopPlanner
    | MakeCalls | RunPlan | AwaitAnswers
)  # fmt: skip
