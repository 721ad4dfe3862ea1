"""What the names outside a function stand for: in source that is only parsed, or in a module that has been run."""

import ast
import builtins
import inspect
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

from planrail.compiler import source
from planrail.compiler.callable_tools import CallableTools
from planrail.documents.files import read_text
from planrail.plans.python.syntax import names_bound_in
from planrail.tools.spec import ToolSpec
from planrail.tools.tool import Tool

OF_PLANRAIL = ("ask", "wait", "run_plan", "plan_options", "ToolFailed", "RetryableError")
STUBS_MARK = "_PLANRAIL_STUBS"  # a module that sets it has only stubs, which stand for the tools of their names
Definition = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Imported:
    """Known only by its name: a part of Python or of Planrail, or the start of a tool's name."""

    dotted: str


@dataclass(frozen=True, eq=False)
class Live:
    value: Any


@dataclass(frozen=True)
class Written:
    """A function, a class, or the assignment of a constant."""

    name: str
    node: ast.stmt
    module: "Module"


Meaning = Any  # one of those three, a Module or a ToolSpec


class Module:
    file: str | None = None  # as messages name it

    def __init__(self, program: "Program") -> None:
        self.program = program

    def own(self, name: str) -> Meaning | None:
        raise NotImplementedError

    def find(self, name: str) -> Meaning | None:
        """A tool, and what a plan has of Planrail's, need no import."""
        if (found := self.own(name)) is not None:
            return found
        if self.program.tools.starts_a_name(name):
            return Imported(name)
        if name in OF_PLANRAIL:
            return Imported(f"planrail.{name}")
        return Imported(f"builtins.{name}") if hasattr(builtins, name) else None


class Program:
    """All the modules that one plan draws on. Source from a model, or sent over HTTP, can reach none but its own."""

    def __init__(self, tools: CallableTools, folder: str | None = None) -> None:
        self.tools, self._folder = tools, folder
        self._modules: dict[str, Module | None] = {}
        self._functions: dict[Any, Written | None] = {}
        self._parsed: dict[str, ast.Module] = {}

    def imported(self, dotted: str) -> Meaning:
        name = dotted.rpartition(".")[2]
        if self._folder is None or dotted.partition(".")[0] in (*sys.stdlib_module_names, "planrail"):
            return Imported(dotted)
        if dotted not in self._modules:
            self._modules[dotted], path = None, os.path.join(self._folder, *dotted.split(".")) + ".py"
            if name in self.tools.modules:
                self._modules[dotted] = RunModule(self, self.tools.modules[name])
            elif os.path.isfile(path):
                self._modules[dotted] = ParsedModule(self, read_text(path), source.shown_name(path))
        return self._modules[dotted] or Imported(dotted)

    def member(self, owner: Meaning, name: str) -> Meaning | None:
        if isinstance(owner, Imported):
            return self.imported(f"{owner.dotted}.{name}")
        if isinstance(owner, Module):
            return owner.own(name)
        if isinstance(owner, Live) and not name.startswith("_") and hasattr(owner.value, name):
            return self.meaning_of(getattr(owner.value, name))
        return None

    def meaning_of(self, value: Any) -> Meaning:
        if spec := self.tools.made_from(value):
            return spec
        if isinstance(value, Tool):
            return Imported(value.name)
        if isinstance(value, FunctionType) and STUBS_MARK in value.__globals__:
            return Imported(value.__qualname__)
        if isinstance(value, ModuleType):
            is_known = value.__name__.partition(".")[0] in (*sys.stdlib_module_names, "planrail")
            return Imported(value.__name__) if is_known else RunModule(self, vars(value))
        if isinstance(value, type) or inspect.isroutine(value):
            home, name = getattr(value, "__module__", None) or "", getattr(value, "__qualname__", "")
            if home.startswith("planrail.") and name in OF_PLANRAIL:
                return Imported(f"planrail.{name}")
            if home.partition(".")[0] in sys.stdlib_module_names and "<locals>" not in name:
                return Imported(f"{home.lstrip('_')}.{name}")
        return (isinstance(value, FunctionType) and self.function(value)) or Live(value)

    def function(self, value: FunctionType) -> Written | None:
        """None if its source cannot be found, or a decorator has wrapped it."""
        if value not in self._functions:
            self._functions[value] = None if hasattr(value, "__wrapped__") else self._source_of(value)
        return self._functions[value]

    def _source_of(self, value: FunctionType) -> Written | None:
        code = value.__code__
        try:
            text = "".join(inspect.findsource(value)[0])
        except OSError:
            return None
        cells = dict(zip(code.co_freevars, value.__closure__ or (), strict=True))
        module = RunModule(
            self, {**value.__globals__, **{k: it.cell_contents for k, it in cells.items() if _is_set(it)}}
        )
        module.file = source.shown_name(code.co_filename)
        if code.co_filename not in self._parsed:
            self._parsed[code.co_filename] = source.parse(text, module.file, limit=source.MAX_SOURCE * 20)
        for node in ast.walk(self._parsed[code.co_filename]):
            if not (isinstance(node, Definition) and node.name == code.co_name):
                continue
            if code.co_firstlineno in (node.lineno, *(it.lineno for it in node.decorator_list)):
                source.require_shallow(node, module.file)
                return Written(node.name, node, module)
        return None


def _is_set(cell: Any) -> bool:
    try:
        return cell.cell_contents is not cell
    except ValueError:
        return False


class RunModule(Module):
    def __init__(self, program: Program, names: Mapping[str, Any]) -> None:
        super().__init__(program)
        self.names = names

    def own(self, name: str) -> Meaning | None:
        return self.program.meaning_of(self.names[name]) if name in self.names else None


class ParsedModule(Module):
    def __init__(self, program: Program, text: str, file: str | None) -> None:
        super().__init__(program)
        self._has_stubs = file is not None and f"\n{STUBS_MARK} = True" in text
        self.file, self.tree = file, source.parse(text, file, limit=source.MAX_SOURCE * (50 if self._has_stubs else 1))
        source.require_shallow(self.tree, file)
        self.written: dict[str, Written] = {}
        self.not_understood: list[ast.stmt] = []  # these would act when the module is imported
        self._imports: dict[str, tuple[str, str | None]] = {}
        self._stars: list[str] = []
        self._globals = {name: it for it in ast.walk(self.tree) if isinstance(it, ast.Global) for name in it.names}
        self._finding: set[str] = set()
        self._read(self.tree.body)

    def _read(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Import() | ast.ImportFrom():
                    self._imports |= imports_in(statement)
                    self._stars += [self._imports.pop("*")[0]] if "*" in self._imports else []
                case ast.If(ast.Name("TYPE_CHECKING") | ast.Attribute(_, "TYPE_CHECKING"), body, []):
                    self._read(body)
                case ast.If(ast.Compare(ast.Name("__name__")), _, []) | ast.Expr(ast.Constant()):
                    pass
                case (
                    ast.FunctionDef(name)
                    | ast.AsyncFunctionDef(name)
                    | ast.ClassDef(name)
                    | ast.Assign([ast.Name(name)])
                    | ast.AnnAssign(ast.Name(name), _, ast.expr())
                ) if name not in self.written:
                    self.written[name] = Written(name, statement, self)
                case _:
                    self.not_understood.append(statement)

    def own(self, name: str) -> Meaning | None:
        if written := self.written.get(name):
            if self._has_stubs and (isinstance(written.node, Definition) or self.program.tools.starts_a_name(name)):
                return Imported(name)
            is_a_tool = isinstance(written.node, Definition) and written.node.decorator_list
            if spec := is_a_tool and self.program.tools.named(name):
                return spec
            if other := self._globals.get(name) or next(
                (it for it in self.not_understood if _mentions(it, name)), None
            ):
                problem = f'"{name}" may be changed here, and nothing outside a function is run.'
                raise source.refusal(source.place(self.file, other.lineno), problem, "Give it its value once.")
            return written
        if name in self._finding:  # modules that import it from each other
            return None
        self._finding.add(name)
        try:
            return self._imported(name)
        finally:
            self._finding.remove(name)

    def _imported(self, name: str) -> Meaning | None:
        if name in self._imports:
            return meaning_of_import(self.program, *self._imports[name])
        owners = (self.program.imported(module) for module in self._stars)
        return next(filter(None, (owner.own(name) for owner in owners if isinstance(owner, Module))), None)


def _mentions(statement: ast.stmt, name: str) -> bool:
    return name in names_bound_in(statement) or any(getattr(it, "id", None) == name for it in ast.walk(statement))


def imports_in(statement: ast.Import | ast.ImportFrom) -> dict[str, tuple[str, str | None]]:
    """By the name that each is given: its module, and which member of that, if any."""
    if isinstance(statement, ast.ImportFrom):
        module = statement.module
        return {it.asname or it.name: (module, it.name) if module else (it.name, None) for it in statement.names}
    whole = {it.asname: it.name for it in statement.names if it.asname}
    whole |= {(first := it.name.partition(".")[0]): first for it in statement.names if not it.asname}
    return {name: (module, None) for name, module in whole.items()}


def meaning_of_import(program: Program, module: str, member: str | None) -> Meaning:
    found = program.imported(module)
    return found if member is None else program.member(found, member) or Imported(f"{module}.{member}")


def tool_in(program: Program, meaning: Meaning) -> ToolSpec | None:
    if isinstance(meaning, Imported) and not meaning.dotted.startswith("planrail."):
        return program.tools.named(meaning.dotted)
    return meaning if isinstance(meaning, ToolSpec) else None
