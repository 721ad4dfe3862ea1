"""Slack's callbacks."""

from planrail.server.routes.common import router

routes = router("requests")
