"""Signing in with an identity provider."""

from planrail.server.routes.common import router

routes = router("access")
