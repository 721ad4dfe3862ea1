"""Runs the compiler's passes on one function, and gives its plan as a document."""

import ast
import inspect
from collections.abc import Collection, Mapping
from typing import Any

from planrail.compiler import nodes, sharing, values
from planrail.compiler.annotations import UnusableType, last_name, schema_of
from planrail.compiler.callable_tools import optional_fields
from planrail.compiler.emission import Emitter, Path
from planrail.compiler.liveness import mark_live
from planrail.compiler.lowering import Lowering
from planrail.compiler.modules import Definition, ParsedModule, Program, Written
from planrail.compiler.resolution import Resolver, Scope, defaults_of, parameters_of
from planrail.compiler.shapes import shape_of
from planrail.compiler.source import Lines, place, refusal
from planrail.compiler.statements import Statement
from planrail.compiler.step_ids import StepIds, matched
from planrail.plans.cel.functions import Work
from planrail.plans.conditions import ConditionError
from planrail.plans.python import stored
from planrail.plans.python.evaluation import evaluate
from planrail.plans.python.syntax import parse
from planrail.plans.python.writing import call, field, name
from planrail.text import listed, suggest
from planrail.tools.schemas import Schema

_RESULT = "_result"
_OPTIONS = ("goal", "on_failure", "achieve")


def entry_of(module: ParsedModule, wanted: str | None, stem: str | None = None) -> Written:
    """The function that is the plan: the one that is named, or else the one that no other calls."""
    for statement in module.not_understood[:1]:
        problem = "Only imports, constants, classes and functions can stand outside the function."
        hint = "Move this inside it. The plan is the function itself, so nothing need call it."
        raise refusal(place(module.file, statement.lineno), problem, hint)
    meanings = {own: module.own(own) for own in module.written}
    functions = {own: it for own, it in meanings.items() if isinstance(it, Written) and isinstance(it.node, Definition)}
    if wanted and wanted not in functions:
        raise refusal(place(module.file, 1), f'There is no function "{wanted}".', suggest(wanted, functions))
    used = {
        getattr(node, "id", None)
        for own, it in functions.items()
        for node in ast.walk(it.node)
        if getattr(node, "id", own) != own
    }
    found = [own for own in functions if own not in used and not own.startswith("_")] or list(functions)
    if not found:
        raise refusal(place(module.file, 1), "The source has no function.", "Write the plan as one: def plan(): …")
    chosen = wanted or (
        found[0] if len(found) == 1 else next((it for it in (stem, "main", "plan") if it in found), None)
    )
    if chosen is None:
        hint = f"Name one, as {module.file}:{found[0]}." if module.file else "Call the one that is the plan `plan`."
        raise refusal(
            place(module.file, functions[found[1]].node.lineno), f"Any of {listed(found)} could be the plan.", hint
        )
    return functions[chosen]


def compile_function(
    program: Program,
    entry: Written,
    *,
    previous: Mapping[str, Any] | None = None,
    taken: Collection[str] = (),
    with_last_step: bool = False,
) -> dict[str, Any]:
    """`previous` is an earlier plan's `source_lines`. No other step gets an id that is `taken`.

    `with_last_step` puts the function's result in a step of its own, which follows all the others.
    """
    lines = Lines()
    try:
        compilation = _Compilation(program, entry, lines)
        document = compilation.document(ids := StepIds(taken), with_last_step)
        if previous:
            earlier = [(path.rpartition("/")[2], line["text"]) for path, line in previous.items()]
            lines.effort = 0
            document = compilation.document(StepIds(taken, matched(ids.asked, earlier)), with_last_step)
    except RecursionError:
        raise lines.refusal(len(lines.places) - 1, "The plan is nested too deep to compile.", "Flatten it.") from None
    return document


class _Compilation:
    def __init__(self, program: Program, entry: Written, lines: Lines) -> None:
        assert isinstance(entry.node, Definition)
        self._lines, self._definition, self._resolver = lines, entry.node, Resolver(program, lines)
        self._resolver.enter(entry.node, entry.module)
        self._line = self._resolver.line
        self._header: dict[str, Any] = self._options(entry) | {"inputs": {}}
        shapes = {it.arg: self._declare(it, entry) for it in parameters_of(entry.node)}
        scope, body = self._resolver.function(entry)
        body = [*self._resolver.constants, *body]
        self._inputs = {
            scope.variables[own]: values.Value(values.with_shape(field(name("inputs"), own), shape))
            for own, shape in shapes.items()
        }
        self._statements: list[Statement] = [Lowering(lines, body, self._inputs, self._line).function(body, _RESULT)]
        mark_live(self._statements, frozenset([_RESULT]), {})
        schemas = {own: Schema.of(schema) for own, schema in self._header["inputs"].items()}
        given = {scope.variables[own]: sharing.given(schemas[own], shape) for own, shape in shapes.items()}
        sharing.Sharing(lines, given).follow(self._statements)
        parts = [it for part in body for it in ast.walk(part)]
        named = [*shapes.values(), *(getattr(it, key, None) for it in parts for key in ("shape", "id"))]
        constants = [it.value for it in parts if isinstance(it, ast.Constant)]
        self._has_decimals = "decimal" in constants or "decimal" in str(named).lower()
        results = {id(it.gives): it.gives for it in parts if isinstance(it, nodes.StepCall)}
        self._optional = {
            it for schema in (*results.values(), *schemas.values()) if schema for it in optional_fields(schema)
        }

    def _options(self, entry: Written) -> dict[str, Any]:
        about = inspect.cleandoc(ast.get_docstring(self._definition) or "").partition("\n\n")[0]
        options: dict[str, Any] = {"goal": " ".join(about.split()) or entry.name.replace("_", " ").strip()}
        for decorator in self._definition.decorator_list:
            if last_name(decorator) != "plan_options" or not isinstance(decorator, ast.Call) or decorator.args:
                hint = "Remove it. The only one that a plan can have is @plan_options(…)."
                raise self._resolver.refusal(f"A plan cannot run the decorator {last_name(decorator)}.", hint)
            for keyword in decorator.keywords:
                if keyword.arg not in _OPTIONS:
                    raise self._resolver.refusal(f'There is no option "{keyword.arg}".', suggest("", _OPTIONS))
                options[keyword.arg] = self._constant(keyword.value, entry)
        return options

    def _declare(self, parameter: ast.arg, entry: Written) -> stored.Shape:
        resolver, schema, shape = self._resolver, {}, None
        if parameter.annotation:
            kind = resolver.type_named(parameter.annotation, entry.module)
            try:
                schema, shape = schema_of(kind), shape_of(kind)
            except UnusableType as error:
                raise resolver.refusal(str(error), error.hint) from None
        if default := defaults_of(self._definition).get(parameter.arg):
            schema = schema | {"default": self._constant(default, entry, may_be_more=shape is not None)}
        self._header["inputs"][parameter.arg] = schema
        return shape

    def _constant(self, node: ast.expr, entry: Written, *, may_be_more: bool = True) -> Any:
        """As JSON. It `may_be_more` than that, such as a tuple, if a type will say so again."""
        resolver = self._resolver
        value = resolver.expression(node, Scope(entry.module))
        try:
            if nodes.makes_steps(value):
                raise ConditionError("it makes a call")
            module = parse(values.expression_text([*resolver.constants, ast.Expr(value)]).partition(" ")[2], ())
            return evaluate(module, {}, Work(), stored.for_a_tool if may_be_more else stored.as_it_is)
        except ConditionError as error:
            hint = "Write a plain value, and give the parameter its type."
            raise resolver.refusal(f"This must be a constant, and {error}.", hint) from None

    def document(self, ids: StepIds, with_last_step: bool) -> dict[str, Any]:
        emitter = Emitter(self._lines, ids, self._optional, has_decimals=self._has_decimals)
        end = emitter.emit(self._statements, Path(None, dict(self._inputs))) or Path(None, {})
        emitter.line = self._line
        result = emitter.filled(name(_RESULT), end) if _RESULT in end.variables else ast.Constant(None)
        output = emitter.template(result)
        if with_last_step:
            text = values.expression_text([ast.Expr(call("as_json", result))])
            id = emitter.new_id("returned")
            emitter.add(id, {"compute": text}, values.steps_in(result), end, is_effect=True, can_fail=False)
            output = f"${{{id}}}"
        header = {key: value for key, value in self._header.items() if value}
        return {**header, "steps": emitter.sequence.steps, "output": output, "source_lines": emitter.source_lines}
