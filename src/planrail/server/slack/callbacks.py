"""What Slack sends when a person presses a button or submits a form."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs

from slack_sdk.signature import SignatureVerifier

from planrail.core.state import RunState
from planrail.errors import PlanrailError
from planrail.journal.records import History
from planrail.journal.slack_messages import Posted
from planrail.project.slack_settings import Slack
from planrail.server import approvals
from planrail.server.auth.permissions import ANSWER, Caller
from planrail.server.errors import ApiError, as_api_error, logger, not_found
from planrail.server.reading import read_run, warm
from planrail.server.service import Service
from planrail.server.slack.blocks import APPROVE, REASON, REJECT, line, quote, rejection_form, rich_text
from planrail.server.slack.client import SlackClient, SlackError, secret_from
from planrail.server.slack.messages import RunMessages
from planrail.text import printable, shorten
from planrail.tools.context import Principal

_REMEMBERED_SECONDS = 900  # the SDK takes a signature for 300 s, and the service's machines' clocks may differ


@dataclass(frozen=True)
class Action:
    verb: str
    request: str
    user: str
    channel: str
    trigger: str | None = None  # lets a form be opened, for 3 s
    reason: str | None = None


class SlackCallbacks:
    def __init__(self, service: Service, settings: Slack, client: SlackClient, console: str) -> None:
        self._service, self._settings, self._client, self._console = service, settings, client, console
        self._secrets = service.config.secrets
        self._verifier = SignatureVerifier(secret_from(settings.signing_secret_env, "signing secret", self._secrets))

    def admit(self, body: bytes, headers: Mapping[str, str]) -> Action | None:
        """Reads no run, so that Slack has its reply in time. None if there is nothing to do, as for a link."""
        sent, signature = headers.get("x-slack-request-timestamp", ""), headers.get("x-slack-signature", "")
        if not (re.fullmatch(r"[0-9]{1,12}", sent) and self._verifier.is_valid(body, sent, signature)):
            hint = f"Check {self._settings.signing_secret_env}, and the clock."
            raise ApiError(401, "This is not signed by Slack, or is over 5 minutes old.", hint)
        if not self._service.journal.nonces.use(f"slack:{signature}", int(sent) + _REMEMBERED_SECONDS):
            raise ApiError(409, "This callback has been received before.")
        try:
            payload = json.loads(parse_qs(body.decode())["payload"][0])
            workspace, action = (payload["team"] or {}).get("id"), _action(payload)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise ApiError(400, "The body is not one of Slack's interaction payloads.") from None
        if workspace != self._settings.workspace:
            raise ApiError(403, "This is from another Slack workspace.")
        return action

    async def act(self, action: Action) -> None:
        """An answer that is recorded shows in the message itself. Anything else is told to that person alone."""
        try:
            caller = self._caller(action.user)
            if action.trigger:
                form = rejection_form(action.request, action.channel)
                await self._client.call("views.open", trigger_id=action.trigger, view=form)
            else:
                await self._answer(caller, action)
        except PlanrailError as error:
            await self._tell(action, as_api_error(error).message)
        except SlackError as error:
            logger.warning(str(error))
            await self._tell(action, "The form did not open. Press Reject again, or use the console.")

    def _caller(self, user: str) -> Caller:
        if (person := self._settings.people.get(user)) is None:
            problem = f"You are not among those who can answer from Slack. An administrator can add your id, {user}."
            raise ApiError(403, problem)
        return Caller(Principal(person.name, person.roles, [ANSWER], self._settings.tenant))

    async def _answer(self, caller: Caller, action: Action) -> None:
        service, id = self._service, action.request
        run = service.find(caller, id.rpartition("-")[0], ANSWER, own_will_do=False).id
        posted = service.journal.slack_messages.of_run(run).get(id, Posted())

        def check(history: History, state: RunState) -> bool:
            if (request := state.requests.all.get(id)) is None:
                raise not_found("request", id)
            if request.opened.topic == "event":
                raise ApiError(409, "It waits for an event, and not for a person.")
            messages = RunMessages(history, state, self._console, self._secrets, time.time())
            if request.status == "open" and (why := messages.of(request, posted).why_not_here):
                raise ApiError(409, f"It cannot be answered from Slack. {why}")
            return messages.sensitivity.in_run or messages.sensitivity.in_request(request)

        is_sensitive = await read_run(service, run, check) or posted.is_sensitive
        await warm(service, run)
        fields = {"comment": action.reason} if action.verb == REJECT else {}
        try:
            await approvals.answer(service, caller, [id], action.verb, **fields)
        except PlanrailError as error:
            if is_sensitive and as_api_error(error).status == 409:  # the cause may quote a value
                raise ApiError(409, "The console says why.") from None
            raise

    async def _tell(self, action: Action, why: str) -> None:
        text = f"Your answer to request {action.request} was not recorded."
        parts = [line(text, bold=True), line(shorten(printable(self._secrets.scrub(why)), 1000))]
        if action.reason:  # its form has closed
            parts += [line("The reason that you gave:"), quote(self._secrets.scrub(action.reason))]
        try:
            await self._client.call(
                "chat.postEphemeral", channel=action.channel, user=action.user, text=text, blocks=[rich_text(*parts)]
            )
        except SlackError as error:
            logger.warning(f"{error} {action.user} was not told that their answer to {action.request} was refused.")


def _action(payload: Any) -> Action | None:
    if payload["type"] == "block_actions" and (pressed := payload["actions"][0])["action_id"] in (APPROVE, REJECT):
        trigger = _word(payload["trigger_id"]) if pressed["action_id"] == REJECT else None
        words = pressed["action_id"], pressed["value"], payload["user"]["id"], payload["channel"]["id"]
        verb, request, user, channel = map(_word, words)
        return Action(verb, _request(request), user, channel, trigger)
    if payload["type"] == "view_submission" and (view := payload["view"])["callback_id"] == REJECT:
        request, channel = view["private_metadata"].split()
        reason = (view["state"]["values"][REASON][REASON].get("value") or "").strip()
        return Action(REJECT, _request(request), _word(payload["user"]["id"]), _word(channel), reason=reason or None)
    return None


def _word(text: str) -> str:
    if not re.fullmatch(r"[!-~]{1,255}", text):
        raise ValueError(text)
    return text


def _request(text: str) -> str:
    if not re.fullmatch(r"[0-9a-z]{1,60}-[0-9]{1,12}", text):
        raise ValueError(text)
    return text
