"""Writes the steps. Branches lie side by side, each step under the condition that its branch is taken.

So a change to one call leaves the steps round it as they were, which a branch as a body would not.
"""

import ast
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from planrail.compiler import nodes, subset, values
from planrail.compiler.liveness import uses_of
from planrail.compiler.lowering import plain_name
from planrail.compiler.sequence import Sequence
from planrail.compiler.source import Lines
from planrail.compiler.statements import (
    Block,
    Call,
    Exit,
    ExitKind,
    Finally,
    Forget,
    Function,
    If,
    Loop,
    Raise,
    Statement,
    Try,
)
from planrail.compiler.step_ids import StepIds
from planrail.compiler.values import UNSET, Value, mentions, result_of
from planrail.plans.conditions import NEXT, ConditionError, compile_expression
from planrail.plans.definitions import PRINTS
from planrail.plans.python.writing import call, dict_of, field, name

_LARGEST_VALUE = 60  # nodes that are written again wherever a variable is read


class Guard(NamedTuple):
    """A path is taken if and only if this step had this outcome."""

    step: str
    outcome: Literal["true", "false", "succeeded", "failed"]

    @property
    def test(self) -> ast.expr:
        if self.outcome == "true":
            return result_of(self.step)
        if self.outcome == "false":  # a step that was skipped reads as None
            return ast.Compare(result_of(self.step), [ast.Is()], [ast.Constant(False)])
        if self.outcome == "failed":
            return ast.Compare(field(name("errors"), self.step), [ast.IsNot()], [ast.Constant(None)])
        return ast.Compare(field(name("states"), self.step), [ast.Eq()], [ast.Constant("succeeded")])

    @property
    def fields(self) -> dict[str, Any]:
        assert self.outcome != "failed"
        test = result_of(self.step) if self.outcome == "true" else ast.UnaryOp(ast.Not(), result_of(self.step))
        when = {} if self.outcome == "succeeded" else {"when": values.expression_text([ast.Expr(test)])}
        return {"depends_on": [self.step], **when}


@dataclass
class Path:
    """One way to a place in the source, and what the variables hold on it."""

    guard: Guard | None
    variables: dict[str, Value]

    def under(self, guard: Guard | None) -> "Path":
        return Path(guard, dict(self.variables))


class Emitter:
    def __init__(self, lines: Lines, ids: StepIds, optional_fields: set[str], *, has_decimals: bool) -> None:
        self.has_decimals = has_decimals
        self.lines, self.line, self.ids, self._optional = lines, 0, ids, optional_fields
        self.sequence = Sequence()
        self.exits: list[tuple[ExitKind, Path]] = []  # that have yet to reach where they lead
        self.error: str | None = None  # inside a `try`: the variable that gets the exception
        self.collected: dict[str, str] = {}  # totals whose additions are only listed in this loop, and their kinds
        self.source_lines: dict[str, dict[str, str]] = {}

    def emit(self, statements: list[Statement], path: Path | None) -> Path | None:
        """Returns the path that goes on after them, if any does."""
        from planrail.compiler.loops import emit_loop

        by_kind: dict[type, Any] = {
            Block: self._block,
            Call: self._call,
            Forget: self._forget,
            Raise: self._raise,
            Exit: self._exit,
            If: self._if,
            Try: self._try,
            Finally: self._finally,
            Function: self._function,
            Loop: lambda loop, path: emit_loop(self, loop, path),
        }
        for statement in statements:
            if path is None:
                break
            self.line = statement.line
            self.lines.spend(self.line, 5 + len(path.variables) // 10)
            path = by_kind[type(statement)](statement, path)
        return path

    # Steps

    def new_id(self, purpose: str) -> str:
        at, text = self.lines.places[self.line]
        self.lines.spend(self.line, 50)
        id = self.ids.new(purpose, text)
        self.source_lines[f"{self.sequence.prefix}{id}"] = {"at": at, "text": text}
        return id

    def add(
        self, id: str, fields: dict[str, Any], reads: list[str], path: Path, *, is_effect: bool, can_fail: bool
    ) -> None:
        """In a `try`, the path goes on only if the step succeeds."""
        guard, is_handled = path.guard, can_fail and self.error is not None
        step = {"id": id, **fields, **(guard.fields if guard else {})}
        step |= {"optional": True, "handled": True} if is_handled else {}
        self.sequence.add(step, [*reads, *([guard.step] if guard else [])], is_effect=is_effect)
        if self.error and is_handled:
            failed = path.under(Guard(id, "failed"))
            failed.variables[self.error] = Value(field(name("errors"), id))
            self.exits.append(("raise", failed))
            path.guard = Guard(id, "succeeded")

    def run(self, purpose: str, statements: list[ast.stmt], path: Path, *, can_fail: bool = True) -> str:
        """Adds a `compute` step, whose last statement gives JSON."""
        parts = [it for statement in statements for it in ast.walk(statement)]
        self.lines.spend(self.line, len(parts))
        reads = [id for statement in statements for id in values.steps_in(statement)]
        id, text = self.new_id(purpose), values.expression_text(statements)
        self.require_usable(text)
        may_stop = any(isinstance(part, ast.Raise) for part in parts)
        self.add(id, {"compute": text}, reads, path, is_effect=may_stop, can_fail=can_fail)
        return id

    def require_usable(self, text: str) -> None:
        try:
            compile_expression(text, NEXT)
        except ConditionError as error:
            raise self.lines.refusal(self.line, f"This cannot be compiled: {error}.", "Split it up.") from None

    def compute(self, purpose: str, expression: ast.expr, path: Path, *, can_fail: bool = True) -> ast.expr:
        """Adds a step for the value, and returns how to read it."""
        is_json = not values.may_not_be_json(expression)
        id = self.run(purpose, [ast.Expr(expression if is_json else call("dump", expression))], path, can_fail=can_fail)
        return result_of(id) if is_json else call("load", result_of(id))

    def test(self, purpose: str, test: ast.expr, path: Path, *, can_fail: bool = True) -> str:
        return self.run(purpose, [ast.Expr(test if _is_boolean(test) else call("bool", test))], path, can_fail=can_fail)

    def template(self, expression: ast.expr) -> Any:
        self.lines.spend(self.line, nodes.size_of(expression))
        found = values.as_template(expression, may_refer=self.error is None)  # a reference raises nothing to catch
        if isinstance(found, str) and found.startswith("${py:"):
            self.require_usable(found[2:-1])
        return found

    def filled(self, node: Any, path: Path, own: frozenset[str] = frozenset()) -> Any:
        """With each variable's value in its place, except for those that are its `own`."""

        def value_of(variable: ast.Name) -> ast.expr:
            value = path.variables.get(variable.id)
            if variable.id not in own and value is None:
                problem = f'"{plain_name(variable.id)}" has no value here.'
                raise self.lines.refusal(self.line, problem, "Assign it first.")
            found = variable if variable.id in own or value is None else value.expression
            is_tested = value and value.may_be_unset and isinstance(variable.ctx, ast.Load)
            return call("bound", found, ast.Constant(plain_name(variable.id))) if is_tested else found

        return values.with_fields_picked(nodes.with_variables(values.with_optional(node, self._optional), value_of))

    # Statements

    def _call(self, statement: Call, path: Path) -> Path:
        step = statement.call
        given = [self.filled(it, path) for it in step.given]
        if step.kind == "log":  # the run's log shows each step's result
            self.run(step.name, [ast.Expr(given[0])], path)
            self.sequence.steps[-1]["description"] = PRINTS
            path.variables |= {statement.target: Value(ast.Constant(None))} if statement.target else {}
            return path
        arguments = dict(zip(step.keys, map(self.template, given), strict=True))
        returns = {"returns": step.settings["returns"]} if "returns" in step.settings else {}
        fields: dict[str, Any]
        if step.kind == "ask":
            fields = {"ask": _as_a_reference_unless(arguments["prompt"], str, given[0]), **returns}
        elif step.kind == "wait":
            kinds = {key: str if key == "event" else int | float for key in arguments}
            wait = {
                key: _as_a_reference_unless(arguments[key], kinds[key], it)
                for key, it in zip(kinds, given, strict=True)
            }
            fields = {"wait": wait | ({"trusted": True} if "trusted" in step.settings else {}), **returns}
        else:
            fields = {step.kind: step.name, **({"arguments": arguments} if arguments else {})}
        is_named = statement.target and not statement.target.startswith("_") and not step.has_effects
        own = step.name.rpartition(".")[2] if step.kind != "plan" else step.name.rpartition("/")[2].partition(".")[0]
        id = self.new_id(plain_name(statement.target or "") if is_named else own)
        reads = [each for it in given for each in values.steps_in(it)]
        self.add(id, fields, reads, path, is_effect=step.has_effects, can_fail=True)
        if statement.target:
            path.variables[statement.target] = Value(values.with_shape(result_of(id), step.shape))
        return path

    def _block(self, block: Block, path: Path) -> Path:
        from planrail.compiler.loops import with_additions_listed

        statements, listed = with_additions_listed(block.statements, self.collected)
        if len(statements) == 1 and self._needs_no_step(statements[0], path):
            return path
        uses, changes = uses_of(statements), block.changes | listed
        own = frozenset(nodes.assigned_in(statements) | changes)
        kept = sorted(own & block.live_after)
        before = sorted(own & (uses.read | set(kept) - uses.assigned))
        start = Path(
            path.guard,
            {
                **dict.fromkeys(before, UNSET),
                **{it: value for it, value in path.variables.items() if it in before or it not in own},
            },
        )
        first = [
            nodes.assign(
                it, call("copy", start.variables[it].expression) if it in changes else start.variables[it].expression
            )
            for it in before
        ]
        body = [*first, *(self.filled(it, start, own) for it in statements)]
        is_json = not any(map(values.may_not_be_json, body))
        match body:
            case [ast.Assign([ast.Name()], value)] if kept:
                body, results = [], {kept[0]: value}
            case _:
                results = {it: name(it) for it in kept}
        results = {it: value if is_json else call("dump", value) for it, value in results.items()}
        last = dict_of(results) if kept[1:] else results[kept[0]] if kept else ast.Constant(None)
        id = self.run(plain_name(min(kept or own, default="check")), [*body, ast.Expr(last)], path)
        for it in own:
            path.variables.pop(it, None)
        caught = {it.name for part in statements for it in ast.walk(part) if isinstance(it, ast.ExceptHandler)}
        for it in kept:
            stored = field(result_of(id), it) if kept[1:] else result_of(id)
            may_be_unset = it in caught or (it not in uses.assigned and start.variables[it].may_be_unset)
            path.variables[it] = Value(stored if is_json else call("load", stored), may_be_unset)
        return path

    def _needs_no_step(self, statement: ast.stmt, path: Path) -> bool:
        """Gives a variable a value that cannot fail, if that is all that the statement does."""
        match statement:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(parts) as every) if _cannot_fail(every, path):
                names = [it.id for it in targets if isinstance(it, ast.Name)]
                given = [self.filled(part, path) for part in parts]
                if not len(names) == len(targets) == len(parts) or sum(map(nodes.size_of, given)) > _LARGEST_VALUE:
                    return False
                path.variables |= dict(zip(names, map(Value, given), strict=True))
                return True
            case ast.Assign([ast.Name(target)], value) if _cannot_fail(value, path):
                found = self.filled(value, path)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(target), "append"), [value], [])) if _cannot_fail(
                value, path
            ):
                if not isinstance(items := path.variables.get(target, UNSET).expression, ast.List):
                    return False
                found = ast.List([*items.elts, self.filled(value, path)], ast.Load())
            case ast.Expr(value):
                return _cannot_fail(value, path)
            case _:
                return False
        if nodes.size_of(found) > _LARGEST_VALUE and not isinstance(value, ast.Name):
            return False
        path.variables[target] = Value(found)
        return True

    def _forget(self, statement: Forget, path: Path) -> Path:
        path.variables |= dict.fromkeys(statement.names, UNSET)
        return path

    def _raise(self, statement: Raise, path: Path) -> None:
        self.run("raise", [ast.Raise(self.filled(statement.error, path), None)], path)

    def _exit(self, statement: Exit, path: Path) -> None:
        self.exits.append((statement.kind, path))

    def _if(self, statement: If, path: Path) -> Path | None:
        named = next((plain_name(it.id) for it in nodes.variables_in(statement.test)), "true")
        id = self.test(f"if_{named}", self.filled(statement.test, path), path)
        exits = len(self.exits)
        ends = [
            self.emit(statement.body, path.under(Guard(id, "true"))),
            self.emit(statement.otherwise, path.under(Guard(id, "false"))),
        ]
        self.line = statement.line
        return self.join(ends, path.guard, statement.live_after, are_all=len(self.exits) == exits)

    def _function(self, statement: Function, path: Path) -> Path | None:
        start, exits = path.guard, len(self.exits)
        self.emit(statement.body, path)
        ends = self.take_exits("return", exits)
        self.line = statement.line
        return self.join(ends, start, statement.live_after, are_all=len(self.exits) == exits)

    def _attempt(self, body: list[Statement], error: str, path: Path) -> tuple[Path | None, list[Path]]:
        """Returns the path on which nothing is raised, and the others."""
        outer, self.error, exits = self.error, error, len(self.exits)
        end = self.emit(body, path)
        self.error = outer
        return end, self.take_exits("raise", exits)

    def _try(self, statement: Try, path: Path) -> Path | None:
        start, exits = path.guard, len(self.exits)
        end, failures = self._attempt(statement.body, statement.error, path)
        self.line = statement.handler_line
        failed = self.join(failures, start, statement.live_in_handler, are_all=False, purpose="failed")
        ends = [self.emit(statement.handler, failed), self.emit(statement.otherwise, end)]
        self.line = statement.line
        return self.join(ends, start, statement.live_after, are_all=len(self.exits) == exits)

    def _finally(self, statement: Finally, path: Path) -> Path | None:
        """As in Python's own compiler, each way out has its own copy."""
        start, exits, live = path.guard, len(self.exits), statement.live_in_final
        end, failures = self._attempt(statement.body, statement.error, path)
        ways: list[tuple[list[Path], list[Statement]]] = [(failures, [Raise(statement.line, name(statement.error))])]
        for kind in dict.fromkeys(kind for kind, _ in self.exits[exits:]):
            ways.append((self.take_exits(kind, exits), [Exit(statement.line, kind)]))
        for paths, onwards in ways:
            self.line = statement.line
            self.emit([*statement.final, *onwards], self.join(paths, start, live, are_all=False, purpose="left"))
        end = self.emit(statement.final, end)
        return self.join([end], start, statement.live_after, are_all=len(self.exits) == exits)

    # Where paths meet

    def take_exits(self, kind: ExitKind, first: int) -> list[Path]:
        taken = [path for own, path in self.exits[first:] if own == kind]
        self.exits[first:] = [it for it in self.exits[first:] if it[0] != kind]
        return taken

    def join(
        self, ends: list[Any], start: Guard | None, live: frozenset[str], *, are_all: bool, purpose: str = "goes_on"
    ) -> Path | None:
        """The paths all come from `start`. They `are_all` if any other from there has failed the run."""
        paths: list[Path] = [path for path in ends if path]
        if not paths:
            return None
        guards = [path.guard for path in paths if path.guard]
        joined = Path(start, {})
        if not are_all and len(paths) == 1 and (not guards or guards[0].outcome != "failed"):
            joined.guard = paths[0].guard
        elif not are_all:
            tests = [guard.test for guard in guards]
            either = ast.BoolOp(ast.Or(), tests) if tests[1:] else tests[0]
            joined.guard = Guard(self.test(purpose, either, joined, can_fail=False), "true")
        for variable in sorted(live & {it for path in paths for it in path.variables}):
            joined.variables[variable] = self._one_of(variable, paths, joined)
        return joined

    def _one_of(self, variable: str, paths: list[Path], joined: Path) -> Value:
        choices: dict[str, tuple[Value, list[Path]]] = {}
        for path in paths:
            value = path.variables.get(variable, UNSET)
            choices.setdefault(ast.dump(value.expression), (value, []))[1].append(path)
        self.lines.spend(self.line, len(paths) * (2 + max(map(len, choices)) // 50))
        *others, (last, _) = choices.values()
        chosen = last.expression
        for number, (value, taking) in enumerate(reversed(others), 1):
            tests = [path.guard.test for path in taking if path.guard]
            chosen = ast.IfExp(ast.BoolOp(ast.Or(), tests) if tests[1:] else tests[0], value.expression, chosen)
            if number % 20 == 0:  # or it would nest too deep
                chosen = self.compute(plain_name(variable), chosen, joined, can_fail=False)
        if (others and nodes.size_of(chosen) > _LARGEST_VALUE) or mentions(chosen, "states", "errors"):
            chosen = self.compute(plain_name(variable), chosen, joined, can_fail=False)
        return replace(last, expression=chosen, may_be_unset=any(it.may_be_unset for it, _ in choices.values()))


def _is_boolean(node: ast.expr) -> bool:
    if isinstance(node, ast.BoolOp):
        return all(map(_is_boolean, node.values))
    is_a_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    return is_a_negation or isinstance(node, ast.Compare) or subset.called(node) in ("bool", "any", "all", "isinstance")


def _cannot_fail(node: ast.expr | None, path: Path) -> bool:
    match node:
        case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
            return True
        case ast.Name(own):
            return own in path.variables and not path.variables[own].may_be_unset
        case ast.List(parts) | ast.Tuple(parts):
            return all(_cannot_fail(part, path) for part in parts)
        case ast.Dict(keys, parts):
            return all(isinstance(key, ast.Constant) for key in keys) and all(_cannot_fail(it, path) for it in parts)
        case ast.Call(ast.Name("set" | "list" | "dict" | "Counter"), [], []):
            return True
        case ast.Call(ast.Name("record" | "typed" | "defaultdict"), parts):
            return all(_cannot_fail(part, path) for part in parts)
    return False


def _as_a_reference_unless(template: Any, kind: Any, expression: ast.expr) -> Any:
    """A field of a step takes only some values as they stand. Any other is judged when the step runs."""
    is_usable = isinstance(template, kind) and not isinstance(template, bool) and template
    if isinstance(template, str) and template.startswith("${"):
        return template
    if is_usable and (kind is str or 0 < template < 10**8):
        return template
    return f"${{{values.expression_text([ast.Expr(expression)])}}}"
