"""Delivers what the outbox holds, signed as Standard Webhooks specifies."""

import asyncio
import base64
import hmac
import os
import time

import httpx2

from planrail.errors import InputError, StoreError, describe
from planrail.journal.outbox import Delivery, Outbox
from planrail.project.server_settings import Webhook
from planrail.server.errors import logger
from planrail.text import printable

RETRY_SECONDS = (1, 5, 30, 120, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 24 * 3600)
_TIMEOUT = 10
_AT_ONCE = 10
_MAKE_ONE = 'Make one with: echo "whsec_$(openssl rand -base64 32)"'


class WebhookSender:
    """One for each webhook, so that a dead address holds up no other."""

    def __init__(self, name: str, settings: Webhook, outbox: Outbox) -> None:
        self._name, self._url, self._outbox = name, settings.url, outbox
        self.secret = os.environ.get(settings.secret_env, "")
        if not self.secret:
            raise InputError(f'The webhook "{name}" needs {settings.secret_env}, which is not set.', _MAKE_ONE)
        try:
            self._key = base64.b64decode(self.secret.removeprefix("whsec_"), validate=True)
        except ValueError:
            self._key = b""
        if len(self._key) < 24:
            raise InputError(f"{settings.secret_env} is not the base64 of 24 bytes or more.", _MAKE_ONE)

    async def run(self) -> None:
        async with httpx2.AsyncClient(timeout=_TIMEOUT, follow_redirects=False) as client:
            while True:
                try:
                    if due := self._outbox.due(self._name, time.time(), _AT_ONCE):
                        again = await asyncio.gather(*(self._deliver(client, delivery) for delivery in due))
                        self._outbox.settle(dict(zip(due, again, strict=True)))
                    else:
                        await asyncio.sleep(0.2)
                except StoreError:  # the supervisor reports it
                    await asyncio.sleep(5)

    async def _deliver(self, client: httpx2.AsyncClient, delivery: Delivery) -> float | None:
        """Returns when to try again, if at all."""
        sent = str(int(time.time()))
        signature = hmac.digest(self._key, f"{delivery.id}.{sent}.{delivery.body}".encode(), "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": delivery.id,
            "webhook-timestamp": sent,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        try:
            async with (
                asyncio.timeout(_TIMEOUT),
                client.stream("POST", self._url, content=delivery.body, headers=headers) as response,
            ):
                if response.is_success:
                    return None
                why = f"it answered {response.status_code}"
        except Exception as error:
            why = describe(error)
        wait = RETRY_SECONDS[delivery.attempts] if delivery.attempts < len(RETRY_SECONDS) else None
        then = "Given up." if wait is None else f"Trying again in {wait:,} s."
        logger.warning(printable(f'Webhook "{self._name}" did not take {delivery.id}: {why}. {then}'))
        return None if wait is None else time.time() + wait
