"""CEL conditions and other expressions, wrapped so that an error is never mistaken for an answer."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from planrail.plans.cel import library, syntax
from planrail.plans.cel.evaluation import Program, program_of
from planrail.plans.cel.functions import Work, as_json
from planrail.plans.cel.library import ConditionError as ConditionError
from planrail.plans.references import Path
from planrail.text import brief, listed

MAX_LENGTH = 10_000
PYTHON = "py:"  # starts an expression that is Python, and could start none that is CEL

WHEN = ("inputs", "steps", "states", "item", "now")
CRITERIA = (*WHEN, "result", "arguments")
NEXT = (*WHEN, "result")
TOOL_CRITERIA = ("result", "arguments")
RULE = ("arguments", "principal", "inputs", "steps", "calls")
_STATES = ("succeeded", "failed", "skipped", "cancelled", "compensated")

_STRING = r"""(?:[rR](?:"[^"]*"|'[^']*')|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_SELECTOR = rf"\s*\.\s*([A-Za-z_]\w*+)(?!\s*\()|\s*\[\s*(\d+|{_STRING})\s*\]"
_USE = re.compile(rf"//.*|{_STRING}|\.\s*\w+|(?P<root>[A-Za-z_]\w*)(?P<rest>(?:{_SELECTOR})*)")
_COMPARED = r"(?:[<>]=?|[=!]=|[-+*/%])"
_SCALAR = r"(?:-?\d[\d.]*|true|false)"


@dataclass(frozen=True)
class Condition:
    text: str
    reads: tuple[Path, ...]
    scalar_inputs: frozenset[str]  # inputs that the expression treats as numbers or booleans
    taken_as: tuple[tuple[Path, str], ...]  # values that stand alone or face a literal, and the JSON type implied
    tree: syntax.Tree | None  # if it is CEL
    program: Program
    kind: str  # of its value, in CEL's words

    def names(self, root: str) -> list[str] | None:
        """The keys read under a variable, or None if it is used as a whole."""
        paths = [path for path in self.reads if path.root == root]
        if any(not path.segments for path in paths):
            return None
        return list(dict.fromkeys(str(path.segments[0]) for path in paths))

    @property
    def is_python(self) -> bool:
        return self.tree is None

    @property
    def constants(self) -> list[Any]:
        assert self.tree
        return [part.value for part in syntax.parts_of(self.tree) if type(part) is syntax.Constant]

    def uses(self, root: str) -> bool:
        return any(path.root == root for path in self.reads)

    def holds(self, variables: Mapping[str, Any]) -> bool:
        value = self.value(variables)
        if type(value) is not bool:
            raise ConditionError(f"it gives {brief(value, 40)}, not true or false")
        return value

    def value(self, variables: Mapping[str, Any], work: Work | None = None) -> Any:
        roots = {path.root for path in self.reads}
        if missing := roots - variables.keys():
            raise ConditionError(f"there is no {min(missing)} here")
        return self.program({root: self._needed(root, variables[root]) for root in roots}, work or Work())

    def json(self, variables: Mapping[str, Any], work: Work | None = None) -> Any:
        work = work or Work()
        work.spend(len(self.text) // 20)
        return as_json(work, self.value(variables, work))

    def _needed(self, root: str, value: Any) -> Any:
        if not isinstance(value, Mapping) or (type(value) is dict and root != "inputs"):
            return value
        names = self.names(root)
        picked = {name: value[name] for name in (value if names is None else names) if name in value}
        if root != "inputs":
            return picked
        for name in self.scalar_inputs & picked.keys():
            if isinstance(picked[name], str) and re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.\d+)?|true|false", picked[name]):
                picked[name] = json.loads(picked[name])
        return picked


def compile_condition(text: str, variables: tuple[str, ...]) -> Condition:
    condition = compile_expression(text, variables, is_test=True)
    if condition.kind not in ("BOOL", "DYN"):
        raise ConditionError(f"it gives {condition.kind.lower()}, not true or false")
    return condition


@lru_cache(maxsize=4096)
def compile_expression(text: str, variables: tuple[str, ...], *, is_test: bool = False) -> Condition:
    if text.startswith(PYTHON) and "states" in variables:  # so in a plan, and not in a tool's or a policy's own
        from planrail.plans.python.expression import compile_python

        return compile_python(text, variables)
    if len(text) > MAX_LENGTH or "\0" in text:
        raise ConditionError(f"it is longer than {MAX_LENGTH:,} characters, or holds a NUL")
    kind, tree = library.checked_kind(text, variables), syntax.parse(text)
    reads = [Path(*path) for path in syntax.paths_in(tree, frozenset(variables))]
    # How each is used is told from the text round it.
    uses = [(use, path) for use in _USE.finditer(text) if use["root"] in variables and (path := _path_of(use)) in reads]
    if not is_test and syntax.as_path(tree):  # a value that stands alone may be of any type
        uses = []
    scalars = frozenset(
        str(path.segments[0])
        for use, path in uses
        if path.root == "inputs"
        and len(path.segments) == 1
        and _used_as_scalar(text[: use.start()], text[use.end() :], is_test)
    )
    taken_as = []
    for use, path in uses:
        before = text[: use.start()]
        after = text[use.end() :]
        literals = _compared_with(before, after)
        taken_as += [(path, "string" if literal[-1] in "'\"" else "number") for literal in literals]
        if _is_used_as_boolean(before, after):
            taken_as.append((path, "boolean"))
        for state in (literal.strip("'\"") for literal in literals if path.root == "states"):
            if state not in _STATES:
                raise ConditionError(f'"{state}" is not a state in which a step ends: {listed(_STATES)}')
    return Condition(text, tuple(reads), scalars, tuple(taken_as), tree, program_of(tree, frozenset(variables)), kind)


def _compared_with(before: str, after: str) -> list[str]:
    literal = rf"{_STRING}|-?\d[\d.]*+"
    start = r"(?:^|&&|\|\||\()\s*"
    end = r"\s*(?:$|&&|\|\||[)?])"
    if re.search(rf"{start}$", before):
        several = rf"in\s*\[((?:\s*(?:{literal})\s*,?)++)\s*\]"
        found = re.match(rf"\s*(?:(?:[<>]=?|[=!]=)\s*({literal})|{several}){end}", after)
    else:
        found = re.match(end, after) and re.search(rf"{start}({literal})\s*[=!]=\s*$", before)
    return re.findall(literal, found[found.lastindex or 1]) if found else []


def _is_used_as_boolean(before: str, after: str) -> bool:
    return bool(re.search(r"(^|&&|\|\||!)[\s(]*$", before) and re.match(r"[\s)]*($|&&|\|\||\?)", after))


def _path_of(use: re.Match[str]) -> Path:
    return Path(use["root"], tuple(map(_key, re.findall(_SELECTOR, use["rest"]))))


def _key(selector: tuple[str, str]) -> str | int:
    field, index = selector
    if field or index.isdigit():
        return field or int(index)
    return str(library.call(index, None))


def _used_as_scalar(before: str, after: str, is_test: bool) -> bool:
    # The 1 of `line1` is no number. Released conditions may count on its being one, after anything but an input.
    name = r"inputs\s*\.\s*\w+" if is_test else r"\b(?!true\b|false\b)[A-Za-z_]\w*"
    follows_one = re.search(rf"{_SCALAR}\s*{_COMPARED}\s*$", before) and not re.search(
        rf"{name}\s*{_COMPARED}\s*$", before
    )
    return bool(follows_one or re.match(rf"\s*{_COMPARED}\s*{_SCALAR}", after)) or _is_used_as_boolean(before, after)
