"""Runs one sync call after another in a single thread, with no trip through the event loop between them."""

import contextvars
import threading
from collections.abc import Callable

from planrail.runtime.local import thread_pool
from planrail.runtime.local.threads import Job, LoopCallbacks, Outcome, is_pending, outcome_of
from planrail.runtime.local.tool_executor import Attempt


class Lane:
    """Until `recall`, the run's driver belongs to the lane's thread, and the loop must leave it alone.

    `step` takes a call's outcome, and gives the next call, or None to end the lane.
    """

    def __init__(
        self, first: Attempt, step: Callable[[Attempt, Outcome], Attempt | None], on_end: Callable[[], None]
    ) -> None:
        self._current: Attempt | None = first
        self._step, self._on_end = step, on_end
        self._inbox, self._variables = LoopCallbacks.current(), contextvars.copy_context()
        self._last_job = Job()  # takes the outcome of a call that is in flight when the lane ends
        self._stepping = threading.Lock()
        self._is_recalled = False
        self._fault: BaseException | None = None
        thread_pool.submit(self._run)

    def _run(self) -> None:
        while attempt := self._current:
            outcome = outcome_of(attempt.function, self._variables.copy())
            with self._stepping:
                if self._is_recalled or is_pending(outcome):
                    self._last_job.returned(outcome)
                    break
                self._current = None
                try:
                    self._current = self._step(attempt, outcome)
                except BaseException as error:
                    self._fault = error
        self._inbox.post(self._on_end)

    def halt(self) -> None:
        """It takes no further step, however long the loop takes to recall it."""
        self._is_recalled = True

    def recall(self) -> Attempt | None:
        """Takes the driver back, and with it the call in flight. It waits for a commit at most, never for a tool."""
        self.halt()
        with self._stepping:
            if self._fault:
                raise self._fault
            if self._current:
                self._current.job = self._last_job
            return self._current
