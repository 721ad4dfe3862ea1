"""Loads the tools that a Python file defines."""

import hashlib
import importlib.util
import sys
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from planrail.errors import InputError, describe
from planrail.tools.catalog import Catalog, Entry
from planrail.tools.probes import Probe, Resource
from planrail.tools.tool import Tool

_KINDS = (Tool, Resource, Probe)


def load_tools(path: str) -> list[Entry]:
    """Returns every tool, resource and probe at the file's top level, alone or in a list or catalog."""
    found: dict[int, Entry] = {}
    for name, value in vars(import_file(path, "tools file")).items():
        if isinstance(value, Catalog):
            value = value.entries
        members = value if isinstance(value, list | tuple) else [value]
        found |= {id(member): member for member in members if isinstance(member, _KINDS) and not name.startswith("_")}
    if not found:
        raise InputError(f"{path} defines no tools.", "Mark a function with @tool, imported from planrail.")
    return list(found.values())


def import_file(path: str, what: str) -> ModuleType:
    file = Path(path).resolve()
    if not file.is_file() or file.suffix.lower() != ".py":
        raise InputError(f"Cannot read the {what} {path}: there is no such Python file.", "Check the path.")
    root = next(folder for folder in file.parents if folder == folder.parent or not (folder / "__init__.py").exists())
    # Last, so that a neighbour named email.py hides nothing.
    sys.path += [place for place in dict.fromkeys(map(str, [root, file.parent, Path.cwd()])) if place not in sys.path]
    name = ""
    try:
        name = _module_name(file, root)
        if name in sys.modules:
            return sys.modules[name]
        spec = importlib.util.spec_from_file_location(name, file, loader=SourceFileLoader(name, str(file)))
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        # Compiled afresh: cached bytecode misses an edit of equal length made within the same second.
        exec(compile(file.read_bytes(), str(file), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        sys.modules.pop(name, None)
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        hint = "Fix the file, then run the command again."
        if isinstance(error, ModuleNotFoundError):
            hint = f"Install {error.name} where Planrail is installed."
        raise InputError(f"{path}{f':{line}' if line else ''} failed to import: {describe(error)}", hint) from None
    return module


def _module_name(file: Path, root: Path) -> str:
    """Returns the name that the file's neighbours would import it by, unless that name means something else."""
    parts = (file.parent if file.stem == "__init__" else file.with_suffix("")).relative_to(root).parts
    try:
        known = importlib.util.find_spec(".".join(parts)) if all(map(str.isidentifier, parts)) else None
    except (ImportError, ValueError):
        known = None
    if known and known.origin and Path(known.origin).resolve() == file:
        return ".".join(parts)
    return f"planrail_tools_{hashlib.sha256(bytes(file)).hexdigest()[:12]}"
