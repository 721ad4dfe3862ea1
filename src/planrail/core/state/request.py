"""Requests: what a run has asked of people, and what they said."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from planrail.core.events import Answered, Json, RequestOpened
from planrail.core.state.transitions import RequestStatus

if TYPE_CHECKING:
    from planrail.core.state.call import Call


@dataclass(slots=True, eq=False, weakref_slot=True)
class RequestState:
    opened: RequestOpened
    at: float
    arguments: Json | None
    approvals: list[Json]
    ttl: float | None  # as opened, or as a later policy has shortened it
    setup: Json  # the run's, when it was opened
    calls_before: int  # how many had started by then
    status: RequestStatus = "open"
    closed_as: str | None = None  # the status with its cause, such as "rejected by ann"
    why_rejected: str | None = None  # who did, and their comment
    # Of the call that it is about:
    requested: Json | None = None  # its arguments before the tool's validators
    unedited: Json | None = None  # and before any edit, if they were other ones
    definition: Json | None = None  # of its step
    # For people. No decision rests on these:
    answers: list[Answered] = field(default_factory=list)
    calls: list["Call"] = field(default_factory=list)  # that were started on its approval
    cause: str | None = None  # of its withdrawal, more exactly than `closed_as`, whose words are in journals
    successor: "RequestState | None" = None  # that asks about the same thing in its place

    @property
    def id(self) -> str:
        return self.opened.id

    @property
    def status_text(self) -> str:
        return self.closed_as or self.status

    @property
    def explained_status(self) -> str:
        return f"{self.status}: {self.cause}" if self.cause else self.status_text

    @property
    def requested_arguments(self) -> Json | None:
        return self.arguments if self.requested is None else self.requested

    @property
    def expires_at(self) -> float | None:
        """An open request lasts from when it was opened; an approval, from when it was given."""
        since = min((approval["at"] for approval in self.approvals), default=self.at)
        return None if self.ttl is None else since + self.ttl

    def expired(self, now: float) -> bool:
        return self.expires_at is not None and now >= self.expires_at


@dataclass(slots=True, eq=False)
class Requests:
    all: dict[str, RequestState] = field(default_factory=dict)
    open: dict[str, RequestState] = field(default_factory=dict)
    open_about_the_run: dict[str, RequestState] = field(default_factory=dict)  # the few that can hold it all up
    rejected: list[RequestState] = field(default_factory=list)  # approvals of calls
    last_approval: dict[str, RequestState] = field(default_factory=dict)  # by task, to say what changed
    latest: dict[str | int, RequestState] = field(default_factory=dict)  # by what it is about
    rejected_calls: dict[str, str] = field(default_factory=dict)  # why, by content key
    rejected_tools: dict[str, int] = field(default_factory=dict)  # the plan's version at the first rejection
    plan_approval: RequestState | None = None
    # By an event's name and a place (see `scopes.places`), then by its id and a wait's path: a task there that took it
    events_taken: dict[tuple[str, str], dict[tuple[str, str], str]] = field(default_factory=dict)
    approved_steps: set[str] = field(default_factory=set)  # digests of the risky steps that a plan approval has shown
