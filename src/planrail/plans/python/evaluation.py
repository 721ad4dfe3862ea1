"""Interprets a parsed Python expression."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

from planrail.plans.cel.functions import TooMuchWork, Work
from planrail.plans.cel.library import ConditionError
from planrail.plans.python import functions, methods, operations
from planrail.plans.python.failures import Raised, Unsupported, as_raised
from planrail.plans.python.operations import iterate, weigh
from planrail.plans.python.stored import UNSET, Opaque, as_it_is, within_limits
from planrail.plans.python.syntax import function_name

_DEEPEST_CALL = 20
_CHANGEABLE = (list, dict, set)


class ByName:
    """`steps`, `inputs` and the like. Only what the evaluation comes to is read."""

    def __init__(self, find: Callable[[str], Any]) -> None:
        self.find = find


class _Scope:
    __slots__ = ("is_function", "names", "outer")

    def __init__(self, names: dict[str, Any], outer: "_Scope | None" = None, *, is_function: bool = True) -> None:
        self.names, self.outer, self.is_function = names, outer, is_function


class _Exit(BaseException):
    """`break`, `continue` or `return`."""

    def __init__(self, kind: type, value: Any = None) -> None:
        self.kind, self.value = kind, value


def evaluate(
    tree: ast.Module, variables: Mapping[str, Any], work: Work, as_json: Callable[[Work, Any], Any] = as_it_is
) -> Any:
    """The value of the last statement, if that is an expression. It raises only ConditionError."""
    try:
        try:
            value = _Evaluation(work).run(tree.body, _Scope({**functions.CONSTANTS, **variables}))
        except _Exit as early:
            value = early.value
        return as_json(work, value)
    except (RecursionError, MemoryError):
        raise TooMuchWork("it is nested too deep, or needs too much memory") from None
    except ConditionError:
        raise
    except Exception as error:
        raise as_raised(error) from None


class _Evaluation:
    def __init__(self, work: Work) -> None:
        self._work, self._depth = work, 0
        self._made: dict[int, Any] = {}  # only these may be changed: all else belongs to the run's state
        self._handling: list[Raised] = []

    def _new(self, value: Any) -> Any:
        if isinstance(value, _CHANGEABLE):
            self._made[id(value)] = value
        return within_limits(value)

    def _all_new(self, value: Any) -> Any:
        if isinstance(value, list | tuple | dict):
            for part in value.values() if isinstance(value, dict) else value:
                self._all_new(part)
        return self._new(value)

    def _changing(self, value: Any) -> Any:
        if isinstance(value, _CHANGEABLE) and id(value) not in self._made:
            raise Unsupported(f"it changes in place a {type(value).__name__} that other steps share; change a copy")
        return value

    # Statements

    def run(self, statements: list[ast.stmt], scope: _Scope) -> Any:
        value = None
        for statement in statements:
            self._work.spend(1)
            value = self._run(statement, scope)
        return value

    def _run(self, statement: ast.stmt, scope: _Scope) -> Any:
        match statement:
            case ast.Expr(value):
                return self.value(value, scope)
            case ast.Assign(targets, value):
                found = self.value(value, scope)
                for target in targets:
                    self._assign(target, found, scope)
            case ast.AugAssign():
                self._update(statement, scope)
            case ast.If(test, body, otherwise):
                self.run(body if self.value(test, scope) else otherwise, scope)
            case ast.For() | ast.While():
                self._loop(statement, scope)
            case ast.Delete(targets):
                for target in targets:
                    owner, key = self._place(target, scope)
                    del self._changing(owner)[key]
            case ast.Break() | ast.Continue():
                raise _Exit(type(statement))
            case ast.Return(result):
                raise _Exit(ast.Return, result and self.value(result, scope))
            case ast.Raise(None):
                raise self._handling[-1] if self._handling else RuntimeError("No active exception to reraise")
            case ast.Raise(error) if error:
                raise functions.raised(self.value(error, scope))
            case ast.Try():
                self._try(statement, scope)
            case ast.FunctionDef(name):
                scope.names[name] = self._function(statement, scope)
        return None

    def _loop(self, loop: ast.For | ast.While, scope: _Scope) -> None:
        if isinstance(loop, ast.For):
            rounds = iterate(self._work, self.value(loop.iter, scope))
        else:
            rounds = iter(lambda: bool(self.value(loop.test, scope)), False)
        for item in rounds:
            if isinstance(loop, ast.For):
                self._assign(loop.target, item, scope)
            try:
                self.run(loop.body, scope)
            except _Exit as early:
                if early.kind is ast.Break:
                    return
                if early.kind is ast.Return:
                    raise
        self.run(loop.orelse, scope)

    def _try(self, statement: ast.Try, scope: _Scope) -> None:
        try:
            self._try_and_handle(statement, scope)
        except BaseException as error:
            if not _is_final(error):
                self.run(statement.finalbody, scope)
            raise
        self.run(statement.finalbody, scope)

    def _try_and_handle(self, statement: ast.Try, scope: _Scope) -> None:
        """A handler's `type` is a tuple of the names that it catches."""
        try:
            self.run(statement.body, scope)
        except Exception as error:
            if _is_final(error):
                raise
            self._work.spend(10)
            failure = error if isinstance(error, Raised) else as_raised(error)
            for handler in statement.handlers:
                if handler.type is None or any(it in failure.caught.types for it in self.value(handler.type, scope)):
                    scope.names[handler.name or ""] = failure.caught
                    self._handling.append(failure)
                    try:
                        self.run(handler.body, scope)
                    finally:
                        self._handling.pop()
                        scope.names[handler.name or ""] = UNSET
                    return
            raise
        self.run(statement.orelse, scope)

    def _place(self, target: ast.expr, scope: _Scope) -> tuple[Any, Any]:
        if isinstance(target, ast.Subscript):
            return self.value(target.value, scope), weigh(self._work, self.value(target.slice, scope))
        if not isinstance(target, ast.Attribute):
            raise Unsupported("only an item can be deleted")
        functions.field(owner := self.value(target.value, scope), target.attr)
        if not isinstance(owner, dict):
            raise AttributeError(f"attribute '{target.attr}' of '{type(owner).__name__}' objects is not writable")
        return owner, target.attr

    def _assign(self, target: ast.expr, value: Any, scope: _Scope) -> None:
        if type(target) is ast.Name:
            scope.names[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            for part, item in zip(target.elts, self._unpacked(target.elts, value), strict=True):
                self._assign(part.value if type(part) is ast.Starred else part, item, scope)
        else:
            owner, key = self._place(target, scope)
            self._changing(owner)[key] = list(iterate(self._work, value)) if type(key) is slice else value

    def _unpacked(self, targets: list[ast.expr], value: Any) -> list[Any]:
        if not hasattr(value, "__iter__"):
            raise TypeError(f"cannot unpack non-iterable {type(value).__name__} object")
        wanted, star = len(targets), next((n for n, it in enumerate(targets) if type(it) is ast.Starred), None)
        items = list(islice(iterate(self._work, value), wanted + 1 if star is None else None))
        if star is None and len(items) > wanted:
            raise ValueError(f"too many values to unpack (expected {wanted})")
        if len(items) < wanted - (star is not None):
            expected = wanted if star is None else f"at least {wanted - 1}"
            raise ValueError(f"not enough values to unpack (expected {expected}, got {len(items)})")
        if star is None:
            return items
        end = len(items) - (wanted - star - 1)
        return [*items[:star], self._new(items[star:end]), *items[end:]]

    def _update(self, statement: ast.AugAssign, scope: _Scope) -> None:
        target = statement.target
        if isinstance(target, ast.Name):
            owner, key, old = scope.names, target.id, functions.bound(self._work, self._name(target, scope), target.id)
        else:
            owner, key = self._place(target, scope)
            old = self._item(self._changing(owner), key)
        operand = self.value(statement.value, scope)
        new = operations.arithmetic(self._work, type(statement.op), self._changing(old), operand, in_place=True)
        owner[key] = self._new(new)

    def _function(self, definition: ast.FunctionDef | ast.Lambda, outer: _Scope) -> Callable[..., Any]:
        parameters = [parameter.arg for parameter in definition.args.args]

        def call(*given: Any) -> Any:
            if self._depth >= _DEEPEST_CALL:
                raise TooMuchWork(f"its functions call each other more than {_DEEPEST_CALL} deep")
            scope = _Scope(dict(zip(parameters, given, strict=True)), outer)
            self._depth += 1
            try:
                if isinstance(definition, ast.Lambda):
                    return self.value(definition.body, scope)
                self.run(definition.body, scope)
            except _Exit as early:
                return early.value
            finally:
                self._depth -= 1

        return call

    # Expressions

    def value(self, node: ast.expr, scope: _Scope) -> Any:
        self._work.spend(1)
        return _BY_KIND[type(node)](self, node, scope)

    def _name(self, node: ast.Name, scope: _Scope | None) -> Any:
        while scope:
            if node.id in scope.names:
                return scope.names[node.id]
            scope = scope.outer
        raise UnboundLocalError(f"cannot access local variable '{node.id}' where it is not associated with a value")

    def _attribute(self, node: ast.Attribute, scope: _Scope) -> Any:
        owner = self.value(node.value, scope)
        return owner.find(node.attr) if type(owner) is ByName else functions.field(owner, node.attr)

    def _subscript(self, node: ast.Subscript, scope: _Scope) -> Any:
        owner, key = self.value(node.value, scope), self.value(node.slice, scope)
        if type(owner) is ByName:
            return owner.find(key)
        if type(key) is slice:
            part = owner[key]
            self._work.spend(len(part) // (operations.CHARACTERS_FOR_ONE if isinstance(part, str) else 10))
            return self._new(part)
        return self._item(owner, weigh(self._work, key))

    def _item(self, owner: Any, key: Any) -> Any:
        if type(owner) is defaultdict and key not in owner:
            return self._new(self._changing(owner)[key])
        if type(owner) is Opaque:
            bool(owner)
        return owner[key]

    def _slice(self, node: ast.Slice, scope: _Scope) -> slice:
        return slice(*(part and self.value(part, scope) for part in (node.lower, node.upper, node.step)))

    def _items(self, parts: list[ast.expr], scope: _Scope) -> list[Any]:
        items: list[Any] = []
        for part in parts:
            if type(part) is ast.Starred:
                items += iterate(self._work, self.value(part.value, scope))
            else:
                items.append(self.value(part, scope))
        return items

    def _dict(self, node: ast.Dict, scope: _Scope) -> Any:
        pairs: list[Any] = []
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                pairs += self._mapping(value, scope)
            else:
                pairs.append((weigh(self._work, self.value(key, scope)), self.value(value, scope)))
        return self._new(dict(pairs))

    def _mapping(self, node: ast.expr, scope: _Scope) -> Iterator[Any]:
        if not isinstance(source := self.value(node, scope), dict):
            raise TypeError(f"'{type(source).__name__}' object is not a mapping")
        return functions.pairs_of(self._work, source)

    def _rounds(self, loops: list[ast.comprehension], scope: _Scope) -> Iterator[_Scope]:
        """As in Python, the first iterable is evaluated at once."""
        inner = _Scope({}, scope, is_function=False)

        def rounds(depth: int, items: Iterator[Any]) -> Iterator[_Scope]:
            loop = loops[depth]
            for item in items:
                self._assign(loop.target, item, inner)
                for test in loop.ifs:
                    if not self.value(test, inner):
                        break
                else:
                    if depth + 1 == len(loops):
                        yield inner
                    else:
                        yield from rounds(depth + 1, iterate(self._work, self.value(loops[depth + 1].iter, inner)))

        return rounds(0, iterate(self._work, self.value(loops[0].iter, scope)))

    def _generated(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp, scope: _Scope) -> Any:
        rounds = self._rounds(node.generators, scope)
        if type(node) is ast.GeneratorExp:
            return (self.value(node.elt, inner) for inner in rounds)
        if type(node) is ast.SetComp:
            return self._new({weigh(self._work, self.value(node.elt, inner)) for inner in rounds})
        return self._new([self.value(node.elt, inner) for inner in rounds])

    def _dict_comprehension(self, node: ast.DictComp, scope: _Scope) -> Any:
        rounds = self._rounds(node.generators, scope)
        return self._new({weigh(self._work, self.value(node.key, it)): self.value(node.value, it) for it in rounds})

    def _arithmetic(self, node: ast.BinOp, scope: _Scope) -> Any:
        left, right = self.value(node.left, scope), self.value(node.right, scope)
        return self._new(operations.arithmetic(self._work, type(node.op), left, right))

    def _either(self, node: ast.BoolOp, scope: _Scope) -> Any:
        for part in node.values[:-1]:
            if bool(found := self.value(part, scope)) == (type(node.op) is ast.Or):
                return found
        return self.value(node.values[-1], scope)

    def _compare(self, node: ast.Compare, scope: _Scope) -> bool:
        left = self.value(node.left, scope)
        for operator, part in zip(node.ops, node.comparators, strict=True):
            if not operations.compare(self._work, type(operator), left, left := self.value(part, scope)):
                return False
        return True

    def _formatted(self, node: ast.FormattedValue, scope: _Scope) -> str:
        value, spec = self.value(node.value, scope), self.value(node.format_spec, scope) if node.format_spec else ""
        conversion = chr(node.conversion) if node.conversion > 0 else None
        return operations.formatted(self._work, operations.converted(self._work, value, conversion), spec)

    def _joined(self, node: ast.JoinedStr, scope: _Scope) -> str:
        text = "".join([self.value(part, scope) for part in node.values])
        self._work.spend(len(text) // operations.CHARACTERS_FOR_ONE)
        return text

    def _named(self, node: ast.NamedExpr, scope: _Scope) -> Any:
        value = self.value(node.value, scope)
        while not scope.is_function and scope.outer:
            scope = scope.outer
        scope.names[node.target.id] = value
        return value

    def _call(self, node: ast.Call, scope: _Scope) -> Any:
        if name := function_name(node):
            given, named = self._arguments(node, scope)
            found = functions.FUNCTIONS[name](self._work, *given, **named)
            if name in ("copy", "json.loads"):
                return self._all_new(found)
            return self._new(found) if name in functions.MAKE_A_CONTAINER else within_limits(found)
        if not isinstance(node.func, ast.Attribute):
            function, (given, named) = self.value(node.func, scope), self._arguments(node, scope)
            return function(*given, **named)
        owner, name = self.value(node.func.value, scope), node.func.attr
        methods.require_method(owner, name)
        arguments = self._arguments(node, scope)
        found = methods.call_method(
            self._work, self._changing(owner) if name in methods.CHANGE_IN_PLACE else owner, name, *arguments
        )
        return self._new(found) if name in methods.MAKE_A_CONTAINER else within_limits(found)

    def _arguments(self, node: ast.Call, scope: _Scope) -> tuple[list[Any], dict[str, Any]]:
        given = self._items(node.args, scope)
        named: dict[str, Any] = {}
        for keyword in node.keywords:
            if keyword.arg is None:
                named.update(self._mapping(keyword.value, scope))
            else:
                named[keyword.arg] = self.value(keyword.value, scope)
        return given, named


def _is_final(error: BaseException) -> bool:
    return isinstance(error, ConditionError | RecursionError | MemoryError) and not isinstance(error, Raised)


def _misplaced(*_: Any) -> Any:
    raise Unsupported("it has a * where none can stand")


_BY_KIND: dict[type, Callable[[_Evaluation, Any, _Scope], Any]] = {
    ast.Constant: lambda it, node, scope: node.value,
    ast.Name: _Evaluation._name,
    ast.Attribute: _Evaluation._attribute,
    ast.Subscript: _Evaluation._subscript,
    ast.Slice: _Evaluation._slice,
    ast.List: lambda it, node, scope: it._new(it._items(node.elts, scope)),
    ast.Tuple: lambda it, node, scope: tuple(it._items(node.elts, scope)),
    ast.Set: lambda it, node, scope: it._new(set(weigh(it._work, it._items(node.elts, scope)))),
    ast.Dict: _Evaluation._dict,
    ast.ListComp: _Evaluation._generated,
    ast.SetComp: _Evaluation._generated,
    ast.GeneratorExp: _Evaluation._generated,
    ast.DictComp: _Evaluation._dict_comprehension,
    ast.BinOp: _Evaluation._arithmetic,
    ast.UnaryOp: lambda it, node, scope: operations.UNARY[type(node.op)](it.value(node.operand, scope)),
    ast.BoolOp: _Evaluation._either,
    ast.Compare: _Evaluation._compare,
    ast.IfExp: lambda it, node, scope: it.value(node.body if it.value(node.test, scope) else node.orelse, scope),
    ast.JoinedStr: _Evaluation._joined,
    ast.FormattedValue: _Evaluation._formatted,
    ast.NamedExpr: _Evaluation._named,
    ast.Lambda: _Evaluation._function,
    ast.Call: _Evaluation._call,
    ast.Starred: _misplaced,
}
