"""The FastAPI application: the routes, the console's files, and every failure as one shape of reply."""

from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from planrail.documents.shapes import faults
from planrail.errors import PlanrailError
from planrail.server.auth.authenticate import Identities
from planrail.server.errors import ApiError
from planrail.server.event_stream import Streams
from planrail.server.http_metrics import HttpMetrics, HttpMetricsMiddleware
from planrail.server.lifecycle import Lifecycle, StartOnRequestMiddleware
from planrail.server.middleware import AuthAndLimitsMiddleware, json_response, refuse
from planrail.server.routes import (
    audit,
    conversations,
    metrics,
    previews,
    requests,
    run_lists,
    run_pages,
    runs,
    sign_in,
    slack,
    tokens,
)
from planrail.server.service import FIRST_TOKEN_VARIABLE, STRONG_TOKEN_LENGTH, Service

_CONSOLE = Path(__file__).with_name("console")


def build_app(service: Service, first_token: str | None) -> FastAPI:
    """`first_token` is the first administrator's, if there is one."""
    if first_token and len(first_token) >= STRONG_TOKEN_LENGTH:
        service.config.secrets.hide({FIRST_TOKEN_VARIABLE: first_token})
    identities, lifecycle = Identities(service.journal.tokens, service.settings, first_token), Lifecycle(service)
    if identities.provider:
        service.config.secrets.hide(identities.provider.secrets)
    app = FastAPI(
        title="Planrail",
        version=version("planrail"),
        lifespan=lifecycle.lifespan,
        docs_url=None,  # these pages would load their scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"metrics": False, "logs": False, "operation_spans": False, "auto_configure": False},
        exception_handlers=dict.fromkeys([PlanrailError, HTTPException, RequestValidationError, Exception], _failed),
    )
    app.state.service, app.state.identities, app.state.streams = service, identities, Streams(service)
    app.add_middleware(AuthAndLimitsMiddleware, identities=identities, limits=service.settings.limits)
    app.state.http_metrics = defaultdict(HttpMetrics)
    app.add_middleware(HttpMetricsMiddleware, by_tenant=app.state.http_metrics)
    app.add_middleware(StartOnRequestMiddleware, lifecycle=lifecycle)  # the last added is the first to run
    for module in (
        previews,
        runs,
        run_lists,
        run_pages,
        conversations,
        requests,
        audit,
        tokens,
        sign_in,
        slack,
        metrics,
    ):
        app.include_router(module.routes)

    @app.get("/healthz", tags=["health"], response_model=dict[str, str])
    async def health() -> Response:
        """Needs no token. 503 if the store cannot be read, or the service is shutting down."""
        if service.supervisor.is_closing:
            raise ApiError(503, "The service is shutting down.")
        service.journal.index.run("")
        return json_response({"status": "ok"})

    @app.get("/", include_in_schema=False)
    async def console() -> Response:
        return FileResponse(_CONSOLE / "index.html")

    app.mount("/console", StaticFiles(directory=_CONSOLE))
    return app


async def _failed(request: Request, error: Any) -> Response:
    if isinstance(error, RequestValidationError):
        messages = [f"{fault.message} {fault.hint}".strip() for fault in faults(error)[:10]]
        error = ApiError(422, " ".join(messages))
    elif isinstance(error, HTTPException):
        error = ApiError(
            error.status_code, f"{error.detail}.", "/openapi.json lists the routes.", headers=error.headers
        )
    elif not isinstance(error, PlanrailError):
        error = ApiError(500, "This is a fault in Planrail; please report it.", "The service's log has the cause.")
    return refuse(error)
