"""Slack's Web API, with its failures in words that say what to do."""

import logging
import os
import re
from typing import Any

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError
from starlette.concurrency import run_in_threadpool

from planrail.errors import InputError, describe
from planrail.project.slack_settings import Slack
from planrail.runtime.secrets import Secrets
from planrail.text import printable, shorten

_TIMEOUT = 10
_BAD_TOKEN = ("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive")
_SDK_LOG = logging.Logger("slack_sdk", logging.CRITICAL)  # it would log each message's content, and each failure again


class SlackError(Exception):
    def __init__(self, message: str, code: str = "", retry_after: float | None = None) -> None:
        super().__init__(printable(message))
        self.code, self.retry_after = code, retry_after


def secret_from(variable: str, what: str, secrets: Secrets) -> str:
    value, hint = os.environ.get(variable, "").strip(), f"Set it to the Slack app's {what}."
    if not value:
        raise InputError(f"server.slack needs {variable}, which is not set.", hint)
    if not re.fullmatch(r"[!-~]{16,}", value):
        raise InputError(f"{variable} does not hold a {what}.", hint)
    secrets.hide({variable: value})
    return value


class SlackClient:
    def __init__(self, settings: Slack, secrets: Secrets) -> None:
        self._settings, self._secrets = settings, secrets
        token = secret_from(settings.token_env, "bot token", secrets)
        # The SDK's own retry would post again at once after a lost connection.
        self._sdk = WebClient(token, settings.api_url, _TIMEOUT, logger=_SDK_LOG, retry_handlers=[])

    async def call(self, method: str, **arguments: Any) -> dict[str, Any]:
        try:
            reply = await run_in_threadpool(self._sdk.api_call, method, json=arguments)
        except SlackApiError as error:
            raise self._refusal(method, error.response) from None
        except Exception as error:
            why = self._secrets.scrub(describe(error))
            raise SlackError(f"Slack did not answer {method}: {why}.") from None
        return reply.data if isinstance(reply.data, dict) else {}

    async def require_workspace(self) -> None:
        """Or requests would be shown to a workspace that was not meant to see them."""
        found, settings = (await self.call("auth.test")).get("team_id"), self._settings
        if found != settings.workspace:
            problem = f"{settings.token_env} is for the Slack workspace {found}, not for {settings.workspace}."
            raise SlackError(f"{problem} Correct it, or server.slack.workspace.")

    def _refusal(self, method: str, reply: Any) -> SlackError:
        if reply.status_code == 429:
            wait = next((value for name, value in reply.headers.items() if name.lower() == "retry-after"), "")
            seconds = int(wait) if re.fullmatch(r"[0-9]{1,6}", wait) else 60
            return SlackError(f"Slack limits the rate of {method}.", "ratelimited", seconds)
        if reply.status_code != 200 or not isinstance(reply.data, dict):
            return SlackError(f"Slack answered {method} with the status {reply.status_code}.")
        code, settings = shorten(self._secrets.scrub(str(reply.data.get("error")))), self._settings
        hints = dict.fromkeys(_BAD_TOKEN, f"Set {settings.token_env} to the app's bot token, and restart.") | {
            "missing_scope": "Give the app the scope chat:write, and install it again.",
            "channel_not_found": f"Check server.slack.channel, {settings.channel}, and invite the app to it.",
            "not_in_channel": f"Invite the app to the channel {settings.channel}.",
            "is_archived": f"The channel {settings.channel} is archived.",
        }
        return SlackError(f"Slack refused {method}: {code}. {hints.get(code, '')}".strip(), code)
