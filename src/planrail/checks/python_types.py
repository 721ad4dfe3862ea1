"""Follows schemas through a Python expression, to find a misspelt field and the type of the value.

Where it cannot tell, it allows.
"""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

from planrail.checks.arguments import ANYTHING
from planrail.checks.derived_schemas import either, list_of, mapping_of, object_of, of_type, of_value, tuple_of
from planrail.checks.expression_types import Finding
from planrail.plans.python.methods import CHANGE_IN_PLACE
from planrail.plans.python.stored import MARK
from planrail.plans.python.syntax import changed_through, function_name, names_bound_in
from planrail.plans.python.writing import as_text, for_people
from planrail.text import shorten, suggest
from planrail.tools.schemas import Schema

Names = dict[str, Schema]

_TEXT, _NUMBER, _INTEGER, _BOOLEAN = map(of_type, ("string", "number", "integer", "boolean"))
_TIME = Schema.of({"title": "a time"})  # as an argument it is text, and so it may be anything
_EMPTY = tuple_of([])
_GIVES = {
    _TEXT: "str repr ascii format chr json.dumps class_of .lower .upper .title .capitalize .casefold .swapcase .strip "
    ".lstrip .rstrip .removeprefix .removesuffix .join .format .zfill .ljust .rjust .center .isoformat .strftime",
    _INTEGER: "len int ord math.ceil math.floor math.trunc .find .rfind .index .rindex .count",
    _NUMBER: "float math.sqrt .total_seconds .timestamp",
    _BOOLEAN: "bool any all isinstance .startswith .endswith",
    list_of(_TEXT): ".split .rsplit .splitlines .partition .rpartition",
    list_of(_INTEGER): "range",
    _TIME: "datetime date datetime.fromisoformat datetime.fromtimestamp datetime.strptime date.fromisoformat "
    ".astimezone .date",
}
_TYPE_OF = {name: schema for schema, names in _GIVES.items() for name in names.split()}
_SAME_ITEMS = ("list", "tuple", "set", "sorted", "reversed", "iter", "each")
_DEEPEST_CALL = 5
_PARSE_IT = "It is text. Read it with datetime.fromisoformat() first."


def _is(schema: Schema, *kinds: str) -> bool:
    return bool(types := schema.types - {"null"}) and types <= {*kinds}


def _item_of(schema: Schema) -> Schema:
    if _is(schema, "array"):
        return schema.child(-1) or ANYTHING
    return _TEXT if _is(schema, "string") else ANYTHING


def _joined(lists: Sequence[Schema]) -> Schema:
    filled = [_item_of(it) for it in lists if it is not _EMPTY]
    return list_of(either(filled)) if filled else _EMPTY


def _values_of(schema: Schema) -> Schema:
    return either([*filter(None, (*schema.fields.values(), schema.child("\0")))]) if _is(schema, "object") else ANYTHING


def _with_shape(schema: Schema, shape: Any) -> Schema:
    """Of what `typed` gives."""
    match shape:
        case None:
            return schema
        case "datetime" | "date":
            return _TIME
        case dict() if schema.fields:
            fields = {name: _with_shape(it, shape.get(name)) for name, it in schema.fields.items()}
            return object_of(fields, is_record=_is_record(schema))
        case ["list" | "tuple" | "set", each]:
            return list_of(_with_shape(_item_of(schema), each))
    return ANYTHING


def _is_record(schema: Schema) -> bool:
    return _is(schema, "object") and bool(schema.fields) and schema.get("title") is not None


def _named(node: ast.expr) -> str:
    return shorten(for_people(as_text([ast.Expr(node)])).replace("inputs.", ""), 60)


class Inference:
    def __init__(self, module: ast.Module, names: Mapping[str, Schema]) -> None:
        self.findings: list[Finding] = []
        self._functions: dict[str, ast.FunctionDef] = {}
        self._returned: list[list[Schema]] = [[]]
        self._calls_left = 200
        self.schema = self._run(module.body, dict(names))
        self.findings = list(dict.fromkeys(self.findings))

    def _report(self, code: str, problem: str, hint: str) -> Schema:
        self.findings.append(Finding(code, problem, hint))
        return ANYTHING

    # Statements

    def _run(self, statements: list[ast.stmt], names: Names) -> Schema:
        value = ANYTHING
        for statement in statements:
            value = self._of(statement.value, names) if isinstance(statement, ast.Expr) else ANYTHING
            match statement:
                case ast.Assign(targets, given):
                    found = self._of(given, names)
                    for target in targets:
                        self._assign(target, found, names)
                case ast.AugAssign(target, operator, given):
                    self._assign(target, self._of(ast.BinOp(target, operator, given), names), names)
                case ast.Return(given) | ast.Raise(given) if given:
                    self._returned[-1].append(self._of(given, names))
                case ast.FunctionDef(name):
                    self._functions[name] = statement
                case ast.If(test, body, otherwise):
                    self._of(test, names)
                    self._either_of([body, otherwise], names)
                case ast.For() | ast.While() | ast.Try():
                    self._run_any_number_of_times(statement, names)
        return value

    def _either_of(self, branches: list[list[ast.stmt]], names: Names) -> None:
        ends = [dict(names) for _ in branches]
        for branch, end in zip(branches, ends, strict=True):
            self._run(branch, end)
        for name in {name for end in ends for name in end}:
            found = [end[name] for end in ends if name in end]
            names[name] = either([it for it in found if it is not _EMPTY] or found)

    def _run_any_number_of_times(self, statement: ast.For | ast.While | ast.Try, names: Names) -> None:
        """What it assigns or changes may have any type that it had in an earlier round."""
        over = self._of(statement.iter, names) if isinstance(statement, ast.For) else ANYTHING
        assigned = names_bound_in(statement)
        for node in ast.walk(statement):
            if root := changed_through(node):
                assigned |= {root} if names.get(root) is not _EMPTY else set()
        names |= dict.fromkeys(assigned, ANYTHING)
        if isinstance(statement, ast.For):
            self._assign(statement.target, self._each_of(over, statement.iter), names)
        elif isinstance(statement, ast.While):
            self._of(statement.test, names)
        others = (
            [it.body for it in statement.handlers] + [statement.finalbody] if isinstance(statement, ast.Try) else []
        )
        for body in (statement.body, statement.orelse, *others):
            self._either_of([body, []], names)
        names |= dict.fromkeys(assigned, ANYTHING)

    def _assign(self, target: ast.expr, schema: Schema, names: Names) -> None:
        if isinstance(target, ast.Name):
            names[target.id] = schema
        elif isinstance(target, ast.Tuple | ast.List):
            is_fixed = _is(schema, "array") and not any(isinstance(it, ast.Starred) for it in target.elts)
            for number, part in enumerate(target.elts):
                part = part.value if isinstance(part, ast.Starred) else part
                self._assign(part, (schema.child(number) if is_fixed else None) or ANYTHING, names)
        else:
            self._forget_changed(names)

    def _forget_changed(self, names: Names) -> None:
        """Any variable may share the value that has been changed."""
        for name in names.keys() - {"steps", "inputs", "item"}:
            if names[name].types & {"array", "object"} and not _is_record(names[name]):
                names[name] = ANYTHING

    # Expressions

    def _of(self, node: ast.expr, names: Names) -> Schema:
        match node:
            case ast.Constant(value):
                return of_value(value)
            case ast.Name(name):
                return names.get(name, ANYTHING)
            case ast.Attribute(owner, name) | ast.Subscript(owner, ast.Constant(str(name))):
                return self._field(self._of(owner, names), name, owner)
            case ast.Subscript(owner, key):
                return self._of_an_item(self._of(owner, names), key, names)
            case ast.List(parts) | ast.Set(parts):
                return _joined([self._as_items(part, names) for part in parts])
            case ast.Tuple(parts) if not any(isinstance(part, ast.Starred) for part in parts):
                return tuple_of([self._of(part, names) for part in parts])
            case ast.Dict(keys, parts) if parts and all(type(getattr(key, "value", None)) is str for key in keys):
                return object_of({key.value: self._of(it, names) for key, it in zip(keys, parts, strict=True)})  # type: ignore[union-attr]
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                return list_of(self._of(node.elt, self._inside(node.generators, names)))
            case ast.DictComp(key, value, loops):
                self._of(key, inner := self._inside(loops, names))
                return mapping_of(self._of(value, inner))
            case ast.NamedExpr(target, value):
                names[target.id] = self._of(value, names)
                return names[target.id]
            case ast.Call():
                return self._of_a_call(node, names)
            case ast.Lambda():
                return ANYTHING
        return self._of_an_operation(node, names)

    def _of_an_operation(self, node: ast.expr, names: Names) -> Schema:
        parts = [self._of(part, names) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        match node:
            case ast.IfExp():
                return either(parts[1:])
            case ast.BoolOp():  # `x or 0` is written for when x is of no use
                return either([part for part in parts if part is not _EMPTY] or parts)
            case ast.Compare(left, operators, others):
                for number, operator in enumerate(operators):
                    if isinstance(operator, ast.Lt | ast.LtE | ast.Gt | ast.GtE):
                        self._require_alike(parts[number : number + 2], [left, *others][number : number + 2])
                return _BOOLEAN
            case ast.BinOp(left, operator, right):
                if isinstance(operator, ast.Add | ast.Sub):
                    self._require_alike(parts, [left, right])
                if all(_is(part, "integer", "number") for part in parts):
                    return _NUMBER
                if isinstance(operator, ast.Add) and all(_is(part, "array") for part in parts):
                    return _joined(parts)
                is_shifted = parts[0] is _TIME and isinstance(right, ast.Call) and function_name(right) == "timedelta"
                return _TIME if is_shifted else _TEXT if _is(parts[0], "string") else ANYTHING
            case ast.FormattedValue(value):
                self._require_text(parts[0], value)
            case ast.JoinedStr():
                return _TEXT
            case ast.UnaryOp(ast.Not()):
                return _BOOLEAN
        return of_type("object") if isinstance(node, ast.Dict) else ANYTHING

    def _require_alike(self, schemas: Sequence[Schema], nodes: Sequence[ast.expr]) -> None:
        for text, other, node in zip(schemas, reversed(schemas), nodes, strict=True):
            if _is(text, "string") and other is _TIME:
                self._report("wrong_type", f"{_named(node)} is used as a time", _PARSE_IT)
            elif _is(text, "string") and _is(other, "integer", "number"):
                problem = f"{_named(node)} is text, and is used with a number"
                self._report("wrong_type", problem, "Convert one of them, with str(), int() or float().")

    def _require_text(self, schema: Schema, node: ast.expr) -> None:
        if _is_record(schema) or _is_record(_item_of(schema)):
            problem = f"{_named(node)} holds a record, whose text in Python depends on its class"
            self._report("wrong_type", problem, "Put in the fields that you want, by name.")

    def _field(self, whole: Schema, name: str, owner: ast.expr) -> Schema:
        if (child := whole.child(name)) or whole.types <= {"null"}:  # a test may guard it
            return child or ANYTHING
        if _is(whole, "string") and name in ("year", "month", "day", "hour", "minute"):
            return self._report("wrong_type", f"{_named(owner)} is used as a time", _PARSE_IT)
        hint = "Go through the list, or pick an item." if _is(whole, "array") else suggest(name, whole.fields)
        return self._report("unknown_field", f'{_named(owner)} is {whole.describe()}, with no field "{name}"', hint)

    def _of_an_item(self, whole: Schema, key: ast.expr, names: Names) -> Schema:
        self._of(key, names)
        if isinstance(key, ast.Slice):
            return list_of(_item_of(whole)) if _is(whole, "array") else _item_of(whole)
        if isinstance(key, ast.Constant) and type(key.value) is int and _is(whole, "array"):
            return whole.child(key.value) or ANYTHING
        return _values_of(whole) if _is(whole, "object") else _item_of(whole)

    def _as_items(self, part: ast.expr, names: Names) -> Schema:
        return self._of(part.value, names) if isinstance(part, ast.Starred) else list_of(self._of(part, names))

    def _each_of(self, schema: Schema, node: ast.expr) -> Schema:
        if _is(schema, "integer", "number", "boolean"):
            return self._report("wrong_type", f"{_named(node)} is {schema.describe()}, and not a list", "")
        return _item_of(schema)

    def _inside(self, loops: list[ast.comprehension], names: Names) -> Names:
        inner = dict(names)
        for loop in loops:
            self._assign(loop.target, self._each_of(self._of(loop.iter, inner), loop.iter), inner)
            for test in loop.ifs:
                self._of(test, inner)
        return inner

    def _of_a_call(self, node: ast.Call, names: Names) -> Schema:
        function = function_name(node)
        owner = self._of(node.func.value, names) if isinstance(node.func, ast.Attribute) and not function else None
        given = [self._of(argument, names) for argument in node.args]
        first = owner or (given[0] if given else ANYTHING)
        for keyword in node.keywords:
            self._of(keyword.value, names)
            if isinstance(keyword.value, ast.Lambda) and (owner or len(given) == 1):
                self._of(keyword.value.body, names | {it.arg: _item_of(first) for it in keyword.value.args.args})
        if any(isinstance(argument, ast.Starred) for argument in node.args):
            return ANYTHING
        if owner:
            return self._of_a_method(node, owner, given, names)
        if function in ("str", "repr", "format") and given:
            self._require_text(first, node.args[0])
        if function:
            return _TYPE_OF.get(function) or self._of_a_function(function, node, given)
        definition = self._functions.get(getattr(node.func, "id", ""))
        self._calls_left -= 1
        if definition is None or len(self._returned) > _DEEPEST_CALL or self._calls_left < 0:
            return ANYTHING
        self._returned.append([])
        self._run(
            definition.body, names | {it.arg: each for it, each in zip(definition.args.args, given, strict=False)}
        )
        if any(map(changed_through, ast.walk(definition))):
            self._forget_changed(names)
        returned = self._returned.pop()
        return either(returned) if isinstance(definition.body[-1], ast.Return) else ANYTHING

    def _of_a_function(self, function: str, node: ast.Call, given: list[Schema]) -> Schema:
        match function, given, node.args:
            case (("dump" | "copy" | "bound"), [first, *_], _):
                return first
            case "load", [first], _:
                return ANYTHING if MARK in first.fields else first
            case "typed", [first, _], [_, shape]:
                try:
                    return _with_shape(first, ast.literal_eval(shape))
                except (ValueError, TypeError):
                    return ANYTHING
            case "record", [first], _:
                return object_of(first.fields, is_record=True)
            case "optional", [first, _], [owner, ast.Constant(str(name))]:
                return self._field(first, name, owner)
            case name, [first], [source] if name in _SAME_ITEMS:
                return first if first is _EMPTY else list_of(self._each_of(first, source))
            case (("min" | "max" | "next"), [first], _) if not any(it.arg == "default" for it in node.keywords):
                return _item_of(first)
            case "next", [first, default], _:
                return either([_item_of(first), default])
            case "enumerate", [first, *_], _:
                return list_of(tuple_of([_INTEGER, _item_of(first)]))
            case "zip", _, _:
                return list_of(tuple_of([*map(_item_of, given)]))
        return ANYTHING

    def _of_a_method(self, node: ast.Call, owner: Schema, given: list[Schema], names: Names) -> Schema:
        assert isinstance(node.func, ast.Attribute)
        method, holder = node.func.attr, node.func.value
        if method in CHANGE_IN_PLACE:
            self._forget_changed(names)
            if isinstance(holder, ast.Name) and _is(owner, "array"):
                added = [list_of(it) if method in ("append", "add") else it for it in given]
                is_followed = method in ("append", "add", "extend", "sort", "reverse")
                names[holder.id] = _joined([owner, *added]) if is_followed else ANYTHING
        elif method in ("items", "values") and _is(owner, "object"):
            return list_of(tuple_of([ANYTHING, _values_of(owner)]) if method == "items" else _values_of(owner))
        elif _is(owner, "string") and method in ("date", "isoformat", "strftime", "timestamp", "astimezone", "weekday"):
            return self._report("wrong_type", f"{_named(holder)} is used as a time", _PARSE_IT)
        return _TYPE_OF.get(f".{method}", ANYTHING)
