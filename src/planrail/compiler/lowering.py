"""Takes the calls out of expressions, in the order that Python would make them, until each is a statement."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from planrail import values
from planrail.compiler import nodes, subset
from planrail.compiler.generators import Merged
from planrail.compiler.liveness import uses_of
from planrail.compiler.nodes import Helper, StepCall, assign, makes_steps
from planrail.compiler.source import Lines
from planrail.compiler.statements import Block, Call, Exit, Finally, Forget, Function, If, Loop, Raise, Statement, Try
from planrail.plans.python.methods import CHANGE_IN_PLACE
from planrail.plans.python.syntax import changed_through, names_bound_in
from planrail.plans.python.writing import call, name, rebuilt, with_children

MAX_LOOPS = 8
_SQUARE = "Put it in square brackets, to make a list first."


def plain_name(variable: str) -> str:
    """What a variable is for, without what keeps it apart from others."""
    return re.sub(r"_[0-9a-f]{4}\d*$", "", variable).strip("_") or "value"


def _leaves(node: ast.AST, *, in_a_loop: bool = False) -> bool:
    """Whether a `return`, `break` or `continue` in it goes to a place outside it."""
    if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not in_a_loop):
        return True
    inside = node.body if isinstance(node, ast.For | ast.While) else []
    parts = (part for part in ast.iter_child_nodes(node) if not isinstance(part, ast.expr))
    return any(_leaves(part, in_a_loop=in_a_loop or part in inside) for part in parts)


class Lowering:
    def __init__(self, lines: Lines, program: list[ast.stmt], parameters: Iterable[str], line: int) -> None:
        self._unsure = uses_of(program, *parameters).read  # variables that may be read before they have a value
        self._lines, self._line = lines, line
        self._out: list[Statement] = []
        self._result, self._tries, self._loops = "", 0, 0
        self._temporaries: Counter[str] = Counter()
        self._has_defaultdicts = any(subset.called(it) == "defaultdict" for part in program for it in ast.walk(part))

    def function(self, body: list[ast.stmt], result: str) -> Function:
        outer, self._result, line = self._result, result, self._line
        lowered = self._statements([*body, ast.Return(None, lineno=line)])
        self._result = outer
        return Function(line, lowered, result)

    def _temporary(self, purpose: str, node: ast.AST) -> str:
        """Named by content, so that an edit elsewhere leaves it as it is."""
        self._lines.spend(self._line, 10)
        own = f"_{purpose.strip('_')}_{values.digest([type(node).__name__, self._lines.places[self._line][1]])[:4]}"
        self._temporaries[own] += 1
        return own if self._temporaries[own] == 1 else f"{own}{self._temporaries[own]}"

    # Statements

    @contextmanager
    def _collecting(self) -> Iterator[list[Statement]]:
        outer, line = self._out, self._line
        self._out = []
        yield self._out
        self._out, self._line = outer, line

    def _statements(self, statements: list[ast.stmt]) -> list[Statement]:
        with self._collecting() as out:
            for statement in statements:
                self._statement(statement)
        return out

    def _block(self, statement: ast.stmt) -> None:
        """One that changes a value by a name from just before joins that block, where the two names still share it."""
        if not self._tries and (changed := {root for it in ast.walk(statement) if (root := changed_through(it))}):
            for start in range(len(self._out) - 1, -1, -1):
                if not isinstance(earlier := self._out[start], Block):
                    break
                if changed & _given_a_shared_value(earlier):
                    joined = [it for block in self._out[start:] if isinstance(block, Block) for it in block.statements]
                    self._out[start:] = [Block(earlier.line, [*joined, statement])]
                    return
        self._add(statement)

    def _add(self, statement: ast.stmt) -> None:
        """A step that fails leaves nothing. So where a handler could see its first changes, it keeps its exception."""
        if not (self._tries and _may_fail_midway(statement)):
            self._out.append(Block(self._line, [statement]))
            return
        error, caught = self._temporary("error", statement), self._temporary("caught", statement)
        attempt = ast.Try([statement], [ast.ExceptHandler(None, caught, [assign(error, name(caught))])], [], [])
        self._out.append(Block(self._line, [assign(error, ast.Constant(None)), attempt]))
        self._out.append(If(self._line, name(error), [Raise(self._line, name(error))], []))

    def _statement(self, node: ast.stmt) -> None:
        self._line = line = getattr(node, "lineno", 0) or self._line
        self._lines.spend(line, nodes.size_of(node) // 4)
        if not (makes_steps(node) or _leaves(node) or isinstance(node, ast.Raise)):
            if not isinstance(node, ast.Pass):
                self._block(node)
            return
        match node:
            case ast.Return(value):
                self._statement(assign(self._result, value or ast.Constant(None)))
                self._out.append(Exit(line, "return"))
            case ast.Break() | ast.Continue():
                self._out.append(Exit(line, "break" if isinstance(node, ast.Break) else "continue"))
            case ast.Raise(error) if error:
                self._out.append(Raise(line, self._settled(self._value(error))))
            case ast.If(test, body, otherwise):
                test = self._test(test)
                self._out.append(If(line, test, self._statements(body), self._statements(otherwise)))
            case ast.For(_, ast.Call(Helper(definition, True), given)):
                self._over_a_generator(node, definition, self._in_order(given))
            case ast.For(_, ast.GeneratorExp(_, [_]) as items):
                self._over_an_expression(node, items)
            case ast.If(ast.Constant(True), body, []):
                for statement in body:
                    self._statement(statement)
            case ast.For(_, over) if not (makes_steps(rebuilt(node, iter=None)) or _leaves(node)):
                self._statement(rebuilt(node, iter=self._value(over)))  # only its list makes a call
            case ast.For() | ast.While():
                self._loop(node)
            case ast.Try():
                self._try(node)
            case ast.Expr(StepCall() as step):
                self._call(step, None)
            case ast.Assign([ast.Name(target)], StepCall() as step):
                self._call(step, target)
            case _:
                self._with_a_value(node)

    def _with_a_value(self, node: Any) -> None:
        match node:
            case ast.Assign([ast.Subscript(owner, key) as target], value) if makes_steps(target):
                value, owner, key = self._in_order([value, owner, key])
                node = rebuilt(node, targets=[rebuilt(target, value=owner, slice=key)], value=value)
            case ast.AugAssign(ast.Subscript(owner, key) as target) if makes_steps(target):
                owner, key = self._in_order([owner, key])
                node = rebuilt(node, target=rebuilt(target, value=owner, slice=key))
            case ast.Delete([ast.Subscript(owner, key) as target]):
                owner, key = self._in_order([owner, key])
                return self._block(rebuilt(node, targets=[rebuilt(target, value=owner, slice=key)]))
        targets = getattr(node, "targets", None) or ([node.target] if isinstance(node, ast.AugAssign) else [])
        if any(map(makes_steps, targets)):
            raise self._lines.refusal(
                self._line, "A call cannot stand in what is assigned to.", "Give its result a name."
            )
        if isinstance(node, ast.AugAssign) and makes_steps(node.value):
            old = rebuilt(node.target, ctx=ast.Load())
            if self._kept(old, [node.value]) is not old:
                raise self._lines.refusal(self._line, "This line both changes and calls.", "Make the call first.")
        value = self._value(node.value)
        if not (isinstance(node, ast.Expr) and isinstance(value, ast.Name)):
            self._block(rebuilt(node, value=value))

    def _call(self, step: StepCall, target: str | None) -> None:
        given = self._in_order(step.given)
        if any(map(self._has_an_order, given)):
            given = [self._stored(it) for it in given]
        self._out.append(Call(step.line, rebuilt(step, given=given), target))

    def _test(self, test: ast.expr) -> ast.expr:
        test = self._value(test)
        return self._stored(call("bool", test), "holds") if self._has_an_order(test) else test

    def _loop(self, node: ast.For | ast.While) -> None:
        line, over, targets, first = self._line, None, [], []
        if isinstance(node, ast.For):
            node = self._without_strict(node)
            over = self._source(node.iter)
            if (targets := _names_of_parts(node.target, over)) == []:
                targets = [self._temporary("item", node)]
                first = [ast.Assign([node.target], name(targets[0]), lineno=line)]
        self._loops += 1
        if self._loops > MAX_LOOPS:
            raise self._lines.refusal(line, f"Loops that make calls are nested over {MAX_LOOPS} deep.", "Flatten some.")
        with self._collecting() as body:
            if isinstance(node, ast.While) and not (isinstance(node.test, ast.Constant) and node.test.value):
                test = self._test(node.test)
                body.append(If(line, test, [], [Exit(line, "done")]))
            for statement in (*first, *node.body):
                self._statement(statement)
        self._loops -= 1
        self._out.append(Loop(line, over, targets, body, self._statements(node.orelse)))

    def _over_a_generator(self, loop: ast.For, definition: ast.FunctionDef, given: list[ast.expr]) -> None:
        self._require_no_stop_iteration(definition)
        if loop.orelse:
            raise self._lines.refusal(self._line, "A loop over a generator cannot have an else.", "Set a flag.")
        body, loop = self._with_arguments(definition, given, loop), rebuilt(loop, lineno=self._line)
        for statement in Merged(body, loop, self._temporary("stop", loop)).statements:
            self._statement(statement)

    def _without_strict(self, loop: ast.For) -> ast.For:
        """zip(strict=True) raises only after the rounds that it has items for."""
        match loop.iter:
            case ast.Call(ast.Name("zip"), given, [_]) as whole if ast.Starred not in map(type, given):
                for part in given:
                    self._require_no_generator(part)
                whole = rebuilt(whole, args=[self._stored(self._value(it), "items") for it in given])
                check = ast.Expr(call("len", call("list", whole)), lineno=self._line)
                return rebuilt(loop, iter=rebuilt(whole, keywords=[]), orelse=[check, *loop.orelse])
        return loop

    def _require_no_stop_iteration(self, generator: ast.AST) -> None:
        """Python would make a RuntimeError of it, and a generator that is taken apart does not."""
        for part in ast.walk(generator):
            if isinstance(part, ast.Call) and subset.called(part) == "next" and len(part.args) == 1:
                problem = "Inside a generator that makes calls, next() needs a default."
                raise self._lines.refusal(self._line, problem, "Write next(items, None), and test for None.")

    def _over_an_expression(self, loop: ast.For, items: ast.GeneratorExp) -> None:
        """Each item is worked out in its own round, as in Python."""
        self._require_no_stop_iteration(items)

        def one_round(it: Any) -> ast.stmt:
            return ast.If(ast.Constant(True), [ast.Assign([loop.target], it.elt, lineno=self._line), *loop.body], [])

        self._statement(rebuilt(self._as_loops(items, one_round), orelse=loop.orelse))

    def _require_no_generator(self, over: ast.expr) -> None:
        lazy, hint = [over], "Make a list first, with a comprehension in square brackets."
        for part in lazy:
            if isinstance(part, ast.GeneratorExp) or subset.called(part) == "itertools.groupby":
                raise self._lines.refusal(self._line, "A loop that makes calls cannot go over this generator.", hint)
            lazy += part.args if isinstance(part, ast.Call) and subset.is_lazy(part) else []

    def _source(self, over: ast.expr) -> ast.expr:
        self._require_no_generator(over)
        over = self._value(over)
        return self._stored(over, "items") if self._has_an_order(over) else over

    def _try(self, node: ast.Try) -> None:
        line, error = self._line, self._temporary("error", node)
        self._tries += 1
        if node.finalbody:
            inner: list[ast.stmt] = [rebuilt(node, finalbody=[])] if node.handlers else node.body
            body = self._statements(inner)
            self._tries -= 1
            self._out.append(Finally(line, body, error, self._statements(node.finalbody)))
            return
        body = self._statements(node.body)
        self._tries -= 1
        first = node.handlers[0].lineno
        handler: list[Statement] = [Raise(first, name(error))]
        for it in reversed(node.handlers):
            own = self._statements([assign(it.name or "", name(error), it.lineno), *it.body])
            own += [] if own and isinstance(own[-1], Exit | Raise) else [Forget(it.lineno, frozenset([it.name or ""]))]
            test = call("isinstance", name(error), *it.type.elts) if isinstance(it.type, ast.List) else None
            handler = [If(it.lineno, test, own, handler)] if test else own
        self._out.append(Try(line, body, error, handler, self._statements(node.orelse), first))

    # Expressions

    def _has_an_order(self, node: ast.expr) -> bool:
        """Whether it matters when it is evaluated, and how often."""
        return nodes.changes_something(node) or any(
            getattr(part, "id", None) == "now" or (self._has_defaultdicts and _may_add_a_key(part))
            for part in ast.walk(node)
        )

    def _stored(self, value: ast.expr, purpose: str = "value") -> ast.expr:
        if isinstance(value, ast.Constant):
            return value
        if subset.is_lazy(value):
            value = call("list", value)
        own = self._temporary(purpose, value)
        self._add(assign(own, value))
        return name(own)

    def _settled(self, value: ast.expr) -> ast.expr:
        return self._stored(value) if self._has_an_order(value) else value

    def _in_order(self, parts: list[ast.expr]) -> list[ast.expr]:
        last = max((number for number, part in enumerate(parts) if makes_steps(part)), default=0)
        lowered = []
        for number, part in enumerate(parts):
            lowered.append(
                self._kept(self._value(part), parts[number + 1 : last + 1]) if number < last else self._value(part)
            )
        return lowered

    def _kept(self, value: ast.expr, later: list[ast.expr]) -> ast.expr:
        """Python evaluates it before the later ones make their calls. If it raises, they make none."""
        if isinstance(value, ast.Starred):
            return rebuilt(value, value=self._kept(call("list", value.value), later))
        if isinstance(value, ast.FormattedValue):
            return ast.FormattedValue(self._kept(ast.JoinedStr([value]), later), -1, None)
        if isinstance(value, ast.Slice):
            return with_children(value, lambda it: self._kept(it, later))
        if isinstance(value, ast.Name) and value.id not in nodes.assigned_in(later):
            if value.id in self._unsure:
                self._out.append(Block(self._line, [ast.Expr(value)]))
            return value
        inside = [part for it in later for part in ast.walk(it)]
        is_changed = any(map(nodes.changes_something, later))
        is_repeatable = subset.called(value) == ".setdefault" or isinstance(value, ast.Subscript)
        rest = list(ast.iter_child_nodes(value)) if is_repeatable else [value]
        if is_changed or any(
            self._has_an_order(it) for it in rest if isinstance(it, ast.expr) and it is not getattr(value, "func", None)
        ):
            return self._stored(value)
        matters = (
            self._tries or self._has_an_order(value) or any(type(it) is StepCall and it.has_effects for it in inside)
        )
        if matters and not isinstance(value, ast.Constant):
            self._out.append(Block(self._line, [ast.Expr(call("list", value) if subset.is_lazy(value) else value)]))
        return value

    def _value(self, node: ast.expr) -> ast.expr:
        """What is left of it, once the statements that make its calls have been added."""
        if not makes_steps(node):
            return node
        match node:
            case StepCall():
                self._call(
                    node, own := self._temporary(node.name.rpartition(".")[2] if node.kind != "plan" else "plan", node)
                )
                return name(own)
            case ast.Call(Helper(_, True)):
                each = ast.comprehension(ast.Name("_yielded", ast.Store()), node, [], 0)
                return self._comprehension(ast.ListComp(name("_yielded"), [each]))
            case ast.Call(Helper(definition), given) if makes_steps(definition):
                return self._inlined(definition, self._in_order(given))
            case ast.IfExp(test, then, otherwise) if makes_steps(then) or makes_steps(otherwise):
                own = self._temporary("chosen", node)
                self._statement(ast.If(test, [assign(own, then)], [assign(own, otherwise)]))
                return name(own)
            case ast.BoolOp(operator, [first, *rest]) if any(map(makes_steps, rest)):
                own = self._temporary("holds", node)
                self._statement(assign(own, first))
                goes_on = name(own) if isinstance(operator, ast.And) else ast.UnaryOp(ast.Not(), name(own))
                self._statement(ast.If(goes_on, [assign(own, ast.BoolOp(operator, rest) if rest[1:] else rest[0])], []))
                return name(own)
            case ast.IfExp(test):
                return rebuilt(node, test=self._value(test))
            case ast.Compare(_, _, [_, *rest]) if any(map(makes_steps, rest)):
                raise self._lines.refusal(
                    self._line, "A chain of comparisons cannot end in a call.", "Split it with and."
                )
            case ast.Call(_, [ast.GeneratorExp() as items, *_]) if _makes_steps_for_each(items):
                return self._used_up(node, items)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._comprehension(node)
        return self._part_by_part(node)

    def _part_by_part(self, node: Any) -> ast.expr:
        if isinstance(node, ast.Dict):
            lowered = iter(
                self._in_order([it for pair in zip(node.keys, node.values, strict=True) for it in pair if it])
            )
            pairs = [(key and next(lowered), next(lowered)) for key in node.keys]
            return ast.Dict([key for key, _ in pairs], [value for _, value in pairs])
        if isinstance(node, ast.Call):
            owners = [node.func.value] if subset.called(node).startswith(".") else []  # type: ignore[attr-defined]
            keywords = [it for it in node.keywords if not isinstance(it.value, ast.Lambda)]
            lowered = iter(self._in_order([*owners, *node.args, *(it.value for it in keywords)]))
            target = rebuilt(node.func, value=next(lowered)) if owners else node.func
            given = [next(lowered) for _ in node.args]
            return ast.Call(
                target, given, [rebuilt(it, value=next(lowered)) if it in keywords else it for it in node.keywords]
            )
        if isinstance(node, ast.NamedExpr):
            return rebuilt(node, value=self._value(node.value))
        lowered = iter(self._in_order([it for it in ast.iter_child_nodes(node) if isinstance(it, ast.expr)]))
        return with_children(node, lambda it: next(lowered) if isinstance(it, ast.expr) else it)  # type: ignore[no-any-return]

    def _with_arguments(
        self, definition: ast.FunctionDef, given: list[ast.expr], *meanwhile: ast.AST
    ) -> list[ast.stmt]:
        """Assigns its parameters, and returns its body, with variables that no other call of it has."""
        names = {it: self._temporary(it, definition) for it in sorted(nodes.own_names(definition))}
        unsure = uses_of(definition.body, *(it.arg for it in definition.args.args)).read
        if forgotten := frozenset(names[it] for it in unsure if it in names):  # or a loop's last round would show
            self._unsure |= forgotten
            self._out.append(Forget(self._line, forgotten))
        assigned = nodes.assigned_in(definition.body)
        unusable = names_bound_in(definition) - {it.arg for it in definition.args.args} | self._unsure
        unusable |= {it.arg for part in definition.body for it in ast.walk(part) if isinstance(it, ast.arg)}
        unusable |= nodes.assigned_in([*given, *meanwhile])
        for parameter, value in zip(definition.args.args, given, strict=True):
            if isinstance(value, ast.Name) and parameter.arg not in assigned and value.id not in unusable:
                names[parameter.arg] = value.id  # so that the caller sees what it changes in place
            else:
                self._block(assign(names[parameter.arg], value))
        return [nodes.renamed(it, names) for it in definition.body]

    def _inlined(self, definition: ast.FunctionDef, given: list[ast.expr]) -> ast.expr:
        body, result = self._with_arguments(definition, given), self._temporary(definition.name, definition)
        self._out.append(self.function(body, result))
        return name(result)

    def _as_loops(self, node: nodes.Comprehension, innermost: Callable[[Any], ast.stmt]) -> ast.stmt:
        names = {it: self._temporary(it, node) for it in sorted(nodes.own_names(node))}
        node = with_children(node, lambda it: nodes.renamed(it, names))
        statement = innermost(node)
        for loop in reversed(node.generators):
            for test in reversed(loop.ifs):
                statement = ast.If(test, [statement], [])
            statement = ast.For(loop.target, loop.iter, [statement], [])
        return statement

    def _comprehension(self, node: nodes.Comprehension) -> ast.expr:
        if not _makes_steps_for_each(node):
            first, *rest = node.generators
            return rebuilt(node, generators=[rebuilt(first, iter=self._value(first.iter)), *rest])
        if isinstance(node, ast.GeneratorExp):
            raise self._lines.refusal(self._line, "A generator that makes calls cannot be used like this.", _SQUARE)
        own = self._temporary("found", node)

        def added(it: Any) -> ast.stmt:
            if isinstance(it, ast.DictComp):
                return ast.Expr(nodes.method(name(own), "update", ast.Dict([it.key], [it.value])))
            return ast.Expr(nodes.method(name(own), "append" if isinstance(it, ast.ListComp) else "add", it.elt))

        empty = {ast.ListComp: ast.List([], ast.Load()), ast.SetComp: call("set"), ast.DictComp: ast.Dict([], [])}
        self._out.append(Block(self._line, [assign(own, empty[type(node)])]))
        self._statement(self._as_loops(node, added))
        return name(own)

    def _used_up(self, node: ast.Call, items: ast.GeneratorExp) -> ast.expr:
        """A call whose first argument is a generator that makes calls. Some stop before its end."""
        self._require_no_stop_iteration(items)
        function, rest = subset.called(node), node.args[1:]
        if function in (".extend", ".update") and nodes.read_in(node.func) & nodes.read_in(items):
            raise self._lines.refusal(self._line, "This generator reads what it is being added to.", "Write a loop.")
        if function == "set" and not (rest or node.keywords):
            return self._value(ast.SetComp(items.elt, items.generators))
        if function in subset.TAKE_ALL_ITEMS:
            return self._value(rebuilt(node, args=[ast.ListComp(items.elt, items.generators), *rest]))
        own, end = self._temporary(function or "value", node), None
        if (
            node.keywords
            or not all(isinstance(it, ast.Constant) for it in rest)
            or len(rest) > (function in ("sum", "next"))
        ):
            return self._comprehension(items)
        if function == "sum":
            self._statement(assign(own, rest[0] if rest else ast.Constant(0)))
            self._statement(
                self._as_loops(items, lambda it: ast.AugAssign(ast.Name(own, ast.Store()), ast.Add(), it.elt))
            )
            return name(own)
        if function == "next":
            end = ast.Return(rest[0]) if rest else ast.Raise(call("exception", ast.Constant("StopIteration")), None)
            loops = self._as_loops(items, lambda it: ast.Return(it.elt))
        elif function in ("any", "all"):
            end, found = ast.Return(ast.Constant(function == "all")), ast.Return(ast.Constant(function == "any"))
            branches: list[list[ast.stmt]] = [[found], []] if function == "any" else [[], [found]]
            loops = self._as_loops(items, lambda it: ast.If(it.elt, *branches))
        else:
            return self._comprehension(items)
        self._out.append(self.function([loops, end], own))
        return name(own)


def _makes_steps_for_each(node: nodes.Comprehension) -> bool:
    first, *rest = node.generators
    later = rebuilt(node, generators=[rebuilt(first, iter=ast.Constant(None)), *rest])
    return nodes.calls_a_generator(first.iter) or makes_steps(later)


def _may_fail_midway(statement: ast.stmt) -> bool:
    """Whether it may change something, and then raise."""
    match statement:
        case ast.Assign(targets, value) if targets[1:] or isinstance(targets[0], ast.Tuple | ast.List):
            places = [it for target in targets for it in getattr(target, "elts", [target])]
            return nodes.changes_something(value) or not all(isinstance(it, ast.Name) for it in places)
        case ast.Delete([_, _, *_]) | ast.If() | ast.For() | ast.While() | ast.Try():
            return True
        case ast.Expr(ast.Call(ast.Attribute(owner, method), given)) if method in CHANGE_IN_PLACE:
            parts = [owner, *given]
        case ast.Assign([target], value) | ast.AugAssign(target, _, value):
            parts = [value, *(it for it in ast.iter_child_nodes(target) if isinstance(it, ast.expr))]
        case _:
            return nodes.changes_something(statement) and not isinstance(statement, ast.Delete)
    return any(nodes.changes_something(it) or isinstance(it, ast.GeneratorExp) for it in parts)


def _given_a_shared_value(block: Block) -> set[str]:
    picks = (ast.Subscript, ast.Attribute, ast.Name)
    return nodes.assigned_in(
        it
        for it in block.statements
        if isinstance(it, ast.Assign)
        and (isinstance(it.value, picks) or subset.called(it.value) in (".get", ".setdefault"))
    )


def _may_add_a_key(node: ast.AST) -> bool:
    return isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Slice)


def _names_of_parts(target: ast.expr, over: ast.expr) -> list[str]:
    """None, if taking an item apart could fail."""
    if isinstance(target, ast.Name):
        return [target.id]
    parts = target.elts if isinstance(target, ast.Tuple | ast.List) else []
    width = {"enumerate": 2, ".items": 2, ".most_common": 2}.get(subset.called(over))
    if isinstance(over, ast.Call) and subset.called(over) == "zip" and ast.Starred not in map(type, over.args):
        width = len(over.args)
    names = [part.id for part in parts if isinstance(part, ast.Name)]
    return names if len(set(names)) == len(parts) == width and width > 1 else []
