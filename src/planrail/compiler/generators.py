"""Turns a loop over one of the source's generators into the generator's body, with the loop's own at each `yield`."""

import ast

from planrail.compiler import nodes
from planrail.compiler.nodes import assign
from planrail.plans.python.writing import name, rebuilt


def _has(statements: list[ast.stmt], kind: type) -> bool:
    """Whether a `break` or a `continue` of the loop that these are the body of is among them."""
    for statement in statements:
        inside = [*getattr(statement, "orelse", ()), *getattr(statement, "finalbody", ())]
        inside += [it for handler in getattr(statement, "handlers", ()) for it in handler.body]
        inside += [] if isinstance(statement, ast.For | ast.While) else getattr(statement, "body", [])
        if isinstance(statement, kind) or _has(inside, kind):
            return True
    return False


class Merged:
    """The generator's `return` and the loop's `break` both leave all of it, by setting the variable `stop`."""

    def __init__(self, generator: list[ast.stmt], loop: ast.For, stop: str) -> None:
        self._loop, self._stop = loop, stop
        merged = self._of(generator, in_a_loop=False)
        self.statements = [assign(stop, ast.Constant(False)), *merged] if self._may_stop(merged) else merged

    def _may_stop(self, statements: list[ast.stmt]) -> bool:
        return self._stop in nodes.assigned_in(statements)

    def _of(self, statements: list[ast.stmt], *, in_a_loop: bool) -> list[ast.stmt]:
        merged: list[ast.stmt] = []
        for number, statement in enumerate(statements):
            merged += (own := self._one(statement, in_a_loop))
            if isinstance(statement, ast.Return):
                break
            if self._may_stop(own) and in_a_loop:
                merged += [] if isinstance(statement, ast.If) else [ast.If(name(self._stop), [ast.Break()], [])]
            elif self._may_stop(own):
                rest = self._of(statements[number + 1 :], in_a_loop=False)
                return [*merged, ast.If(ast.UnaryOp(ast.Not(), name(self._stop)), rest, [])] if rest else merged
        return merged

    def _one(self, statement: ast.stmt, in_a_loop: bool) -> list[ast.stmt]:
        loop, stop = self._loop, assign(self._stop, ast.Constant(True))
        match statement:
            case ast.Return():
                return [stop, ast.Break()] if in_a_loop else [stop]
            case ast.Expr(ast.Yield(value)) if not (_has(loop.body, ast.Break) or _has(loop.body, ast.Continue)):
                return [ast.Assign([loop.target], value or ast.Constant(None), lineno=loop.lineno), *loop.body]
            case ast.Expr(ast.Yield(value)):
                return [
                    rebuilt(
                        loop, iter=ast.List([value or ast.Constant(None)], ast.Load()), body=self._stopping(loop.body)
                    )
                ]
            case ast.Expr(ast.YieldFrom(items)):
                return [rebuilt(loop, iter=items, body=self._stopping(loop.body))]
            case ast.If() | ast.For() | ast.While():
                body = self._of(statement.body, in_a_loop=in_a_loop or not isinstance(statement, ast.If))
                return [rebuilt(statement, body=body, orelse=self._of(statement.orelse, in_a_loop=in_a_loop))]
        return [statement]

    def _stopping(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """The loop's body, with each of its own `break`s setting the variable."""
        found: list[ast.stmt] = []
        for statement in statements:
            if isinstance(statement, ast.Break):
                found.append(assign(self._stop, ast.Constant(True)))
            parts = ["orelse", "finalbody", *([] if isinstance(statement, ast.For | ast.While) else ["body"])]
            changes = {part: self._stopping(getattr(statement, part)) for part in parts if hasattr(statement, part)}
            if isinstance(statement, ast.Try):
                changes["handlers"] = [rebuilt(it, body=self._stopping(it.body)) for it in statement.handlers]  # type: ignore[misc]
            found.append(rebuilt(statement, **changes))
        return found
