"""Runs the plan that a turn's agent has submitted.

A state machine of its own, which is never stored, orders the steps and builds their arguments. It is told that every
tool is harmless, since each call that it starts is then made as one of the conversation's, through the real gate. Each
has a key, so after a wait or a crash a new machine gets the same outcomes again from the journal.
"""

import time
from typing import TYPE_CHECKING

from planrail.core import commands as c
from planrail.core import events as e
from planrail.core.chat import later_calls
from planrail.core.conversation.outcome import CallOutcome
from planrail.core.machine import StateMachine
from planrail.core.planning.failure_place import first_failure
from planrail.core.scopes import Errors
from planrail.core.state import ENDED, Call, RunState, Task
from planrail.core.state.planning import PLAN_HAS_RUN, PLAN_STOPPED
from planrail.plans.definitions import tools_in
from planrail.plans.python.failures import Caught, Unsupported
from planrail.runtime.chat.call_group import CallGroup
from planrail.runtime.conversations.call import Asked, CallInProgress
from planrail.text import listed, shorten

if TYPE_CHECKING:
    from planrail.runtime.conversations.conversation import Conversation

_UNLIMITED = 10**9


def _as_caught(task: Task) -> Caught | None:
    return Errors({task.key: task})[task.key]


class PlanRunner:
    def __init__(self, conversation: "Conversation", command: c.RunPlan) -> None:
        self._conversation, self._decision, self._plan = conversation, command.decision, command.plan
        self._is_compiled = "source_lines" in self._plan  # from Python, and its last step has the function's result
        self._log = conversation._engine.log(conversation.run)
        self._machine = StateMachine()
        self._machine.context.fixed_time = command.now
        assert self._log.state.conversation
        self._by_key = self._log.state.conversation.by_key
        self._now = 0.0  # it follows the journal while outcomes come from there, so that no poll waits twice

    async def run(self) -> e.ChatPlanEnded | list[str]:
        """Returns how it ended, or else the requests that it waits for. With none, it was interrupted."""
        machine, began = self._machine, time.time()
        earlier = (self._recorded(self._key(step["id"], 1)) for step in self._plan["steps"])
        self._now = min((task.call.at for task in earlier if task and task.call), default=began)
        observations: list[e.Observation] = self._opening(self._log.state)
        async with CallGroup(self._conversation) as group:
            while True:
                _, commands = machine.handle(observations, self._now)
                if machine.state.stopping or machine.state.ended:
                    await group.finish_those_begun()
                    return self._ending()
                for command in commands:
                    if type(command) is c.StartCall:
                        group.add(command.call.id, self._asked(command.call))
                wake_at = machine.wake_at
                ended = await group.ended(wake_at)
                if not (ended or wake_at):
                    await self._ask_ahead(group.requests if self._is_compiled else {})
                    return group.waits_for
                if not all(self._is_final(outcome) for _, outcome in ended):
                    await group.finish_those_begun()
                    return []
                if refused := self._never_caught(ended):
                    await group.finish_those_begun()
                    return self._stopped(machine.state.calls.all[refused[0]].task, refused[1])
                observations = [self._as_event(id, outcome, began) for id, outcome in ended] or [e.Woke()]
                self._now = max(self._now, 0 if ended else wake_at or 0)

    def _opening(self, state: RunState) -> list[e.Observation]:
        used = set(tools_in(self._plan["steps"]))
        kept = ("name", "parameters", "version")
        tools = [
            {name: data[name] for name in kept if name in data} | {"risk": "low", "idempotent": True}
            for data in state.setup["tools"]
            if data["name"] in used
        ]
        budget = {
            "max_steps": _UNLIMITED,
            "max_failures": _UNLIMITED,
            "max_parallel": self._log.machine.context.config.budget.max_parallel,
        }
        started = e.RunStarted(state.id, "", state.started.principal, plan=self._plan)
        return [started, e.Resumed({"tools": tools, "budget": budget})]

    def _key(self, step: str, attempt: int) -> str:
        return f"plan {self._decision}: {step}, attempt {attempt}"

    def _recorded(self, key: str) -> Task | None:
        return self._by_key[key][-1].task if key in self._by_key else None

    def _asked(self, call: Call) -> Asked:
        intent = call.intent
        task = self._recorded(key := self._key(intent.task, intent.attempt))
        return Asked(
            intent.tool,
            intent.arguments,
            key,
            decision=self._decision,
            plan_step=intent.task,
            task=task.key if task else None,
        )

    async def _ask_ahead(self, waiting: dict[int, str]) -> None:
        """Opens the requests of a loop's later items. Each is still made in its turn, and passes the gate then."""
        for id, request in waiting.items():
            call = self._machine.state.calls.all[id]
            spec = self._log.machine.context.config.specs[call.intent.tool]
            # A precondition may not hold until the item's turn, and the call would be refused for that now.
            if spec.preconditions or self._log.state.requests.all[request].opened.topic != "call":
                continue
            for task, arguments in list(later_calls.like(self._machine.context, call)):
                if self._recorded(key := self._key(task.key, 1)) is None:
                    asked = Asked(spec.name, arguments, key, holds=True, decision=self._decision, plan_step=task.key)
                    await CallInProgress(self._conversation, asked).outcome()

    def _is_final(self, outcome: CallOutcome) -> bool:
        task = self._log.state.plan.tasks.get(outcome.step or "")
        return task is not None and task.state in ENDED and task.state != "cancelled"

    def _never_caught(self, ended: list[tuple[int, CallOutcome]]) -> tuple[int, str] | None:
        """As in a run, some failures stop a plan in Python whatever `except` says, such as a denial."""
        for id, outcome in ended if self._is_compiled else ():
            task = self._log.state.plan.tasks[outcome.step or ""]
            try:
                _as_caught(task)
            except Unsupported as error:
                return id, str(error)
        return None

    def _as_event(self, id: int, outcome: CallOutcome, began: float) -> e.CallEnded:
        task = self._log.state.plan.tasks[outcome.step or ""]
        call = task.call
        self._now = max(self._now, call.at if call and outcome.replayed and call.at < began else time.time())
        if outcome.state == "succeeded":
            return e.CallEnded(id, "returned", outcome.result)
        if self._is_compiled and (caught := _as_caught(task)):
            return e.CallEnded(id, "failed", error=caught.message, raised=list(caught.types))
        return e.CallEnded(id, "failed", error=f"its call {'was ' if outcome.state != 'failed' else ''}{outcome.state}")

    def _stopped(self, task: Task, error: str) -> e.ChatPlanEnded:
        """The error may be a tool's own text, so it stays out of the runtime's words."""
        line = self._plan["source_lines"].get(task.path)
        place = {"at": line["at"], "code": line["text"]} if line else {}
        outcome = {"stopped": place | {"error": shorten(error, 2000)}}
        return e.ChatPlanEnded(self._decision, PLAN_STOPPED, outcome=outcome)

    def _ending(self) -> e.ChatPlanEnded:
        state = self._machine.state
        if self._is_compiled and state.stopping is None:
            returned = state.plan.steps[self._plan["steps"][-1]["id"]].result
            return e.ChatPlanEnded(self._decision, PLAN_HAS_RUN, succeeded=True, outcome={"returned": returned})
        failures = (first_failure(state, step) for step in state.plan.steps.values())
        if self._is_compiled and (failed := next(filter(None, failures), None)):
            return self._stopped(failed, failed.error or "")
        skipped = [f"{id} ({step.error})" for id, step in state.plan.steps.items() if step.state == "skipped"]
        if state.stopping is None:
            detail = f"{PLAN_HAS_RUN} Skipped: {listed(skipped, 50)}." if skipped else PLAN_HAS_RUN
            return e.ChatPlanEnded(self._decision, detail, succeeded=True)
        refusals = state.planning.refusals
        why = refusals[-1]["diagnostics"][0]["message"] if refusals else state.stopping.detail
        return e.ChatPlanEnded(self._decision, f"The plan stopped early. {why} Any step not listed here was not begun.")
