"""The judge's own record of one run, kept from its committed events."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field

from planrail.core import events as e
from simulation.tools import content


@dataclass
class Request:
    opened: e.RequestOpened
    at: float
    times: tuple[int, int]  # the world's, before its probe and after
    arguments: dict | None
    approvals: list[e.Answered] = field(default_factory=list)
    used_by: list[int] = field(default_factory=list)
    is_closed: bool = False  # by the core, or by a rejection


def step_of(task):
    return task.partition("[")[0]


def steps_tag(arguments):
    """Without the item."""
    return arguments["tag"].partition("-")[0]


def parents(definition):
    referred = re.findall(r"\$\{(\w+)\}", json.dumps([definition.get("arguments"), definition.get("for_each")]))
    named = re.findall(r"states\.(\w+)", definition.get("when", ""))
    return {*referred, *named, *definition.get("depends_on", ()), *definition.get("after", ())} - {"item"}


class Ledger:
    def __init__(self):
        self.inputs = {}  # as the caller gave them, with the defaults of the caller's own plan
        self.definitions, self.parents, self.header = {}, {}, {}
        self.ended_tasks = {}  # those of the present plan
        self.calls, self.running, self.returned = {}, set(), set()
        self.read_at = {}  # by call: the world's time
        self.rests_on = {}  # by call: the calls of the steps before its own
        self.requests = {}
        self.rejected = set()
        self.planned_as = {}  # by an edited call's content
        self.written, self.repeats_allowed = Counter(), Counter()  # by tag
        self.may_list_twice = set()  # the tags of steps whose lists may name an item twice, and so mean it twice
        self.to_undo, self.undo_cause, self.undo_was_given_up = set(), None, False
        self.has_promised_undo = self.is_cancelled = False
        self.upheavals = 0  # revisions and stale work
        self.ending = None

    def ancestors(self, id):
        found, pending = set(), [id]
        while pending:
            new = self.parents.get(pending.pop(), set()) - found
            found |= new
            pending += new
        return found

    def calls_before(self, task):
        """The calls whose results the task's ancestors hold."""
        steps = self.ancestors(step_of(task))
        ends = [end for key, end in self.ended_tasks.items() if step_of(key) in steps]
        return {end.call for end in ends if end.state == "succeeded" and end.call is not None}

    def contents(self, intent):
        """Two calls are equal if they share one of these: what was planned, and what was made."""
        made = content(intent.tool, intent.arguments)
        return {made, self.planned_as.get(made, made)}

    def record(self, event, at, times):
        match event:
            case e.RunStarted():
                declared = (event.plan or {}).get("inputs", {})
                self.inputs = {name: schema["default"] for name, schema in declared.items()} | (event.inputs or {})
                if "strict" in declared:
                    self.inputs["strict"] = self.inputs["strict"] == "true"
            case e.PlanAccepted():
                self._plan_accepted(event)
            case e.WentStale():
                self._forget(event.steps)
            case e.ItemsListed():
                self._items_listed(self.definitions[event.step])
            case e.TaskEnded():
                self.ended_tasks[event.task] = event
            case e.CallStarted():
                self.calls[event.call] = event
                self.running.add(event.call)
                if event.approval:
                    self.requests[event.approval].used_by.append(event.call)
            case e.CallEnded():
                self.running.discard(event.call)
                if event.outcome == "returned" and not event.late:
                    self.returned.add(event.call)
            case e.RequestOpened():
                request = self.requests[event.id] = Request(event, at, times, event.arguments)
                request.approvals = self._editors(event) if event.carried else []
            case e.RequestClosed():
                self.requests[event.id].is_closed = True
            case e.Answered() if not self.requests[event.request].is_closed:
                self._answered(self.requests[event.request], event)
            case e.UndoQueued():
                self.to_undo, self.undo_cause, self.undo_was_given_up = set(event.calls), event.cause, False
            case e.UndoEnded():
                self.to_undo = self.to_undo - {event.call} if event.done else set()
                self.undo_was_given_up |= not event.done
            case e.CancelRequested():
                self.is_cancelled |= self.ending is None
            case e.RunEnded():
                self.ending = event

    def _plan_accepted(self, event):
        self.header = event.header
        self.has_promised_undo |= event.header.get("on_failure") == "compensate"
        if event.version > 1:
            self._forget([*(event.reset or ()), *(event.retry or ()), *(event.remove or ())])
        for id in event.remove or ():
            del self.definitions[id], self.parents[id]
        for step in event.upsert:
            self.definitions[step["id"]], self.parents[step["id"]] = step, parents(step)
        tags = Counter(steps_tag(step["arguments"]) for step in event.upsert)
        self.written |= tags
        if event.again:
            self.repeats_allowed += tags

    def _items_listed(self, step):
        source = self.definitions.get(str(step["for_each"]).strip("${}"))
        if source and (source["tool"] != "list" or "for_each" in source):  # a revision has redefined it
            self.may_list_twice.add(steps_tag(step["arguments"]))

    def _forget(self, steps):
        self.upheavals += 1
        self.ended_tasks = {key: end for key, end in self.ended_tasks.items() if step_of(key) not in steps}

    def _editors(self, opened):
        """Whoever edited a call has approved it as edited, under whatever request it is then shown."""
        earlier = [request for request in self.requests.values() if request.opened.task == opened.task]
        same = [request for request in earlier if request.arguments == opened.arguments]
        return [approval for request in same for approval in request.approvals]

    def _answered(self, request, event):
        opened = request.opened
        if event.verdict == "reject":
            request.is_closed = True
            if opened.topic == "call":
                self.rejected.add(content(opened.tool, request.arguments))
        elif event.verdict == "approve":
            if event.edits and opened.topic == "call":
                before = content(opened.tool, request.arguments)
                request.arguments, request.approvals = request.arguments | event.edits, []
                self.planned_as[content(opened.tool, request.arguments)] = self.planned_as.get(before, before)
            request.approvals.append(event)
        elif opened.topic == "stale" and event.value == "redo":
            shown = [call["arguments"] for call in (opened.details or {}).get("calls", ())] or [opened.arguments]
            self.repeats_allowed.update({arguments["tag"] for arguments in shown})
