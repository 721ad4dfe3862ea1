"""Metrics for Prometheus."""

import time

from fastapi import Request, Response
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from planrail.journal.metrics import read_figures
from planrail.journal.sized_reads import long_read
from planrail.server.auth.permissions import METRICS, READ
from planrail.server.routes.common import Served, Who, router
from planrail.server.store_metrics import StoreMetrics
from planrail.server.threads import in_thread

routes = router("health")


@routes.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def get_metrics(request: Request, service: Served, caller: Who) -> Response:
    """The tenant's metrics, in Prometheus's text format."""
    caller.require(METRICS, READ)
    registry = CollectorRegistry()
    registry.register(request.app.state.http_metrics[caller.tenant])

    def scrape() -> bytes:
        with long_read(service.journal) as db:
            figures = read_figures(db, caller.tenant)
        registry.register(StoreMetrics(figures, time.time()))
        return generate_latest(registry)

    return Response(await in_thread(scrape), media_type=CONTENT_TYPE_PLAIN_0_0_4)
