"""Images and other files in a history. Each has a "media_type", and may have a "name".

Its content is "data" in base64, "text", or a "url" with a "kind".
"""

import base64
import binascii
import os
import re
from typing import Any

from planrail.documents.files import decode_text
from planrail.errors import InputError
from planrail.models.history import text_of
from planrail.text import brief

_SHOWN_FROM_TOOLS = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
_TEXT = re.compile(r"(text/[^;]+|application/(x-)?(json|xml|yaml|toml)|[^;]+\+(json|xml|yaml))\s*(;.*)?", re.IGNORECASE)


def stored(file: Any, name: str | None = None) -> dict[str, Any]:
    """Takes a path, or one of Pydantic AI's BinaryContent, ImageUrl, DocumentUrl, AudioUrl and VideoUrl."""
    from pydantic_ai.messages import BinaryContent, FileUrl

    if isinstance(file, str | os.PathLike):
        try:
            return stored(BinaryContent.from_path(file), os.path.basename(file))  # type: ignore[arg-type]
        except OSError as error:
            reason = error.strerror or "there is no such file"
            raise InputError(
                f"Cannot read {os.fspath(file)}: {reason}.", "For an address, pass ImageUrl(url)."
            ) from None
    if isinstance(file, BinaryContent):
        is_text = _TEXT.fullmatch(file.media_type)
        content = {"text": decode_text(file.data, name or "The file")} if is_text else {"data": file.base64}
        return {"media_type": file.media_type, **content, **({"name": name} if name else {})}
    if isinstance(file, FileUrl):
        try:
            return {"kind": file.kind, "url": file.url, "media_type": file.media_type}  # type: ignore[attr-defined]
        except ValueError:
            raise InputError(f"The type of {brief(file.url)} is not known.", "Give it a media_type.") from None
    raise InputError(
        f"A {type(file).__name__} is not a file.", "Give a path, or Pydantic AI's BinaryContent or ImageUrl."
    )


def as_content(file: dict[str, Any]) -> Any:
    from pydantic_ai import messages

    if "text" in file:  # as text, which every model takes, and which cannot pass for a note of the runtime's
        return text_of(
            {"notes": [["The user attached a file:", file.get("name", file["media_type"])], ["It says:", file["text"]]]}
        )
    if "data" in file:
        return messages.BinaryContent(
            _decoded(file["data"]), media_type=file["media_type"], identifier=file.get("name")
        )
    kinds = (messages.ImageUrl, messages.DocumentUrl, messages.AudioUrl, messages.VideoUrl)
    return next(kind for kind in kinds if kind.kind == file["kind"])(file["url"], media_type=file["media_type"])


def can_be_read(file: dict[str, Any], model: Any) -> bool:
    """False only where the model is known to refuse it. Ollama's API takes no documents."""
    kind = "text" if "text" in file else file["media_type"].partition("/")[0]
    if file["media_type"] == "application/pdf":
        return model.system != "ollama" and bool(model.profile.get("supports_document_input", True))
    flag = {"image": "image", "audio": "audio_file", "video": "video"}.get(kind)
    return flag is None or bool(model.profile.get(f"supports_{flag}_input", True))


def taken_from(result: Any) -> tuple[Any, list[dict[str, Any]]]:
    """A tool's result without the BinaryContent at its top level, and those files. An address is never followed."""
    parts = result if isinstance(result, list) else [result]
    files = [{"media_type": part["media_type"], "data": part["data"]} for part in parts if _is_file(part)]
    if not files:
        return result, []
    rest = [f"({part['media_type']}, attached)" if _is_file(part) else part for part in parts]
    return rest if isinstance(result, list) else rest[0], files


def _is_file(value: Any) -> bool:
    if not (isinstance(value, dict) and value.get("kind") == "binary" and value.get("media_type") in _SHOWN_FROM_TOOLS):
        return False
    try:
        return isinstance(value.get("data"), str) and bool(_decoded(value["data"]))
    except (binascii.Error, ValueError):
        return False


def _decoded(data: str) -> bytes:
    return base64.b64decode(data, altchars="-_", validate=True)  # either alphabet
