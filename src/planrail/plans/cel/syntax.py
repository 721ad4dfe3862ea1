"""An expression's tree, read from the library's parse. The numbers are those of the fields in CEL's syntax.proto."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from planrail.plans.cel import library
from planrail.plans.cel.library import ConditionError

_NAMESPACES = ("math", "strings", "lists", "cel")


@dataclass(frozen=True, slots=True)
class Constant:
    value: Any


@dataclass(frozen=True, slots=True)
class Name:
    name: str


@dataclass(frozen=True, slots=True)
class Select:
    operand: "Tree"
    field: str
    only_tests: bool = False  # has(operand.field)


@dataclass(frozen=True, slots=True)
class Call:
    """An operator has its name in CEL, such as `_+_`. `[]` makes a list, and `{}` a map, of keys and values in turn."""

    function: str
    arguments: tuple["Tree", ...]
    is_method: bool = False


@dataclass(frozen=True, slots=True)
class Macro:
    """`all`, `exists`, `exists_one`, `map`, `sortBy` or `bind`. A `filter` is a map that has a test."""

    name: str
    over: "Tree"
    variable: str
    body: "Tree"
    test: "Tree | None" = None


Tree = Constant | Name | Select | Call | Macro
_Message = dict[int, list[Any]]


def parse(text: str) -> Tree:
    return _tree(_message(_message(library.parsed(text))[2][0])[2][0], frozenset())


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


def _message(data: bytes) -> _Message:
    fields: _Message = defaultdict(list)
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        value, at = (8, at) if tag & 7 == 1 else _varint(data, at)
        if tag & 7:
            fields[tag >> 3].append(data[at : at + value])
            at += value
        else:
            fields[tag >> 3].append(value)
    return fields


def _tree(data: bytes, bound: frozenset[str]) -> Tree:
    kind, part = next((number, _message(found[0])) for number, found in _message(data).items() if number > 2)
    match kind:
        case 3:
            return Constant(_constant(part))
        case 4:
            return Name(part[1][0].decode())
        case 5:
            return Select(_tree(part[1][0], bound), part[2][0].decode(), bool(part[3]))
        case 6:
            return _call(part, bound)
        case 7:
            return Call("[]", tuple(_tree(element, bound) for element in part[1]))
        case 8 if not part[1]:
            return Call(
                "{}", tuple(_tree(entry[side][0], bound) for entry in map(_message, part[2]) for side in (3, 4))
            )
        case 9:
            return _comprehension(part, bound)
    raise ConditionError("it makes a protocol buffer message")


def _constant(fields: _Message) -> Any:
    ((kind, (value,)),) = fields.items()
    match kind:
        case 1:
            return None
        case 2:
            return bool(value)
        case 3:
            return value - 2**64 if value >= 2**63 else value
        case 5:
            return struct.unpack("<d", value)[0]
        case 6:
            return value.decode()
    return value


def _call(fields: _Message, bound: frozenset[str]) -> Tree:
    function, given = fields[2][0].decode(), fields[3]
    target = _tree(fields[1][0], bound) if fields[1] else None
    if type(target) is Name and target.name in _NAMESPACES and target.name not in bound:
        function, target = f"{target.name}.{function}", None
    if function in ("sortBy", "cel.bind") and type(variable := _tree(given[0], bound)) is Name:
        over = target or _tree(given[1], bound)
        return Macro(function.removeprefix("cel."), over, variable.name, _tree(given[-1], bound | {variable.name}))
    arguments = tuple(_tree(argument, bound) for argument in given)
    return Call(function, (target, *arguments), True) if target else Call(function, arguments)


def _comprehension(fields: _Message, bound: frozenset[str]) -> Macro:
    """The parser has expanded a macro into a loop. The loop's step tells which macro it was."""
    variable, over = fields[1][0].decode(), _tree(fields[2][0], bound)
    match _tree(fields[6][0], bound | {variable}):
        case Call("_&&_", (_, body)):
            return Macro("all", over, variable, body)
        case Call("_||_", (_, body)):
            return Macro("exists", over, variable, body)
        case Call("_+_", (_, Call("[]", (body,)))):
            return Macro("map", over, variable, body)
        case Call("_?_:_", (test, Call("_+_", (_, Call("[]", (body,)))), _)):
            return Macro("map", over, variable, body, test)
        case Call("_?_:_", (test, _, _)):
            return Macro("exists_one", over, variable, test)
    raise ConditionError("it uses a macro that is not supported")


def as_path(tree: Tree) -> tuple[str, tuple[str | int, ...]] | None:
    """A variable and the fixed keys that follow it, if the tree is nothing else."""
    key: str | int
    match tree:
        case Name(name):
            return name, ()
        case Select(operand, field):
            key = field
        case Call("_[_]", (operand, Constant(value))) if type(value) is str or (type(value) is int and value >= 0):
            key = value
        case _:
            return None
    path = as_path(operand)
    return path and (path[0], (*path[1], key))


def parts_of(tree: Tree) -> Iterator[Tree]:
    """The tree, and each one inside it."""
    left = [tree]
    while left:
        yield (part := left.pop())
        if type(part) is Select:
            left.append(part.operand)
        elif type(part) is Call:
            left += part.arguments
        elif type(part) is Macro:
            left += filter(None, (part.over, part.test, part.body))


def paths_in(tree: Tree, variables: frozenset[str]) -> Iterator[tuple[str, tuple[str | int, ...]]]:
    """Each use of one of these variables, as far as its keys are fixed."""
    if path := as_path(tree):
        if path[0] in variables:
            yield path
    elif type(tree) is Select:
        yield from paths_in(tree.operand, variables)
    elif type(tree) is Call:
        for argument in tree.arguments:
            yield from paths_in(argument, variables)
    elif type(tree) is Macro:
        yield from paths_in(tree.over, variables)
        for part in filter(None, (tree.test, tree.body)):
            yield from paths_in(part, variables - {tree.variable})
