"""Structure: ids, arguments, and references typed against the result schema of the step that they name."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from planrail.checks.arguments import (
    A_LIST,
    ANYTHING,
    argument_faults,
    bind_inputs,
    build_arguments,
    convert,
    schema_of,
)
from planrail.checks.derived_schemas import list_of, of_value, of_values
from planrail.checks.scope import Findings, Scope
from planrail.checks.situation import ExpectedCall, Level, Situation, scope_of
from planrail.documents.files import Place
from planrail.errors import InputError
from planrail.plans.cel.functions import Work
from planrail.plans.conditions import Condition, ConditionError
from planrail.plans.document import all_steps
from planrail.plans.facts import Fact
from planrail.plans.graph import Graph, Node
from planrail.plans.python.failures import Raised
from planrail.plans.references import TooLarge, Unknown, is_known, references
from planrail.text import brief, count, shorten, suggest
from planrail.tools.schemas import Schema
from planrail.tools.spec import ToolSpec, spec_named

_MOST_INNER_STEPS = 100_000  # past this, the items of a known list are checked as one
_COST_OF_A_COMPILED_STEP = 20  # since types are followed through each of its expressions
_NOT_WORKED_OUT = Unknown("a value")
_NOTHING: frozenset[str] = frozenset()
_MOST_CONDITIONS = 20


class Structure:
    """Walks the plan once. Besides its diagnostics it yields what the other checks work on: calls and facts."""

    def __init__(self, graph: Graph, situation: Situation) -> None:
        self.graph, self.situation = graph, situation
        self._findings = findings = Findings(graph)
        self.diagnostics = findings.diagnostics
        self.calls: list[ExpectedCall] = []
        self.promises: dict[str, list[Fact]] = {}
        self.inner_goals: list[tuple[Node, Fact]] = []  # of sub-plans, with the steps that run them
        self.most_items: dict[str, int] = {}  # by the path of a for_each, where its list is known or its schema says
        self.timers: Counter[str] = Counter()  # by path: how many times each is waited for
        self._room = _MOST_INNER_STEPS
        self.inputs, input_faults = bind_inputs(graph.plan.inputs, situation.inputs)
        for fault in (*graph.faults, *input_faults):
            if fault.code != "missing_input" or situation.about_to_run:
                findings.report(fault.code, fault.place, fault.message, fault.hint)
        scope = Scope(findings, graph, self.inputs)
        self._check_steps(scope)
        scope.value(graph.output, ("output",))
        self.goals = self._check_ending(scope)

    def _check_steps(self, scope: Scope) -> None:
        graph, situation = scope.graph, self.situation
        self._check_names(scope)
        for node in (*graph.order, *(node for node in graph.nodes.values() if node.rank < 0)):
            if graph.owner is None and node.id in situation.results:
                scope.results[node.id] = situation.results[node.id]
            elif graph.owner or situation.begun.get(node.id, "running") == "running":
                scope.results[node.id] = self._check_step(scope, node)
            elif spec := spec_named(situation.specs, node.step.tool):
                scope.results[node.id] = Unknown(f"${{{node.id}}}", list_of(spec.gives) if node.loops else spec.gives)
        for node in graph.shadowed:
            promises = dict(self.promises)
            with self._only_for_faults():
                self._check_step(scope, node)
            self.promises = promises
        scope.assumed = _NOTHING

    def _check_ending(self, scope: Scope) -> list[Fact]:
        """Returns the plan's goals."""
        for condition in scope.graph.criteria:
            scope.check_condition(condition, (*scope.graph.place, "success_criteria"))
        return scope.facts(scope.graph.goals, (*scope.graph.place, "achieve"))

    def _check_names(self, scope: Scope) -> None:
        graph, nodes = scope.graph, scope.graph.nodes
        for index, step in enumerate(graph.plan.steps):
            if nodes[step.id].index != index:
                message = f'Steps {nodes[step.id].index + 1} and {index + 1} both have the id "{step.id}".'
                place = (*graph.place, "steps", index, "id")
                self._findings.report("duplicate_id", place, message, "Give each step its own id.")
            if step.depends_on or step.after or step.follows or step.parts:
                for option in ("depends_on", "after", "follows", "parts"):
                    self._check_ids(scope, getattr(step, option) or (), (*graph.place, "steps", index, option))
        for index, assumption in enumerate(graph.plan.assumptions):
            self._check_ids(scope, [assumption.verified_by], (*graph.place, "assumptions", index, "verified_by"))
            self._check_ids(scope, assumption.needed_by or [], (*graph.place, "assumptions", index, "needed_by"))

    def _check_ids(self, scope: Scope, ids: Sequence[str], place: Place) -> None:
        for id in ids:
            if not scope.has_step(id):
                message = f'{place[-1]} names "{id}", which is not a step.'
                self._findings.report("unknown_dependency", place, message, scope.suggest_step(id))

    # One step

    def _check_step(self, scope: Scope, node: Node) -> Any:
        """Returns its result, which is an Unknown unless it is computed from what is known."""
        scope.assumed = (
            _NOTHING.union(*(scope.conditions.get(id, ()) for id in node.needs)) if scope.conditions else _NOTHING
        )
        if node.when:
            scope.check_condition(node.when, (*node.place, "when"))
        if (node.owner or node.step.follows) and self._is_skipped(scope, node):
            scope.skipped.add(node.id)
            return Unknown(f"${{{scope.prefix}{node.id}}}")
        if node.when and not self._is_sure_to_hold(scope, node.when):
            scope.assumed |= {node.when.text}
        if scope.assumed or node.step.optional:
            own = scope.assumed | ({node.id} if node.step.optional else set())
            scope.conditions[node.id] = own if len(own) <= _MOST_CONDITIONS else frozenset([node.id])
        if node.step.goal is not None:
            scope.value(node.output, (*node.place, "output"))
            self.promises[node.path] = scope.facts(node.promises, (*node.place, "achieve"))
        if not node.loops:
            return self._check_once(scope, node, None)
        results = self._check_rounds(scope, node) if node.step.repeat else self._check_items(scope, node)
        return Unknown(f"${{{scope.prefix}{node.id}}}", list_of(of_values(results)))

    def _is_skipped(self, scope: Scope, node: Node) -> bool:
        try:
            return not scope.skipped.isdisjoint(node.needs) or (
                node.when is not None and self._known_value(scope, node.when) is False
            )
        except ConditionError:
            return False

    def _is_sure_to_hold(self, scope: Scope, when: Condition) -> bool:
        try:
            return when.is_python and self._known_value(scope, when) is True
        except ConditionError:
            return False

    def _known_value(self, scope: Scope, expression: Condition) -> Any:
        """An Unknown if it reads one, or if the check has worked out as much as one expression may."""
        known = scope.known_variables(expression)
        if self._findings.work_left <= 0 or known is None:
            return _NOT_WORKED_OUT
        work = Work()
        try:
            return expression.json(known, work)
        finally:
            self._findings.work_left -= work.spent

    @contextmanager
    def _only_for_faults(self) -> Iterator[None]:
        """What is checked meanwhile takes no part in the other checks."""
        calls, goals, timers = len(self.calls), len(self.inner_goals), self.timers.copy()
        yield
        del self.calls[calls:], self.inner_goals[goals:]
        self.timers = timers

    def _has_room_for(self, node: Node, times: int) -> bool:
        cost = _COST_OF_A_COMPILED_STEP if self.graph.source_line(node.path) else 1
        self._room -= cost * times * max(len(list(all_steps([node.step]))) - 1, 1)
        return self._room >= 0

    def _check_rounds(self, scope: Scope, node: Node) -> list[Any]:
        """The first round's item is known. What `next` gives may be of another type."""
        errors, start = self._findings.errors, scope.value(node.start, (*node.place, "repeat", "start"))
        if self._has_room_for(node, 1):
            with self._only_for_faults():
                self._check_once(scope.with_item(start), node, 0)
        any_round = replace(scope, item=Unknown(f"${{{scope.prefix}item of {node.id}[*]}}"), at_least=0)
        kept, is_faulty = len(self.diagnostics), self._findings.errors > errors
        result = self._check_once(any_round, node, "*")
        if is_faulty:  # it would be said twice
            self._findings.take_back(kept)
        if node.next:
            any_round.check_expression(node.next, (*node.place, "repeat", "next"), {"result": of_value(result)})
        return [result]

    def _check_items(self, scope: Scope, node: Node) -> list[Any]:
        items = self._items(scope, node)
        if type(items) is not list:
            return [self._check_once(replace(scope, item=items, at_least=0), node, "*")]
        if not items:  # it makes no call, but its step is still checked once
            with self._only_for_faults():
                return [self._check_once(scope.with_item(Unknown("${item}")), node, 0)]
        any_item = cache(lambda: Unknown(f"${{{scope.prefix}item of {node.id}[*]}}", of_values(items)))
        if (node.step.tool is None or node.owner) and not self._has_room_for(node, len(items)):
            return [self._check_once(replace(scope, item=any_item(), at_least=scope.at_least * len(items)), node, "*")]
        # An odd item is no fault of a plan that has provided for one.
        inner = all_steps(node.step.steps or ())
        is_provided_for = node.step.on_item_failure == "continue" or any(step.when or step.optional for step in inner)
        errors, results, odd = self._findings.errors, [], []
        for index, item in enumerate(items):
            kept, calls = len(self.diagnostics), len(self.calls)
            result = self._check_once(scope.with_item(item), node, index)
            if self._findings.errors > errors and is_provided_for:
                odd.append(self._findings.take_back(kept))
                del self.calls[calls:]
                result = self._check_once(scope.with_item(any_item()), node, index)
            results.append(result)
            if self._findings.errors > errors:
                return results
        self.diagnostics += [replace(it, severity="warning") for found in odd[:1] for it in found]
        return results

    def _items(self, scope: Scope, node: Node) -> list[Any] | Unknown:
        """Returns the items of a for_each, or one Unknown that stands for all of them."""
        place, most = (*node.place, "for_each"), node.step.max_items
        listed = convert(node.for_each, scope.value(node.for_each, place), A_LIST)
        if type(listed) is list:
            if most is not None and len(listed) > most:
                message = f"The list has {count(len(listed), 'item')}, and max_items is {most:,}."
                self._findings.report("over_budget", place, message, "Shorten the list, or raise max_items.")
            if scope.graph.owner is None:
                self.most_items[node.id] = len(listed)
            return listed
        if type(listed) is Unknown and "array" in schema_of(listed).types:
            schema = schema_of(listed)
            if len(schema.branches) == 1 and type(schema.get("maxItems")) is int:
                self.most_items[node.path] = schema.get("maxItems")
            return Unknown(f"{listed.spelling[:-1]}[*]}}", schema.child(0))
        if not node.broken:
            found = (
                f"{listed} is {schema_of(listed).describe()}" if type(listed) is Unknown else f"it is {brief(listed)}"
            )
            self._findings.report(
                "wrong_type", place, f"for_each needs a list, but {found}.", 'Write "${step.a_list}".'
            )
        return Unknown("${item}")

    def _check_once(self, scope: Scope, node: Node, index: int | str | None) -> Any:
        """For one item, or for the step if it has none. The index "*" stands for all items of an unknown list."""
        key = f"{scope.prefix}{node.id}" if index is None else f"{scope.prefix}{node.id}[{index}]"
        spec = spec_named(self.situation.specs, node.tool)
        schema = self._declared_result(node) or (spec.gives if spec else ANYTHING)
        result: Any = None
        if spec and not node.broken:
            self._check_call(scope, node, spec, index)
        elif node.body and not node.broken:
            schema = self._check_body(scope, node, key, index)
        elif node.expression:
            schema, result = self._check_compute(scope, node)
        else:
            if node.step.wait and node.step.wait.seconds:
                self.timers[node.path] += max(scope.at_least, 1)
            scope.value(node.arguments, (*node.place, *(("wait",) if node.step.wait else ("arguments",))))
        if node.criteria or node.assumptions:
            own = {"result": schema} | ({"arguments": spec.takes} if spec else {})
            for condition in (it for it in node.conditions() if it is not node.when):
                scope.check_condition(condition, (*node.place, "success_criteria"), **own)
        return result[0] if result else Unknown(f"${{{key}}}", schema)

    def _declared_result(self, node: Node) -> Schema | None:
        step = node.step
        if step.returns is None:
            return Schema.of({"type": "string"}) if step.ask is not None else None
        try:
            _ = (schema := Schema.of(step.returns)).validator
        except InputError as error:
            self._findings.report("bad_field", (*node.place, "returns"), error.message, "Write, say, {type: string}.")
            return ANYTHING
        return schema

    def _check_call(self, scope: Scope, node: Node, spec: ToolSpec, index: int | str | None) -> None:
        place = (*node.place, "arguments" if node.step.ask is None else "ask")
        try:
            templates = scope.without_python(node.arguments, place)
            arguments = build_arguments(templates, spec, scope.lookup(node.arguments, place))
        except TooLarge as error:
            scope.report_size(error, place)
            return
        may_not_run = bool(node.step.follows or (node.owner and node.owner.step.follows)) and scope.may_not_run
        for fault in argument_faults(arguments, spec):
            # As in `if found and note:`, its condition may be what keeps a None from it.
            may_be_guarded = may_not_run and fault.place and arguments.get(str(fault.place[0]), 0) is None
            is_error = not (may_be_guarded and node.arguments.get(fault.place[0]) is not None)
            self._findings.report(fault.code, (*place, *fault.place), fault.message, fault.hint, is_error=is_error)
        self.calls.append(
            ExpectedCall(
                node, spec, arguments, scope.stands_for_many or index == "*", scope.position, index, scope.at_least
            )
        )

    def _check_compute(self, scope: Scope, node: Node) -> tuple[Schema, list[Any]]:
        """Returns the value's schema, and the value itself in a list if it is known."""
        assert node.expression
        place, errors = (*node.place, "compute"), self._findings.errors
        schema = scope.check_expression(node.expression, place, {})
        try:
            value = self._known_value(scope, node.expression) if self._findings.errors == errors else _NOT_WORKED_OUT
            return schema, [] if value is _NOT_WORKED_OUT else [value]
        except ConditionError as error:
            may_not_run = node.when or node.needs or node.owner or node.loops or node.step.follows
            if not (may_not_run or node.step.optional or isinstance(error, Raised)):  # so it is sure to fail
                message = f"`{shorten(node.expression.text)}` has no value: {error}."
                self._findings.report("bad_expression", place, message, "Correct it, or the inputs.")
            return schema, []

    def _check_body(self, scope: Scope, node: Node, key: str, index: int | str | None) -> Schema:
        assert node.body
        inner = Scope(self._findings, node.body, scope.inputs, prefix=f"{key}/")
        inner.position = (*scope.position, Level(scope_of(scope.position), node, index))
        inner.stands_for_many, inner.at_least = scope.stands_for_many or index == "*", scope.at_least
        if node.step.plan is None:
            inner.outer, inner.item, inner.inputs_read = scope, scope.item, scope.inputs_read
        else:
            inner.inputs = self._inputs_of_sub_plan(scope, node)
        self._check_steps(inner)
        output = inner.value(node.body.output, (*node.body.place, "output"))
        self.inner_goals += [(node, fact) for fact in self._check_ending(inner)]
        declared = node.body.plan.inputs
        for name in (it for it in node.arguments if it not in declared and it not in inner.inputs_read):
            hint = suggest(name, declared, "Remove it.")
            self._findings.report(
                "unknown_argument", (*node.place, "arguments", name), f'The plan has no input "{name}".', hint
            )
        return of_value(output)

    def _inputs_of_sub_plan(self, scope: Scope, node: Node) -> dict[str, Any]:
        assert node.body
        place, declared, report = (*node.place, "arguments"), node.body.plan.inputs, self._findings.report
        given = scope.value(node.arguments, place)
        given = given if type(given) is dict else {}
        later = {name: value for name, value in given.items() if not is_known(value)}
        inputs, faults = bind_inputs({name: declared[name] for name in declared if name not in later}, given)
        for fault in (fault for fault in faults if fault.code != "unknown_input"):
            is_missing, name = fault.code == "missing_input", fault.place[1]
            code, hint = (
                ("missing_argument", f"Add {name} to the arguments.") if is_missing else (fault.code, fault.hint)
            )
            report(code, place, fault.message, hint)
        for name in later.keys() & declared.keys():
            offered, wanted = of_value(later[name]), Schema.of(declared[name])
            if why := offered.misfit(wanted):
                report("wrong_type", (*place, name), f'The input "{name}" {why}.', "Refer to a value that fits.")
            if why or offered is ANYTHING:
                inputs[name] = Unknown(str(later[name]), wanted)
        return inputs


def used_steps(graph: Graph) -> Iterator[str]:
    """The steps whose results the plan's output, goals or criteria read."""
    for reference in references([graph.output, [list(goal.atom) for goal in graph.goals]]):
        yield from (path.root for path in reference.paths)
    for condition in graph.criteria:
        yield from (*(condition.names("steps") or ()), *(condition.names("states") or ()))
