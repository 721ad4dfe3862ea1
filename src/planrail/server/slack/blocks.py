"""The parts of a Slack message.

A run's text goes only into the `text` elements of rich text, which have no markup: a mention or a link there is an
element of another type. Slack does parse a message's top-level `text`, so that holds only our own words.
"""

from datetime import UTC, datetime
from typing import Any

Block = dict[str, Any]

APPROVE, REJECT, REASON = "approve", "reject", "reason"
_LONGEST_REASON = 1000


def _element(kind: str, text: str, **style: bool) -> Block:
    return {"type": kind, "elements": [{"type": "text", "text": text, "style": {"unlink": True, **style}}]}


def line(text: str, **style: bool) -> Block:
    return _element("rich_text_section", text, **style)


def quote(text: str) -> Block:
    return _element("rich_text_quote", text)


def code(text: str) -> Block:
    return _element("rich_text_preformatted", text)


def rich_text(*elements: Block) -> Block:
    return {"type": "rich_text", "elements": list(elements)}


def _label(text: str) -> Block:
    return {"type": "plain_text", "text": text}


def expiry(at: float) -> Block:
    """Slack shows it in each reader's time zone."""
    at = min(at, 2**35)  # a policy's approval_ttl may reach past the calendar's end
    in_utc = f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC"
    text = f"Expires <!date^{int(at)}^{{date_short}} at {{time}}|{in_utc}>"
    return {"type": "context", "elements": [{"type": "mrkdwn", "text": text, "verbatim": True}]}


def buttons(url: str, request: str | None = None) -> Block:
    """With `request`, Approve and Reject come before the link."""
    answers = [
        {"type": "button", "action_id": verb, "text": _label(verb.capitalize()), "style": style, "value": request}
        for verb, style in ((APPROVE, "primary"), (REJECT, "danger"))
        if request
    ]
    link = {"type": "button", "action_id": "console", "text": _label("Open in the console"), "url": url}
    return {"type": "actions", "elements": [*answers, link]}


def rejection_form(request: str, channel: str) -> Block:
    field = {"type": "plain_text_input", "action_id": REASON, "multiline": True, "max_length": _LONGEST_REASON}
    return {
        "type": "modal",
        "callback_id": REJECT,
        "private_metadata": f"{request} {channel}",
        "title": _label("Reject the request"),
        "submit": _label("Reject"),
        "close": _label("Cancel"),
        "blocks": [
            rich_text(line(f"Request {request}")),
            {"type": "input", "block_id": REASON, "optional": True, "label": _label("Reason"), "element": field},
        ],
    }
