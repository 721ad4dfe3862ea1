"""Follows schemas through an expression's filters and maps, to find a misspelt field and the type of the value.

Where it cannot tell, it allows.
"""

from collections.abc import Mapping
from typing import NamedTuple

from planrail.checks.arguments import ANYTHING
from planrail.checks.derived_schemas import either, list_of, object_of, of_type, of_value
from planrail.plans.cel.evaluation import program_of
from planrail.plans.cel.functions import Work
from planrail.plans.cel.library import ConditionError
from planrail.plans.cel.syntax import Call, Constant, Macro, Name, Select, Tree, parts_of
from planrail.text import suggest
from planrail.tools.schemas import Schema

Names = Mapping[str, Schema]

_GIVES = {
    "boolean": "_==_ _!=_ _<_ _<=_ _>_ _>=_ _&&_ _||_ !_ @in bool contains startsWith endsWith matches",
    "integer": "size int uint indexOf lastIndexOf getFullYear getMonth getDate getDayOfWeek getHours getMinutes",
    "number": "sum double",
    "string": "string join format lowerAscii upperAscii trim replace substring charAt",
}
_TYPE_OF = {function: name for name, functions in _GIVES.items() for function in functions.split()}
_KEEP_THEIR_TYPE = ("sort", "reverse", "slice", "distinct", "dyn")
_ARITHMETIC = ("_+_", "_-_", "_*_", "_/_", "_%_")
_NUMBERS = {"integer", "number"}


class Finding(NamedTuple):
    code: str
    problem: str
    hint: str


class Inference:
    def __init__(self, tree: Tree, names: Names) -> None:
        self.findings: list[Finding] = []
        self._tested = {part.field for part in parts_of(tree) if type(part) is Select and part.only_tests}
        self.schema = self._of(tree, names)

    def _of(self, tree: Tree, names: Names) -> Schema:
        match tree:
            case Constant(value):
                return ANYTHING if isinstance(value, bytes) else of_value(value)
            case Name(name):
                return names.get(name, ANYTHING)
            case Select(operand, field, only_tests):
                whole = self._of(operand, names)
                return of_type("boolean") if only_tests else self._field(whole, field, operand)
            case Macro():
                return self._of_macro(tree, names)
            case Call():
                return self._of_call(tree, [self._of(argument, names) for argument in tree.arguments])

    def _field(self, whole: Schema, field: str, operand: Tree) -> Schema:
        if (child := whole.child(field)) or field in self._tested or whole.types == {"null"}:  # a test may guard it
            return child or ANYTHING
        hint = "Pick an item, or use map." if whole.types == {"array"} else suggest(field, whole.fields)
        self.findings.append(
            Finding("unknown_field", f'{_named(operand)} is {whole.describe()}, with no field "{field}"', hint)
        )
        return ANYTHING

    def _of_macro(self, tree: Macro, names: Names) -> Schema:
        over = self._of(tree.over, names)
        if tree.name == "bind":
            return self._of(tree.body, {**names, tree.variable: over})
        each = [*filter(None, [over.child(0)]), *([of_type("string")] if "object" in over.types else [])]
        if not each and "array" not in over.types and over.types != {"null"}:
            problem = f"{_named(tree.over)} is {over.describe()}, and not a list"
            self.findings.append(Finding("wrong_type", problem, "Go through a list."))
        inner = {**names, tree.variable: either(each)}
        if tree.test:
            self._of(tree.test, inner)
        body = self._of(tree.body, inner)
        return list_of(body) if tree.name == "map" else over if tree.name == "sortBy" else of_type("boolean")

    def _of_call(self, tree: Call, given: list[Schema]) -> Schema:
        match tree.function, tree.arguments:
            case "_[_]", (operand, Constant(str(field))):
                return self._field(given[0], field, operand)
            case "_[_]", _:
                return (given[0].child(0) if "object" not in given[0].types else None) or ANYTHING
            case "[]", _:
                return list_of(either(given))
            case "{}", parts if all(type(key) is Constant for key in parts[::2]):
                keys = [str(key.value) for key in parts[::2] if type(key) is Constant]
                return object_of(dict(zip(keys, given[1::2], strict=True))) if keys else of_type("object")
            case "_?_:_", _:
                return either(given[1:])
            case "flatten", (_,) if item := given[0].child(0):
                return list_of((item.child(0) if item.types - {"null"} == {"array"} else None) or ANYTHING)
            case (("timestamp" | "duration"), (Constant(),)):
                self._try(tree)
            case "split", _:
                return list_of(of_type("string"))
            case "lists.range", _:
                return list_of(of_type("integer"))
        if tree.function in _ARITHMETIC:
            return self._of_arithmetic(tree, *given)
        if tree.function in _KEEP_THEIR_TYPE:
            return given[0]
        return of_type(_TYPE_OF[tree.function]) if tree.function in _TYPE_OF else ANYTHING

    def _try(self, tree: Tree) -> None:
        try:
            program_of(tree, frozenset())({}, Work())
        except ConditionError as error:
            self.findings.append(Finding("bad_expression", str(error), "Write it that way."))

    def _of_arithmetic(self, tree: Call, first: Schema, second: Schema) -> Schema:
        kinds = [schema.types - {"null"} for schema in (first, second)]
        if all(kind and kind <= _NUMBERS for kind in kinds):
            if tree.function == "_/_" and "number" in kinds[0] | kinds[1] and not any(map(_is_double, tree.arguments)):
                problem = "where both sides of / happen to be whole, the remainder is dropped"
                self.findings.append(Finding("whole_division", problem, "Put double() round one side."))
            return of_type("number" if "number" in kinds[0] | kinds[1] else "integer")
        if kinds[0] == kinds[1] == {"array"}:
            return list_of(either([item for schema in (first, second) if (item := schema.child(0))]))
        if {"string"} in kinds and any(kind and kind <= _NUMBERS for kind in kinds):
            problem = f"{tree.function.strip('_')} is applied to text and a number"
            self.findings.append(Finding("wrong_type", problem, "Convert one, with string() or double()."))
        return of_type("string") if kinds[0] == kinds[1] == {"string"} and tree.function == "_+_" else ANYTHING


def _is_double(tree: Tree) -> bool:
    if type(tree) is Call:
        return tree.function in ("double", "sum") or (
            tree.function in _ARITHMETIC and any(map(_is_double, tree.arguments))
        )
    return type(tree) is Constant and type(tree.value) is float


def _named(tree: Tree) -> str:
    if type(tree) is Select:
        return f"{_named(tree.operand)}.{tree.field}"
    return tree.name if type(tree) is Name else "a value"
