"""One `call`, from the caller's asking to an outcome, as in runtime/conversations/call.py."""

from planrail.core import commands as c
from planrail.core import events as e
from planrail.core.conversation import matching, outcome
from planrail.core.state import ENDED
from simulation.conversations.session import Session
from simulation.judge.complaints import require

_MOST_PASSES = 200


class Call:
    def __init__(self, log, tool, arguments, key):
        self.log, self.tool, self.arguments, self.key = log, tool, arguments, key
        self.session, self.drew = Session(log), log.history.drew
        self.task, self._is_own, self._was_made = None, False, False

    def outcome(self):
        """None if the conversation has been cancelled, or the caller gave up."""
        session, answer = self.session, None
        for _ in range(_MOST_PASSES):
            command, answer = self._ask(answer), None
            if type(command) is c.StartCall:
                self._is_own = self._was_made = True
                yield from session.make(command)
            else:
                session.release()
            if self.task is None:
                return None
            if type(command) is c.Prepare:
                answer = yield from session.prepare(command)
            elif type(command) is c.Resolve:
                answer = yield from session.resolve(command)
            elif self.task.state in ENDED:
                return outcome.ended(self.log.state, self.task, was_made_now=self._was_made, key=self.key)
            elif type(command) is c.StartCall:
                self.log.history.clock.elapsed += max(self.task.not_before - self.log.history.clock.now, 0)
                yield
            elif request := (yield from self._wait(command or c.Hold())):
                return outcome.waiting(self.log.state, self.task, request)
            if session.goes_wrong(0.1):
                return self._abandon()
        require(False, "a call comes to an outcome", self.task.key)

    def _ask(self, answer):
        log = self.log
        log.take_stock()
        state, before = log.state, self.task
        task = self.task = self._find(state) if log.turns else None
        is_over = task and task.state in ENDED and task not in state.conversation.contents
        if is_over or state.stopping or (task and task.state in ("running", "unknown")):
            return None
        answers = [answer] if answer and task and task is before else []
        if task and self._is_own:
            request = e.CallRequested(log.process.name, key=self.key, task=task.key)
        else:
            request = e.CallRequested(log.process.name, self.tool, self.arguments, self.key, task and task.key)
        command = log.observe([*log.opening(), *answers, request], self.session.look)
        if task is None:
            self.task, self._is_own = next(reversed(state.plan.steps.values())), True
        return command

    def _find(self, state):
        if self._is_own and self.task and (self.task.state != "cancelled" or state.stopping):
            return self.task
        keyed = matching.by_key(state, self.tool, self.arguments, self.key)
        self._is_own = keyed is not None or self.key is None
        if not keyed and (joined := matching.by_content(state, self.tool, self.arguments, self.key)):
            self.drew("a call is matched by its content")
            return joined
        return keyed

    def _wait(self, hold):
        """Returns the request that it waits for, if it is a person's turn."""
        if hold.is_over:
            return None
        task, state = self.task, self.log.state
        unknown = task.call if task.state == "unknown" else hold.unknown
        if call := self.session.to_reconcile(unknown):
            return (yield from self.session.reconcile(call))
        request = unknown.request if unknown else task.request
        if request and request.status == "open":
            return request
        if running := set(state.calls.running):
            self.drew("a call waits for another")
        yield
        while running and all(self._is_being_made(id) for id in running):
            yield
        return None

    def _is_being_made(self, id):
        self.log.refresh()
        call = self.log.state.calls.running.get(id)
        return call and any(process.name == call.process for process in self.log.history.processes)

    def _abandon(self):
        task = self.task
        if task.state == "pending" and not task.request and task not in self.log.state.conversation.contents:
            self.drew("a caller gives up")
            self.log.record(e.CallAbandoned(task.key))
        self.session.release()
