"""Runs the service under uvicorn until a signal comes, then winds it down."""

import contextlib
import gc
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager

import uvicorn
from fastapi import FastAPI

from planrail.errors import InputError
from planrail.runtime.daemon import on_stop_signals
from planrail.server.app import build_app
from planrail.server.service import Service


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except (OSError, OverflowError, TypeError) as error:
        why = str(getattr(error, "strerror", None) or error).partition(" (while")[0].rstrip(".")
        raise InputError(f"Cannot listen on {host}:{port}: {why}.", "Choose another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply's body waits 40 ms behind its head
    return listener


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn's own handling would end the process before the runs had been wound down."""
        yield


async def serve(
    service: Service,
    listener: socket.socket,
    first_token: str | None,
    ready: Callable[[], None],
    extension: Callable[[FastAPI], AbstractAsyncContextManager[None]] | None = None,
) -> None:
    """`extension` is entered once the app has started."""
    app = build_app(service, first_token)
    quiet = {"log_config": None, "access_log": False, "server_header": False}
    server = _Server(uvicorn.Config(app, lifespan="off", ws="none", timeout_graceful_shutdown=5, **quiet))  # type: ignore[arg-type]

    def stop() -> None:
        server.should_exit = True
        service.supervisor.begin_closing()
        on_stop_signals(None)

    # Here and not in uvicorn, so that a failure to start is raised.
    async with app.router.lifespan_context(app), extension(app) if extension else contextlib.nullcontext():
        on_stop_signals(stop)
        gc.freeze()  # the libraries' objects would otherwise be looked through in every full collection
        ready()
        await server.serve([listener])
