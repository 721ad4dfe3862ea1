"""CEL conditions, wrapped so that an error is never mistaken for an answer."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from planrail.plans import cel_values
from planrail.plans.references import Path
from planrail.text import brief, listed, shorten

MAX_LENGTH = 10_000

WHEN = ("inputs", "steps", "states")
CRITERIA = (*WHEN, "result", "arguments")
TOOL_CRITERIA = ("result", "arguments")
RULE = ("arguments", "principal", "inputs", "steps", "calls")
_STATES = ("succeeded", "failed", "skipped", "cancelled", "compensated")

_STRING = r"""(?:[rR](?:"[^"]*"|'[^']*')|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_SELECTOR = rf"\s*\.\s*([A-Za-z_]\w*+)(?!\s*\()|\s*\[\s*(\d+|{_STRING})\s*\]"
_USE = re.compile(rf"//.*|{_STRING}|\.\s*\w+|(?P<root>[A-Za-z_]\w*)(?P<rest>(?:{_SELECTOR})*)")
_COMPARED = r"(?:[<>]=?|[=!]=|[-+*/%])"
# With either of these, an expression may read a field whose name is nowhere in its text.
_COMPUTED_FIELD = re.compile(r"""[\w)\]"]\s*\[(?!\s*(?:\d+|"")\s*\])|\{|\bformat\b""")
_HARD_TO_READ = re.compile(r"\\|(?<!:)//|'{3}|\"{3}")
_SCALAR = r"(?:-?\d[\d.]*|true|false)"


class ConditionError(ValueError):
    """An expression that does not compile, or that has no true-or-false answer on these values."""


@dataclass(frozen=True)
class Condition:
    text: str
    reads: tuple[Path, ...]
    scalar_inputs: frozenset[str]  # inputs that the expression treats as numbers or booleans
    taken_as: tuple[tuple[Path, str], ...]  # values that stand alone or face a literal, and the JSON type implied
    program: Any
    kind: str  # of its value, in CEL's words

    def names(self, root: str) -> list[str] | None:
        """The keys read under a variable, or None if it is used as a whole."""
        paths = [path for path in self.reads if path.root == root]
        if any(not path.segments for path in paths):
            return None
        return list(dict.fromkeys(str(path.segments[0]) for path in paths))

    def uses(self, root: str) -> bool:
        return any(path.root == root for path in self.reads)

    def holds(self, variables: Mapping[str, Any]) -> bool:
        value = self.value(variables)
        if type(value) is not bool:
            raise ConditionError(f"it gives {brief(value, 40)}, not true or false")
        return value

    def value(self, variables: Mapping[str, Any]) -> Any:
        bound = {root: self._needed(root, variables[root]) for root in {path.root for path in self.reads}}
        if not cel_values.fits(bound):
            bound = self._without_unread(bound)
        try:
            outcome = self.program.eval(data=bound)
            kind = outcome.type().name()
            value = outcome.plain_value()
        except RuntimeError as error:
            raise ConditionError(_plain_words(str(error))) from None
        if kind == "ERROR":
            raise ConditionError(_plain_words(value))
        return value

    def _without_unread(self, bound: dict[str, Any]) -> dict[str, Any]:
        code = re.sub(r"\bin\b", "==", re.sub(_STRING, '""', self.text))
        hides_names = _COMPUTED_FIELD.search(code) or _HARD_TO_READ.search(self.text)

        def may_select(field: str) -> bool:
            return bool(hides_names) or cel_values.mentions(self.text, field)

        try:
            paths = [(path.root, *path.segments) for path in self.reads]
            return dict(cel_values.without_unread(bound, (), paths, may_select))
        except cel_values.UnfitValue as error:
            raise ConditionError(str(error)) from None

    def _needed(self, root: str, value: Any) -> Any:
        if not isinstance(value, Mapping):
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
    condition = compile_expression(text, variables)
    if condition.kind not in ("BOOL", "DYN"):
        raise ConditionError(f"it gives {condition.kind.lower()}, not true or false")
    return condition


@lru_cache(maxsize=4096)
def compile_expression(text: str, variables: tuple[str, ...]) -> Condition:
    if len(text) > MAX_LENGTH or "\0" in text:
        raise ConditionError(f"it is longer than {MAX_LENGTH:,} characters, or holds a NUL")
    environment = _environment(variables)
    try:
        kind = environment.compile(text).return_type().name()
    except RuntimeError as error:
        # The type checker refuses to compare an int with a double, though evaluation does it well.
        if not re.search(r"overload for '_[<>=!]=?_' applied to '\((int, double|double, int)\)'", str(error)):
            raise ConditionError(_plain_words(str(error))) from None
        kind = "BOOL"
    uses = [use for use in _USE.finditer(text) if use["root"] in variables]
    reads = [Path(use["root"], tuple(map(_key, re.findall(_SELECTOR, use["rest"])))) for use in uses]
    scalars = frozenset(
        str(path.segments[0])
        for use, path in zip(uses, reads, strict=True)
        if path.root == "inputs" and len(path.segments) == 1 and _used_as_scalar(text[: use.start()], text[use.end() :])
    )
    taken_as = []
    for use, path in zip(uses, reads, strict=True):
        before = text[: use.start()]
        after = text[use.end() :]
        literals = _compared_with(before, after)
        taken_as += [(path, "string" if literal[-1] in "'\"" else "number") for literal in literals]
        if _is_used_as_boolean(before, after):
            taken_as.append((path, "boolean"))
        for state in (literal.strip("'\"") for literal in literals if path.root == "states"):
            if state not in _STATES:
                raise ConditionError(f'"{state}" is not a state in which a step ends: {listed(_STATES)}')
    program = environment.compile(text, disable_check=True)
    return Condition(text, tuple(reads), scalars, tuple(taken_as), program, kind)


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


def _key(selector: tuple[str, str]) -> str | int:
    field, index = selector
    if field or index.isdigit():
        return field or int(index)
    return str(_environment(()).compile(index).eval().plain_value())


def _used_as_scalar(before: str, after: str) -> bool:
    compared = re.match(rf"\s*{_COMPARED}\s*{_SCALAR}", after) or re.search(rf"{_SCALAR}\s*{_COMPARED}\s*$", before)
    return bool(compared) or _is_used_as_boolean(before, after)


@cache
def _environment(variables: tuple[str, ...]) -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_math, ext_strings

    total = cel.Overload("sum_list", return_type=cel.Type.DOUBLE, parameters=[cel.Type.LIST], impl=_sum)
    return cel.NewEnv(
        variables=dict.fromkeys(variables, cel.Type.DYN),
        extensions=[ext_strings.ExtStrings(), ext_math.ExtMath()],
        functions=[cel.FunctionDecl("sum", [total])],
    )


def _sum(items: list[Any]) -> float:
    total = sum(items)
    if float(total) != total:
        raise ValueError("the sum is too large for a double to hold exactly")
    return float(total)


def _plain_words(message: str) -> str:
    line = re.sub(
        r"^[A-Z_]+: (ERROR: <input>:\d+:\d+: )?| \(in container ''\)| \[[A-Z_]+\]$", "", message.split("\n")[0]
    )
    if "double" in line and "int" in line:
        line += "; CEL does no arithmetic across int and double, so convert with double()"
    return shorten(line.replace("Key not found in map :", "there is no field"), 200)
