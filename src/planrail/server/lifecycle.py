"""Starts and stops what the app needs besides its routes: the runtime, the supervisor and the senders."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from starlette.types import ASGIApp, Receive, Scope, Send

from planrail.errors import InputError, PlanrailError, describe, require
from planrail.server.errors import ApiError, logger
from planrail.server.middleware import refuse
from planrail.server.service import Service
from planrail.server.webhooks import WebhookSender
from planrail.text import printable

if TYPE_CHECKING:  # they import Slack's SDK, which is an extra
    from planrail.server.slack.callbacks import SlackCallbacks
    from planrail.server.slack.sender import SlackSender


class Lifecycle:
    """They run in one task of their own, since MCP servers must be stopped by the task that started them."""

    def __init__(self, service: Service) -> None:
        self._service, webhooks = service, service.settings.webhooks
        self._senders = {name: WebhookSender(name, hook, service.journal.outbox) for name, hook in webhooks.items()}
        service.config.secrets.hide({webhooks[name].secret_env: it.secret for name, it in self._senders.items()})
        self._slack_sender, self.slack_callbacks = _slack(service)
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
            if self._slack_sender:
                deliveries.append(asyncio.create_task(self._slack_sender.run()))
            self._started.set()
            try:
                await self._stopping.wait()
            finally:
                for task in deliveries:
                    task.cancel()
                await asyncio.gather(*deliveries, return_exceptions=True)


def _slack(service: Service) -> "tuple[SlackSender | None, SlackCallbacks | None]":
    if (settings := service.settings.slack) is None:
        return None, None
    if service.settings.public_url is None:
        raise InputError("server.slack needs server.public_url.", "Give the address at which people open the console.")
    require("slack_sdk", "slack")
    from planrail.server.slack.callbacks import SlackCallbacks
    from planrail.server.slack.client import SlackClient
    from planrail.server.slack.sender import SlackSender

    client, console = SlackClient(settings, service.config.secrets), service.settings.public_url.rstrip("/")
    return SlackSender(service, settings, client, console), SlackCallbacks(service, settings, client, console)


class StartOnRequestMiddleware:
    """An app that is mounted in another gets no lifespan events, so its first request starts it."""

    def __init__(self, app: ASGIApp, lifecycle: Lifecycle) -> None:
        self._app, self._lifecycle = app, lifecycle

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = await self._start() if scope["type"] == "http" else None
        scope["planrail.slack"] = self._lifecycle.slack_callbacks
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
