"""What in a run may hold sensitive data, and so must stay out of Slack."""

from planrail.core.execution.labels import labels_of
from planrail.core.planning.decision_log import sensitive_tools
from planrail.core.state import RequestState, RunState
from planrail.core.turn import TurnContext
from planrail.journal.records import History
from planrail.policy.labels import Label


class Sensitivity:
    """Labels follow only arguments and results. Any other text is suspect once the run has read sensitive data."""

    def __init__(self, history: History, state: RunState) -> None:
        self._turn = TurnContext(state)
        self._tools = sensitive_tools(history.turns)
        self._tools |= {tool["name"] for tool in state.setup.get("tools", ()) if tool.get("sensitive")}
        self.in_run = any(call.intent.tool in self._tools for call in state.calls.all) or any(
            label == "sensitive" for task in state.plan.tasks.values() for label, _ in (*task.labels, *task.taint)
        )

    def labels(self, request: RequestState) -> list[Label]:
        """On its arguments. They are known only while it is open, since the plan may change afterwards."""
        opened, state = request.opened, self._turn.state
        if request.status != "open":
            return []
        if opened.topic == "call" and (task := state.plan.tasks.get(opened.task or "")):
            return labels_of(self._turn, task)
        return [] if opened.call is None else list(state.calls.all[opened.call].intent.labels or ())

    def in_request(self, request: RequestState) -> bool:
        opened = request.opened
        if opened.tool in self._tools or any(label == "sensitive" for label, _ in self.labels(request)):
            return True
        return self.in_run and _has_unlabelled_text(request)


def _has_unlabelled_text(request: RequestState) -> bool:
    """The reason that a check or a limit gives may quote more than the arguments."""
    opened, policy = request.opened, request.setup.get("policy") or {}
    return bool(
        opened.topic != "call"
        or opened.changes
        or any(answer.edits for answer in request.answers)
        or policy.get("limits")
        or any(rule.get("check") for rule in policy.get("rules", ()))
    )
