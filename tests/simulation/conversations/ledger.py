"""The judge's own record of one conversation: what was asked, shown, answered, started and reported."""

from dataclasses import dataclass, field

from planrail.core import events as e
from simulation.conversations.configuration import SPECS
from simulation.tools import content


def once_key(intent):
    return f"{intent.tool}:{intent.arguments['doc']}" if SPECS[intent.tool].once else None


@dataclass
class Asked:
    tool: str
    arguments: dict
    labels: frozenset[str]  # on what its caller had been told by then


@dataclass
class Request:
    opened: e.RequestOpened
    arguments: dict | None
    setup: dict
    time: int  # the world's
    approvals: list[e.Answered] = field(default_factory=list)
    used_by: list[e.CallStarted] = field(default_factory=list)

    def contents(self):
        calls = self.opened.details["calls"] if self.opened.topic == "plan" else None
        return [content(it["tool"], it["arguments"]) for it in calls] if calls else [self.content]

    @property
    def content(self):
        return content(self.opened.tool, self.arguments)


class Ledger:
    def __init__(self):
        self.asked, self.calls, self.running = {}, {}, set()
        self.did_nothing = set()  # calls of which their own report, `reconcile` or a person has said so
        self.requests, self.open = {}, set()
        self.rejected = {}  # by content: any id that the caller gave in it
        self.labels = frozenset()
        self.read_at = {}  # by call: the world's time
        self.last_read, self.sound_since = {}, {}  # by document: the world's time
        self.results = {}  # by key and call
        self.to_undo, self.was_rolled_back, self.is_cancelled = set(), False, False
        self.undone = set()
        self.setup = {}

    def calls_of(self, task):
        return [call for call in self.calls.values() if call.task == task and call.undoes is None]

    def given_id(self, task):
        return self.asked[task].arguments.get("key") if task else None

    def is_rejected(self, intent):
        return self.rejected.get(content(intent.tool, intent.arguments), False) == self.given_id(intent.task)

    def record(self, event, time):
        match event:
            case e.Configured():
                self.setup = self.setup | event.setup
            case e.CallRequested(task=None):
                self.asked[f"{event.tool}-{len(self.asked) + 1}"] = Asked(event.tool, event.arguments, self.labels)
            case e.CallStarted():
                self.calls[event.call] = event
                self.running.add(event.call)
                if event.approval:
                    self.requests[event.approval].used_by.append(event)
            case e.CallEnded():
                self._call_ended(event)
            case e.Reconciled(happened=False):
                self.did_nothing.add(event.call)
            case e.TaskEnded(state="succeeded") if event.call is not None:
                self._succeeded(self.calls[event.call])
            case e.RequestOpened():
                self._opened(event, time)
            case e.RequestClosed():
                self.open.discard(event.id)
            case e.Answered():
                self._answered(self.requests[event.request], event)
            case e.UserSaid():
                self.rejected.clear()
            case e.RejectionLifted():
                self._lifted(self.requests[event.request])
            case e.UndoQueued():
                self.to_undo, self.was_rolled_back = set(event.calls), True
            case e.UndoEnded():
                self.to_undo = self.to_undo - {event.call} if event.done else set()
                self.undone |= {event.call} if event.done else set()
            case e.CancelRequested():
                self.is_cancelled = True

    def _call_ended(self, event):
        self.running.discard(event.call)
        if event.outcome in e.CLEAN and not event.late:
            self.did_nothing.add(event.call)

    def _succeeded(self, intent):
        doc = intent.arguments["doc"]
        if intent.reads:
            self.last_read[doc] = max(self.last_read.get(doc, 0), self.read_at[intent.call])
        if intent.tool == "verify":
            self.sound_since[doc] = self.read_at[intent.call]
        elif intent.tool == "void":
            self.sound_since.pop(doc, None)

    def _opened(self, event, time):
        request = Request(event, event.arguments, self.setup, time)
        if event.carried:  # whoever edited a call has approved it as edited
            same = [it for it in self.requests.values() if it.opened.task == event.task and it.opened.topic == "call"]
            request.approvals = list(same[-1].approvals) if same[-1].content == request.content else []
        self.requests[event.id] = request
        self.open.add(event.id)

    def _answered(self, request, event):
        opened = request.opened
        if event.verdict == "reject" and opened.topic in ("call", "plan"):
            self.rejected |= dict.fromkeys(request.contents(), self.given_id(opened.task))
        elif event.verdict == "approve":
            if event.edits:
                request.arguments, request.approvals = request.arguments | event.edits, []
            request.approvals.append(event)
        elif (opened.topic, event.verdict) == ("unknown", "not_happened"):
            self.did_nothing.add(opened.call)
        if event.verdict != "approve" or len(request.approvals) >= opened.approvers:
            self.open.discard(opened.id)

    def _lifted(self, request):
        asked = self.asked.get(request.opened.task)
        for lifted in (*request.contents(), asked and content(asked.tool, asked.arguments)):
            self.rejected.pop(lifted, None)
