"""Digests of what a bundle names and cannot hold: code, weights and its suite."""

import hashlib
import inspect
import os
import pkgutil
import sys
from functools import cache
from pathlib import Path
from typing import Any

from planrail import values
from planrail.errors import InputError, describe
from planrail.planners import registry

_NOT_USER_CODE = {"planrail", *sys.stdlib_module_names}  # an upgrade changes these


def of_code(name: str) -> str:
    """Digests a class with its bases, or a function. The rest of its file is free to change."""
    try:
        points = registry.installed()
        return of_object(points[name].load() if name in points else pkgutil.resolve_name(name))
    except Exception as error:
        raise InputError(f'Cannot load "{name}": {describe(error)}', "Put it back, or make a new bundle.") from None


def of_object(code: Any) -> str:
    code = code if inspect.isroutine(code) or inspect.isclass(code) else type(code)
    bases = [base for base in getattr(code, "__mro__", ())[1:] if base.__module__.split(".")[0] not in _NOT_USER_CODE]
    return values.digest([*map(_source, [code, *bases])])[:12]


def _source(code: Any) -> str:
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):
        return str(code.__qualname__)


def of_files(path: str) -> str:
    """Digests a file, or the files at the top of a folder."""
    place = Path(path)
    if not place.exists():
        raise InputError(f"{path} is gone.", "Put it back, or make a new bundle.")
    files = sorted(p for p in place.iterdir() if p.is_file() and p.name[0] != ".") if place.is_dir() else [place]
    return values.digest([[file.name, _of_file(file, _stamp(file))] for file in files])[:12]


def _stamp(file: Path) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_size, status.st_ctime_ns


@cache
def _of_file(file: Path, stamp: tuple[int, int]) -> str:
    with open(file, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
