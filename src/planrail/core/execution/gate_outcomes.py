"""How one pass through the gate can end."""

from dataclasses import dataclass

from planrail.core.events import Json
from planrail.core.queues import BusyResource
from planrail.core.state import Call


@dataclass(slots=True)
class Started:
    """The intent is in the turn, and the shell has been told to make the call."""

    call: Call


@dataclass(slots=True)
class MayStart:
    """Nothing stands in the call's way, but it was not to start yet."""


@dataclass(slots=True)
class Denied:
    reason: str


@dataclass(slots=True)
class OverBudget:
    limit: str


@dataclass(slots=True)
class Refused:
    """The call cannot be made, and its task should fail."""

    failure: str
    error: str


@dataclass(slots=True)
class AlreadyDone:
    """A call has taken effect under its `once` key, and this is its record."""

    record: Json
    note: str | None = None  # if that was not the same call


@dataclass(slots=True)
class Blocked:
    """The call must wait for another to end."""

    resource: BusyResource | None = None


@dataclass(slots=True)
class Pending:
    """The shell or a person has been asked, or the run has changed course. That will bring the task back."""


@dataclass(slots=True)
class CheckAgain:
    """What the shell prepared no longer covers the call."""


GateOutcome = Started | MayStart | Denied | OverBudget | Refused | AlreadyDone | Blocked | Pending | CheckAgain
