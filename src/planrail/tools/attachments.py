"""Images, files and links that come beside a structured result. The tool's schema does not describe them."""

from typing import Any

ATTACHMENTS = "_attachments"
_VALUE = "_value"  # holds a result that cannot take another key


def with_attachments(result: Any, attachments: list[Any]) -> Any:
    if not attachments:
        return result
    has_room = isinstance(result, dict) and not result.keys() & {ATTACHMENTS, _VALUE}
    return (result if has_room else {_VALUE: result}) | {ATTACHMENTS: attachments}


def without_attachments(result: Any) -> Any:
    if not (isinstance(result, dict) and isinstance(result.get(ATTACHMENTS), list)):
        return result
    rest = {key: value for key, value in result.items() if key != ATTACHMENTS}
    return rest[_VALUE] if rest.keys() == {_VALUE} else rest
