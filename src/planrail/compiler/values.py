"""What a variable holds, as an expression over the steps before, and how a plan writes such an expression."""

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from planrail.compiler import nodes, subset
from planrail.compiler.nodes import Helper
from planrail.plans.python import syntax
from planrail.plans.python.writing import as_text, call, field, literal, name, rebuilt, with_children
from planrail.plans.references import Path, escape

_GIVE_JSON = {
    "len",
    "int",
    "bool",
    "str",
    "repr",
    "ascii",
    "format",
    "any",
    "all",
    "ord",
    "chr",
    "isinstance",
    "class_of",
    "printable",
    "log_line",
}
_GIVE_JSON |= {"math.ceil", "math.floor", "math.trunc", "math.isclose", "json.dumps", "json.loads", "dump", "each"}
_GIVE_JSON |= {".join", ".format", ".isoformat", ".strftime", ".total_seconds", ".timestamp", ".model_dump_json"}
_PASS_ON = {"list", "sorted", "reversed", "iter", "min", "max", "sum", "abs", "round", "next", "float", "math.sqrt"}
_PASS_ON |= {
    "copy",
    "record",
    "optional",
    "bound",
    "last_set",
    "statistics.mean",
    "statistics.fmean",
    "statistics.median",
}
_METHODS_THAT_GIVE_MORE = {".groups", ".group", ".span", ".search", ".match", ".fullmatch", ".findall", ".finditer"}
_METHODS_THAT_GIVE_MORE |= {".items", ".keys", ".partition", ".rpartition", ".most_common", ".update", ".setdefault"}


@dataclass(frozen=True)
class Value:
    expression: ast.expr  # it cannot fail, and is small
    may_be_unset: bool = False


UNSET = Value(call("unset"), may_be_unset=True)


def result_of(id: str) -> ast.expr:
    return field(name("steps"), id)


def mentions(node: ast.AST, *names: str) -> bool:
    return any(isinstance(part, ast.Name) and part.id in names for part in ast.walk(node))


def steps_in(node: ast.AST) -> list[str]:
    return [str(keys[0]) for _, keys in syntax.paths_in(node, ("steps", "states", "errors"))]


def with_shape(form: ast.expr, shape: Any) -> ast.expr:
    return form if shape is None else call("typed", form, literal(shape))


def shape_in(node: ast.expr) -> tuple[ast.expr, Any]:
    """The inverse of `with_shape`."""
    if isinstance(node, ast.Call) and subset.called(node) == "typed":
        return node.args[0], ast.literal_eval(node.args[1])
    return node, None


def _with_fields(node: Any, change: Callable[[ast.Attribute], ast.expr]) -> Any:
    """A copy, with each read of a field passed through `change`. A method is no field."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        target = rebuilt(node.func, value=_with_fields(node.func.value, change))
        return rebuilt(with_children(rebuilt(node, func=None), lambda it: _with_fields(it, change)), func=target)
    node = with_children(node, lambda it: _with_fields(it, change))
    return change(node) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) else node


def with_optional(node: Any, optional: set[str]) -> Any:
    """A field that a result may leave out then reads as None."""

    def read(it: ast.Attribute) -> ast.expr:
        return call("optional", it.value, ast.Constant(it.attr)) if it.attr in optional else it

    return _with_fields(node, read) if optional else node


def with_fields_picked(node: Any) -> Any:
    """Picks a field before its record is given its types, so that the rest need not be."""

    def picked(it: ast.Attribute) -> ast.expr:
        owner, shape = shape_in(it.value)
        return with_shape(rebuilt(it, value=owner), shape.get(it.attr)) if type(shape) is dict else it

    return _with_fields(node, picked)


def may_not_be_json(node: ast.AST) -> bool:
    """Whether it may give, or leave in a variable, a value such as a tuple, a set or a time."""
    match node:
        case ast.Constant(value):
            return type(value) is float and not math.isfinite(value)
        case ast.Name(own):
            return own in ("UTC", "now", "errors")
        case ast.JoinedStr() | ast.Compare() | ast.UnaryOp(ast.Not()) | ast.Lambda():
            return _leaves_more_than_json(node)
        case ast.Tuple(_, ast.Load()) | ast.Set() | ast.SetComp() | ast.DictComp() | ast.ExceptHandler():
            return True
        case ast.Dict(keys) if not all(key is None or _is_text(key) for key in keys):
            return True
        case ast.Subscript(_, key, ast.Store()) if not _is_text(key):
            return True
        case ast.comprehension(target, source, tests):
            return items_may_not_be_json(source, target) or any(map(_leaves_more_than_json, tests))
        case ast.For(target, source, body, otherwise):
            return items_may_not_be_json(source, target) or any(map(may_not_be_json, (target, *body, *otherwise)))
        case ast.Call(target, given) if not isinstance(target, Helper):
            function = subset.called(node)
            if function in _GIVE_JSON:
                return _leaves_more_than_json(node)
            if function in _METHODS_THAT_GIVE_MORE or not (function in _PASS_ON or function.startswith(".")):
                return True
            if function == "float" and any(map(_is_text, given)):
                return True
            if function in ("list", "sorted", "reversed", "sum") and given:
                return items_may_not_be_json(given[0], None) or any(map(may_not_be_json, (*given[1:], *node.keywords)))
    return any(map(may_not_be_json, ast.iter_child_nodes(node)))


def _leaves_more_than_json(node: ast.AST) -> bool:
    parts = (it for it in ast.walk(node) if isinstance(it, ast.NamedExpr | Helper) or subset.called(it) in _CHANGING)
    return any(map(may_not_be_json, parts))


_CHANGING = {".append", ".extend", ".insert", ".update", ".setdefault"}


def items_may_not_be_json(source: ast.expr, target: ast.expr | None) -> bool:
    if isinstance(source, ast.Call):
        function = subset.called(source)
        is_taken_apart = isinstance(target, ast.Tuple) and all(isinstance(it, ast.Name) for it in target.elts)
        if function == "range":
            return _leaves_more_than_json(source)
        if function == ".keys" or (is_taken_apart and function == ".items"):
            return may_not_be_json(source.func)
        if is_taken_apart and function in ("zip", "enumerate"):
            return any(items_may_not_be_json(it, None) for it in source.args)
    return may_not_be_json(source)


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def expression_text(statements: list[ast.stmt]) -> str:
    """Each function that they call is defined before them."""
    definitions: dict[str, ast.FunctionDef] = {}
    taken = {it for statement in statements for it in syntax.names_bound_in(statement)} | nodes.RESERVED

    def hoisted(node: Any) -> Any:
        node = with_children(node, hoisted)
        if not isinstance(node, Helper):
            return node
        content = ast.dump(node.definition)
        if content not in definitions:
            own = f"_{node.definition.name}"
            while own in taken:
                own += "_"
            taken.add(own)
            definitions[content] = rebuilt(node.definition, name=own)
        return name(definitions[content].name)

    body = [hoisted(statement) for statement in statements]
    return as_text([*definitions.values(), *body])


class _NotPlain(Exception):
    pass


def as_template(node: ast.expr, *, may_refer: bool = True) -> Any:
    """A plain value or a reference where one will do, since people and the check can read more in those."""
    try:
        return _plain(node, may_refer)
    except _NotPlain:
        return f"${{{expression_text([ast.Expr(node)])}}}"


def _plain(node: ast.expr, may_refer: bool) -> Any:
    match node:
        case ast.Constant(value) if not may_not_be_json(node):
            return escape(value)
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)) if not may_not_be_json(node):
            return -value
        case ast.List(items):
            return [_plain(item, may_refer) for item in items]
        case ast.Dict(keys, items) if all(isinstance(key, ast.Constant) and _is_text(key) for key in keys):
            if len({key.value for key in keys}) == len(keys):  # type: ignore[union-attr]
                return {key.value: _plain(it, may_refer) for key, it in zip(keys, items, strict=True)}  # type: ignore[union-attr]
        case ast.Call(ast.Name("record"), [fields]):
            return _plain(fields, may_refer)
    root, path = syntax.as_path(node) or ("", ())
    if root in ("steps", "inputs", "item") and (may_refer or len(path) <= (root != "item")):
        return f"${{{Path(str(path[0]), path[1:]) if root == 'steps' else Path(root, path)}}}"
    raise _NotPlain
