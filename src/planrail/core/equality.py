"""When two calls are the same call.

They are if the plan asked for the same arguments, or if the tool got the same ones. So neither an approver's edit, a
generated id, a new default nor a new version of the tool makes an old call look new.
"""

from planrail import values
from planrail.core.events import Json
from planrail.core.state import Call, RunState


def call_digest(tool: str | None, version: str | None, arguments: Json | None) -> str:
    """Equal only for calls that are alike in every way. It is stored."""
    return values.digest([tool, version, arguments])


def content_keys(tool: str, definition: Json | None, unedited: Json | None, arguments: Json) -> tuple[str, str]:
    """Two calls are equal if they share either key. `definition` is the step's."""
    given = arguments if unedited is None else unedited
    planned = {name: given.get(name) for name in (definition or {}).get("arguments", ())}
    return values.digest(["planned", tool, planned]), values.digest(["made", tool, arguments])


def keys_of(call: Call) -> tuple[str, str]:
    return content_keys(call.intent.tool, call.definition, call.unedited, call.intent.arguments)


class CallIndex:
    """Finds a run's calls by content. It is filled when asked, so a run that never asks pays nothing."""

    def __init__(self, state: RunState) -> None:
        self._calls, self._indexed = state.calls, 0
        self._by_key: dict[str, list[Call]] = {}

    def equal_to(self, keys: tuple[str, str]) -> list[Call]:
        """Earliest first."""
        for call in self._calls[self._indexed :]:
            if call.intent.undoes is None:
                for key in keys_of(call):
                    self._by_key.setdefault(key, []).append(call)
        self._indexed = len(self._calls)
        return sorted({call for key in keys for call in self._by_key.get(key, ())}, key=lambda call: call.id)
