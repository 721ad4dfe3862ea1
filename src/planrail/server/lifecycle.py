"""Starts and stops what the app needs besides its routes: the runtime, the supervisor and the webhook senders."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator

from starlette.types import ASGIApp, Receive, Scope, Send

from planrail.errors import PlanrailError, describe
from planrail.server.errors import ApiError, logger
from planrail.server.middleware import refuse
from planrail.server.service import Service
from planrail.server.webhooks import WebhookSender
from planrail.text import printable


class Lifecycle:
    """They run in one task of their own, since MCP servers must be stopped by the task that started them."""

    def __init__(self, service: Service) -> None:
        self._service, webhooks = service, service.settings.webhooks
        self._senders = {name: WebhookSender(name, hook, service.journal.outbox) for name, hook in webhooks.items()}
        service.config.secrets.hide({webhooks[name].secret_env: it.secret for name, it in self._senders.items()})
        self._task: asyncio.Task[None] | None = None
        self._started, self._stopping = asyncio.Event(), asyncio.Event()
        self.is_shut_down = False

    @contextlib.asynccontextmanager
    async def lifespan(self, _app: object = None) -> AsyncIterator[None]:
        self.is_shut_down = False
        try:
            await self.start()
            yield
        finally:
            self.is_shut_down = True
            self._stopping.set()
            if self._task and not self._task.done():
                await self._task

    async def start(self) -> None:
        """Returns once all is running, which it may be already, or raises what prevented that."""
        if self._task is None or self._task.done():
            self._started, self._stopping = asyncio.Event(), asyncio.Event()
            self._task = asyncio.create_task(self._run(), context=contextvars.Context())
        if self._started.is_set():
            return
        task, waiter = self._task, asyncio.ensure_future(self._started.wait())
        try:
            await asyncio.wait([task, waiter], return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiter.cancel()
        if task.done():
            task.result()

    async def _run(self) -> None:
        service, webhooks = self._service, self._service.settings.webhooks
        async with service.runtime, service.supervisor:
            service.journal.outbox.subscribe({name: (hook.tenant, hook.events) for name, hook in webhooks.items()})
            deliveries = [asyncio.create_task(sender.run()) for sender in self._senders.values()]
            self._started.set()
            try:
                await self._stopping.wait()
            finally:
                for task in deliveries:
                    task.cancel()
                await asyncio.gather(*deliveries, return_exceptions=True)


class StartOnRequestMiddleware:
    """An app that is mounted in another gets no lifespan events, so its first request starts it."""

    def __init__(self, app: ASGIApp, lifecycle: Lifecycle) -> None:
        self._app, self._lifecycle = app, lifecycle

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = await self._start() if scope["type"] == "http" else None
        app = refuse(refusal) if refusal else self._app
        await app(scope, receive, send)

    async def _start(self) -> ApiError | None:
        if self._lifecycle.is_shut_down:
            return ApiError(503, "The service is shutting down.", "Try again.")
        try:
            await self._lifecycle.start()
        except PlanrailError as error:
            logger.error(printable(f"The service cannot start: {describe(error)}"))
            return ApiError(503, "The service cannot start.", "The service's log has the cause.")
        return None
