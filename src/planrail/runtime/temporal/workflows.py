"""The two workflows. Neither holds anything that the journal does not. `Heartbeats` adds the heartbeat time-out."""

import contextlib
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

DRIVE, CALL = "planrail.drive", "planrail.call"
_UNBOUNDED = timedelta(days=3650)  # the run's budget and the tool's time-out are the limits
_UNTIL_TAKEN = RetryPolicy(timedelta(seconds=0.2), 2, timedelta(seconds=2))
DRIVES_PER_WORKFLOW = 20  # before it continues as new: no worker caches a history, so each step replays it


@dataclass
class DriveInput:
    run: str
    slept: bool = False


@dataclass
class DriveResult:
    """Where a drive period left the run. With no `seconds`, only a person can give it more to do."""

    seconds: float | None = None
    is_asleep: bool = False


@dataclass
class RemoteCall:
    run: str
    key: str
    queue: str


@workflow.defn(name="planrail.run")
class RunWorkflow:
    """Has some worker drive the run whenever it has something to do."""

    def __init__(self) -> None:
        self._is_woken = False

    @workflow.signal
    def wake(self) -> None:
        self._is_woken = True

    @workflow.run
    async def run(self, period: DriveInput) -> None:
        for _ in range(DRIVES_PER_WORKFLOW):
            self._is_woken = False
            result: DriveResult = await workflow.execute_activity(
                DRIVE, period, result_type=DriveResult,
                start_to_close_timeout=_UNBOUNDED, retry_policy=_UNTIL_TAKEN,
            )  # fmt: skip
            period = DriveInput(period.run, result.is_asleep)
            if result.seconds is None and not self._is_woken:
                return  # the next wake-up starts it again
            if result.seconds:
                with contextlib.suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._is_woken, timeout=result.seconds)
            if workflow.info().is_continue_as_new_suggested():
                break
        workflow.continue_as_new(period)


@workflow.defn(name="planrail.errand")
class RemoteCallWorkflow:
    """One attempt at one call. With a workflow for each, no run comes near the limit on pending activities."""

    @workflow.run
    async def run(self, call: RemoteCall) -> str | None:
        """Gives the reason, if the worker refused."""
        refusal: str | None = await workflow.execute_activity(
            CALL, call, task_queue=call.queue,
            start_to_close_timeout=_UNBOUNDED,
            retry_policy=RetryPolicy(maximum_attempts=1),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )  # fmt: skip
        return refusal
