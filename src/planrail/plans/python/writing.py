"""Builds and rewrites the syntax of Python expressions, and writes it as text."""

import ast
import keyword
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from planrail.plans.conditions import NEXT, PYTHON, ConditionError
from planrail.plans.python import syntax
from planrail.plans.references import Path, Reference

Node = TypeVar("Node", bound=ast.AST)


def rebuilt(node: Node, **changes: Any) -> Node:
    new = type(node).__new__(type(node))
    vars(new).update(vars(node), **changes)
    return new


def with_children(node: Node, change: Callable[[Any], Any]) -> Node:
    """A copy whose children have passed through `change`, in the order of its fields."""
    fields = vars(new := rebuilt(node))
    for own in node._fields:
        if type(part := fields.get(own)) is list:
            fields[own] = [change(it) if isinstance(it, ast.AST) else it for it in part]
        elif isinstance(part, ast.AST):
            fields[own] = change(part)
    return new


def name(id: str) -> ast.Name:
    return ast.Name(id, ast.Load())


def call(function: str, *arguments: ast.expr) -> ast.Call:
    owner, _, last = function.rpartition(".")
    return ast.Call(field(name(owner), last) if owner else name(last), list(arguments), [])


def is_a_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text) and unicodedata.normalize("NFKC", text) == text


def field(owner: ast.expr, key: str) -> ast.expr:
    if is_a_name(key):
        return ast.Attribute(owner, key, ast.Load())
    return ast.Subscript(owner, ast.Constant(key), ast.Load())


def dict_of(fields: dict[str, ast.expr]) -> ast.Dict:
    return ast.Dict([ast.Constant(key) for key in fields], list(fields.values()))


def literal(value: Any) -> ast.expr:
    """Of plain JSON."""
    if type(value) is dict:
        return dict_of({key: literal(item) for key, item in value.items()})
    if type(value) is list:
        return ast.List([*map(literal, value)], ast.Load())
    if type(value) in (int, float) and repr(value).startswith("-"):  # or -2 ** 2 would be written for (-2) ** 2
        return ast.UnaryOp(ast.USub(), ast.Constant(-value))
    return ast.Constant(value)


def as_text(statements: Iterable[ast.stmt]) -> str:
    module = _portable(ast.Module(list(statements), []))
    return f"{PYTHON} {ast.unparse(ast.fix_missing_locations(module))}"


def _portable(node: Any) -> Any:
    """Versions of Python differ on quotes inside an f-string, so one that needs any is joined from its parts."""
    if type(node) is ast.ExceptHandler and node.type is None:  # `except as name` is not Python
        node = rebuilt(node, type=literal(["Exception", "BaseException"]))
    if type(node) is not ast.JoinedStr or not any(map(_needs_quotes, node.values)):
        return with_children(node, _portable)
    parts = []
    for part in node.values:
        if type(part) is ast.FormattedValue:
            value = _portable(part.value)
            if part.conversion > 0:
                value = call({"s": "str", "r": "repr", "a": "ascii"}[chr(part.conversion)], value)
            part = call("format", value, *([_portable(part.format_spec)] if part.format_spec else []))
        parts.append(part)
    return ast.Call(field(ast.Constant(""), "join"), [ast.List(parts, ast.Load())], [])


def _needs_quotes(part: ast.AST) -> bool:
    if type(part) is not ast.FormattedValue:
        return False
    for inner in ast.walk(part.value):
        if type(inner) in (ast.JoinedStr, ast.Lambda) or (type(inner) is ast.Constant and type(inner.value) is str):
            return True
    for piece in part.format_spec.values if isinstance(part.format_spec, ast.JoinedStr) else ():
        text = piece.value if type(piece) is ast.Constant else None
        if not (isinstance(text, str) and text.isprintable() and not set(text) & set("'\"\\{}")):
            return True
    return False


def with_reads_replaced(text: str, replace: Callable[[Reference], Any]) -> str:
    """`replace` takes a reference to a step or an input, and gives another, or else the value itself."""
    try:
        module = syntax.parse(text.removeprefix(PYTHON).strip(), (*NEXT, "errors"))
    except ConditionError:  # the check reports it
        return text

    def rewritten(node: Any) -> Any:
        match syntax.as_path(node):
            case ("inputs" | "steps" | "states" | "errors") as root, (str(key),):
                new = replace(Reference((Path(root, (key,)) if root == "inputs" else Path(key),)))
                if isinstance(new, Reference):
                    return node if root == "inputs" else field(name(root), new.paths[0].root)
                return literal({"states": "succeeded", "errors": None}.get(root, new))
        return with_children(node, rewritten)

    return as_text(rewritten(module).body)


_ONLY_FOR_STORAGE = ("load", "dump", "typed", "bound", "record", "exactly", "each", "as_json")


def for_people(text: str, *, is_denied: bool = False) -> str:
    """An expression without what only gets its values from step to step."""

    def plain(node: Any) -> Any:
        match node:
            case ast.Call(ast.Name(function), [value, *_]) if function in _ONLY_FOR_STORAGE:
                return plain(value)
            case ast.Call(ast.Name("optional"), [owner, ast.Constant(str(key))]):
                return field(plain(owner), key)
            case ast.Attribute(ast.Name("steps"), id):
                return name(id)
        return with_children(node, plain)

    module = plain(ast.parse(text.removeprefix(PYTHON).strip()))
    match module.body:
        case [ast.Expr(ast.UnaryOp(ast.Not(), test))] if is_denied:
            module = test
        case [ast.Expr(ast.Call(ast.Name("bool"), [test]) | test)]:
            module = ast.UnaryOp(ast.Not(), test) if is_denied else test
        case _ if is_denied:
            return f"not ({ast.unparse(module)})"
    try:
        return ast.unparse(module)
    except ValueError:  # an f-string that this version of Python cannot write back
        return f"not ({text})" if is_denied else text
