"""A stand-in for Slack on loopback. It refuses what Slack's reference for the Web API and Block Kit rules out."""

import contextlib
import hmac
import itertools
import json
import re
import time
from urllib.parse import urlencode

import httpx2
from hosting import other_server
from support import until

TOKEN, SIGNING_SECRET = "xoxb-a-token-for-the-stand-in", "0123456789abcdef0123456789abcdef"
WORKSPACE, CHANNEL = "T0WORK", "C0CHANNEL"
_STYLES = {"bold", "italic", "strike", "code", "underline", "highlight", "client_highlight", "unlink"}


class Refused(Exception):
    pass


def _need(condition, error="invalid_blocks"):
    if not condition:
        raise Refused(error)


def _fields(part, required, optional=""):
    _need(set(required.split()) <= part.keys() - {"type"} <= set(f"{required} {optional}".split()))


def _check_text(text, most, kinds=("plain_text",)):
    _fields(text, "text", "emoji" if text["type"] == "plain_text" else "verbatim")
    _need(text["type"] in kinds and 1 <= len(text["text"]) <= most)


def _check_blocks(blocks, most):
    _need(len(blocks) <= most)
    _need(len(json.dumps(blocks, ensure_ascii=False)) <= 13_000, "msg_blocks_too_long")  # as users report it
    for block in blocks:
        if block["type"] == "input":
            _fields(block, "label element", "block_id optional hint")
            _fields(block["element"], "", "action_id multiline max_length")
            _check_text(block["label"], 2000)
            _need(block["element"]["type"] == "plain_text_input" and block["element"].get("max_length", 1) <= 3000)
            continue
        _fields(block, "elements", "block_id")
        _need(block["type"] in ("rich_text", "context", "actions") and (elements := block["elements"]))
        _need(len(elements) <= {"context": 10, "actions": 25}.get(block["type"], len(elements)))
        for element in elements:
            if block["type"] == "context":
                _check_text(element, 3000, ("plain_text", "mrkdwn"))
            elif block["type"] == "actions":
                _fields(element, "text", "action_id url value style")
                _check_text(element["text"], 75)
                _need(element["type"] == "button" and element.get("style", "primary") in ("primary", "danger"))
                _need(len(element.get("value", "")) <= 2000 and len(element.get("url", "")) <= 3000)
                _need([it["action_id"] for it in elements].count(element["action_id"]) == 1)
            else:
                _need(element["type"] in ("rich_text_section", "rich_text_quote", "rich_text_preformatted"))
                for part in element["elements"]:
                    _fields(part, "text", "style")
                    _need(part["type"] == "text" and part["text"] and part.get("style", {}).keys() <= _STYLES)


def _parts(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _parts(inner)


class Message(dict):
    @property
    def words(self):
        return "\n".join(part["text"] for part in _parts(self["blocks"]) if isinstance(part.get("text"), str))

    @property
    def markup(self):
        """The text in which Slack looks for mentions and links."""
        parsed = [part["text"] for part in _parts(self["blocks"]) if part.get("type") in ("mrkdwn", "plain_text")]
        return "\n".join([self["text"], *parsed])

    @property
    def buttons(self):
        return {part["action_id"]: part for part in _parts(self["blocks"]) if part.get("type") == "button"}


class StandIn:
    def __init__(self):
        self.messages, self.private, self.forms, self.calls = {}, [], [], []
        self.members, self.workspace, self.token = {CHANNEL}, WORKSPACE, TOKEN
        self.interfere = lambda method: None  # may give a reply in place of the usual one
        self.seconds_between_posts, self._last_post = 0, float("-inf")
        self._triggers, self._numbers = {}, itertools.count(1)

    def answer(self, received):
        method = received.path.removeprefix("/api/")
        self.calls.append((method, time.monotonic()))
        if reply := self.interfere(method):
            return reply
        if method == "chat.postMessage":
            if time.monotonic() - self._last_post < self.seconds_between_posts:
                return 429, {"ok": False, "error": "ratelimited"}, {"Retry-After": "1"}
            self._last_post = time.monotonic()
        try:
            _need("authorization" in received.headers, "not_authed")
            _need(received.headers["authorization"] == f"Bearer {self.token}", "invalid_auth")
            _need(handler := getattr(self, f"_{method.replace('.', '_')}", None), "unknown_method")
            return 200, {"ok": True, **handler(json.loads(received.body or "{}"))}
        except Refused as error:
            return 200, {"ok": False, "error": str(error)}

    def _auth_test(self, _):
        return {"team_id": self.workspace, "user_id": "U0BOT"}

    def _message(self, given):
        _need(given.get("channel") == CHANNEL, "channel_not_found")
        _need(given["channel"] in self.members, "not_in_channel")
        _need(given.get("text") or given.get("blocks"), "no_text")
        _need(len(given.get("text", "")) <= 4000, "msg_too_long")
        _check_blocks(given.get("blocks", []), 50)
        return Message(given)

    def _chat_postMessage(self, given):
        ts = f"1700000000.{next(self._numbers):06}"
        self.messages[ts] = self._message(given | {"ts": ts})
        return {"channel": CHANNEL, "ts": ts}

    def _chat_update(self, given):
        _need(given.get("ts") in self.messages, "message_not_found")
        self.messages[given["ts"]] = self._message(given)
        return {"channel": CHANNEL, "ts": given["ts"]}

    def _chat_postEphemeral(self, given):
        _need(given.get("user"), "user_not_in_channel")
        self.private.append(self._message(given))
        return {"message_ts": "1700000001.000001"}

    def _views_open(self, given):
        _need(pressed := self._triggers.pop(given.get("trigger_id"), None), "invalid_trigger_id")
        _need(time.monotonic() - pressed <= 3, "expired_trigger_id")
        view = given["view"]
        _fields(view, "title blocks submit", "close callback_id private_metadata")
        for label in ("title", "submit", "close"):
            _check_text(view[label], 24)
        _need(view["type"] == "modal" and len(view["private_metadata"]) <= 3000, "invalid_arguments")
        _check_blocks(view["blocks"], 100)
        self.forms.append(view)
        return {"view": view | {"id": "V0VIEW"}}

    # What people see and do

    def shown(self, request, words=""):
        """The request's message, once it holds these words."""

        def find():
            about = (it for it in list(self.messages.values()) if re.search(rf"\b{request}\b(?!-)", it["text"]))
            return next((it for it in about if words in it.words), None)

        try:
            return until(find)
        except AssertionError:
            raise AssertionError(f"No {words!r} in {[it.words for it in self.messages.values()]}") from None

    def told(self):
        """The next private message."""
        return until(lambda: self.private and self.private.pop(0))

    def pressing(self, verb, request, user, workspace=WORKSPACE):
        """Slack would send this for a button that an older or a second copy of the message still has."""
        self._triggers[trigger := f"{next(self._numbers)}.98765.abcd"] = time.monotonic()
        return {
            "type": "block_actions",
            "team": {"id": workspace, "domain": "example"},
            "user": {"id": user, "username": "someone", "team_id": workspace},
            "channel": {"id": CHANNEL, "name": "approvals"},
            "container": {"type": "message", "channel_id": CHANNEL, "is_ephemeral": False},
            "trigger_id": trigger,
            "actions": [{"type": "button", "action_id": verb, "block_id": "b1", "value": request}],
        }

    def press(self, site, message, verb, user):
        button = message.buttons[verb]
        assert send(site, signed(self.pressing(verb, button.get("value"), user))).status_code == 200

    def submit(self, site, user, text):
        view = until(lambda: self.forms and self.forms.pop())
        (field,) = (block for block in view["blocks"] if block["type"] == "input")
        assert text or field["optional"]
        typed = {field["block_id"]: {field["element"]["action_id"]: {"type": "plain_text_input", "value": text}}}
        payload = {"type": "view_submission", "team": {"id": WORKSPACE}, "user": {"id": user}}
        reply = send(site, signed(payload | {"view": view | {"state": {"values": typed}}}))
        assert (reply.status_code, reply.content) == (200, b"")  # which closes the form


def signed(payload, *, secret=SIGNING_SECRET, age=0):
    body = payload if isinstance(payload, bytes) else urlencode({"payload": json.dumps(payload)}).encode()
    sent = str(int(time.time() - age))
    signature = hmac.new(secret.encode(), f"v0:{sent}:".encode() + body, "sha256").hexdigest()
    headers = {"x-slack-request-timestamp": sent, "x-slack-signature": f"v0={signature}"}
    return {"content": body, "headers": headers | {"content-type": "application/x-www-form-urlencoded"}}


def send(site, callback):
    return httpx2.post(f"{site.url}/slack/actions", **callback, trust_env=False, timeout=30)


@contextlib.contextmanager
def standing_in():
    slack = StandIn()
    with other_server(slack.answer) as server:
        slack.url, slack.received = f"{server.url}/api/", server.received
        yield slack
