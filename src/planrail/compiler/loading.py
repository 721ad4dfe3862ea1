"""Gets a plan from a function, a text or a file, with the saved plans that it names."""

import inspect
import os
import textwrap
from collections.abc import Iterable
from functools import partial
from typing import Any

from planrail.compiler import source
from planrail.compiler.callable_tools import CallableTools
from planrail.compiler.compiling import compile_function, entry_of
from planrail.compiler.modules import ParsedModule, Program
from planrail.documents.files import Document, read_text
from planrail.errors import InputError
from planrail.plans.document import Plan, is_python_file
from planrail.plans.sub_plans import in_files, with_sub_plans
from planrail.tools.catalog import Catalog, Entry


def tools_of(tools: Catalog | Iterable[Entry]) -> CallableTools:
    catalog = tools if isinstance(tools, Catalog) else Catalog(tools)
    return CallableTools(catalog.specs.values(), catalog)


def compile_text(text: str, tools: CallableTools, **options: Any) -> dict[str, Any]:
    """It can reach no file and no module, so it may come from anyone. Its saved plans are left as names."""
    module = ParsedModule(program := Program(tools), text.removeprefix("\ufeff"), None)
    return compile_function(program, entry_of(module, None), **options)


def compile_file(path: str | os.PathLike[str], tools: CallableTools, **options: Any) -> Document:
    file, _, function = (
        os.fspath(path).rpartition(":") if os.fspath(path)[-3:].lower() != ".py" else (os.fspath(path), "", "")
    )
    program, name = Program(tools, os.path.dirname(os.path.abspath(file))), source.shown_name(file)
    module = ParsedModule(program, read_text(file), name)
    return Document(
        os.fspath(path), "", compile_function(program, entry_of(module, function or None, name[:-3]), **options)
    )


def compiled_document(given: Any, tools: Catalog | Iterable[Entry], previous: Plan | None) -> dict[str, Any]:
    """For `Plan.from_python`."""
    known = tools_of(tools)
    options: dict[str, Any] = {"previous": previous.to_dict().get("source_lines") if previous else None}
    place: str | None = None
    if isinstance(given, os.PathLike) or (isinstance(given, str) and "\n" not in given and is_python_file(given)):
        document, place = compile_file(given, known, **options).value, os.fspath(given)
    elif isinstance(given, str):
        is_indented = given.lstrip("\r\n")[:1] in (" ", "\t") and '"""' not in given.partition("def ")[0]
        document = compile_text(textwrap.dedent(given) if is_indented else given, known, **options)
    else:
        program = Program(known, os.path.dirname(inspect.getfile(given)) if inspect.isfunction(given) else None)
        if not (inspect.isfunction(given) and (entry := program.function(given))):
            problem = f"{getattr(given, '__name__', repr(given))} is not a plain function whose source is in a file."
            raise InputError(problem, "Give one with no decorator, object or partial round it, or its source as text.")
        document, place = compile_function(program, entry, **options), f"{inspect.getfile(given)}:{entry.name}"
    return with_sub_plans(document, place, partial(in_files, compile=partial(compile_file, tools=known)))  # type: ignore[no-any-return]
