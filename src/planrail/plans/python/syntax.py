"""Parses Python within limits, and says what an expression reads."""

import ast
from collections.abc import Collection, Iterator
from typing import Any

from planrail.plans.cel.library import ConditionError
from planrail.plans.python.functions import CONSTANTS, FUNCTIONS, OWN
from planrail.plans.python.methods import CHANGE_IN_PLACE, METHODS
from planrail.plans.python.operations import ARITHMETIC, UNARY
from planrail.plans.python.stored import MAX_BITS

MAX_LENGTH = 200_000
MAX_DEPTH = 120

NODES: frozenset[type] = frozenset(
    {
        *(ast.Module, ast.Expr, ast.Assign, ast.AugAssign, ast.Delete, ast.Pass, ast.If, ast.For, ast.While),
        *(ast.Break, ast.Continue, ast.Return, ast.Raise, ast.Try, ast.ExceptHandler, ast.FunctionDef),
        *(ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.Slice, ast.Starred, ast.NamedExpr),
        *(ast.List, ast.Tuple, ast.Set, ast.Dict, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp),
        *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.JoinedStr, ast.FormattedValue),
        *(ast.Call, ast.Lambda, ast.comprehension, ast.keyword, ast.arguments, ast.arg),
        *(ast.Load, ast.Store, ast.Del, ast.And, ast.Or, *ARITHMETIC, *UNARY, *ast.cmpop.__subclasses__()),
    }
)


def depth_of(tree: ast.AST) -> tuple[int, int]:
    """How deep the tree goes, and a line where it does. This does not recurse, so it can come first."""
    deepest, left = (0, 1), [(tree, 1, 1)]
    while left:
        node, depth, line = left.pop()
        line = getattr(node, "lineno", line)
        deepest = max(deepest, (depth, line))
        left += ((child, depth + 1, line) for child in ast.iter_child_nodes(node))
    return deepest


def is_storable(value: Any) -> bool:
    if type(value) is str:
        return value == value.encode(errors="replace").decode()
    return value is None or type(value) in (bool, float) or (type(value) is int and value.bit_length() <= MAX_BITS)


def parse(text: str, variables: Collection[str]) -> ast.Module:
    if len(text) > MAX_LENGTH:
        raise ConditionError(f"it is longer than {MAX_LENGTH:,} characters")
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, MemoryError, RecursionError) as error:
        raise ConditionError(f"it is not Python: {getattr(error, 'msg', None) or 'it is nested too deep'}") from None
    if depth_of(tree)[0] > MAX_DEPTH:
        raise ConditionError(f"it is nested more than {MAX_DEPTH} deep")
    own = names_bound_in(tree)
    if taken := own & {*variables, *OWN, *CONSTANTS, *(name.partition(".")[0] for name in FUNCTIONS)}:
        raise ConditionError(f'it gives a value to "{min(taken)}", which has a meaning of its own')
    _require_known(tree, own | {*variables, *CONSTANTS}, own)
    return tree


def names_bound_in(tree: ast.AST) -> set[str]:
    found = set()
    for node in ast.walk(tree):
        if type(node) is ast.Name and type(node.ctx) is not ast.Load:
            found.add(node.id)
        elif type(node) is ast.arg:
            found.add(node.arg)
        elif isinstance(node, ast.FunctionDef | ast.ExceptHandler) and node.name:
            found.add(node.name)
    return found


def function_name(call: ast.Call) -> str | None:
    """Of a library function. No variable has such a name."""
    match call.func:
        case ast.Name(name) if name in FUNCTIONS:
            return name
        case ast.Attribute(ast.Name(owner), name) if f"{owner}.{name}" in FUNCTIONS:
            return f"{owner}.{name}"
    return None


def _require_known(node: ast.AST, names: set[str], own: set[str]) -> None:
    children = list(ast.iter_child_nodes(node))
    if type(node) not in NODES or (type(node) is ast.Constant and not is_storable(node.value)):
        raise ConditionError(f"it uses {type(node).__name__}, which a plan does not have")
    if type(node) is ast.Name and node.id not in names:
        raise ConditionError(f'there is no "{node.id}" here')
    if type(node) is ast.Call:
        if function_name(node):
            children.remove(node.func)
        elif not (
            node.func.attr in METHODS if type(node.func) is ast.Attribute else getattr(node.func, "id", "") in own
        ):
            raise ConditionError(f"there is no function {ast.unparse(node.func)[-60:]}")
    if type(node) is ast.arguments and (
        node.vararg or node.kwarg or node.kwonlyargs or node.posonlyargs or node.defaults
    ):
        raise ConditionError("its functions take only plain parameters")
    for child in children:
        _require_known(child, names, own)


def as_path(node: ast.AST) -> tuple[str, tuple[str | int, ...]] | None:
    """A variable and the fixed keys that follow it, if the expression is nothing else."""
    keys: list[str | int] = []
    while True:
        match node:
            case ast.Name(name):
                return name, tuple(reversed(keys))
            case ast.Attribute(node, key) | ast.Subscript(node, ast.Constant(str(key))):
                keys.append(key)
            case _:
                return None


def paths_in(node: ast.AST, variables: Collection[str]) -> Iterator[tuple[str, tuple[str | int, ...]]]:
    """Each use of one of these variables, as far as its keys are fixed."""
    if path := as_path(node):
        if path[0] in variables:
            yield path
        return
    for child in ast.iter_child_nodes(node):
        is_method = type(node) is ast.Call and child is node.func and type(child) is ast.Attribute
        yield from paths_in(child.value if is_method else child, variables)  # type: ignore[attr-defined]


def constants_in(node: ast.AST) -> Iterator[Any]:
    """The values that the author wrote, less the keys and type names that only lead to others."""
    children: list[Any] = list(ast.iter_child_nodes(node))
    match node:
        case ast.Constant(value):
            yield value
        case ast.Subscript(owner, ast.Constant()):
            children = [owner]
        case ast.Call(ast.Name("typed" | "optional" | "bound" | "exactly" | "isinstance"), [first, *_]):
            children = [first]
        case ast.FormattedValue(value):
            children = [value]
    for child in children:
        yield from constants_in(child)


def changed_through(node: ast.AST) -> str | None:
    """The variable through which it changes a value in place."""
    match node:
        case ast.Call(ast.Attribute(owner, method)) if method in CHANGE_IN_PLACE:
            pass
        case ast.Subscript(owner, _, ast.Store() | ast.Del()) | ast.Attribute(owner, _, ast.Store()):
            pass
        case _:
            return None
    while isinstance(owner, ast.Subscript | ast.Attribute | ast.Call):
        owner = owner.func if isinstance(owner, ast.Call) else owner.value
    return owner.id if isinstance(owner, ast.Name) else None
