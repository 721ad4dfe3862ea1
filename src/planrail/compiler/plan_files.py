"""Reads plan files in any language. The compiler is loaded, and the tools are asked for, only for Python."""

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from planrail.documents.files import Document, parse_document
from planrail.errors import InputError
from planrail.plans.sub_plans import Compiler, in_files, read_with_sub_plans, with_sub_plans
from planrail.tools.catalog import Catalog


def read_plan_file(path: str | os.PathLike[str], catalog: Callable[[], Catalog]) -> Document:
    """With its sub-plans written in."""
    return read_with_sub_plans(path, _compiler(catalog))


def with_plan_files(document: Any, place: str | None, catalog: Callable[[], Catalog]) -> Any:
    return with_sub_plans(document, place, partial(in_files, compile=_compiler(catalog)))


def _compiler(catalog: Callable[[], Catalog]) -> Compiler:
    def compile(path: str) -> Document:
        from planrail.compiler.loading import compile_file, tools_of

        return compile_file(path, tools_of(catalog()))

    return compile


def is_python(text: str) -> bool:
    """It defines a function, and is not a plan in YAML that only quotes one."""
    if not re.search(r"(?m)^\ufeff?(async +)?def +\w+ *\(", text):
        return False
    try:
        document = parse_document(text, "plan").value
    except InputError:
        return True
    return not (isinstance(document, dict) and "steps" in document)
