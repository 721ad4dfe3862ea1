"""An agent's history as it is stored: a list of plain JSON entries that only grows at its end.

    {"role": "user", "text": …, "files": […], "notes": […]}       any of the three may be left out
    {"role": "assistant", "response": …}                          Pydantic AI's ModelResponse, reasoning included
    {"role": "tool", "id": …, "name": …, "step": …, "result": …, "files": […], "note": …, "failed": true}
    {"role": "user", "notes": […], "replaces_earlier": true}      after compaction
    {"role": "user", …, "is_repeated": true}                      a message from before it, which has no reply yet

A note is text, or a pair of text and the data that it introduces, such as results: those do not speak for the runtime.
A result stays the value that its call recorded, so the journal stores a large one once. It is made text only here.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from planrail import values

Entry = dict[str, Any]

NOTE_TAG, DATA_TAG = "planrail", "planrail_data"
_LOOKS_LIKE_A_NOTE = re.compile(rf"<(?=\s*/?\s*{NOTE_TAG})", re.IGNORECASE)


class ModelCall(NamedTuple):
    id: str
    name: str
    arguments: Any  # as the model wrote them: JSON text, an object, or nothing


def in_use(history: Sequence[Entry]) -> list[Entry]:
    """The entries that a model is sent: those since the last compaction."""
    start = next((at for at in reversed(range(len(history))) if history[at].get("replaces_earlier")), 0)
    return list(history[start:])


def words_of(entry: Entry) -> str:
    return "".join(part["content"] for part in entry["response"]["parts"] if part["part_kind"] == "text")


def calls_of(entry: Entry) -> list[ModelCall]:
    parts = entry["response"]["parts"] if entry["role"] == "assistant" else ()
    return [
        ModelCall(it["tool_call_id"], it["tool_name"], it.get("args")) for it in parts if it["part_kind"] == "tool-call"
    ]


def response_of(words: str, calls: Sequence[ModelCall]) -> dict[str, Any]:
    """For a model that does not come through Pydantic AI."""
    parts: list[dict[str, Any]] = [{"part_kind": "text", "content": words}] if words else []
    parts += [
        {"part_kind": "tool-call", "tool_call_id": id, "tool_name": name, "args": args} for id, name, args in calls
    ]
    return {"kind": "response", "parts": parts}


def text_of(entry: Entry) -> str:
    """Of a user's entry or a tool's. Only the runtime's notes are in its tag: no other text can open or close one."""
    notes = entry.get("notes") or ([entry["note"]] if "note" in entry else [])
    pieces = [*map(_note, notes)]
    if entry.get("text"):
        pieces.append(_as_data(entry["text"]))
    if "result" in entry:
        pieces.append(_as_data(values.as_text(entry["result"])) or '""')
    return "\n".join(pieces)


def _note(note: str | list[str]) -> str:
    if isinstance(note, str):
        return f"<{NOTE_TAG}>{_as_data(note)}</{NOTE_TAG}>"
    return f"{_note(note[0])}\n<{DATA_TAG}>{_as_data(note[1])}</{DATA_TAG}>"


def _as_data(text: str) -> str:
    return _LOOKS_LIKE_A_NOTE.sub("&lt;", text)
