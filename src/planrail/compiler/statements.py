"""A function once its calls have been taken out of its expressions. Each statement becomes one step, or a few."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from planrail.compiler.nodes import StepCall

# "done" ends a loop whose test has failed, so its `else` runs.
ExitKind = Literal["return", "break", "continue", "done", "raise"]


@dataclass(eq=False)
class Statement:
    line: int
    live_after: frozenset[str] = field(default=frozenset(), kw_only=True)  # the variables that may yet be read

    def bodies(self) -> list["list[Statement]"]:
        return []

    def syntax(self) -> list[ast.AST]:
        """Its own, and not that of the statements inside it."""
        return []


@dataclass(eq=False)
class Block(Statement):
    """Python that makes no call, and that nothing leaves but by its end or an exception."""

    statements: list[ast.stmt]
    changes: set[str] = field(default_factory=set)  # the variables whose values it changes in place

    def syntax(self) -> list[ast.AST]:
        return list(self.statements)


@dataclass(eq=False)
class Call(Statement):
    call: StepCall
    target: str | None

    def syntax(self) -> list[ast.AST]:
        return list(self.call.given)


@dataclass(eq=False)
class Forget(Statement):
    """After it, these variables have no value."""

    names: frozenset[str]


@dataclass(eq=False)
class Raise(Statement):
    error: ast.expr

    def syntax(self) -> list[ast.AST]:
        return [self.error]


@dataclass(eq=False)
class Exit(Statement):
    kind: ExitKind


@dataclass(eq=False)
class If(Statement):
    test: ast.expr
    body: list[Statement]
    otherwise: list[Statement]

    def bodies(self) -> list[list[Statement]]:
        return [self.body, self.otherwise]

    def syntax(self) -> list[ast.AST]:
        return [self.test]


@dataclass(eq=False)
class Loop(Statement):
    over: ast.expr | None  # None for `while`, whose test is in its body
    targets: list[str]  # several if each item is a tuple that is sure to have that many
    body: list[Statement]
    otherwise: list[Statement]
    live_outside: frozenset[str] = frozenset()  # wherever it may be left for
    kinds: dict[str, str] = field(default_factory=dict)  # of the variables' values when it starts, where that is known
    is_over_a_list: bool = False

    def bodies(self) -> list[list[Statement]]:
        return [self.body, self.otherwise]

    def syntax(self) -> list[ast.AST]:
        return [self.over] if self.over else []


@dataclass(eq=False)
class Try(Statement):
    body: list[Statement]
    error: str  # the variable that gets the exception
    handler: list[Statement]
    otherwise: list[Statement]
    handler_line: int
    live_in_handler: frozenset[str] = frozenset()

    def bodies(self) -> list[list[Statement]]:
        return [self.body, self.handler, self.otherwise]


@dataclass(eq=False)
class Finally(Statement):
    body: list[Statement]
    error: str
    final: list[Statement]
    live_in_final: frozenset[str] = frozenset()

    def bodies(self) -> list[list[Statement]]:
        return [self.body, self.final]


@dataclass(eq=False)
class Function(Statement):
    """The body of one, in the place of its call. Before each `return`, it assigns the variable for its result."""

    body: list[Statement]
    result: str

    def bodies(self) -> list[list[Statement]]:
        return [self.body]


def walk(statements: list[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        for body in statement.bodies():
            yield from walk(body)
