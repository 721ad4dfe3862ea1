"""Writes tools as typed Python stubs: for a model to read, or as a module that a person's plan imports."""

import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from planrail.compiler.callable_tools import CallableTools, dotted_name
from planrail.compiler.modules import STUBS_MARK
from planrail.compiler.stub_types import HOMES, MAX_FIELDS, StubTypes, is_a_name, one_line, remark_on
from planrail.tools.spec import ToolSpec

_ROOM_IN_A_PROMPT, _ROOM_IN_A_MODULE = 40_000, 2_000_000  # characters, for the classes
_MAX_NAMESPACES = 20
_HEADER = '''\
"""The tools, for a plan to import. `planrail tools --stubs` wrote this, and only a compiled plan can call them."""

from __future__ import annotations
'''


def for_a_model(specs: Iterable[ToolSpec]) -> str:
    """As `compile_text` reads them with only their specifications: each takes and gives plain JSON."""
    stubs = _Stubs(CallableTools(specs), is_a_module=False)
    functions = stubs.functions()
    return "\n".join([*stubs.types.classes.values(), *functions])


def results_for_a_model(specs: Iterable[ToolSpec]) -> tuple[str, dict[str, str]]:
    """For a model that has the parameters already: the records' classes, and by each tool's name its result's type."""
    stubs = _Stubs(CallableTools(specs), is_a_module=False)
    return "\n".join(stubs.types.classes.values()), stubs.results


def as_a_module(tools: CallableTools) -> str:
    stubs = _Stubs(tools, is_a_module=True)
    functions = stubs.functions()
    imports: dict[str, list[str]] = {}
    for own, name in sorted(stubs.types.imports.items()):
        if own != name or HOMES[name] != "builtins":
            imports.setdefault(HOMES[name], []).append(name if own == name else f"{name} as {own}")
    lines = [f"from {home} import {', '.join(names)}" for home, names in sorted(imports.items())]
    head = "\n".join([_HEADER, *lines, "", f"{STUBS_MARK} = True"])
    return "\n\n\n".join([head, *stubs.types.classes.values(), *functions]) + "\n"


class _Stubs:
    def __init__(self, tools: CallableTools, *, is_a_module: bool) -> None:
        self._tools, self._is_a_module = tools, is_a_module
        taken = {part for name in tools.names for part in name.split(".")}
        if is_a_module:
            taken |= {name for it in tools.specs.values() for name in _field_names([it.parameters, it.returns])}
        room = _ROOM_IN_A_MODULE if is_a_module else _ROOM_IN_A_PROMPT
        self.types = StubTypes(taken, is_a_module=is_a_module, room=room)
        self.results = {name: self._result(spec) for name, spec in tools.specs.items()}

    def _result(self, spec: ToolSpec) -> str:
        self.types.begin_a_tool()
        return self.types.of(spec.gives, f"{spec.name} result", self._tools.result_shape(spec), is_given=False)

    def functions(self) -> list[str]:
        named = [(dotted_name(name).split("."), spec) for name, spec in self._tools.specs.items()]
        usable = [it for it in named if len(it[0]) <= _MAX_NAMESPACES and all(map(str.isidentifier, it[0]))]
        return list(self._members(usable, is_inside=False))

    def _members(self, named: list[tuple[list[str], ToolSpec]], *, is_inside: bool) -> Iterator[str]:
        groups: dict[str, list[tuple[list[str], ToolSpec]]] = {}
        for (first, *rest), spec in named:
            groups.setdefault(first, []).append((rest, spec))
        for name, group in groups.items():
            if inner := [(rest, spec) for rest, spec in group if rest]:
                body = ("\n\n" if self._is_a_module else "\n").join(self._members(inner, is_inside=True))
                yield f"class {name}:\n{textwrap.indent(body, '    ')}"
            if not (inner and self._is_a_module):  # in a module, a name is a namespace or a function
                decorator = f"@{self.types.known('staticmethod')}\n" if is_inside and self._is_a_module else ""
                yield from [decorator + self._function(name, spec) for rest, spec in group if not rest][-1:]

    def _function(self, name: str, spec: ToolSpec) -> str:
        self.types.begin_a_tool()
        written: list[str] = []
        remarks, is_past_a_default = [], False
        parameters = [(own, key) for own, key in self._tools.parameters(spec).items() if key in spec.takes.fields]
        shown = [(own, key) for own, key in parameters[:MAX_FIELDS] if is_a_name(own)]
        for own, key in shown:
            field, is_required = spec.takes.fields[key], key in spec.takes.required
            if is_required and is_past_a_default and "*" not in written:
                written.append("*")
            is_past_a_default |= not is_required
            default = "" if is_required else f" = {_default(spec.defaults.get(key, ...))}"
            written.append(f"{own}: {self.types.of(field, key, is_given=True)}{default}")
            remarks += [f"{own}: {remark}"] if (remark := remark_on(field)) else []
        if len(shown) < len(parameters):
            written.append(f"**_others: {self.types.known('Any')}")
        if not self._tools.result_shape(spec) and (remark := remark_on(spec.gives)).partition(".")[0][-7:] == "as text":
            remarks.append(f"Returns {remark}")
        facts = {"Needs": spec.preconditions, "Gives": spec.effects}
        notes = "".join(f" {word} {one_line(', '.join(texts), 400)}." for word, texts in facts.items() if texts)
        lines = filter(None, [one_line(spec.description, 400), *remarks, f"Risk: {spec.risk}.{notes}"])
        text = "\n    ".join(line.replace("\\", "\\\\").replace('"""', r"\"\"\"") for line in lines)
        body = f'"""{text}"""' + ("\n    raise NotImplementedError" if self._is_a_module else "")
        return f"def {name}({', '.join(written)}) -> {self.results[spec.name]}:\n    {body}"


def _default(value: Any) -> str:
    return repr(value) if isinstance(value, str | int | float | None) and len(repr(value)) <= 60 else "..."


def _field_names(schemas: Any) -> Iterator[str]:
    left = [schemas]
    while left:
        if isinstance(part := left.pop(), dict):
            yield from part["properties"] if isinstance(part.get("properties"), dict) else ()
            left += part.values()
        elif isinstance(part, list):
            left += part
