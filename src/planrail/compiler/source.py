"""Parses source within limits, and keeps the place of each statement."""

import ast
import os
from dataclasses import dataclass, field
from typing import Any

from planrail.errors import InputError
from planrail.plans.python.syntax import depth_of
from planrail.text import printable, shorten

MAX_SOURCE = 100_000
MAX_DEPTH = 60
MAX_EFFORT = 1_000_000  # of the whole compiler, in nodes: functions and loops that nest multiply it
CODE = "not_compiled"


def place(file: str | None, line: int) -> str:
    return f"{file}:{line}" if file else f"line {line}"


def refusal(at: str, problem: str, hint: str, text: str = "") -> InputError:
    shown = f"\n  | {printable(shorten(text.strip(), 200))}" if text.strip() else ""
    return InputError(f"{at}: {problem}{shown}", hint, code=CODE, at=at, problem=problem, text=text.strip())


def parse(text: str, file: str | None, *, limit: int = MAX_SOURCE) -> ast.Module:
    if len(text) > limit:
        hint = "Split it into saved plans, and pass large data as inputs."
        raise refusal(place(file, text.count("\n", 0, limit) + 1), f"The source is over {limit:,} characters.", hint)
    try:
        return ast.parse(text)
    except SyntaxError as error:
        problem = f"This is not valid Python: {error.msg}."
        line = error.lineno or text.count("\n", 0, max(text.find("\0"), 0)) + 1
        raise refusal(place(file, line), problem, "", error.text or "") from None
    except ValueError:
        raise refusal(place(file, 1), "The source holds a NUL, or text that is not valid Unicode.", "") from None
    except (MemoryError, RecursionError):
        raise refusal(place(file, 1), "The source is nested too deep.", "Name some of its parts.") from None


def require_shallow(tree: ast.AST, file: str | None) -> None:
    depth, line = depth_of(tree)
    if depth > MAX_DEPTH:
        hint = "Give some of its parts names, or use a dict in place of many elifs."
        raise refusal(place(file, line), f"This is nested more than {MAX_DEPTH} deep.", hint)


def shown_name(path: str) -> str:
    """A stored plan must be the same wherever it was compiled."""
    return os.path.basename(path)


@dataclass
class Lines:
    """The compiler's own nodes come from several files, so their `lineno` is an index into this."""

    places: list[tuple[str, str]] = field(default_factory=lambda: [("line 1", "")])
    effort: int = 0

    def add(self, file: str | None, node: Any, text: str) -> int:
        self.places.append((place(file, node.lineno), printable(shorten(text, 200))))
        return len(self.places) - 1

    def refusal(self, line: int, problem: str, hint: str) -> InputError:
        return refusal(self.places[line][0], problem, hint, self.places[line][1])

    def spend(self, line: int, effort: int = 1) -> None:
        self.effort += effort
        if self.effort > MAX_EFFORT:
            raise self.refusal(line, "The plan is too large or too deeply nested to compile.", "Split it into plans.")
