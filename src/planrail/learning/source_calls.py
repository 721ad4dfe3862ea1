"""The calls that Python source writes down, read without the compiler, since the source may not even parse."""

import ast
import builtins
import re
from collections.abc import Mapping
from typing import Any

from planrail import values
from planrail.compiler import source
from planrail.compiler.callable_tools import CallableTools
from planrail.compiler.modules import OF_PLANRAIL, Definition
from planrail.errors import InputError
from planrail.learning.written_calls import MAX_READ, TooLarge, WrittenCall
from planrail.plans.definitions import ASK
from planrail.plans.references import Unknown

_MAX_BAD_LINES = 20
_CALLED = re.compile(r"(?<![\w.])([A-Za-z_][\w.]*+)\(")


def calls_in_source(text: str, tools: CallableTools, inputs: Mapping[str, Any]) -> list[WrittenCall]:
    try:
        tree, bad_lines = _parsed(text, tools)
        reader = _Reader(tree, tools, inputs, flaws=min(bad_lines, 1))
        reader.block(tree.body, False)
    except (TooLarge, InputError):
        return [WrittenCall(tool, {}, 0, 1, True, True) for tool in _tools_named(text, tools)]
    return reader.calls


def _tools_named(text: str, tools: CallableTools) -> list[str]:
    return [spec.name for name in _CALLED.findall(re.sub("#.*", "", text)) if (spec := tools.named(name[-200:]))]


def _parsed(text: str, tools: CallableTools) -> tuple[ast.Module, int]:
    """Of a line that does not parse, only the names of the tools are kept."""
    lines = text.split("\n")
    for bad_lines in range(_MAX_BAD_LINES):
        try:
            tree = source.parse("\n".join(lines), None)
        except InputError as error:
            number = min(int(error._about["at"].split()[-1]), len(lines)) - 1
            lines[number] = _in_place_of(lines, number, tools)
        else:
            source.require_shallow(tree, None)
            return tree, bad_lines
    raise TooLarge


def _in_place_of(lines: list[str], number: int, tools: CallableTools) -> str:
    def indent(line: str) -> str:
        return line[: len(line) - len(line.lstrip())]

    line = lines[number]
    calls = "[" + ", ".join(f"{name}()" for name in _CALLED.findall(line[:1000]) if tools.named(name)) + "]"
    if len(indent(next((it for it in lines[number + 1 :] if it.strip()), ""))) <= len(indent(line)):
        return indent(line) + calls
    return indent(line) + ("def plan():" if line.lstrip().startswith("def ") else f"if {calls}:")


class _Reader:
    """Each function is read once, where it is written."""

    def __init__(self, tree: ast.Module, tools: CallableTools, inputs: Mapping[str, Any], flaws: int) -> None:
        self.calls: list[WrittenCall] = []
        self._tools, self._flaws = tools, flaws
        self._values = dict(inputs)
        self._needs: dict[str, int] = {}  # by variable: the calls that its value comes from
        self._after_writes = 0
        self._left = MAX_READ * 20
        self._not_tools = {*dir(builtins), *OF_PLANRAIL}
        for node in ast.walk(tree):
            if isinstance(node, Definition | ast.ClassDef | ast.alias):
                self._not_tools.add(node.name)

    def block(self, statements: list[ast.stmt], may_be_skipped: bool) -> None:
        for statement in statements:
            self._statement(statement, may_be_skipped)
            if not isinstance(statement, Definition):
                may_be_skipped |= any(isinstance(it, ast.Return | ast.Raise) for it in ast.walk(statement))

    def _statement(self, node: ast.AST, may_be_skipped: bool) -> None:
        if isinstance(node, ast.For):
            needs, items = self._calls_in(node.iter, may_be_skipped), self._value(node.iter)
            is_listed = isinstance(items, list) and bool(items)
            for item in items if is_listed else [Unknown(ast.unparse(node.iter))]:
                self._assign(node.target, item, needs)
                self.block(node.body, may_be_skipped or not is_listed)
            self.block(node.orelse, True)
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            needs = self._calls_in(node.value, may_be_skipped)
            value = self._value(node if isinstance(node, ast.AugAssign) else node.value)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._assign(target, value, needs)
        else:
            for name, part in ast.iter_fields(node):
                parts = part if isinstance(part, list) else [part]
                if parts and isinstance(parts[0], ast.stmt):
                    is_sure = name in ("body", "finalbody") and isinstance(node, Definition | ast.Try | ast.With)
                    self.block(parts, may_be_skipped or not is_sure)
                    continue
                for inner in parts:
                    if isinstance(inner, ast.expr):
                        self._calls_in(inner, may_be_skipped)
                    elif isinstance(inner, ast.AST):
                        self._statement(inner, may_be_skipped)

    def _assign(self, target: ast.expr, value: Any, needs: int) -> None:
        for name in (it for it in ast.walk(target) if isinstance(it, ast.Name)):
            self._values[name.id] = value if name is target else Unknown(name.id)
            self._needs[name.id] = needs

    def _calls_in(self, node: ast.AST, may_be_skipped: bool) -> int:
        """Adds an expression's calls, and returns those that its value comes from."""
        self._left -= 1
        if self._left < 0 or len(self.calls) > MAX_READ:
            raise TooLarge
        needs = self._needs.get(node.id, 0) if isinstance(node, ast.Name) else 0
        chooses = isinstance(node, ast.IfExp | ast.BoolOp | ast.Lambda) or hasattr(node, "generators")
        for part in ast.iter_child_nodes(node):
            needs |= self._calls_in(part, may_be_skipped or chooses)
        if not isinstance(node, ast.Call) or (tool := self._tool_of(node)) is None:
            return needs
        spec = self._tools.specs.get(tool)
        names = self._tools.parameters(spec) if spec else {}
        in_order = [*names.values(), *map(str, range(len(node.args)))]
        given = [*zip(in_order, node.args, strict=False), *((it.arg or "**", it.value) for it in node.keywords)]
        arguments = {names.get(name, name): self._value(value) for name, value in given}
        is_a_write = spec is None or spec.has_side_effects
        after = (1 << len(self.calls)) - 1 if is_a_write else needs | self._after_writes
        needs = after | 1 << len(self.calls)
        self.calls.append(WrittenCall(tool, {} if tool == ASK else arguments, after, self._flaws, may_be_skipped))
        self._after_writes = needs if is_a_write else self._after_writes
        return needs

    def _tool_of(self, call: ast.Call) -> str | None:
        name = ast.unparse(call.func)
        if spec := self._tools.named(name):
            return spec.name
        return ASK if name == "ask" else name if name.isidentifier() and name not in self._not_tools else None

    def _value(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Name):
            return self._values.get(node.id, Unknown(node.id))
        try:
            return values.to_json(ast.literal_eval(node), "A literal")
        except (ValueError, TypeError, OverflowError, InputError):
            return Unknown(ast.unparse(node))
