"""Turns a server's reply, as plain JSON, into a step's result or failure, and a stored result back into a reply."""

import re
from typing import Any

from planrail import values
from planrail.tools.attachments import ATTACHMENTS, with_attachments, without_attachments
from planrail.tools.failures import FailedAfterActing, ReportedFailure

_BAD_RESULT = re.compile(r"Output validation error|Invalid structured content|no structured content was provided")
_KINDS = ("text", "image", "audio", "resource", "resource_link")


def result_of(reply: dict[str, Any]) -> Any:
    """Raises ReportedFailure for an error."""
    blocks, structured = reply["content"], reply.get("structuredContent")
    attachments = [block for block in blocks if block["type"] != "text"]
    if reply.get("isError"):
        lines = [*map(_as_text, blocks)] or ([] if structured is None else [values.as_text(structured)])
        error = failure("\n".join(lines) or "The server reported an error.")
        error._attachments = attachments
        raise error
    if structured is None:
        return blocks if attachments else values.structured("\n".join(map(_as_text, blocks)))
    return with_attachments(structured, [block for block in attachments if not _holds(structured, block)])


def failure(message: str) -> ReportedFailure:
    """Classifies a server's error. The SDKs report a tool's exception, a bad result and a bad argument alike."""
    return FailedAfterActing(message) if _BAD_RESULT.search(message) else ReportedFailure(message)


def reply_for(result: Any) -> dict[str, Any]:
    """For a result that comes from the journal, when the server's own reply is no longer at hand."""
    if isinstance(result, list) and any(_kind(item) != "text" for item in result) and all(map(_kind, result)):
        return {"content": result}
    own, attachments = without_attachments(result), []
    if own is not result:
        attachments = result[ATTACHMENTS]
    content = [{"type": "text", "text": values.as_text(own)}, *attachments]
    return {"content": content, "structuredContent": own if isinstance(own, dict) else None}


def _kind(item: Any) -> str | None:
    return item["type"] if isinstance(item, dict) and item.get("type") in _KINDS else None


def _holds(value: Any, block: dict[str, Any]) -> bool:
    """Some servers put their blocks in the structured content too."""
    if isinstance(value, dict):
        return value == block or any(_holds(item, block) for item in value.values())
    return isinstance(value, list) and any(_holds(item, block) for item in value)


def _as_text(block: dict[str, Any]) -> str:
    inner = block.get("resource", block)
    about = ", ".join(inner[key] for key in ("name", "description", "mimeType", "uri") if inner.get(key))
    if block["type"] == "text":
        return str(block["text"])
    return f"Attached {block['type']}: {about} {inner.get('text', '')}".rstrip()
