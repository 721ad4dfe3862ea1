"""The simulated user, who answers whatever a run asks."""

import inspect
from typing import Any

from planrail.core.view import Request, Run
from planrail.errors import InputError, Refused
from planrail.evaluation.case import Case
from planrail.evaluation.faults import Injector
from planrail.runtime.runtime import Runtime
from planrail.tools.context import Principal

_MAX_REQUESTS = 1000


async def verdict(test: Any, *arguments: Any) -> bool:
    """Calls a suite's test, sync or async. None is an error, or a test that only asserts would always fail."""
    answer = test(*arguments) if callable(test) else test
    if inspect.isawaitable(answer):
        answer = await answer
    if answer is None:
        raise InputError(f"{getattr(test, '__name__', 'A test')} gave None.", "Return True or False.")
    return bool(answer)


class SimulatedUser:
    def __init__(self, case: Case, world: Any, injector: Injector) -> None:
        self._case = case
        self._world = world
        self._injector = injector
        self.questions: list[str] = []

    async def answer_until_ended(self, runtime: Runtime, run: Run) -> Run:
        """Answers the run's requests until it ends. It is cancelled if this user has no answer to one."""
        for _ in range(_MAX_REQUESTS):
            if not run.requests:
                return run
            try:
                if not await self._answer(runtime, run.requests[0]):
                    break
            except Refused:  # as when the answer is not of the type asked for
                break
            run = await runtime.resume(run.id)
        return await runtime.cancel(run.id, by="a simulated person with no answer")

    async def _answer(self, runtime: Runtime, request: Request) -> bool:
        if request.kind == "clarification":
            self.questions.append(request.message)
            words = sorted(self._case.answers, key=lambda word: not word)  # "" comes last
            fitting = [self._case.answers[word] for word in words if word.casefold() in request.message.casefold()]
            if fitting:
                await runtime.answer(request.id, fitting[0])
            return bool(fitting)
        if request.kind == "unknown_outcome":
            if request.tool in self._injector.lost and request.tool:
                await runtime.resolve(request.id, happened=True, result=self._injector.lost.pop(request.tool))
                return True
            return False
        if request.details["topic"] == "model":
            return False
        person = Principal(f"simulated approver {len(request.approved_by) + 1}", tuple(request.roles))
        approve = self._case.approve
        # More budget would make the comparison unequal.
        if request.details["topic"] != "budget" and await verdict(approve, request, self._world):
            await runtime.approve(request.id, by=person)
        else:
            await runtime.reject(request.id, by=person)
        return True
