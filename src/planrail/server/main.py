"""Runs the service under uvicorn until a signal comes, then winds it down."""

import asyncio
import contextlib
import gc
import socket
from collections.abc import Callable, Iterator

import uvicorn

from planrail.errors import InputError
from planrail.runtime.daemon import on_stop_signals
from planrail.server.app import create_app
from planrail.server.auth.authenticate import Identities
from planrail.server.service import Service
from planrail.server.webhooks import WebhookSender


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


async def serve(service: Service, listener: socket.socket, first_token: str | None, ready: Callable[[], None]) -> None:
    keeper, journal, webhooks = service.keeper, service.journal, service.settings.webhooks
    couriers = {name: WebhookSender(name, settings, journal.outbox) for name, settings in webhooks.items()}
    service.runtime._secrets.hide({webhooks[name].secret_env: courier.secret for name, courier in couriers.items()})
    app = create_app(service, Identities(journal.tokens, service.settings, first_token))
    quiet = {"log_config": None, "access_log": False, "server_header": False}
    server = _Server(uvicorn.Config(app, lifespan="off", ws="none", timeout_graceful_shutdown=5, **quiet))  # type: ignore[arg-type]

    def stop() -> None:
        server.should_exit = True
        keeper.begin_closing()
        on_stop_signals(None)

    async with service.runtime, keeper:
        journal.outbox.subscribe({name: (hook.tenant, hook.events) for name, hook in webhooks.items()})
        deliveries = [asyncio.create_task(courier.run()) for courier in couriers.values()]
        on_stop_signals(stop)
        gc.freeze()  # the libraries' objects would otherwise be looked through in every full collection
        ready()
        try:
            await server.serve([listener])
        finally:
            for task in deliveries:
                task.cancel()
            await asyncio.gather(*deliveries, return_exceptions=True)
