"""What the gate needs to know about where a call came from. See `plan_origin` and `conversation.origin`."""

from typing import Protocol

from planrail.core.events import Prepared
from planrail.core.execution.gate_outcomes import GateOutcome
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.queues import Watchlist
from planrail.core.turn import TurnContext
from planrail.policy.verdicts import Verdict


class Origin(Protocol):
    def tightened(self, turn: TurnContext, call: ResolvedCall, verdict: Verdict, prepared: Prepared | None) -> Verdict:
        """The policy's verdict, which is no denial, with any reason of the origin's own to ask a person."""

    def refusal(self, turn: TurnContext, call: ResolvedCall) -> GateOutcome | None:
        """Any reason of the origin's own not to make the call."""

    def rests_on(self, turn: TurnContext, call: ResolvedCall) -> Watchlist:
        """The versioned resources that were read on the way to the call."""

    def if_stale(self, turn: TurnContext, call: ResolvedCall, versions: dict[str, str]) -> GateOutcome | None:
        """What becomes of the call if any of those has changed."""

    def covering_approval(self, turn: TurnContext, call: ResolvedCall, verdict: Verdict) -> str | None:
        """The id of an approval that was given beforehand, and that covers the call."""

    def note(self, turn: TurnContext, call: ResolvedCall) -> str | None:
        """What the call's author says of it, for an approver."""

    def sources(self, turn: TurnContext, call: ResolvedCall) -> dict[str, str]:
        """Where each argument came from, for an approver."""
