"""Finds which variables a change in place reaches.

Each step's value is stored apart, so two variables cannot share a list from one step to the next as they do in Python.
Where that could be seen, the plan is refused.
"""

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from planrail.compiler import nodes, subset
from planrail.compiler.liveness import uses_of
from planrail.compiler.lowering import plain_name
from planrail.compiler.nodes import Helper
from planrail.compiler.source import Lines
from planrail.compiler.statements import Block, Call, Exit, Finally, Function, If, Loop, Raise, Statement, walk
from planrail.plans.python.methods import CHANGE_IN_PLACE
from planrail.plans.python.stored import Shape
from planrail.tools.schemas import Schema

_ANY_KEY = None
_CONTAINERS = ("list", "dict", "set", "counter", "defaultdict")
_KINDS = {"array": "list", "object": "dict", "string": "text", "integer": "number", "number": "number"}
_COPY = "Change a copy, made with list() or dict(), or build a new value, as in [{**row, key: x} for row in rows]."


@dataclass(eq=False)
class Thing:
    """Stands for a value, or for all the items of one."""

    kind: str
    parts: dict[Any, list["Thing"]] = field(default_factory=dict)
    is_many: bool = False
    is_given: bool = False  # from outside, so its parts are made up as they are asked for
    schema: Schema | None = None
    shape: Shape = None
    whole: "Thing | None" = None  # the one from outside that it is a part of

    def ways_in(self, reach: "Counter[Thing]") -> int:
        """A part may have been made up since `reach` was found."""
        return reach[self] or (self.whole.ways_in(reach) if self.whole else 0)


@dataclass(eq=False)
class Outdated(Thing):
    """What a variable holds once its value has been changed through another."""

    by: str = ""
    line: int = 0


Things = list[Thing]
_NUMBER, _TEXT, _OTHER = _SCALARS = Thing("number"), Thing("text"), Thing("other")
_GIVE_NUMBERS = ("len", "int", "float", "round", "Decimal")


def given(schema: Schema | None, shape: Shape = None, *, is_many: bool = False) -> Things:
    types = schema.types if schema else frozenset()
    if type(shape) is str or (type(shape) is list and shape[0] == "enum"):
        return [_NUMBER if shape == "decimal" else _OTHER, *([_OTHER] if "null" in types else [])]
    kinds = {_KINDS.get(name, "other") for name in types}
    if not kinds or len(kinds) > 3:
        return [Thing("unknown", is_many=is_many, is_given=True)]
    own = shape[0] if type(shape) is list and shape[0] in ("tuple", "set") else None
    scalars = [it for it in _SCALARS if it.kind in kinds]
    return scalars + [Thing(own or it, {}, is_many, True, schema, shape) for it in ("list", "dict") if it in kinds]


def _parts(things: Things, key: Any = _ANY_KEY) -> Things:
    found: Things = []
    for thing in things:
        if thing.is_given and key not in thing.parts:
            thing.parts[key] = _given_part(thing, key)
            for part in {*thing.parts[key]} - {*_SCALARS}:
                part.whole = thing
        if thing in _SCALARS:
            found.append(_TEXT if thing is _TEXT else _OTHER)
        found += [it for own, some in thing.parts.items() if _ANY_KEY in (key, own) or key == own for it in some]
    return _distinct(found)


def _given_part(thing: Thing, key: Any) -> Things:
    schema, shape = thing.schema, thing.shape
    if thing.kind != "dict":
        inner = shape[1] if type(shape) is list and len(shape) == 2 else None if shape is None else "opaque"
        is_known = schema is not None and inner != "opaque"
        return given(schema.child(0), inner, is_many=True) if schema and is_known else given(None, is_many=True)
    if key is _ANY_KEY or type(shape) is list or schema is None:
        return given(None, is_many=True)
    return given(schema.child(key), (shape or {}).get(key), is_many=thing.is_many)


def _distinct(things: Iterable[Thing]) -> Things:
    return list(dict.fromkeys(things))


def _holding(kind: str, items: Things) -> Things:
    return [Thing(kind, {_ANY_KEY: list(items)})]


def _key_in(node: ast.expr) -> Any:
    key = node.attr if isinstance(node, ast.Attribute) else getattr(getattr(node, "slice", node), "value", None)
    return key if isinstance(key, str) else _ANY_KEY


class Sharing:
    def __init__(self, lines: Lines, inputs: dict[str, Things]) -> None:
        self._lines, self._line, self._result = lines, 0, ""
        self._variables = dict(inputs)
        self._changed: set[Thing] = set()  # by the block that is being followed
        self._may_have_changed: set[Thing] = set()  # if they turn out to be lists
        self._regions: list[dict[str, Things]] = []
        self._returned: list[Things] = [[]]
        self._iterated: list[tuple[Things, int]] = []

    def follow(self, statements: list[Statement]) -> None:
        for statement in statements:
            self._line = statement.line
            self._lines.spend(statement.line, 1 + len(self._variables) // 20)
            if isinstance(statement, Block):
                self._block(statement)
                continue
            found = [self._of(part) for part in statement.syntax() if isinstance(part, ast.expr)]
            if isinstance(statement, Call) and statement.target:
                self._set(statement.target, given(statement.call.gives, statement.call.shape))
            elif isinstance(statement, If):
                self._branches(statement)
            elif isinstance(statement, Loop):
                self._loop(statement, found[0] if found else [])
            else:
                self._bodies(statement)

    def _branches(self, statement: If) -> None:
        """One that leaves has no bearing on what comes next."""
        going_on, start = [], self._variables
        for body in statement.bodies():
            if body and isinstance(body[-1], Exit | Raise):
                self._variables = dict(start)
                self.follow(body)
            else:
                going_on.append(partial(self.follow, body))
        self._variables = start
        self._either(going_on or [lambda: None])

    def _bodies(self, statement: Statement) -> None:
        outer = self._result
        self._result = statement.result if isinstance(statement, Function) else outer
        for body in statement.bodies():
            with self._left_anywhere():
                self.follow(body)
        if isinstance(statement, Finally) and any(getattr(it, "kind", "") == "return" for it in walk(statement.body)):
            self._read(self._result)  # `finally` may have changed what is being returned
        self._result = outer

    def _loop(self, loop: Loop, over: Things) -> None:
        kinds = {name: {it.kind for it in things} for name, things in self._variables.items()}
        known = {name: min(found) for name, found in kinds.items() if len(found) == 1}
        is_first = not loop.kinds
        loop.kinds = {name: kind for name, kind in known.items() if is_first or loop.kinds.get(name) == kind} | {"": ""}
        loop.is_over_a_list = (is_first or loop.is_over_a_list) and {it.kind for it in over} == {"list"}
        sources = [loop.over] if loop.over else []
        for source in sources:
            if isinstance(source, ast.Call) and subset.is_lazy(source):
                is_a_method = subset.called(source).startswith(".")
                sources += (
                    [source.func.value] if is_a_method and isinstance(source.func, ast.Attribute) else source.args
                )
        self._iterated.append(([it for source in sources for it in self._of(source)], loop.line))
        for _ in range(2):
            with self._left_anywhere():
                for target in loop.targets:
                    self._set(target, _parts(_parts(over)) if loop.targets[1:] else _parts(over))
                self.follow(loop.body)
        self._iterated.pop()
        with self._left_anywhere():
            self.follow(loop.otherwise)

    def _block(self, block: Block) -> None:
        uses = uses_of(block.statements)
        assigned = nodes.assigned_in(block.statements)
        needed = uses.read | (assigned - uses.assigned) & block.live_after
        before = {name: self._reach(self._variables[name]) for name in sorted(needed) if name in self._variables}
        self._changed, self._may_have_changed = set(), set()
        self._run(block.statements)
        for thing in self._may_have_changed - self._changed:  # it is copied, if nothing else could see the change
            names = (needed | block.live_after) & self._variables.keys()
            seen_by = {name for name in names if thing.ways_in(before.get(name) or self._reach(self._variables[name]))}
            block.changes.update(seen_by & before.keys() & assigned if len(seen_by) == 1 else ())
        if not (changed := self._changed - {*_SCALARS}):
            return
        self._line = block.line
        for things, line in self._iterated:
            if not changed.isdisjoint(things):
                problem = f"This changes what the loop at {self._lines.places[line][0]} is going through."
                raise self._lines.refusal(block.line, problem, "Have the loop go through a copy, made with list().")
        for thing in changed:
            holders = [name for name, reach in before.items() if thing.ways_in(reach)]
            if holders[1:] or (holders and thing.ways_in(before[holders[0]]) > 1 and not thing.is_many):
                places = " and ".join(f'"{plain_name(name)}"' for name in holders)
                problem = f"This changes a value that may stand in more than one place, in {places}."
                raise self._lines.refusal(block.line, problem, _COPY)
            block.changes.update(holders)
        by = plain_name(min(block.changes, default=""))
        for name in self._variables.keys() - assigned - block.changes:
            if not changed.isdisjoint(self._reach(self._variables[name])):
                self._set(name, [Outdated("outdated", by=by, line=block.line)])

    def _reach(self, things: Things) -> Counter[Thing]:
        """With how many ways lead to each."""
        found, left = Counter(things), list(things)
        while left:
            inside = [it for some in left.pop().parts.values() for it in some]
            self._lines.spend(self._line, 2 + len(inside) // 2)
            left += [it for it in _distinct(inside) if it not in found]
            found.update(inside)
        for thing in [it for it, ways in found.items() if ways > 1 and not it.is_many]:
            found.update(it for some in thing.parts.values() for it in some)
        return found

    # Variables

    def _set(self, name: str, things: Things) -> None:
        self._variables[name] = things
        for region in self._regions:
            region[name] = _distinct([*region.get(name, ()), *things])

    @contextmanager
    def _left_anywhere(self) -> Iterator[None]:
        """Afterwards, a variable may hold anything that it held meanwhile."""
        self._regions.append(dict(self._variables))
        yield
        self._variables = self._regions.pop()

    def _either(self, branches: list[Any]) -> None:
        start = self._variables
        joined: dict[str, Things] = {}
        for branch in branches:
            self._variables = dict(start)
            branch()
            self._lines.spend(self._line, len(self._variables) // 4)
            for name, things in self._variables.items():
                joined[name] = _distinct([*joined.get(name, ()), *things])
        self._variables = joined

    @contextmanager
    def _with_its_own(self, node: ast.AST) -> Iterator[None]:
        hidden = {name: self._variables.get(name) for name in nodes.own_names(node)}
        kept = [{name: region.get(name) for name in hidden} for region in self._regions]
        yield
        for variables, old in zip((self._variables, *self._regions), (hidden, *kept), strict=True):
            for name, things in old.items():
                variables.pop(name, None)
                variables.update({name: things} if things is not None else {})

    # Python's own statements

    def _run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._line = getattr(statement, "lineno", 0) or self._line
            match statement:
                case ast.Assign(targets, value):
                    found = self._of(value)
                    for target in targets:
                        self._assign(target, found)
                case ast.AugAssign(target, _, value):
                    self._update(target, self._of(value))
                case ast.Delete(targets):
                    for target in targets:
                        self._assign(target, [])
                case ast.If(test, body, otherwise):
                    self._of(test)
                    self._either([lambda it=it: self._run(it) for it in (body, otherwise)])
                case ast.For() | ast.While():
                    self._run_a_loop(statement)
                case ast.Try(body, handlers, otherwise, final):
                    for part in (body, *(handler.body for handler in handlers), otherwise, final):
                        with self._left_anywhere():
                            self._run(part)
                case ast.Expr(value) | ast.Return(value) | ast.Raise(value) if value:
                    found = self._of(value)
                    self._returned[-1] += found if isinstance(statement, ast.Return) else []

    def _run_a_loop(self, loop: ast.For | ast.While) -> None:
        over = self._of(loop.iter) if isinstance(loop, ast.For) else []
        for _ in range(2):
            with self._left_anywhere():
                self._assign(loop.target, _parts(over)) if isinstance(loop, ast.For) else self._of(loop.test)
                self._run(loop.body)
        with self._left_anywhere():
            self._run(loop.orelse)

    def _assign(self, target: ast.expr, things: Things) -> None:
        match target:
            case ast.Name(name):
                self._set(name, things)
            case ast.Tuple(parts) | ast.List(parts):
                for number, part in enumerate(parts):
                    is_fixed = ast.Starred not in map(type, parts) and all(not it.is_given for it in things)
                    self._assign(part, _parts(things, number if is_fixed else _ANY_KEY))
            case ast.Starred(rest):
                self._assign(rest, _holding("list", things))
            case ast.Subscript(owner) | ast.Attribute(owner):
                self._of(getattr(target, "slice", ast.Constant(None)))
                self._put(self._of(owner), [*things, *(_parts(things) if _is_a_slice(target) else ())], _key_in(target))

    def _put(self, owners: Things, things: Things, key: Any = _ANY_KEY) -> None:
        for owner in (it for it in owners if it not in _SCALARS):
            self._changed.add(owner)
            if owner.is_given:
                _parts([owner], key)
            kept = owner.parts.setdefault(key, [])
            kept += [it for it in things if it not in kept or not (it.is_many or it in _SCALARS)]

    def _update(self, target: ast.expr, operand: Things) -> None:
        """`+=` changes a list in place, and only gives a number's variable another."""
        old = self._of(target)
        is_for_a_container = any(it.kind in _CONTAINERS for it in operand)
        changed = [it for it in old if it.kind in _CONTAINERS or (it.kind == "unknown" and is_for_a_container)]
        self._put(changed, _parts(operand))
        self._may_have_changed.update(it for it in old if it.kind == "unknown")
        if isinstance(target, ast.Name):
            tuples = _holding("tuple", _parts([*old, *operand])) if any(it.kind == "tuple" for it in old) else []
            self._set(target.id, [*old, *tuples])
        else:
            self._assign(target, [])

    # Expressions

    def _of(self, node: ast.expr) -> Things:
        self._lines.spend(self._line)
        match node:
            case ast.Constant(value):
                return [_TEXT if isinstance(value, str) else _NUMBER if type(value) in (int, float) else _OTHER]
            case ast.Name(name):
                return self._read(name)
            case ast.Attribute(owner) | ast.Subscript(owner):
                return self._of_a_part(node, self._of(owner))
            case ast.Starred(items):
                return _parts(self._of(items))
            case ast.Tuple(parts) if ast.Starred not in map(type, parts):
                return [Thing("tuple", dict(enumerate(map(self._of, parts))))]
            case ast.List(parts) | ast.Set(parts) | ast.Tuple(parts):
                return _holding(type(node).__name__.lower(), [it for part in parts for it in self._of(part)])
            case ast.Dict(keys, parts):
                made = Thing("dict")
                for key, part in zip(keys, parts, strict=True):
                    found = self._of(part) if key and self._of(key) else _parts(self._of(part))
                    made.parts.setdefault(_key_in(key) if isinstance(key, ast.Constant) else _ANY_KEY, []).extend(found)
                return [made]
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._of_a_comprehension(node)
            case ast.NamedExpr(target, value):
                self._set(target.id, found := _distinct([*self._of(value), *self._variables.get(target.id, ())]))
                return found
            case ast.Lambda():
                with self._with_its_own(node):
                    self._set(node.args.args[0].arg, given(None))
                    return self._of(node.body)
            case ast.Call():
                return self._of_a_call(node)
        return self._of_an_operation(node)

    def _read(self, name: str) -> Things:
        things = self._variables.get(name) or [_OTHER]
        if old := next((it for it in things if isinstance(it, Outdated)), None):
            own, at = plain_name(name), self._lines.places[old.line][0]
            problem = f'"{own}" shares a value with "{old.by}", which is changed in place at {at}.'
            raise self._lines.refusal(self._line, problem, f'Make the change through "{own}". Or: {_COPY.lower()}')
        return things

    def _of_a_part(self, node: ast.Attribute | ast.Subscript, owners: Things) -> Things:
        self._of(getattr(node, "slice", ast.Constant(None)))
        if _is_a_slice(node):
            return [it if it in _SCALARS else _holding(it.kind, _parts([it]))[0] for it in owners]
        self._changed.update(it for it in owners if it.kind == "defaultdict")
        return _parts(owners, _key_in(node)) or [_OTHER]

    def _of_an_operation(self, node: ast.expr) -> Things:
        parts = [self._of(part) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        every = _distinct(it for part in parts[isinstance(node, ast.IfExp) :] for it in part)
        if isinstance(node, ast.IfExp | ast.BoolOp):
            return every
        if isinstance(node, ast.BinOp) and (containers := [it for it in every if it not in _SCALARS]):
            items = _parts(containers)
            if isinstance(node.op, ast.Mult):
                items *= 2
                for item in items:
                    item.is_many = False
            kinds = {it.kind for it in containers}
            return _holding(min(kinds - {"unknown"}, default="unknown"), items)
        is_arithmetic = isinstance(node, ast.BinOp) or isinstance(getattr(node, "op", None), ast.USub | ast.UAdd)
        if is_arithmetic and every in ([_NUMBER], [_TEXT]):
            return every
        return [_TEXT if isinstance(node, ast.JoinedStr) else _OTHER]

    def _of_a_comprehension(self, node: nodes.Comprehension) -> Things:
        with self._with_its_own(node):
            gone_through: Things = []
            for loop in node.generators:
                self._assign(loop.target, items := _parts(self._of(loop.iter)))
                gone_through += self._reach(items)
                for test in loop.ifs:
                    self._of(test)
            element = node.value if isinstance(node, ast.DictComp) else node.elt
            self._of(getattr(node, "key", ast.Constant(None)))
            first = self._of(element)
            # What a second round gives again, and did not come from the items, stands in the result more than once.
            again = self._of(element) if not {*first} <= {*_SCALARS} else []
        kind = {ast.DictComp: "dict", ast.SetComp: "set"}.get(type(node), "list")
        return _holding(kind, [*first, *(it for it in again if it not in gone_through)])

    def _of_a_call(self, node: ast.Call) -> Things:
        name = subset.called(node)
        owners = self._of(node.func.value) if name.startswith(".") else []  # type: ignore[attr-defined]
        arguments = [self._of(part) for part in node.args]
        named = [it for keyword in node.keywords for it in self._of(keyword.value) if keyword.arg != "key" or owners]
        if isinstance(node.func, Helper):
            return self._of_a_helper(node.func.definition, arguments)
        every = [it for argument in arguments for it in argument]
        if owners:
            return self._of_a_method(name[1:], node, owners, arguments, named)
        match name:
            case "list" | "sorted" | "reversed" | "iter" | "set" | "tuple":
                return _holding(name if name in ("set", "tuple") else "list", _parts(every))
            case "dict":
                values = [
                    it for each in every for it in (_parts([each]) if each.kind == "dict" else _parts(_parts([each])))
                ]
                unknown = [it for each in every if each.kind not in ("dict", "list") for it in _parts([each])]
                return _holding("dict", _distinct([*values, *unknown, *named]))
            case "dict.fromkeys":
                return _holding("dict", [it for argument in arguments[1:] for it in argument] * 2)
            case "zip" | "enumerate":
                columns = [[_NUMBER], *map(_parts, arguments[:1])] if name == "enumerate" else map(_parts, arguments)
                return _holding("list", [Thing("tuple", dict(enumerate(columns)))])
            case "min" | "max" | "next":
                return _distinct([*_parts(every), *(every if arguments[1:] else ()), *named]) or [_OTHER]
            case "sum":
                return (
                    _holding("list", _parts([*_parts(every), *every, *named]))
                    if {*named, *(it for start in arguments[1:] for it in start)} - {*_SCALARS}
                    else [_NUMBER]
                )
            case "itertools.chain" | "itertools.from_iterable":
                return _holding("list", _parts(every if name.endswith("chain") else _parts(every)))
            case _ if name.startswith("itertools."):
                items = _parts(every)
                return _holding("list", _holding("tuple", [*items, *_holding("list", items)]))
            case "exactly":
                return [_OTHER]
            case "record":
                return every
            case "defaultdict":
                kind = {"list": "list", "set": "set", "dict": "dict", "Counter": "counter"}.get(
                    getattr(node.args[0], "value", "")
                )
                return _holding("defaultdict", [Thing(kind, is_many=True) if kind else _OTHER])
            case "Counter":
                return _holding("counter", [_NUMBER])
            case "re.findall" | "re.split":
                return _holding("list", [_OTHER])
            case "json.loads" | "typed":
                return given(None)
        return [_NUMBER if name in _GIVE_NUMBERS else _TEXT if name in ("str", "format") else _OTHER]

    def _of_a_helper(self, definition: ast.FunctionDef, arguments: list[Things]) -> Things:
        line = self._line
        with self._with_its_own(definition):
            for parameter, things in zip(definition.args.args, arguments, strict=True):
                self._set(parameter.arg, things)
            self._returned.append([_OTHER])
            self._run(definition.body)
        self._line = line
        return _distinct(self._returned.pop())

    def _of_a_method(self, name: str, node: ast.Call, owners: Things, arguments: list[Things], named: Things) -> Things:
        last = arguments[-1] if arguments else []
        key = _key_in(node.args[0]) if node.args and isinstance(node.args[0], ast.Constant) else _ANY_KEY
        if name in ("extend", "update"):
            pairs = [it for it in last if name == "update" and it.kind not in ("dict", "set")]
            self._put(owners, [*_parts(last), *_parts(_parts(pairs)), *named])
        elif name in CHANGE_IN_PLACE:
            is_added = name in ("append", "insert", "add", "setdefault")
            self._put(owners, last if is_added else [], key if name == "setdefault" else _ANY_KEY)
        if name in ("get", "pop", "setdefault"):
            return _distinct([*_parts(owners, key), *(last if arguments[1:] else [_OTHER])])
        if name in ("items", "most_common"):
            return _holding("list", [Thing("tuple", {0: [_OTHER], 1: _parts(owners)})])
        if name in ("copy", "model_dump"):
            return [_holding(it.kind, _parts([it]))[0] for it in owners]
        if name in ("values", "keys") or "split" in name:
            return _holding("list", _parts(owners) if name == "values" else [_TEXT])
        if name in ("findall", "groupdict"):
            return _holding("list" if name == "findall" else "dict", [_OTHER])
        if name in ("union", "intersection", "difference", "symmetric_difference"):
            return _holding("set", [_OTHER])
        return [_TEXT if name in ("join", "format", "strip", "lower", "upper") else _OTHER]


def _is_a_slice(node: ast.expr) -> bool:
    return isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice)
