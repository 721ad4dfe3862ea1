"""Finds the configuration file and the store, with little imported: commands that only look need no more."""

import os
import sys

from planrail.documents.files import Document, read_document
from planrail.errors import InputError
from planrail.journal.db.base import DEFAULT_STORE

_DEFAULT_NAMES = ("planrail.yaml", "planrail.yml")


def read_config(path: str | None) -> Document | None:
    path = path or next(filter(os.path.exists, _DEFAULT_NAMES), None)
    if path is None:
        return None
    document = read_document(path)
    if not isinstance(document.value, dict | None):
        raise InputError(f"{path} does not hold settings.", "Write a mapping, such as tools: [tools.py].")
    return document


def beside(config: Document, path: str) -> str:
    """A path in the configuration starts from the file's own folder."""
    return (
        path if "://" in path else os.path.join(os.path.dirname(os.path.abspath(config.name)), os.path.expanduser(path))
    )


def import_from_beside(config: Document) -> None:
    """For hooks and planners named as module:name."""
    if (folder := beside(config, "").rstrip(os.sep)) not in sys.path:
        sys.path.append(folder)


def find_store(store: str | None, config_path: str | None) -> str:
    """The store that was named, else the one in the configuration, else the default one in the current folder."""
    if store:
        return store if "://" in store else os.path.join(os.getcwd(), os.path.expanduser(store))
    config = read_config(config_path)
    named = (config.value or {}).get("store") if config else None
    return beside(config, named) if config and isinstance(named, str) else os.path.join(os.getcwd(), DEFAULT_STORE)
