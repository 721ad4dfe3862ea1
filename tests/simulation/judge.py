"""Holds a run to the rules. It goes by what the world and the people did, not by the core's own books."""

import json
import re
from collections import Counter

from planrail.core import commands as c
from planrail.core import events as e
from planrail.core.fold import fold
from planrail.core.view import view
from planrail.runtime.replay import replay
from simulation.plans import FORBIDDEN, SPECS

_APPROVERS = {"send": 1, "ship": 1, "drop": 2}
_ENDED = ("succeeded", "failed", "skipped", "cancelled", "compensated")


def content(tool, arguments):
    return json.dumps([tool, arguments], sort_keys=True)


def sources(definition):
    return [id for id in re.findall(r"\$\{(\w+)\}", json.dumps(definition["arguments"])) if id != "item"]


def parents(definition):
    named = re.findall(r"states\.(\w+)", definition.get("when", ""))
    return [*sources(definition), *definition.get("depends_on", ()), *definition.get("after", ()), *named]


class Judge:
    def __init__(self, shell):
        self.shell = shell
        self.approvals = []  # request, who, when, and the call as they saw it
        self.rejected = set()
        self.redos = Counter()  # by step
        self.read_at = {}  # by call: how many outside changes its resource had had
        self.rests_on = {}  # by call: the calls whose steps came before it
        self.ending = None
        self.is_cancelled = False
        self.undoing_given_up = False
        self.seen = Counter()

    def said(self, message, state):
        if not isinstance(message, e.Answered):
            return
        request = state.requests[message.request]
        opened = request.opened
        if message.verdict == "approve" and opened.topic == "plan":
            shown = [content(call["tool"], call["arguments"]) for call in opened.details["calls"]]
        elif message.verdict == "approve" and opened.topic in ("call", "undo_gate"):
            shown = [content(opened.tool, request.arguments | (message.edits or {}))]
        else:
            shown = []
        self.approvals += [(opened.topic, message.by, message.at, call) for call in shown]
        self.redos[opened.task] += opened.topic == "stale" and message.value == "redo"

    def turn(self, turn, commands):
        state = self.shell.state
        for event in turn.events:
            self.seen[type(event).__name__, getattr(event, "topic", None) or getattr(event, "reason", None)] += 1
            if isinstance(event, e.Answered) and event.verdict == "reject":
                request = state.requests[event.request]
                if request.opened.topic == "call" and request.status.startswith("rejected"):
                    self.rejected.add(content(request.opened.tool, request.arguments))
            self.is_cancelled |= isinstance(event, e.CancelRequested)
            self.undoing_given_up |= isinstance(event, e.UndoEnded) and not event.done
        for command in commands:
            if isinstance(command, c.StartCall) and command.undoes:
                self._undo_starts(command.call.intent)
            elif isinstance(command, c.StartCall):
                self._call_starts(command)
        self._state_is_sound(state)

    def _ancestors(self, id):
        definitions = self.shell.state.definitions
        return {other for parent in parents(definitions[id]) for other in (parent, *self._ancestors(parent))}

    def _is_untrusted(self, id):
        definition = self.shell.state.definitions[id]
        return definition["tool"] == "fetch" or any(map(self._is_untrusted, sources(definition)))

    def _call_starts(self, command):
        shell, intent, id = self.shell, command.call.intent, command.call.task.step
        state, world = shell.state, shell.world
        if not state.is_current(command.call):
            return  # the same turn went on to make it stale, so the plan no longer shows what it followed
        definition = state.definitions[id]
        assert not (self.ending or self.is_cancelled), "nothing starts once a run has ended or been cancelled"
        assert all(state.steps[other].state in _ENDED for other in parents(definition)), "dependencies come first"
        assert all(state.steps[other].state == "succeeded" for other in definition.get("depends_on", ()))
        assert intent.arguments["value"] != FORBIDDEN, "a denied call never starts"
        assert content(intent.tool, intent.arguments) not in self.rejected, "a rejection sticks"
        changes_at_probe, was_open = shell.probes.get(command.ticket, (world.outside_changes, world.is_open))
        assert intent.tool != "ship" or was_open, "a precondition holds"
        is_tainted = intent.side_effects and any(map(self._is_untrusted, sources(definition)))
        self._is_approved(intent, max(_APPROVERS.get(intent.tool, 0), is_tainted), by_plan=not is_tainted)
        before = [task.call for other in self._ancestors(id) for task in state.steps[other].units() if task.call]
        self.rests_on[intent.call] = {call.id for call in before}
        for call in before if intent.side_effects else ():
            for resource in call.intent.reads or () if call.passed else ():
                assert self.read_at[call.id] >= changes_at_probe[resource], "no effect rests on stale work"

    def _is_approved(self, intent, needed, *, by_plan):
        topics = ("call", "plan") if by_plan and needed == 1 else ("call",)
        wanted, now = content(intent.tool, intent.arguments), self.shell.now
        people = {
            by for topic, by, at, call in self.approvals if topic in topics and call == wanted and now < at + 1000
        }
        people -= {self.shell.state.started.principal["name"]} if needed == 2 else set()
        assert len(people) >= needed, "a risky call has live approvals of exactly that call"

    def _undo_starts(self, intent):
        for effect in self.shell.world.standing():
            known = self.shell.state.calls[effect.call].stands
            if known and SPECS[effect.tool].can_compensate and not SPECS[effect.tool].idempotent:
                assert intent.undoes not in self.rests_on.get(effect.call, ()), "undoing goes in reverse order"

    def launched(self, command):
        intent = command.call.intent
        saved = [event for turn in self.shell.disk for event in turn.events if isinstance(event, e.CallStarted)]
        assert not intent.side_effects or intent.call < len(saved), "the intent is on disk first"
        others = [job for job in self.shell.jobs.values() if isinstance(job, c.StartCall) and job is not command]
        for other in (job.call.intent for job in (*others, *(job for job, _ in self.shell.stragglers))):
            assert not set(intent.writes or ()) & set(other.writes or ()), "one writer at a time"

    def performed(self, intent):
        world = self.shell.world
        if intent.reads:
            self.read_at[intent.call] = world.outside_changes[intent.reads[0]]
        if intent.undoes is None and intent.side_effects and not intent.idempotent:
            allowed = 1 + sum(self.redos.values())
            assert len(world.standing(intent.tool, intent.arguments)) <= allowed, "an effect is not repeated"
            paid = [effect for effect in world.standing("pay") if effect.arguments["doc"] == intent.arguments["doc"]]
            assert len(paid) <= 1, "a business key is used once"

    def _state_is_sound(self, state):
        budget = state.setup["budget"] | state.raised
        assert state.steps_used <= budget["max_steps"], "limits are hard"
        assert state.decisions <= budget["max_decisions"], "limits are hard"
        assert len(state.running) <= state.setup["budget"]["max_parallel"] or state.raised, "limits are hard"
        run = view(state)
        assert "fault in Planrail" not in (run.detail or "")
        assert self.ending in (None, (run.state, run.reason, run.output)), "an ended run never changes"
        if state.ended and not self.ending:
            self.ending = (run.state, run.reason, run.output)
            failed = [id for id, s in run.steps.items() if s.state == "failed"]
            is_clean = not (run.requests or state.running or state.unknown)
            is_clean &= all(state.definitions[id].get("optional") for id in failed)
            assert run.state == "failed" or is_clean, "success means that nothing is open or failed"

    def at_rest(self):
        shell = self.shell
        state, standing = shell.state, {effect.call for effect in shell.world.standing()}
        recorded = {call.id for call in state.standing_effects() if not call.intent.idempotent}
        really = {id for id in standing if not state.calls[id].intent.idempotent}
        assert recorded == really, "the record of effects is true"
        listed = {call.intent.digest for call in (*state.standing_effects(), *state.doubtful.values())}
        assert {state.calls[id].intent.digest for id in standing} <= listed, "no effect is left off the record"
        assert view(fold(shell.disk)) == view(state), "the journal gives the same run after a restart"
        assert replay(shell.disk)["identical"]
        if state.undo_cause == "failure" and not (self.undoing_given_up or self.is_cancelled):
            left = [state.calls[id] for id in really if SPECS[state.calls[id].intent.tool].can_compensate]
            assert all(call.was_cut_off for call in left), "compensation leaves only what came late"
