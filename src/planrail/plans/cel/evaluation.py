"""Turns an expression's tree into a function."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from planrail.plans.cel import library
from planrail.plans.cel.functions import FUNCTIONS, TooMuchWork, Work, from_library, index, misfit, sorted_by
from planrail.plans.cel.library import ConditionError
from planrail.plans.cel.syntax import Call, Constant, Macro, Name, Select, Tree, as_path, parts_of

Variables = dict[str, Any]
Program = Callable[[Variables, Work], Any]
_PARTS_FOR_ONE = 5  # of a macro's body, that count as one operation


def program_of(tree: Tree, names: frozenset[str]) -> Program:
    """`names` are those of the variables. Any other is a type's."""
    if (path := as_path(tree)) and path[0] not in names:
        constant = ".".join([path[0], *map(str, path[1])])
        return lambda variables, work: library.call(constant, None)
    match tree:
        case Constant(value):
            return lambda variables, work: value
        case Name(name):
            return lambda variables, work: variables[name]
        case Select():
            return _select(program_of(tree.operand, names), tree.field, tree.only_tests)
        case Call():
            return _call(tree, [program_of(argument, names) for argument in tree.arguments])
        case Macro():
            return _macro(tree, names)


def _select(operand: Program, field: str, only_tests: bool) -> Program:
    def select(variables: Variables, work: Work) -> Any:
        if type(value := operand(variables, work)) is not dict:
            raise misfit(f"the field {field}", value)
        return field in value if only_tests else index(work, value, field)

    return select


def _call(tree: Call, parts: list[Program]) -> Program:
    match tree.function, parts:
        case (("_&&_" | "_||_"), _):
            decisive = tree.function == "_||_"
            return lambda variables, work: _decided(decisive, ((part, variables) for part in parts), work)
        case "_?_:_", [test, then, otherwise]:
            return lambda variables, work: (then if _truth(test(variables, work)) else otherwise)(variables, work)
        case "[]", _:
            return lambda variables, work: [part(variables, work) for part in parts]
        case "{}", _:
            return lambda variables, work: _as_map([part(variables, work) for part in parts])
    name, is_method = tree.function, tree.is_method
    if (function := FUNCTIONS.get(name)) is None:
        return lambda variables, work: from_library(work, name, [part(variables, work) for part in parts], is_method)
    if len(parts) == 2:
        first, second = parts
        return lambda variables, work: function(work, first(variables, work), second(variables, work))
    return lambda variables, work: function(work, *[part(variables, work) for part in parts])


def _truth(value: Any) -> bool:
    if type(value) is not bool:
        raise misfit("a test for true or false", value)
    return value


def _decided(decisive: bool, tests: Iterable[tuple[Program, Variables]], work: Work) -> bool:
    """One decisive answer settles it, whatever errors the other tests give."""
    first_error = None
    for test, variables in tests:
        try:
            if _truth(test(variables, work)) is decisive:
                return decisive
        except TooMuchWork:
            raise
        except ConditionError as error:
            first_error = first_error or error
    if first_error:
        raise first_error
    return not decisive


def _as_map(parts: list[Any]) -> dict[Any, Any]:
    keys = parts[::2]
    if odd := [key for key in keys if type(key) not in (str, int, bool)]:
        raise misfit("a map's key", odd[0])
    if len(set(keys)) < len(keys):
        raise ConditionError("a map has one key twice")
    return dict(zip(keys, parts[1::2], strict=True))


def _macro(tree: Macro, names: frozenset[str]) -> Program:
    name, variable, over = tree.name, tree.variable, program_of(tree.over, names)
    body = program_of(tree.body, names | {variable})
    test = program_of(tree.test, names | {variable}) if tree.test else None
    if name == "bind":
        return lambda variables, work: body(variables | {variable: over(variables, work)}, work)

    cost = 1 + sum(1 for part in (tree.test, tree.body) if part for _ in parts_of(part)) // _PARTS_FOR_ONE

    def rounds(items: Any, variables: Variables) -> Iterator[Variables]:
        inner = dict(variables)
        for inner[variable] in items:
            yield inner

    def run(variables: Variables, work: Work) -> Any:
        if type(items := over(variables, work)) not in (list, dict):
            raise misfit(name, items)
        work.spend(len(items) * cost)
        each = rounds(items, variables)
        if name in ("all", "exists"):
            return _decided(name == "exists", ((body, inner) for inner in each), work)
        found = [body(inner, work) for inner in each if test is None or _truth(test(inner, work))]
        if name == "exists_one":
            return sum(map(_truth, found)) == 1
        return found if name == "map" else sorted_by(list(items), found)

    return run
