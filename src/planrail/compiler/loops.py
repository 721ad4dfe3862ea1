"""Writes a loop that makes calls.

It is a `for_each` if its rounds need nothing of each other: a list or a total that they only add to is put together
afterwards. Otherwise it is a `repeat`, whose item carries the variables from round to round.
"""

import ast
from collections import Counter
from collections.abc import Iterator
from typing import Any

from planrail.compiler import nodes, subset, values
from planrail.compiler.emission import Emitter, Guard, Path
from planrail.compiler.liveness import changed_by, uses_of
from planrail.compiler.lowering import plain_name
from planrail.compiler.sequence import Sequence
from planrail.compiler.statements import Call, Exit, ExitKind, Function, Loop, Statement, walk
from planrail.compiler.values import UNSET, Value, mentions, result_of
from planrail.plans.document import MAX_STEPS
from planrail.plans.python.writing import call, dict_of, field, name, with_children

MAX_WHILE_ROUNDS = 1_000
_INDEX, _EXIT = "_index", "_exit"
_EMPTY: dict[str, ast.expr] = {"set": call("set"), "dict": ast.Dict([], [])}
_ADDING = {"list": ("append", "extend"), "set": ("add", "update"), "dict": ("update",)}
_OPERATORS = {"list": ast.Add, "set": ast.BitOr, "dict": ast.BitOr, "text": ast.Add, "number": ast.Add | ast.Sub}


def emit_loop(emitter: Emitter, loop: Loop, path: Path) -> Path | None:
    return _LoopEmitter(emitter, loop, path).emit()


def with_additions_listed(statements: list[ast.stmt], totals: dict[str, str]) -> tuple[list[ast.stmt], set[str]]:
    """`total += x` only lists x, in a form that fails where the addition would. Also returns which were met."""
    met = set()

    def listed(node: Any) -> Any:
        match node:
            case ast.AugAssign(ast.Name(total), operator, value) if total in totals:
                met.add(total)
                part = ast.BinOp(ast.Constant("" if totals[total] == "text" else 0), operator, value)
                return ast.Expr(nodes.method(name(total), "append", part))
        return node if isinstance(node, ast.expr) else with_children(node, listed)

    return [listed(statement) for statement in statements] if totals else statements, met


def _added_to(node: ast.AST, kinds: dict[str, str]) -> str | None:
    """The variable that this statement adds to, without looking at what it holds."""
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(own), method))) if method in _ADDING.get(kinds.get(own, ""), ()):
            return own
        case ast.AugAssign(ast.Name(own), operator) if isinstance(operator, _OPERATORS.get(kinds.get(own, ""), ())):
            return own
        case ast.Assign([ast.Subscript(ast.Name(own))]) if kinds.get(own) == "dict":
            return own
    return None


def _statements_in(node: ast.AST) -> Iterator[ast.AST]:
    """Not those of the functions that it calls, whose variables may have the same names."""
    if not isinstance(node, ast.expr):
        yield node
        for part in ast.iter_child_nodes(node):
            yield from _statements_in(part)


def _exits(statements: list[Statement], *, in_a_loop: bool = False) -> bool:
    """Whether a round can end the loop."""
    for statement in statements:
        if isinstance(statement, Exit) and (
            statement.kind == "return" or (statement.kind != "continue" and not in_a_loop)
        ):
            return True
        for body in statement.bodies() if not isinstance(statement, Function) else ():
            if _exits(body, in_a_loop=in_a_loop or (isinstance(statement, Loop) and body is statement.body)):
                return True
    return False


class _LoopEmitter:
    def __init__(self, emitter: Emitter, loop: Loop, path: Path) -> None:
        self._emitter, self._loop, self._path = emitter, loop, path
        self._read = uses_of(loop.body, *loop.targets).read
        changed = changed_by(loop.body) | {*loop.targets}
        self._added = self._only_added_to(changed & self._read)  # and their kinds
        self._carried = sorted(changed & self._read - self._added.keys())
        self._last = sorted(changed & loop.live_outside - self._read | ({emitter.error} if emitter.error else set()))
        self._in_rounds = bool(loop.over is None or self._carried or emitter.error or _exits(loop.body))
        self._stored: dict[str, bool] = {}  # what a round gives, and whether each is plain JSON
        self._changed = changed

    def _only_added_to(self, variables: set[str]) -> dict[str, str]:
        kinds = self._loop.kinds | dict.fromkeys(self._emitter.collected, "number") | self._emitter.collected
        parts = [part for statement in walk(self._loop.body) for part in statement.syntax()]
        self._emitter.lines.spend(self._loop.line, sum(map(nodes.size_of, parts)) // 4)
        uses = Counter(it.id for part in parts for it in nodes.variables_in(part))
        additions = Counter(_added_to(it, kinds) for part in parts for it in _statements_in(part))
        targets = {
            it
            for statement in walk(self._loop.body)
            for it in (*getattr(statement, "targets", ()), getattr(statement, "target", None))
        }
        usable = (it for it in sorted(variables - targets) if not self._path.variables.get(it, UNSET).may_be_unset)
        found = {it: kinds[it] for it in usable if 0 < uses[it] == additions[it]}
        mixed = self._may_mix_numbers(parts)
        found = {it: kind for it, kind in found.items() if kind != "number" or it not in mixed}
        return {it: "list" if it in self._emitter.collected else kind for it, kind in found.items()}

    def _may_mix_numbers(self, parts: list[ast.AST]) -> set[str]:
        """A float and a Decimal cannot be added. Where it would show, that must fail in its own round."""
        emitter, inside = self._emitter, walk(self._loop.body)
        shows = emitter.error or any(isinstance(it, Call) and it.call.has_effects for it in inside)
        return {
            it.target.id
            for part in (parts if emitter.has_decimals and shows else ())
            for it in ast.walk(part)
            if isinstance(it, ast.AugAssign) and isinstance(it.target, ast.Name)
            if type(getattr(it.value, "value", None)) is not int and subset.called(it.value) != "len"
        } - emitter.collected.keys()

    def emit(self) -> Path | None:
        emitter, loop, path = self._emitter, self._loop, self._path
        over = emitter.filled(loop.over, path) if loop.over else None
        fields, items, reads = self._rounds(over) if self._in_rounds else self._for_each(over)
        for variable in sorted(self._read - self._changed):  # inside the body, `item` will be another
            if (value := path.variables.get(variable)) and mentions(value.expression, "item"):
                kept = emitter.compute(plain_name(variable), value.expression, path, can_fail=False)
                path.variables[variable] = Value(kept, value.may_be_unset)
        named = plain_name(loop.targets[-1]) if loop.targets else None
        id = emitter.new_id(f"for_{named}" if named else "while")
        outer, first_exit, collected = emitter.sequence, len(emitter.exits), emitter.collected
        emitter.sequence = body = Sequence(f"{outer.prefix}{id}/")
        emitter.collected = collected | {it: kind for it, kind in self._added.items() if kind in ("number", "text")}
        kinds, output = self._body(items, first_exit)
        emitter.sequence, emitter.collected, emitter.line = outer, collected, loop.line
        if not self._in_rounds:
            fields |= {"on_item_failure": "stop", **({"max_parallel": 1} if body.last_effect else {})}
        fields |= {"steps": body.steps, **({"output": output} if self._stored else {})}
        emitter.add(id, fields, [*reads, *body.read_outside], path, is_effect=bool(body.last_effect), can_fail=False)
        self._gather(id)
        return self._go_on(id, kinds)

    # Its items

    def _listed(self, over: ast.expr) -> tuple[ast.expr, Any]:
        """The items as a list of JSON, and how to make one of those into each target's value."""
        targets = self._loop.targets
        if targets[1:]:
            pair = ast.Tuple([ast.Name(it, ast.Store()) for it in targets], ast.Store())
            is_json = not values.items_may_not_be_json(over, pair)
            parts = dict_of({it: name(it) if is_json else call("dump", name(it)) for it in targets})
            listed: ast.expr = ast.ListComp(parts, [ast.comprehension(pair, over, [], 0)])
            return listed, lambda item: {it: _loaded(field(item, it), is_json) for it in targets}
        form, shape = values.shape_in(over)
        if type(shape) is list and shape[0] == "list" and len(shape) == 2:
            return form if self._loop.is_over_a_list else call("list", form), lambda item: {
                targets[0]: values.with_shape(item, shape[1])
            }
        is_json = not values.items_may_not_be_json(over, None)
        listed = (
            call("each", over)
            if not is_json
            else over
            if self._loop.is_over_a_list and not subset.is_lazy(over)
            else call("list", over)
        )
        return listed, lambda item: {targets[0]: _loaded(item, is_json)}

    def _for_each(self, over: ast.expr | None) -> tuple[dict[str, Any], Any, list[str]]:
        assert over
        listed, targets_of = self._listed(over)
        return {"for_each": self._emitter.template(listed)}, lambda _: targets_of(name("item")), values.steps_in(over)

    def _rounds(self, over: ast.expr | None) -> tuple[dict[str, Any], Any, list[str]]:
        emitter, path = self._emitter, self._path
        start: dict[str, ast.expr] = {
            it: call("dump", path.variables.get(it, UNSET).expression) for it in self._carried
        }
        later: dict[str, ast.expr] = {it: field(name("result"), it) for it in self._carried}
        start[_INDEX], later[_INDEX] = (
            ast.Constant(0),
            ast.BinOp(index := field(name("item"), _INDEX), ast.Add(), ast.Constant(1)),
        )
        goes_on = ast.Compare(field(name("result"), _EXIT), [ast.Eq()], [ast.Constant("continue")])

        def fields(test: ast.expr) -> dict[str, Any]:
            text = values.expression_text([ast.Expr(ast.IfExp(test, dict_of(later), ast.Constant(None)))])
            return {"repeat": {"start": emitter.template(dict_of(start)), "next": text, "max": _most_rounds(over)}}

        if over is None:
            return fields(goes_on), lambda _: {}, values.steps_in(dict_of(start))
        listed, targets_of = self._listed(over)
        items = result_of(emitter.run("items", [ast.Expr(listed)], path))
        is_not_last = ast.Compare(later[_INDEX], [ast.Lt()], [call("len", items)])

        def next_item(inside: Path) -> Any:
            more = emitter.test(
                "has_item", ast.Compare(index, [ast.Lt()], [call("len", items)]), inside, can_fail=False
            )
            emitter.exits.append(("done", inside.under(Guard(more, "false"))))
            inside.guard = Guard(more, "true")
            return targets_of(ast.Subscript(items, index, ast.Load()))

        return fields(ast.BoolOp(ast.And(), [goes_on, is_not_last])), next_item, values.steps_in(dict_of(start))

    # One round

    def _body(self, items: Any, first_exit: int) -> tuple[list[ExitKind], Any]:
        """Returns the ways in which a round can end, and the template of its output."""
        emitter, outside = self._emitter, self._path.variables
        inside = Path(None, {it: outside[it] for it in self._read - self._changed if it in outside})
        for it in self._carried:
            inside.variables[it] = Value(call("load", field(name("item"), it)), outside.get(it, UNSET).may_be_unset)
        empty = {it: Value(_EMPTY.get(kind) or ast.List([], ast.Load())) for it, kind in self._added.items()}
        inside.variables |= empty
        inside.variables |= {it: Value(value) for it, value in items(inside).items()}
        if end := emitter.emit(self._loop.body, inside):
            emitter.exits.append(("continue", end))
        ends, emitter.exits[first_exit:], emitter.line = emitter.exits[first_exit:], [], self._loop.line
        for kind, path in ends:
            # What a round added has been dropped, if it left for a place where nothing reads that.
            path.variables = empty | path.variables | {_EXIT: Value(ast.Constant(kind))}
        added = (it for it in self._added if it in self._loop.live_outside)
        given = [*self._carried, *added, *self._last, *([_EXIT] if self._in_rounds else [])]
        end = emitter.join([path for _, path in ends], None, frozenset(given), are_all=True) or Path(None, {})
        output = {it: end.variables.get(it, UNSET).expression for it in given}
        self._stored = {it: it not in self._carried and not values.may_not_be_json(output[it]) for it in given}
        stored = dict_of({it: value if self._stored[it] else call("dump", value) for it, value in output.items()})
        emitter.sequence.note_reads(values.steps_in(stored))
        return list(dict.fromkeys(kind for kind, _ in ends)), emitter.template(stored)

    # Afterwards

    def _gather(self, id: str) -> None:
        emitter, variables = self._emitter, self._path.variables
        for it in self._changed - {*self._carried, *self._added, *self._last}:
            variables.pop(it, None)
        for it in (it for it in self._stored if it != _EXIT):
            before, own = variables.get(it, UNSET), plain_name(it)
            of_a_round = _loaded(field(name("_round"), it), self._stored[it])
            rounds = ast.comprehension(ast.Name("_round", ast.Store()), result_of(id), [], 0)
            if it in self._carried:
                variables[it] = Value(call("load", field(_last_round(id), it)), before.may_be_unset)
            elif it in self._last:
                every = ast.List(
                    [before.expression, ast.Starred(ast.GeneratorExp(of_a_round, [rounds]), ast.Load())], ast.Load()
                )
                variables[it] = Value(
                    emitter.compute(own, call("last_set", every), self._path, can_fail=False), before.may_be_unset
                )
            else:
                variables[it] = Value(self._put_together(own, self._added[it], before.expression, of_a_round, rounds))

    def _put_together(
        self, own: str, kind: str, before: ast.expr, parts: ast.expr, rounds: ast.comprehension
    ) -> ast.expr:
        part, emitter = name("_part"), self._emitter
        each = ast.comprehension(
            ast.Name("_part", ast.Store()), nodes.method(parts, "items") if kind == "dict" else parts, [], 0
        )
        every: ast.expr = ast.ListComp(part, [rounds, each])
        if kind == "number":  # one by one, as a sum of floats depends on its order
            total = ast.AugAssign(ast.Name("_total", ast.Store()), ast.Add(), part)
            body = [nodes.assign("_total", before), ast.For(each.target, every, [total], [])]
            is_json = not any(map(values.may_not_be_json, body))
            last = ast.Expr(name("_total") if is_json else call("dump", name("_total")))
            return _loaded(result_of(emitter.run(own, [*body, last], self._path, can_fail=False)), is_json)
        if kind == "text":
            every = ast.BinOp(before, ast.Add(), nodes.method(ast.Constant(""), "join", every))
        elif kind != "list":
            every = ast.BinOp(before, ast.BitOr(), call(kind, every))
        elif not (isinstance(before, ast.List) and not before.elts):
            every = ast.BinOp(before, ast.Add(), every)
        return emitter.compute(own, every, self._path, can_fail=False)

    def _go_on(self, id: str, kinds: list[ExitKind]) -> Path | None:
        emitter, loop, path = self._emitter, self._loop, self._path

        def split(kind: ExitKind) -> Path:
            left_so = ast.Compare(field(_last_round(id), _EXIT), [ast.Eq()], [ast.Constant(kind)])
            test = emitter.test(f"if_{kind}", left_so, path, can_fail=False)
            path.guard = Guard(test, "false")
            return path.under(Guard(test, "true"))

        for kind in (it for it in kinds if it in ("return", "raise")):
            emitter.exits.append((kind, split(kind)))
        if self._in_rounds and not {"done", "break"} & {*kinds}:
            return None
        if not loop.otherwise or (self._in_rounds and "done" not in kinds):
            return path
        start, first_exit = path.guard, len(emitter.exits)
        broken = split("break") if "break" in kinds else None
        end = emitter.emit(loop.otherwise, path)
        emitter.line = loop.line
        return emitter.join([broken, end], start, loop.live_after, are_all=len(emitter.exits) == first_exit)


def _loaded(stored: ast.expr, is_json: bool) -> ast.expr:
    return stored if is_json else call("load", stored)


def _last_round(id: str) -> ast.expr:
    return ast.Subscript(result_of(id), ast.UnaryOp(ast.USub(), ast.Constant(1)), ast.Load())


def _most_rounds(over: ast.expr | None) -> int:
    """Even an empty list has one, which finds that it is empty."""
    match over:
        case None:
            return MAX_WHILE_ROUNDS
        case ast.Call(ast.Name("range"), [ast.Constant(int(end))] | [ast.Constant(int()), ast.Constant(int(end))]):
            return min(end, MAX_STEPS) or 1
        case ast.List(items) | ast.Tuple(items) if ast.Starred not in map(type, items):
            return len(items) or 1
    return MAX_STEPS
