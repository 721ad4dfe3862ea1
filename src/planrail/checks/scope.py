"""What names stand for at one place in a plan, as far as the check can know, and the faults in using them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from planrail.checks.arguments import ANYTHING, schema_of
from planrail.checks.derived_schemas import object_of, of_value
from planrail.checks.expression_types import Inference
from planrail.checks.report import Diagnostic
from planrail.checks.situation import Position
from planrail.documents.files import Place
from planrail.plans.cel.functions import MAX_WORK, Work
from planrail.plans.conditions import Condition, ConditionError
from planrail.plans.facts import Fact
from planrail.plans.graph import Graph
from planrail.plans.references import (
    Computed,
    MissingValue,
    Path,
    Reference,
    TooLarge,
    Unknown,
    build,
    is_known,
    join,
    references,
    with_computed,
)
from planrail.text import shorten, suggest
from planrail.tools.schemas import Schema

NO_ITEM = Unknown("no item")


class Findings:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.diagnostics: list[Diagnostic] = []
        self.errors = 0
        self.work_left = MAX_WORK  # for all the values that the check works out

    def report(self, code: str, place: Place, message: str, hint: str, *, is_error: bool = True) -> None:
        self.errors += is_error
        severity: Any = "error" if is_error else "warning"
        self.diagnostics.append(Diagnostic(code, message, hint, self._step_at(place), severity, path=place))

    def take_back(self, kept: int) -> list[Diagnostic]:
        """Removes and returns those after the first so many."""
        later = self.diagnostics[kept:]
        del self.diagnostics[kept:]
        self.errors -= sum(it.severity == "error" for it in later)
        return later

    def _step_at(self, place: Place) -> str | None:
        ids: list[str] = []
        holder: Any = self._graph.plan
        while len(place) > 1 and place[0] == "steps":
            holder, place = holder.steps[place[1]], place[2:]
            ids.append(holder.id)
            if place[:1] == ("plan",):
                holder, place = holder.plan, place[1:]
        return "/".join(ids) or None


@dataclass(slots=True)
class Scope:
    """The plan's own steps, or one run of a body."""

    findings: Findings
    graph: Graph
    inputs: dict[str, Any]
    results: dict[str, Any] = field(default_factory=dict)  # of the steps that have been checked, or have succeeded
    outer: "Scope | None" = None  # None in a sub-plan, which sees nothing outside it
    item: Any = NO_ITEM
    prefix: str = ""  # of its steps' keys
    position: Position = ()
    stands_for_many: bool = False  # it is one of a number of runs that is not yet known
    at_least: int = 1  # runs that it stands for
    skipped: set[str] = field(default_factory=set)  # steps of a body that are known not to run for this item
    # What must hold, and is not yet known to, for each step to succeed, and for the one that is being checked to run:
    conditions: dict[str, frozenset[str]] = field(default_factory=dict)
    assumed: frozenset[str] = frozenset()
    inputs_read: set[str] = field(default_factory=set)

    def with_item(self, item: Any) -> "Scope":
        return replace(self, item=item)

    def suggest_step(self, id: str) -> str:
        # Finding the nearest name is slow, and past a screenful of faults nobody reads the hints.
        return suggest(id, self._visible() if len(self.findings.diagnostics) < 50 else (), "Or add that step.")

    def _visible(self) -> list[str]:
        return [*self.graph.nodes, *(self.outer._visible() if self.outer else ())]

    def has_step(self, id: str) -> bool:
        return id in self.graph.nodes or (self.outer is not None and self.outer.has_step(id))

    def result(self, id: str) -> Any:
        if id not in self.graph.nodes and self.outer:
            return self.outer.result(id)
        return self.results[id] if id in self.results else Unknown(f"${{{self.prefix}{id}}}")

    # References

    def value(self, template: Any, place: Place) -> Any:
        try:
            return build(self.without_python(template, place), self.lookup(template, place))
        except TooLarge as error:
            self.report_size(error, place)
            return Unknown("a value that is too large")

    def without_python(self, template: Any, place: Place) -> Any:
        """With each Python expression's value, or an Unknown of its type."""

        def compute(part: Computed) -> Any:
            errors = self.findings.errors
            schema = self.check_expression(part.expression, (*place, *_within(template, part)), {})
            if self.findings.errors == errors and self.findings.work_left > 0 and self.known_variables(part.expression):
                work = Work()
                try:
                    return part.expression.argument(self._known, work)
                except ConditionError:  # its step may never be reached, or the plan may catch it
                    pass
                finally:
                    self.findings.work_left -= work.spent
            return Unknown(f"${{{self.prefix}{part.expression.for_people}}}", schema)

        return with_computed(template, compute)

    def _known(self, path: Path) -> Any:
        if path.root == "inputs":
            return path.follow(self.inputs)
        if path.root == "item":
            return self.item
        if self.outer and path.root not in self.graph.nodes:
            return self.outer._known(path)
        if path.root in self.skipped:
            return None
        result = self.result(path.root)
        may_be_skipped = not self.conditions.get(path.root, frozenset()) <= self.assumed  # and so be read as None
        return Unknown(f"${{{path}}}") if may_be_skipped else result

    @property
    def may_not_run(self) -> bool:
        return bool(self.assumed) or (self.outer is not None and self.outer.may_not_run)

    def report_size(self, error: TooLarge, place: Place) -> None:
        self.findings.report("bad_expression", place, f"{error}.", "Refer to less of it, or pass a path.")

    def facts(self, facts: Iterable[Fact], place: Place) -> list[Fact]:
        return [fact.with_terms(lambda term: join([self.value(term, place)])) for fact in facts]

    def lookup(self, template: Any, place: Place) -> Any:
        diagnostics = self.findings.diagnostics

        def lookup(reference: Reference) -> Any:
            path = reference.paths[0]
            if not path.segments and len(reference.paths) == 1 and path.root in self.graph.nodes:
                return self.result(path.root)
            faults_before = len(diagnostics)
            found = [self._follow(path, place) for path in reference.paths]
            for index in range(faults_before, len(diagnostics)):
                diagnostics[index] = replace(diagnostics[index], path=place + _within(template, reference))
            if len(found) == 1:
                return found[0]
            types = {name for value in found if type(value) is Unknown for name in schema_of(value).types}
            spelling = f"${{{self.prefix}{str(reference)[2:]}"
            return Unknown(spelling, {"type": sorted(types)} if not any(map(is_known, found)) else None)

        return lookup

    def _follow(self, path: Path, place: Place) -> Any:
        """Returns the value at a path if it is known, or else an Unknown with its schema. A dead end is reported."""
        unknown, report = Unknown(f"${{{path}}}"), self.findings.report
        if path.root == "inputs":
            name = path.segments[0] if path.segments else None
            if name is not None and name not in self.inputs:
                given_by = "Add it to the step's arguments" if self._is_in_a_sub_plan else f"Pass --input {name}=…"
                hint = f"{suggest(str(name), self.inputs)} {given_by}, or declare it under inputs."
                report("unknown_reference", place, f"{unknown} has no source: there is no such input.", hint.strip())
                return unknown
            self.inputs_read.update(self.inputs if name is None else [str(name)])
            value: Any = self.inputs
        elif path.root == "item":
            if self.item is NO_ITEM:
                report("unknown_reference", place, f"{unknown} stands outside a for_each.", "Add for_each.")
                return unknown
            value = self.item
        elif not self.has_step(path.root):
            hint = f"Write ${{inputs.{path}}}." if path.root in self.inputs else self.suggest_step(path.root)
            if path.root in ("steps", "input") and path.segments:
                meant = Path(str(path.segments[0]), path.segments[1:]) if path.root == "steps" else None
                hint = f"Write ${{{meant or Path('inputs', path.segments)}}}."
            elif owners := [node.owner for node in self.graph.inner.values() if node.id == path.root and node.owner]:
                hint = f'It is inside "{owners[0].id}". Put it in that step\'s output, and refer to that step.'
            report("unknown_reference", place, f'{unknown} names "{path.root}", which is not a step.', hint)
            return unknown
        else:
            value = self.result(path.root)
        return self._descend(value, path, place)

    @property
    def _is_in_a_sub_plan(self) -> bool:
        return self.outer._is_in_a_sub_plan if self.outer else self.graph.owner is not None

    def _descend(self, value: Any, path: Path, place: Place) -> Any:
        report = self.findings.report
        for depth, segment in enumerate(path.segments):
            parent = Path(path.root, path.segments[:depth])
            if type(value) is not Unknown:
                try:
                    value = Path(str(parent), (segment,)).follow(value)
                    continue
                except MissingValue as error:
                    message = f"{error}."
                    fields = list(value) if isinstance(value, dict) else []
            elif child := schema_of(value).child(segment):
                value = Unknown(f"{Path(value.spelling[:-1], (segment,))}}}", child)
                continue
            else:
                schema = schema_of(value)
                lacks = f'field "{segment}"' if isinstance(segment, str) else "items"
                message = f"${{{path}}}: {parent} is {schema.describe()}, with no {lacks}."
                fields = list(schema.fields)
                if schema.types == {"array"}:
                    report("unknown_field", place, message, f"Pick an item: ${{{parent}[0].{segment}}}.")
                    return Unknown(f"${{{path}}}")
            report("unknown_field", place, message, suggest(str(segment), fields, f"Or use ${{{parent}}} whole."))
            return Unknown(f"${{{path}}}")
        return value

    # Expressions

    def check_condition(self, condition: Condition, place: Place, **own: Schema) -> None:
        """`own` has the schemas of `result` and `arguments`, where they are known."""
        errors = self.findings.errors
        # A released plan may count on a field that its schema leaves out, where no path led to it.
        self.check_expression(condition, place, own, is_strict=self.graph.owner is not None)
        only_inputs = all(path.root == "inputs" for path in condition.reads)
        if only_inputs and is_known(self.inputs) and self.findings.errors == errors:
            try:
                condition.holds({"inputs": self.inputs})
            except ConditionError as error:
                message = f"`{shorten(condition.text)}` has no answer on these inputs: {error}."
                self.findings.report("bad_expression", place, message, "Declare each input's type under inputs.")

    def check_expression(
        self, expression: Condition, place: Place, own: dict[str, Schema], *, is_strict: bool = True
    ) -> Schema:
        """Returns the schema of its value."""
        if expression.tree is None:  # it is Python
            return self._check_python(expression, place, own)
        errors = self.findings.errors
        for path in expression.reads:
            if type(value := self._read(expression, path, place, own)) is Unknown:
                self._check_use(expression, path, schema_of(value), place)
        if self.findings.errors > errors:
            return ANYTHING
        steps = object_of({id: of_value(self.result(id)) for id in expression.names("steps") or ()})
        names = {"steps": steps, **own}
        names |= {
            root: of_value(value)
            for root, value in (("inputs", self.inputs), ("item", self.item))
            if expression.uses(root)
        }
        inference = Inference(expression.tree, names)
        for code, problem, hint in inference.findings:
            is_error = is_strict and code != "whole_division"
            self.findings.report(code, place, f"In `{shorten(expression.text)}`, {problem}.", hint, is_error=is_error)
        return inference.schema

    def _check_python(self, expression: Any, place: Place, own: dict[str, Schema]) -> Schema:
        from planrail.checks.python_types import Inference

        found: dict[str, dict[str, Schema]] = {"steps": {}, "inputs": {}}
        for path in expression.reads:
            name = str(path.segments[0]) if path.segments else ""
            if path.root == "inputs":
                found["inputs"][name] = of_value(self._follow(Path("inputs", (name,)), place))
            elif path.root == "item":
                own = own | {"item": of_value(self._follow(Path("item"), place))}
            elif path.root in ("steps", "states", "errors"):
                found["steps"][name] = of_value(self._follow(Path(name), place))
        inference = Inference(expression.module, own | {root: object_of(it) for root, it in found.items()})
        for code, problem, hint in inference.findings:
            self.findings.report(code, place, f"{problem}.", hint)
        return inference.schema

    def _read(self, expression: Condition, path: Path, place: Place, own: dict[str, Schema]) -> Any:
        if path.root == "steps":
            return self._follow(Path(str(path.segments[0]), path.segments[1:]), place)
        if path.root in own:
            return self._descend(Unknown(f"${{{path.root}}}", own[path.root]), path, place)
        if path.root == "states":
            self._follow(Path(str(path.segments[0])), place)
        elif path.root == "item":  # its fields are left to the inference, which knows of has()
            self._follow(Path("item"), place)
        elif path.root == "inputs" and "has(" not in expression.text:
            self._follow(path, place)
        elif path.root == "inputs":
            self.inputs_read.update(map(str, path.segments[:1]))
        return None

    def _check_use(self, condition: Condition, path: Path, schema: Schema, place: Place) -> None:
        types = schema.types | {"number"} if "integer" in schema.types else schema.types
        for wanted in (kind for used, kind in condition.taken_as if used == path and kind not in types):
            message = f"`{shorten(condition.text)}` takes {path} as a {wanted}, and it is {schema.describe()}."
            self.findings.report("wrong_type", place, message, "Compare it with a value of its own type.")

    def known_variables(self, expression: Condition) -> dict[str, Any] | None:
        """All that the expression reads, if that is known before the run."""
        result = (lambda id: self._known(Path(id))) if expression.is_python else self.result
        known = {
            "steps": {id: result(id) for id in expression.names("steps") or ()},
            "inputs": {
                name: self.inputs[name] for name in expression.names("inputs") or self.inputs if name in self.inputs
            },
            "item": self.item,
        }
        roots = {path.root for path in expression.reads}
        return known if all(root in known and is_known(known[root]) for root in roots) else None


def _within(template: Any, reference: Reference | Computed) -> Place:
    """Finds where in a template the reference first appears."""
    if type(template) not in (dict, list):
        return ()
    parts = template.items() if type(template) is dict else enumerate(template)
    return next(((key, *_within(part, reference)) for key, part in parts if reference in references(part)), ())
