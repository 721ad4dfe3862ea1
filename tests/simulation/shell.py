"""Does for the core what the driver does, with no I/O: each job waits until the test chooses how it ends."""

import json
from collections import Counter

from planrail.core import commands as c
from planrail.core import durability
from planrail.core import events as e
from planrail.core.answers import admit
from planrail.core.fold import fold
from planrail.core.machine import Machine
from planrail.core.outcomes import call_lock
from planrail.errors import Refused
from simulation.judge import Judge
from simulation.plans import DOCS, FORBIDDEN, Author, random_setup
from simulation.world import World

RUN, REQUESTER = "run", "rae"
_FAULTS = ["failed", "retryable", "error", "timeout", "bad", "odd", FORBIDDEN]


def stored(turn):
    return e.Turn(turn.at, [e.decode(json.loads(json.dumps(e.encode(event)))) for event in turn.events])


class Shell:
    def __init__(self, random):
        self.world, self.author, self.now = World(), Author(), 1000.0
        self.disk, self.mail, self.once = [], [], {}
        self.judge = Judge(self)
        self.stragglers = []  # calls whose threads were given up on, and still run
        self.machine = Machine()
        self._forget()
        fixed = self.author.plan(random) if random.random() < 0.3 else None
        principal = {"name": REQUESTER, "roles": [], "permissions": [], "tenant": "default"}
        started = e.RunStarted(RUN, "A goal", principal, fixed, planner=None if fixed else "random")
        self._drive([started, e.Resumed(random_setup(random))])

    @property
    def state(self):
        return self.machine.state

    def _forget(self):
        self.is_driven = False
        self.unsaved, self.unsaved_once, self.jobs, self.locks, self.probes = [], [], {}, {}, {}
        self.stopped = set()

    # The driver

    def _drive(self, observations, *, tick=False):
        self.is_driven, commands = True, []
        while observations or tick:
            if observations:
                commands += self._think(observations)
                tick |= durability.must_commit(self.unsaved[-1], self.state)
            observations = self._commit() if tick or not self.machine.busy else []
            tick = False
        if not self.machine.busy:
            return self._forget()
        for command in commands:
            self._carry_out(command)

    def _think(self, observations):
        self.now += 0.001
        turn, commands = self.machine.handle(observations, self.now)
        self.unsaved.append(turn)
        self.judge.turn(turn, commands)
        self.unsaved_once += [command for command in commands if isinstance(command, c.MarkOnce)]
        return commands

    def _commit(self):
        self.disk += map(stored, self.unsaved)
        self.once |= {mark.key: mark.record for mark in self.unsaved_once}
        mail, self.mail, self.unsaved, self.unsaved_once = self.mail, [], [], []
        return mail

    def _carry_out(self, command):
        match command:
            case c.StartCall(call):
                self.jobs["call", call.id] = command
                self.judge.launched(command)
            case c.StopCall(call):
                self.stopped.add(call)
            case c.Prepare(ticket):
                self.jobs["ticket", ticket] = command
            case c.Release(ticket):
                self.jobs.pop(("ticket", ticket), None)
                self.locks.pop(ticket, None)
            case c.Reconcile(call):
                self.jobs["reconcile", call.id] = command
            case c.AskPlanner():
                self.jobs["planner"] = command
            case c.StopPlanner():
                self.jobs.pop("planner", None)

    def resume(self):
        if not self.is_driven:
            self.machine = Machine(fold(self.disk))
            lost = [e.CallEnded(id, "lost", error="its process ended") for id in self.state.running]
            mail, self.mail = self.mail, []
            self._drive([e.Resumed(), *lost, *mail])

    def tick(self):
        if self.is_driven:
            self._drive([], tick=True)

    def interrupt(self):
        if self.is_driven and not self.state.paused:
            self._drive([e.Interrupted()])

    def crash(self, random):
        """Each call in flight has taken effect, or not."""
        for command in [*self.jobs.values(), *(command for command, _ in self.stragglers)]:
            if isinstance(command, c.StartCall) and random.random() < 0.5:
                self._perform(command)
        self.stragglers = []
        self._forget()
        self.machine = Machine(fold(self.disk))

    def wait(self, seconds):
        self.now += seconds
        if self.is_driven and (at := self.machine.wake_at) is not None and at <= self.now:
            self._drive([e.Woke()])

    # Jobs

    def finish_jobs(self, random, trouble, most=1):
        """Ends up to `most` jobs in one turn. `trouble` is the chance that one goes wrong."""
        observations = []
        for key in random.sample(list(self.jobs), len(self.jobs)):
            if len(observations) < most and (observation := self._finish(self.jobs[key], random, trouble)):
                del self.jobs[key]
                observations.append(observation)
        if observations:
            self._drive(observations)
        return bool(observations)

    def _finish(self, command, random, trouble):
        match command:
            case c.Prepare():
                return self._prepare(command, random.random() < trouble / 8)
            case c.StartCall():
                return self._call(command, random, random.choice(_FAULTS) if random.random() < trouble else None)
            case c.Reconcile(call):
                if self._is_held(call_lock(RUN, call.intent.digest)) or random.random() < trouble:
                    return e.Reconciled(call.id, error="it cannot tell")
                return e.Reconciled(call.id, self.world.happened(call.id), "found")
            case c.AskPlanner(turn, _, context):
                if random.random() < trouble / 8:
                    return e.Decided(turn, error="The model is down.", passing=True)
                return e.Decided(turn, self.author.decision(random, context))

    def _is_held(self, name):
        return any(name in held for held in (*self.locks.values(), *(held for _, held in self.stragglers)))

    def _prepare(self, command, fails):
        if any(map(self._is_held, command.locks)):
            return None
        self.locks[command.ticket] = command.locks
        if fails:
            return e.Prepared(command.ticket, error="The probe failed.")
        world = self.world
        self.probes[command.ticket] = (Counter(world.outside_changes), world.is_open)
        versions = {name: world.versions[name] for name in command.versions}
        facts = ["open" if world.is_open else "not open" for _ in command.facts]
        return e.Prepared(command.ticket, versions or None, facts or None, self.once.get(command.once))

    def _perform(self, command):
        changes = self.world.perform(command.call.intent)
        self.judge.performed(command.call.intent)
        return {name: change for name, change in changes.items() if name in command.watch} or None

    def _call(self, command, random, fault):
        intent, held = command.call.intent, self.locks.pop(command.ticket, [])
        if intent.call in self.stopped and random.random() < 0.7:
            fault = random.choice(["unstarted", "interrupted"])
        if fault in ("failed", "retryable", "unstarted"):
            return e.CallEnded(intent.call, fault, error="it refused")
        if fault in ("error", "timeout", "interrupted"):
            changes = None
            if fault != "error" and intent.side_effects and random.random() < 0.5:
                self.stragglers.append((command, [*held, call_lock(RUN, intent.digest)]))
            elif random.random() < 0.5:
                changes = self._perform(command)
            return e.CallEnded(intent.call, fault, error="it broke off", changes=changes)
        changes = self._perform(command)
        seen = self.world.versions[intent.reads[0]] if intent.reads else "fine"
        return e.CallEnded(intent.call, "returned", fault or seen, changes=changes)

    def finish_straggler(self):
        if self.stragglers:
            command, _ = self.stragglers.pop(0)
            self._perform(command)
            self.mail.append(e.CallEnded(command.call.id, "returned", "late", late=True))

    # The outside, and people

    def change_world(self, random):
        if random.random() < 0.2:
            self.world.is_open = not self.world.is_open
        else:
            self.world.change_from_outside(f"doc:{random.choice(DOCS)}")

    def seen(self):
        """The run as another process sees it."""
        return fold(self.disk, self.mail)

    def post(self, message):
        state = self.seen()
        try:
            self.mail.append(admit(state, message, self._is_held))
        except Refused:
            return
        self.judge.said(self.mail[-1], state)

    def answer(self, random, trouble):
        """People may be wrong in what they allow, or answer an old request, but they do not lie about the world."""
        state = self.seen()
        requests = state.requests if random.random() < trouble / 3 else state.open_requests
        if not requests:
            return
        opened, fields = random.choice(list(requests.values())).opened, {}
        verdict = "reject" if random.random() < trouble / 2 else "approve"
        if opened.topic == "unknown":
            verdict = "happened" if self.world.happened(opened.call) else "not_happened"
            fields = {"value": "told"} if verdict == "happened" else {}
        elif opened.topic == "question" or (opened.topic == "stale" and random.random() < 0.5):
            verdict, fields = "answer", {"value": "redo"}
        elif opened.topic == "call" and verdict == "approve" and random.random() < trouble:
            fields = {"edits": {"value": random.choice(["edited", "edited", FORBIDDEN])}}
        by = random.choice(["ann", "bo", "ann", "bo", REQUESTER])
        self.post(e.Answered(opened.id, verdict, by, self.now, **fields))

    def amend(self, random):
        changes = [{"goal": "Another goal"}, {"constraint": "Be careful"}, {"budget": {"max_parallel": 2}}]
        self.post(e.Amended("ann", **random.choice(changes)))

    def cancel(self):
        self.post(e.CancelRequested("ann"))

    def roll_back(self):
        self.post(e.RollbackRequested("ann"))

    def settle(self, random, trouble=0, turns=600):
        """Lets every job and every person finish. Returns whether the run has come to rest, ended."""
        for _ in range(turns):
            if self.mail or not self.state.open_requests or random.random() < 0.2:
                self.resume()
            self.tick()
            if self.finish_jobs(random, trouble):
                continue
            if self.stragglers:
                self.finish_straggler()
            elif self.is_driven:
                self.wait(1)
            elif self.state.open_requests:
                self.answer(random, trouble)
            elif self.state.ended:
                return True
        return False
