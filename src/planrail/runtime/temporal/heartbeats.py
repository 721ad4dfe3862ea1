"""How often a worker tells Temporal that it is alive, and how long Temporal waits to hear it."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import activity, worker, workflow

T = TypeVar("T")

_MISSED, _SLACK_SECONDS = 3, 5  # a worker is lost after this many heartbeats, and this much longer
_SHORTEST_SECONDS = 1


class Heartbeats(worker.Interceptor):
    """Temporal Cloud bills each heartbeat. Fewer mean that a dead worker, or a call's cancellation, is seen later."""

    # The library holds back any heartbeat that comes sooner than this, by default 80% of the time-out.
    throttle = timedelta(seconds=_SHORTEST_SECONDS)

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.timeout = timedelta(seconds=_MISSED * seconds + _SLACK_SECONDS)

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        """Gives each activity that this worker schedules its time-out. A replay does not compare time-outs."""
        timeout = self.timeout

        class Outbound(worker.WorkflowOutboundInterceptor):
            def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
                input.heartbeat_timeout = timeout
                return super().start_activity(input)

        class Inbound(worker.WorkflowInboundInterceptor):
            def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
                super().init(Outbound(outbound))

        return Inbound

    def interval(self, timeout: timedelta | None) -> float:
        """A worker with another setting may have scheduled the activity, and must not take this one for lost."""
        fitting = ((timeout or self.timeout).total_seconds() - _SLACK_SECONDS) / _MISSED
        return max(min(self._seconds, fitting), _SHORTEST_SECONDS)

    async def during(self, work: Awaitable[T], on_request_to_stop: Callable[[], None] | None = None) -> T:
        """If Temporal gives up on this worker, the work goes on: the journal decides whether its outcome counts."""
        task, seconds = asyncio.ensure_future(work), self.interval(activity.info().heartbeat_timeout)
        while not task.done():
            try:
                await asyncio.wait([task], timeout=seconds)
            except asyncio.CancelledError:
                details = activity.cancellation_details()
                if not (on_request_to_stop and details and details.cancel_requested):
                    raise
                on_request_to_stop()
            if not task.done():
                activity.heartbeat()
        return task.result()
