"""Builds the type that an annotation names, without running it, and gives that type's schema."""

import ast
import enum
import warnings
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal, NotRequired, Optional, Union
from uuid import UUID

from pydantic import TypeAdapter, create_model
from typing_extensions import TypedDict

from planrail.compiler.modules import Imported, Live, Meaning, Module, Written
from planrail.errors import describe
from planrail.plans.python.syntax import depth_of

_BY_NAME: dict[str, Any] = {
    **{
        it.__name__: it
        for it in (str, int, float, bool, list, dict, set, tuple, datetime, date, timedelta, Decimal, UUID)
    },
    **dict.fromkeys(("Any", "object"), Any),
    **dict.fromkeys(("List", "Sequence", "Iterable", "Collection"), list),
    **dict.fromkeys(("Dict", "Mapping"), dict),
    "Set": set,
    "Tuple": tuple,
    "Optional": Optional,
    "Union": Union,
    "Literal": Literal,
    "NotRequired": NotRequired,
}
_ENUMS: dict[str, Any] = {"Enum": enum.Enum, "StrEnum": enum.StrEnum, "IntEnum": enum.IntEnum}
_HINT = "Use str, int, float, bool, list, dict, Literal, a date or time, Decimal, or a class with such fields."


class UnusableType(ValueError):
    def __init__(self, problem: str, hint: str = _HINT) -> None:
        super().__init__(problem)
        self.hint = hint


def last_name(node: ast.expr) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


class Types:
    def __init__(self, meaning_of: Callable[[ast.expr, Module], Meaning]) -> None:
        self._meaning_of = meaning_of
        self._built: dict[Written, Any] = {}
        self._left = 5000

    def named_by(self, node: ast.expr, module: Module) -> Any:
        self._left -= 1
        if self._left < 0:
            raise UnusableType("The types are too large.")
        match node:
            case ast.Constant(None):
                return type(None)
            case ast.Constant(str(text)) if len(text) < 200:
                return self.named_by(_parsed(text), module)
            case ast.BinOp(left, ast.BitOr(), right):
                return _applied(Union, (self.named_by(left, module), self.named_by(right, module)))
            case ast.Subscript(owner, given):
                generic, parts = self.named_by(owner, module), given.elts if isinstance(given, ast.Tuple) else [given]
                if generic is Literal:
                    return _applied(Literal, tuple(map(_constant, parts)))
                found = [... if getattr(it, "value", None) is ... else self.named_by(it, module) for it in parts]
                return _applied(generic, found[0] if len(found) == 1 else tuple(found))
            case ast.Name() | ast.Attribute():
                meaning = self._meaning_of(node, module)
                if isinstance(meaning, Live | Written):
                    return meaning.value if isinstance(meaning, Live) else self.written(meaning)
                name = meaning.dotted.rpartition(".")[2] if isinstance(meaning, Imported) else last_name(node)
                if name in _BY_NAME:
                    return _BY_NAME[name]
        raise UnusableType(f"A plan does not know the type {ast.unparse(node)[:80]}.")

    def written(self, it: Written) -> Any:
        if it in self._built and self._built[it] is None:
            raise UnusableType(f"The type {it.name} contains itself.")
        if it not in self._built:
            if sum(kind is None for kind in self._built.values()) > 10:
                raise UnusableType("The types are nested too deep.")
            self._built[it] = None
            self._built[it] = self._build(it)
        return self._built[it]

    def _build(self, it: Written) -> Any:
        node = it.node
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            return self.named_by(node.value, it.module)
        if not isinstance(node, ast.ClassDef):
            raise UnusableType(f"{it.name} is not a type.")
        bases = [last_name(base) for base in node.bases]
        body = [part for part in node.body if not isinstance(part, ast.Pass) and not _is_a_comment(part)]
        if bases[-1:] and bases[-1] in _ENUMS and bases[:-1] in ([], ["str"], ["int"]):
            members = dict(map(_member, body))
            return _made(_ENUMS[bases[-1]], it.name, members, type={"str": str, "int": int}.get(bases[0]))
        if bases not in ([], ["BaseModel"], ["TypedDict"]) or not all(isinstance(it, ast.AnnAssign) for it in body):
            hint = "Write a dataclass, a BaseModel or a TypedDict with fields alone, or define it beside the tools."
            raise UnusableType(f"The class {it.name} has methods or a base, and a plan runs neither.", hint)
        fields = {ast.unparse(part.target): part for part in body if isinstance(part, ast.AnnAssign)}
        kinds = {name: self.named_by(part.annotation, it.module) for name, part in fields.items()}
        if bases == ["TypedDict"]:
            return _made(TypedDict, it.name, kinds, **{word.arg or "": _constant(word.value) for word in node.keywords})
        with_defaults = {name: (kinds[name], _default(part.value)) for name, part in fields.items()}
        return _made(create_model, it.name, __doc__=ast.get_docstring(node), **with_defaults)


def schema_of(kind: Any) -> dict[str, Any]:
    return dict(_made(lambda: TypeAdapter(kind).json_schema()))


def _made(make: Any, *given: Any, **named: Any) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return make(*given, **named)
    except Exception as error:
        raise UnusableType(f"This type cannot be used: {describe(error).splitlines()[0][:200]}") from None


def _applied(generic: Any, given: Any) -> Any:
    return _made(lambda: generic[given])


def _parsed(text: str) -> ast.expr:
    tree = _made(ast.parse, text, mode="eval")
    if depth_of(tree)[0] > 20:
        raise UnusableType("The types are nested too deep.")
    return tree.body  # type: ignore[no-any-return]


def _constant(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        raise UnusableType(f"{ast.unparse(node)[:80]} must be a plain value here.", "Write it out.") from None


def _is_a_comment(part: ast.stmt) -> bool:
    return isinstance(part, ast.Expr) and isinstance(part.value, ast.Constant)


def _member(part: ast.stmt) -> tuple[str, Any]:
    match part:
        case ast.Assign([ast.Name(name)], ast.Constant(str() | int() as value)):
            return name, value
    raise UnusableType("An enum in a plan has only members, each with its text or number written out.", "")


def _default(node: ast.expr | None) -> Any:
    """As `create_model` takes it."""
    from pydantic import Field

    if not (isinstance(node, ast.Call) and last_name(node) in ("Field", "field")):
        return ... if node is None else _constant(node)
    options = {word.arg or "": word.value for word in node.keywords}
    factory = options.pop("default_factory", None)
    given = {name: _constant(value) for name, value in options.items()}
    if factory:
        given["default"] = _constant(_parsed({"list": "[]", "dict": "{}"}.get(last_name(factory), "factory()")))
    return _made(Field, *map(_constant, node.args), **given)
