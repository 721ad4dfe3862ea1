"""Checks a plan that a conversation's caller submits, and asks for one approval of its risky calls."""

import time
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from planrail import values
from planrail.checks.plan import check
from planrail.checks.report import CallPreview, Report
from planrail.core import events as e
from planrail.core.call_equality import with_numbers_as_given
from planrail.core.conversation.outcome import CallOutcome
from planrail.core.conversation.plans import SUPERSEDED, standing_rejection, submission
from planrail.core.state import RequestState, RunState
from planrail.core.turn import TurnContext
from planrail.core.view import request_view
from planrail.errors import InputError, ToolFailed
from planrail.plans.document import Plan
from planrail.plans.facts import Fact
from planrail.plans.graph import Graph
from planrail.text import listed
from planrail.tools.foreign import Validator, validate

if TYPE_CHECKING:
    from planrail.runtime.conversations.conversation import Conversation

MOST_CALLS = 500
_ONLY_IN_A_RUN = {"compute", "ask", "steps", "plan", "wait", "repeat"}
_REFUSED = "The plan was refused, and nothing has been run."
_GO_ON = "Nothing has been run. Now make its calls yourself, in order and with exactly these arguments."


class PlanInProgress:
    def __init__(
        self,
        conversation: "Conversation",
        plan: Any,
        messages: tuple[tuple[str, str], ...] = (),
        validators: Mapping[str, Validator] | None = None,
    ) -> None:
        """`validators` are those of an agent's own tools, by name."""
        self._validators = validators or {}
        self._conversation, self._plan, self._messages = conversation, plan, messages
        self._engine = conversation._engine
        self._log = self._engine.log(conversation.run)
        self._digest = ""
        self.opened: set[str] = set()  # the requests that its own turns opened

    async def outcome(self, wait: float) -> CallOutcome:
        deadline = time.monotonic() + wait
        while (outcome := self._ask()).request:
            id = outcome.request.id
            if not await self._log.until(lambda state, id=id: id not in state.requests.open, deadline):  # type: ignore[misc]
                break
            if (request := self._log.state.requests.all.get(id)) and request.closed_as == SUPERSEDED:
                return self._failed("Another plan was submitted while this one waited, and has taken its place.")
        return outcome

    @property
    def times_asked(self) -> int:
        """How many requests this plan has had."""
        opened = (request.opened for request in self._log.state.requests.all.values())
        return sum(it.topic == "plan" and (it.details or {}).get("plan") == self._digest for it in opened)

    def _ask(self) -> CallOutcome:
        log = self._log
        try:
            plan = values.to_json(self._plan, "The plan")
            self._engine.config.secrets.refuse_in(plan, "The plan")
        except InputError as error:
            return self._failed(error.message)
        steps = plan.get("steps") if isinstance(plan, dict) else None
        if not isinstance(steps, list):
            return self._failed('A plan is an object with a list of "steps".')
        if any(isinstance(step, dict) and step.keys() & _ONLY_IN_A_RUN for step in steps):
            return self._failed(
                'You make the calls yourself, so each step is one call: an "id", a "tool" and "arguments".'
            )
        tools, digest = [str(step.get("tool")) for step in steps if isinstance(step, dict)], values.digest(plan)
        self._digest = digest
        with log.writing():
            if log.state.stopping:
                return self._failed("The conversation has been cancelled.")
            if opening := self._conversation._opening(log, tools, self._messages):
                log.observe(opening)
            state, context = log.state, log.machine.context
            assert state.conversation
            if (earlier := state.conversation.plans.get(digest)) and (outcome := _standing(state, earlier)):
                return outcome
            report = self._check(context, plan)
            if not report.ok:
                return self._failed(f"{_REFUSED}\n{_faults(report)}")
            if len(report.calls) > MOST_CALLS:
                return self._failed(f"The plan has more than {MOST_CALLS} calls. Submit it in parts.")
            graph = Graph(parsed := Plan.model_validate(plan))
            try:
                calls = [self._validated(call, graph.nodes[call.step].step.arguments) for call in report.calls]
            except ToolFailed as error:
                return self._failed(f"{_REFUSED}\n- {self._engine.config.secrets.scrub(str(error))}")
            submitted = submission(context, graph, parsed.goal, digest, calls)
            if not submitted.covers:
                message = f"The plan passes the check, and has no call to approve beforehand. {_GO_ON}"
                return CallOutcome("succeeded", state.id, result=message + _asking_again(submitted.calls))
            log.observe([submitted])
            request = state.conversation.plans[digest]
            self.opened.add(request.id)
            return _waiting(state, request)

    def _check(self, context: TurnContext, plan: dict[str, Any]) -> Report:
        facts = [str(Fact(atom)) for atom in context.state.facts.true]
        config = context.config
        return check(plan, self._engine.catalog.entries, facts=facts, principal=config.principal, policy=config.policy)

    def _validated(self, call: CallPreview, written: Container[str]) -> CallPreview:
        """An approval covers the arguments that the tool will get, so those are what it must show."""
        if not call.known or (validator := self._validators.get(call.tool)) is None:
            return call
        given = {name: value for name, value in call.arguments.items() if name in written}
        try:
            first, second = (validate(validator, given).recorded for _ in range(2))
        except ToolFailed as error:
            raise ToolFailed(f"step {call.step}: {error}") from None
        if first != second or self._engine.config.secrets.scrub(first) != first:  # such as a generated id
            return replace(call, known=False)
        return replace(call, arguments=with_numbers_as_given(given, first))

    def _failed(self, message: str) -> CallOutcome:
        return CallOutcome("failed", self._log.run, message=message)


def _faults(report: Report) -> str:
    errors = [it for it in report.diagnostics if it.severity == "error"][:20]
    return "\n".join(f"- {f'step {it.step}: ' if it.step else ''}{it.message} {it.hint}".rstrip() for it in errors)


def _standing(state: RunState, request: RequestState) -> CallOutcome | None:
    """How a plan that was submitted before stands, or None if it must be asked about afresh."""
    if why := standing_rejection(state, request):
        message = f"The plan was not approved: {why}. Do not make its calls."
        return CallOutcome("rejected", state.id, message=message)
    if request.expired(time.time()):
        return None
    if request.status == "open":
        return _waiting(state, request)
    if request is state.requests.plan_approval:
        calls = (request.opened.details or {})["calls"]
        return CallOutcome("succeeded", state.id, result=f"The plan is approved. {_GO_ON}{_asking_again(calls)}")
    return None


def _waiting(state: RunState, request: RequestState) -> CallOutcome:
    message = (
        f"The plan passes the check, and waits for a person to answer request {request.id}. Make none of its calls "
        "yet. Submit the same plan again to learn the answer."
    )
    return CallOutcome("waiting_human", state.id, message=message, request=request_view(request))


def _asking_again(calls: list[e.Json]) -> str:
    steps = dict.fromkeys(call["step"] for call in calls if call["asks_again"])
    return f" These steps will need their own approval: {listed(steps)}." if steps else ""
