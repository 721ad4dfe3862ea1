"""Times this process's replies, for each tenant apart."""

import time
from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import Counter, Histogram
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 60)
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


class HttpMetrics(Collector):
    """One tenant's. They are in no shared registry, so any number of apps can live in a process."""

    def __init__(self) -> None:
        labels = ["method", "route"]
        self._replies = Counter("planrail_http_requests", "Replies of this process.", [*labels, "code"], registry=None)
        about = "From a request's arrival at this process to the head of its reply."
        self._times = Histogram("planrail_http_request_duration_seconds", about, labels, registry=None, buckets=_BOUNDS)

    def note(self, method: str, route: str, code: int, seconds: float) -> None:
        self._replies.labels(method, route, code).inc()
        self._times.labels(method, route).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        for family in (*self._replies.collect(), *self._times.collect()):
            # The text format would make a gauge of each series' time of creation.
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
            yield family


class HttpMetricsMiddleware:
    """A request without a valid token is no tenant's, and is not counted."""

    def __init__(self, app: ASGIApp, by_tenant: defaultdict[str, HttpMetrics]) -> None:
        self._app, self._by_tenant = app, by_tenant

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, outer_route, is_noted = time.perf_counter(), scope.get("route"), False

        def note(code: int) -> None:
            nonlocal is_noted
            if not is_noted and (caller := scope.get("planrail.caller")):
                method = scope["method"] if scope["method"] in _METHODS else "other"
                route = scope["route"].path if scope.get("route") is not outer_route else "none"
                self._by_tenant[caller.tenant].note(method, route, code, time.perf_counter() - began)
            is_noted = True

        async def send_timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                note(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, send_timed)
        except Exception:
            note(500)  # its reply is sent from further out
            raise
