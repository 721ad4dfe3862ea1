"""The compiler's additions to Python's syntax tree, and which variables a piece of it reads and assigns."""

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from planrail.plans.conditions import NEXT
from planrail.plans.python.functions import CONSTANTS, FUNCTIONS
from planrail.plans.python.methods import CHANGE_IN_PLACE
from planrail.plans.python.stored import Shape
from planrail.plans.python.writing import rebuilt, with_children
from planrail.tools.schemas import Schema

RESERVED = frozenset({*NEXT, "errors", *CONSTANTS, *(name.partition(".")[0] for name in FUNCTIONS)})
COMPILERS_OWN = ("_result", "_index", "_exit", "_round", "_part", "_total", "_yielded")  # variables that it adds
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@dataclass(eq=False)
class StepCall(ast.expr):
    """A call that is a step: of a tool, the model or a saved plan, a wait, or a line for the log."""

    _fields: ClassVar[Any] = ("given",)

    kind: Literal["tool", "ask", "wait", "plan", "log"]
    name: str
    keys: list[str]
    given: list[ast.expr]  # one for each key, in the order that they are evaluated
    line: int
    has_effects: bool = True
    gives: Schema | None = None
    shape: Shape = None
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Helper(ast.expr):
    """One of the source's own functions, as the `func` of a call. Its arguments are all given, and in order."""

    _fields: ClassVar[Any] = ("definition",)

    definition: ast.FunctionDef
    is_a_generator: bool = False


def calls_a_generator(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, Helper) and node.func.is_a_generator


def makes_steps(node: ast.AST) -> bool:
    """A generator need not, but it too must be taken apart."""
    return any(type(part) is StepCall or calls_a_generator(part) for part in ast.walk(node))


def changes_something(node: ast.AST) -> bool:
    """Whether the expression, or a function that it calls, may assign a variable or change a value in place."""
    for part in ast.walk(node):
        match part:
            case ast.NamedExpr() | ast.AugAssign():
                return True
            case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store()):
                return True
            case ast.Call(ast.Attribute(_, name)) if name in CHANGE_IN_PLACE:
                return True
    return False


def yields(statements: Iterable[ast.AST]) -> bool:
    """Not counting the functions that they call."""
    left = list(statements)
    for node in left:
        left += () if isinstance(node, Helper | ast.FunctionDef) else ast.iter_child_nodes(node)
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in left)


def _targets(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if type(part) is ast.Name and type(part.ctx) is ast.Store}


def assigned_in(nodes: Iterable[ast.AST]) -> set[str]:
    """The variables of the function that these are in, which they may assign."""
    found: set[str] = set()
    left = list(nodes)
    while left:
        match node := left.pop():
            case ast.Name(name, ast.Store()) | ast.ExceptHandler(_, str(name)):
                found.add(name)
            case ast.comprehension(_, source, tests):
                left += [source, *tests]
                continue
            case Helper() | ast.Lambda() | ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                continue
        left += ast.iter_child_nodes(node)
    return found


def own_names(node: ast.AST) -> set[str]:
    """Those that mean something else inside it than outside."""
    if isinstance(node, Comprehension):
        return {name for loop in node.generators for name in _targets(loop.target)}
    if isinstance(node, ast.Lambda | ast.FunctionDef):
        return {it.arg for it in node.args.args} | assigned_in(
            node.body if isinstance(node.body, list) else [node.body]
        )
    return set()


def with_variables(node: Any, change: Callable[[ast.Name], ast.expr], hidden: frozenset[str] = RESERVED) -> Any:
    """A copy, with each use of a variable from outside it passed through `change`."""
    if type(node) is ast.Name:
        return node if node.id in hidden else change(node)
    if type(node) is ast.ExceptHandler and node.name and node.name not in hidden:
        node = rebuilt(node, name=getattr(change(ast.Name(node.name, ast.Store())), "id", node.name))
    inner = hidden.union(own) if (own := own_names(node)) else hidden
    return with_children(node, lambda child: with_variables(child, change, inner))


def variables_in(node: ast.AST, hidden: frozenset[str] = RESERVED) -> Iterator[ast.Name]:
    if type(node) is ast.Name and node.id not in hidden:
        yield node
    inner = hidden.union(own) if (own := own_names(node)) else hidden
    for child in ast.iter_child_nodes(node):
        yield from variables_in(child, inner)


def read_in(*nodes: ast.AST | None) -> set[str]:
    return {it.id for node in nodes if node for it in variables_in(node) if type(it.ctx) is not ast.Store}


def renamed(node: Any, names: dict[str, str]) -> Any:
    return with_variables(node, lambda it: rebuilt(it, id=names.get(it.id, it.id)))


def size_of(node: ast.AST) -> int:
    return sum(1 for _ in ast.walk(node))


def assign(name: str, value: ast.expr, line: int = 0) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=line)


def method(owner: ast.expr, name: str, *given: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(owner, name, ast.Load()), list(given), [])


def function(parameters: Iterable[str], body: ast.expr) -> ast.Lambda:
    return ast.Lambda(parameter_list(parameters), body)


def parameter_list(names: Iterable[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])
