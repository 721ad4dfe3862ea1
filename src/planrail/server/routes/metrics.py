"""Metrics for Prometheus."""

from planrail.server.routes.common import router

routes = router("health")
