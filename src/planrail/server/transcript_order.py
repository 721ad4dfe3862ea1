"""Which entries a conversation's transcript has, in order, and when each last changed.

A journal only grows, so an entry keeps its number. What it says is left to `transcript`, for the few that are shown.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from planrail.core import events as e
from planrail.core.state import RequestState, RunState, Task
from planrail.journal.records import History
from planrail.models.history import calls_of, words_of

Kind = Literal[
    "message", "reply", "call", "late_call", "plan", "refusal", "request", "resumed", "failed_turn", "rollback", "undo",
    "cancelled",
]  # fmt: skip


@dataclass(slots=True, eq=False)
class Entry:
    number: int
    kind: Kind
    at: float
    subject: Any  # the event, task or call that it is about
    changed: int  # the length of the journal, in turns, when it last did
    requests: list[RequestState] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)  # what only the events tell, and the state does not keep
    dependents: set["Entry"] = field(default_factory=set)  # they say something of this one, and so change with it


class Order:
    def __init__(self, history: History, state: RunState) -> None:
        self.entries: list[Entry] = []
        self.of_task: dict[str, Entry] = {}
        self.of_request: dict[str, Entry] = {}
        self.lifts: dict[str, tuple[str, float]] = {}  # by request: who lifted its rejection, and when
        self.lapsed: set[str] = set()  # requests whose rejection a message of the user's has ended
        self._state, self._new_tasks = state, iter(state.plan.steps.values())
        self._plans: dict[str, Entry] = {}  # the latest with each digest
        self._plan: Entry | None = None  # the latest of Planrail's agent
        self._rollback: Entry | None = None
        self._undos: dict[int, Entry] = {}  # of the latest rollback, by the call to be undone
        self._rejected: dict[str, Entry] = {}  # by request, since the user's last message
        self._last_words = 0  # the number of the latest message or reply
        self._calls_started, self._length, self._at = 0, 0, 0.0
        for turn in history.turns:
            self._length, self._at = self._length + 1, turn.at
            for event in turn.events:
                if take := _TAKERS.get(type(event)):
                    take(self, event)

    def _add(self, kind: Kind, subject: Any) -> Entry:
        self.entries.append(entry := Entry(len(self.entries) + 1, kind, self._at, subject, self._length))
        if kind in ("message", "reply"):
            self._last_words = entry.number
        return entry

    def _touch(self, *entries: Entry) -> None:
        for entry in entries:
            for it in (entry, *entry.dependents):
                it.changed = self._length

    # Words

    def on_user_wrote(self, event: e.UserSaid | e.ChatTurnStarted) -> None:
        if event.text is None:
            self._add("resumed", event)
            return
        self._add("message", event)
        self._touch(*self._rejected.values())
        self.lapsed.update(self._rejected)
        self._rejected.clear()

    def on_decided(self, event: e.Decided) -> None:
        """The agent may speak before a call. Its last words in a turn come with the turn's end."""
        said = next((it for it in reversed(event.messages or ()) if it["role"] == "assistant"), None)
        is_final = isinstance(event.decision, dict) and event.decision.get("decision") == "finish"
        if said and not is_final and calls_of(said) and (words := words_of(said)).strip():
            self._add("reply", (words, None))

    def on_turn_ended(self, event: e.ChatTurnEnded) -> None:
        if event.state == "succeeded":
            self._add("reply", (event.reply or "", event.output))
        else:
            self._add("failed_turn", event)
        if self._plan and "turn_ended" not in self._plan.notes:
            self._plan.notes["turn_ended"] = True
            self._touch(self._plan)

    def on_refused(self, event: e.ProposalRefused) -> None:
        self._add("refusal", event)

    def on_cancelled(self, event: e.CancelRequested) -> None:
        self._add("cancelled", event)
        self._touch(*self._rejected.values())

    def on_configured(self, event: e.Configured) -> None:
        """A policy that only watches enforces no rejection."""
        self._touch(*self._rejected.values())

    # Calls

    def _add_call(self) -> Entry:
        task: Task = next(self._new_tasks)
        self.of_task[task.key] = entry = self._add("call", task)
        return entry

    def on_call_requested(self, event: e.CallRequested) -> None:
        self._touch(entry := self._add_call() if event.task is None else self.of_task[event.task])
        if event.plan_step is not None and self._plan:
            entry.notes["plan"] = self._plan.number

    def on_calls_accepted(self, event: e.ChatCallsAccepted) -> None:
        for call in event.calls:
            self._touch(self.of_task[call["task"]] if "task" in call else self._add_call())

    def on_call_started(self, event: e.CallStarted) -> None:
        self._calls_started += 1
        self._touch(entry := self._of_call(event.call))
        if event.undoes is not None:
            entry.notes["attempt"] = self._state.calls.all[event.call]
            return
        if event.approval and (approved := self.of_request[event.approval]) is not entry:
            entry.dependents.add(approved)
            self._touch(approved)
        if entry.notes.get("last_seen", entry.number) < self._last_words:
            entry.dependents.add(late := self._add("late_call", entry))
            entry.notes["last_seen"] = late.number

    def _of_call(self, id: int) -> Entry:
        call = self._state.calls.all[id]
        return self.of_task[call.task.key] if call.intent.undoes is None else self._undo(call.intent.undoes)

    def on_call_changed(self, event: e.CallEnded | e.CallReopened | e.Reconciled) -> None:
        self._touch(entry := self._of_call(event.call))
        call = self._state.calls.all[event.call]
        while call.counted_in:  # equal attempts have one effect between them
            call = call.counted_in
            self._touch(*(it for it in [self.of_task.get(call.task.key)] if it))
        if isinstance(event, e.Reconciled) and event.happened is not None:
            entry.notes["reconciled"] = event.happened

    def on_task_changed(self, event: e.TaskEnded | e.TaskDeferred) -> None:
        self._touch(entry := self.of_task[event.task])
        if isinstance(event, e.TaskEnded) and event.reused and event.call is not None:
            self._of_call(event.call).dependents.add(entry)

    # Plans

    def on_plan_accepted(self, event: e.ChatPlanAccepted) -> None:
        self._plan = entry = self._add("plan", event)
        if event.digest:
            self._plans[event.digest] = entry

    def on_plan_submitted(self, event: e.PlanSubmitted) -> None:
        self._plans[event.plan] = self._add("plan", event)

    def on_plan_ended(self, event: e.ChatPlanEnded) -> None:
        if self._plan and self._plan.subject.decision == event.decision:
            self._plan.notes["ended"] = event
            self._touch(self._plan)

    # Requests

    def on_request_opened(self, event: e.RequestOpened) -> None:
        details = event.details or {}
        if event.topic == "plan":
            entry = self._plans[details["plan"]]
        elif details.get("undo") and event.call is not None:
            undoes = self._state.calls.all[event.call].intent.undoes
            entry = self._undo(event.call if undoes is None else undoes)
        else:
            entry = self.of_task.get(event.task or "") or self._add("request", event)
        entry.requests.append(self._state.requests.all[event.id])
        self.of_request[event.id] = entry
        self._touch(entry)

    def on_request_closed(self, event: e.RequestClosed) -> None:
        self._touch(self.of_request[event.id])

    def on_answered(self, event: e.Answered) -> None:
        self._touch(entry := self.of_request[event.request])
        if event.verdict == "reject":
            self._rejected[event.request] = entry

    def on_lifted(self, event: e.RejectionLifted) -> None:
        self.lifts[event.request] = event.by, self._at
        self._touch(self.of_request[event.request], *self._rejected.values())  # those of equal calls end too

    # Rollbacks

    def on_rollback_requested(self, event: e.RollbackRequested) -> None:
        self._add("rollback", event)

    def on_undo_queued(self, event: e.UndoQueued) -> None:
        """It follows the request, unless a rollback was under way already."""
        self._rollback, self._undos = next(it for it in reversed(self.entries) if it.kind == "rollback"), {}
        self._rollback.notes |= {"queued": event.calls, "calls_before": self._calls_started}

    def _undo(self, call: int) -> Entry:
        if call not in self._undos:
            self._undos[call] = self._add("undo", self._state.calls.all[call])
        return self._undos[call]

    def on_undo_ended(self, event: e.UndoEnded) -> None:
        (entry := self._undo(event.call)).notes["ended"] = event
        self._touch(entry, self._of_call(event.call))
        if self._rollback:
            self._rollback.notes["undone"] = self._rollback.notes.get("undone", 0) + event.done
            self._rollback.notes["stopped"] = not event.done


_TAKERS: dict[type, Any] = {
    e.UserSaid: Order.on_user_wrote,
    e.ChatTurnStarted: Order.on_user_wrote,
    e.Decided: Order.on_decided,
    e.ChatTurnEnded: Order.on_turn_ended,
    e.ProposalRefused: Order.on_refused,
    e.CancelRequested: Order.on_cancelled,
    e.Configured: Order.on_configured,
    e.CallRequested: Order.on_call_requested,
    e.ChatCallsAccepted: Order.on_calls_accepted,
    e.CallStarted: Order.on_call_started,
    e.CallEnded: Order.on_call_changed,
    e.CallReopened: Order.on_call_changed,
    e.Reconciled: Order.on_call_changed,
    e.TaskEnded: Order.on_task_changed,
    e.TaskDeferred: Order.on_task_changed,
    e.ChatPlanAccepted: Order.on_plan_accepted,
    e.PlanSubmitted: Order.on_plan_submitted,
    e.ChatPlanEnded: Order.on_plan_ended,
    e.RequestOpened: Order.on_request_opened,
    e.RequestClosed: Order.on_request_closed,
    e.Answered: Order.on_answered,
    e.RejectionLifted: Order.on_lifted,
    e.RollbackRequested: Order.on_rollback_requested,
    e.UndoQueued: Order.on_undo_queued,
    e.UndoEnded: Order.on_undo_ended,
}
