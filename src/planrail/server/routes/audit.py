"""Who answered what, and what came of it."""

from planrail.server.routes.common import router

routes = router("requests")
