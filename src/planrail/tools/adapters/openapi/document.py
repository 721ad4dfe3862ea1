"""Reads an OpenAPI document, and follows its references within it and to the files beside it."""

import json
import os
import posixpath
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

from planrail import values
from planrail.documents.files import read_document
from planrail.errors import InputError
from planrail.text import shorten

_LARGE_BYTES = 2**20


class Description:
    """The files that describe one API. Each is read when first referred to, and only from under `root`."""

    def __init__(self, path: str, root: str | None) -> None:
        self.top: Any = _read(path)
        self._folder = os.path.dirname(path)
        self._root = os.path.realpath(os.path.join(self._folder, root or "."))
        self._is_among_own_files = root is None and os.path.exists(os.path.join(self._folder, "planrail.yaml"))
        self._files: dict[str, Any] = {"": self.top, os.path.basename(path): self.top}
        self._targets: dict[str, Any] = {}

    def target(self, reference: str) -> Any:
        """What a reference points at. Its file is named from the document's folder."""
        if reference not in self._targets:
            name, _, fragment = reference.partition("#")
            self._targets[reference] = located(self._file(name), fragment, reference)
        return self._targets[reference]

    def resolved(self, node: Any) -> Any:
        """The node, or what it refers to, under any keys that stand beside the reference."""
        seen = set()
        while isinstance(node, dict) and "$ref" in node:
            if not isinstance(reference := node["$ref"], str):
                break  # a property of that name
            if reference in seen:
                raise InputError(f'"{shorten(reference, 80)}" refers to itself.')
            seen.add(reference)
            target = self.target(reference)
            beside = {key: value for key, value in node.items() if key != "$ref"}
            node = target | beside if beside and isinstance(target, dict) else target
        return node

    def mapping(self, node: Any, what: str) -> dict[str, Any]:
        if not isinstance(found := self.resolved(node), dict) or "$ref" in found:
            raise InputError(f"{what} is not an object.")
        return found

    def _file(self, name: str) -> Any:
        if name not in self._files:
            if _is_remote(name):
                raise InputError(f'"{shorten(name, 80)}" is outside the document, and is never fetched.')
            normal = posixpath.normpath(name)
            if normal not in self._files:
                path = os.path.join(self._folder, unquote(normal))
                self._require_readable(shorten(name, 80), os.path.realpath(path))
                self._files[normal] = _rebased(_read(path), normal)
            self._files[name] = self._files[normal]
        return self._files[name]

    def _require_readable(self, name: str, path: str) -> None:
        """What a document refers to can reach prompts and the journal, and the document may be someone else's."""
        if not path.startswith(os.path.join(self._root, "")):
            raise InputError(f'"{name}" is outside its folder.', "Set root to one that holds it.")
        is_hidden = any(part.startswith(".") for part in os.path.relpath(path, self._root).split(os.sep))
        if is_hidden or not path.lower().endswith((".json", ".yaml", ".yml")):
            raise InputError(f'"{name}" is hidden, or is not a JSON or YAML file.')
        if self._is_among_own_files:
            hint = "Move the document's files to a folder of their own, or set root."
            raise InputError(f'"{name}" is in the project\'s folder, which may hold secrets.', hint)


def located(node: Any, fragment: str, reference: str) -> Any:
    """Finds a JSON Pointer, or the name of an anchor."""
    try:
        if fragment and not fragment.startswith("/"):
            return next(it for it in _objects(node) if fragment in (it.get("$anchor"), it.get("$dynamicAnchor")))
        for part in fragment.split("/")[1:]:
            key = unquote(part).replace("~1", "/").replace("~0", "~")
            node = node[int(key) if isinstance(node, list) else key]
    except (LookupError, StopIteration, TypeError, ValueError):
        node = None
    if node is None:
        raise InputError(f'"{shorten(reference, 80)}" refers to nothing.')
    return node


def _objects(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _objects(child)


def _is_remote(name: str) -> bool:
    return bool(urlsplit(name).scheme) or unquote(name).replace("\\", "/").startswith("//")


def _rebased(node: Any, file: str) -> Any:
    """A copy of a file's content whose references start from the document's folder."""
    if isinstance(node, list):
        return [_rebased(item, file) for item in node]
    if not isinstance(node, dict):
        return node
    made = {key: _rebased(value, file) for key, value in node.items()}
    for key in ("$ref", "$dynamicRef"):
        if isinstance(made.get(key), str):
            name, _, fragment = made[key].partition("#")
            if not _is_remote(name):
                name = posixpath.normpath(posixpath.join(posixpath.dirname(file), name)) if name else file
                made[key] = f"{name}#{fragment}" if fragment else name
    return made


def _read(path: str) -> Any:
    if not (path.lower().endswith(".json") and os.path.isfile(path) and os.path.getsize(path) > _LARGE_BYTES):
        return read_document(path).value
    try:  # read_document would copy it twice, and has a limit that published documents come near
        with open(path, "rb") as file:
            return json.load(file, object_pairs_hook=values._unique_keys)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
