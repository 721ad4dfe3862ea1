"""What the gate needs to know about where a call came from. `plan_origin` answers for the steps of a plan."""

from typing import Protocol

from planrail.core.execution.gate_outcomes import Refused
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.queues import Watchlist
from planrail.core.turn import TurnContext
from planrail.policy.rules import Verdict


class Origin(Protocol):
    def tightened(self, turn: TurnContext, call: ResolvedCall, verdict: Verdict) -> Verdict:
        """The policy's verdict, which is no denial, with any reason of the origin's own to ask a person."""

    def refusal(self, turn: TurnContext, call: ResolvedCall) -> Refused | None:
        """Any reason of the origin's own not to make the call."""

    def rests_on(self, turn: TurnContext, call: ResolvedCall) -> Watchlist:
        """The versioned resources that were read on the way to the call."""

    def redo_if_stale(self, turn: TurnContext, call: ResolvedCall, versions: dict[str, str]) -> bool:
        """Returns whether any of those has changed, in which case the call must not start."""

    def covering_approval(self, turn: TurnContext, call: ResolvedCall, verdict: Verdict) -> str | None:
        """The id of an approval that was given beforehand, and that covers the call."""

    def note(self, turn: TurnContext, call: ResolvedCall) -> str | None:
        """What the call's author says of it, for an approver."""

    def sources(self, turn: TurnContext, call: ResolvedCall) -> dict[str, str]:
        """Where each argument came from, for an approver."""
