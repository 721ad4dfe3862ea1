"""Which variables a statement needs, and which it must leave for later ones."""

import ast
from dataclasses import dataclass

from planrail.compiler import nodes
from planrail.compiler.statements import (
    Block,
    Call,
    Exit,
    Finally,
    Forget,
    Function,
    If,
    Loop,
    Raise,
    Statement,
    Try,
    walk,
)

Names = frozenset[str]


@dataclass
class Uses:
    """Going forwards: what is read before it is assigned, and what is sure to have been assigned."""

    read: set[str]
    assigned: set[str]

    def note(self, *parts: ast.AST | None) -> None:
        self.read |= nodes.read_in(*parts) - self.assigned

    def branch(self, statements: list[ast.stmt] | list[Statement], *assigned: str) -> set[str]:
        inner = Uses(self.read, self.assigned | {*assigned})
        for statement in statements:
            if isinstance(statement, ast.stmt):
                inner._of_syntax(statement)
            else:
                inner._of_statement(statement)
        return inner.assigned

    def _of_syntax(self, node: ast.stmt) -> None:
        match node:
            case ast.If(test, body, otherwise):
                self.note(test)
                self.assigned = self.branch(body) & self.branch(otherwise)
            case ast.For(target, source, body, otherwise):
                self.note(source, target)
                self.branch(body, *nodes.assigned_in([target]))
                self.branch(otherwise)
            case ast.While(test, body, otherwise):
                self.note(test)
                self.branch(body)
                self.branch(otherwise)
            case ast.Try(body, handlers, otherwise, final):
                ends = [self.branch([*body, *otherwise]), *(self.branch(it.body, it.name or "") for it in handlers)]
                self.branch(final)
                self.assigned = set.intersection(*ends)
            case ast.AugAssign(ast.Name(name), _, value):
                self.note(ast.Name(name, ast.Load()), value)
            case _:
                self.note(node)
                for target in getattr(node, "targets", ()):
                    if not any(isinstance(it, ast.NamedExpr) for it in ast.walk(target)):
                        self.assigned |= nodes.assigned_in([target])

    def _of_statement(self, statement: Statement) -> None:
        if isinstance(statement, Block):
            self.assigned = self.branch(statement.statements)
            return
        self.note(*statement.syntax())
        match statement:
            case Call(target=str(target)):
                self.assigned.add(target)
            case Forget(names=names):
                self.assigned |= names
            case If(body=body, otherwise=otherwise):
                self._after_either([(body, self.branch(body)), (otherwise, self.branch(otherwise))])
            case Loop():
                self.branch(statement.body, *statement.targets)
                self.branch(statement.otherwise)
            case Try():
                ending = [*statement.body, *statement.otherwise]
                handled = self.branch(statement.handler, statement.error)
                self._after_either([(ending, self.branch(ending)), (statement.handler, handled)])
            case Finally():
                self.branch(statement.final)
                self.assigned = self.branch(statement.body)
            case Function():
                self.branch(statement.body)
                self.assigned.add(statement.result)

    def _after_either(self, branches: list[tuple[list[Statement], set[str]]]) -> None:
        ends = [assigned for body, assigned in branches if not _never_ends(body)]
        self.assigned = set.intersection(*ends) if ends else self.assigned


def _never_ends(body: list[Statement]) -> bool:
    last = body[-1] if body else None
    return all(map(_never_ends, last.bodies())) if isinstance(last, If) else isinstance(last, Exit | Raise)


def uses_of(statements: list[ast.stmt] | list[Statement], *assigned: str) -> Uses:
    uses = Uses(set(), set())
    uses.assigned = uses.branch(statements, *assigned)
    return uses


def changed_by(statements: list[Statement]) -> set[str]:
    """The variables that they may assign, or whose values they may change."""
    found: set[str] = set()
    for statement in walk(statements):
        if isinstance(statement, Block):
            found |= nodes.assigned_in(statement.statements) | statement.changes
        found |= {statement.target} if isinstance(statement, Call) and statement.target else set()
        found |= statement.names if isinstance(statement, Forget) else set()
        found |= set(statement.targets) if isinstance(statement, Loop) else set()
    return found


def mark_live(statements: list[Statement], after: Names, exits: dict[str, Names]) -> Names:
    """Going backwards. `exits` has what is live where each kind of exit leads. Returns what is live before."""
    for statement in reversed(statements):
        statement.live_after = after
        after = _live_before(statement, after, exits) | exits.get("raise", frozenset())
    return after


def _live_before(statement: Statement, after: Names, exits: dict[str, Names]) -> Names:
    if isinstance(statement, Block):
        uses = uses_of(statement.statements)
        return after - uses.assigned | uses.read
    own = frozenset(nodes.read_in(*statement.syntax()))
    match statement:
        case Call():
            return after - {statement.target} | own
        case Forget():
            return after - statement.names
        case Exit():
            return exits[statement.kind]
        case If():
            return own | mark_live(statement.body, after, exits) | mark_live(statement.otherwise, after, exits)
        case Loop():
            done = mark_live(statement.otherwise, after, exits)
            returns = any(isinstance(it, Exit) and it.kind == "return" for it in walk(statement.body))
            statement.live_outside = done.union(after, exits.get("raise", ()), exits["return"] if returns else ())
            again = statement.live_outside | uses_of(statement.body, *statement.targets).read
            mark_live(statement.body, again, exits | {"break": again, "continue": again, "done": again})
            return again | own
        case Try():
            handler = statement.live_in_handler = mark_live(statement.handler, after, exits)
            otherwise = mark_live(statement.otherwise, after, exits)
            return mark_live(statement.body, otherwise, exits | {"raise": handler - {statement.error}})
        case Finally():
            final = mark_live(statement.final, after.union([statement.error], *exits.values()), exits)
            statement.live_in_final = final
            return mark_live(statement.body, final, dict.fromkeys((*exits, "raise"), final))
        case Function():
            return mark_live(statement.body, after, exits | {"return": after})
    return own
