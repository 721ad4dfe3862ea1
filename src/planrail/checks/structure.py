"""Structure: ids, arguments, and references typed against the result schema of the step that they name."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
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
from planrail.checks.report import Diagnostic
from planrail.checks.situation import ExpectedCall, Situation
from planrail.documents.files import Place
from planrail.plans.conditions import Condition, ConditionError
from planrail.plans.facts import Fact
from planrail.plans.graph import Graph, Node
from planrail.plans.references import (
    MissingValue,
    Path,
    Reference,
    TooLarge,
    Unknown,
    build,
    is_known,
    join,
    references,
)
from planrail.text import brief, shorten, suggest
from planrail.tools.schemas import Schema

_NO_ITEM = Unknown("no item")


class Structure:
    """Walks the plan once. Besides its diagnostics it yields what the other checks work on: calls and facts."""

    def __init__(self, graph: Graph, situation: Situation) -> None:
        self.graph = graph
        self.situation = situation
        self.diagnostics: list[Diagnostic] = []
        self.calls: list[ExpectedCall] = []
        self.promises: dict[str, list[Fact]] = {}
        self.lengths: dict[str, int] = {}  # of each for_each list that is already known
        self.inputs, input_faults = bind_inputs(graph.plan.inputs, situation.inputs)
        for fault in (*graph.faults, *input_faults):
            if fault.code != "missing_input" or situation.about_to_run:
                self._report(fault.code, fault.place, fault.message, fault.hint)
        self._check_names()
        for node in graph.shadowed:
            self._check_step(node)
        self.calls, self.promises, self.lengths = [], {}, {}  # a shadowed step takes no part in the other checks
        for node in (*graph.order, *(node for node in graph.nodes.values() if node.rank < 0)):
            if situation.begun.get(node.id, "running") == "running":
                self._check_step(node)
        self._value(graph.output, ("output",))
        self.goals = self._facts(graph.goals, ("achieve",))
        for condition in graph.criteria:
            self._check_condition(condition, ("success_criteria",), None)

    def _report(self, code: str, place: Place, message: str, hint: str) -> None:
        in_step = len(place) > 1 and place[0] == "steps"
        step = self.graph.plan.steps[int(place[1])].id if in_step else None
        self.diagnostics.append(Diagnostic(code, message, hint, step, path=place))

    def _check_names(self) -> None:
        nodes = self.graph.nodes
        for index, step in enumerate(self.graph.plan.steps):
            if nodes[step.id].index != index:
                message = f'Steps {nodes[step.id].index + 1} and {index + 1} both have the id "{step.id}".'
                self._report("duplicate_id", ("steps", index, "id"), message, "Give each step its own id.")
            if step.depends_on or step.after or step.parts:
                for option in ("depends_on", "after", "parts"):
                    self._check_ids(getattr(step, option) or (), ("steps", index, option))
        for index, assumption in enumerate(self.graph.plan.assumptions):
            self._check_ids([assumption.verified_by], ("assumptions", index, "verified_by"))
            self._check_ids(assumption.needed_by or [], ("assumptions", index, "needed_by"))

    def _check_ids(self, ids: list[str] | tuple[()], place: Place) -> None:
        for id in ids:
            if id not in self.graph.nodes:
                message = f'{place[-1]} names "{id}", which is not a step.'
                self._report("unknown_dependency", place, message, self._suggest_step(id))

    def _suggest_step(self, id: str) -> str:
        # Finding the nearest name is slow, and past a screenful of faults nobody reads the hints.
        return suggest(id, self.graph.nodes if len(self.diagnostics) < 50 else (), "Or add that step.")

    def _check_step(self, node: Node) -> None:
        place: Place = ("steps", node.index)
        spec = self.situation.specs.get(node.step.tool or "")
        for condition in node.conditions():
            self._check_condition(condition, (*place, "when" if condition is node.when else "success_criteria"), node)
        if node.step.tool is None:
            self._value(node.output, (*place, "output"))
            self.promises[node.id] = self._facts(node.promises, (*place, "achieve"))
        items = None if node.step.for_each is None else self._items(node, (*place, "for_each"))
        if spec is None or node.broken:
            self._value(node.arguments, (*place, "arguments"), _NO_ITEM if items is None else Unknown("${item}"))
            return
        faults_before = len(self.diagnostics)
        # An empty list makes no call, but its arguments are still checked once.
        to_check = [_NO_ITEM] if items is None else items or [Unknown("${item}")]
        for item in to_check:
            lookup = self._lookup(node.arguments, (*place, "arguments"), item)
            try:
                arguments = build_arguments(node.arguments, spec, lookup)
            except TooLarge as error:
                self._report_size(error, (*place, "arguments"))
                break
            for fault in argument_faults(arguments, spec):
                self._report(fault.code, (*place, "arguments", *fault.place), fault.message, fault.hint)
            if items != []:
                self.calls.append(
                    ExpectedCall(node, spec, arguments, items is not None and node.id not in self.lengths)
                )
            if len(self.diagnostics) > faults_before:
                break

    def _items(self, node: Node, place: Place) -> list[Any]:
        """Returns the items of a for_each, or one Unknown that stands for all of them."""
        listed = convert(node.for_each, self._value(node.for_each, place), A_LIST)
        if type(listed) is list:
            self.lengths[node.id] = len(listed)
            return listed
        if type(listed) is Unknown and "array" in schema_of(listed).types:
            return [Unknown(f"{listed.spelling[:-1]}[*]}}", schema_of(listed).child(0))]
        if not node.broken:
            found = (
                f"{listed} is {schema_of(listed).describe()}" if type(listed) is Unknown else f"it is {brief(listed)}"
            )
            self._report("wrong_type", place, f"for_each needs a list, but {found}.", 'Write "${step.a_list}".')
        return [Unknown("${item}")]

    def _facts(self, facts: Iterable[Fact], place: Place) -> list[Fact]:
        return [fact.with_terms(lambda term: join([self._value(term, place)])) for fact in facts]

    def _value(self, template: Any, place: Place, item: Any = _NO_ITEM) -> Any:
        try:
            return build(template, self._lookup(template, place, item))
        except TooLarge as error:
            self._report_size(error, place)
            return Unknown("a value that is too large")

    def _report_size(self, error: TooLarge, place: Place) -> None:
        self._report("bad_expression", place, f"{error}.", "Refer to less of it, or pass a path.")

    def _lookup(self, template: Any, place: Place, item: Any) -> Any:
        def lookup(reference: Reference) -> Any:
            path = reference.paths[0]
            if not path.segments and len(reference.paths) == 1 and path.root in self.graph.nodes:
                return self._result(path.root)
            faults_before = len(self.diagnostics)
            found = [self._follow(path, place, item) for path in reference.paths]
            for index in range(faults_before, len(self.diagnostics)):
                self.diagnostics[index] = replace(self.diagnostics[index], path=place + _within(template, reference))
            if len(found) == 1:
                return found[0]
            types = {name for value in found if type(value) is Unknown for name in schema_of(value).types}
            return Unknown(str(reference), {"type": sorted(types)} if not any(map(is_known, found)) else None)

        return lookup

    def _follow(self, path: Path, place: Place, item: Any) -> Any:
        """Returns the value at a path if it is known, or else an Unknown with its schema. A dead end is reported."""
        unknown = Unknown(f"${{{path}}}")
        if path.root == "inputs":
            name = path.segments[0] if path.segments else None
            if name is not None and name not in self.inputs:
                hint = suggest(str(name), self.inputs) + f" Pass --input {name}=…, or declare it under inputs."
                self._report(
                    "unknown_reference", place, f"{unknown} has no source: there is no such input.", hint.strip()
                )
                return unknown
            value: Any = self.inputs
        elif path.root == "item":
            if item is _NO_ITEM:
                self._report("unknown_reference", place, f"{unknown} stands outside a for_each.", "Add for_each.")
                return unknown
            value = item
        elif path.root not in self.graph.nodes:
            hint = f"Write ${{inputs.{path}}}." if path.root in self.inputs else self._suggest_step(path.root)
            if path.root in ("steps", "input") and path.segments:
                meant = Path(str(path.segments[0]), path.segments[1:]) if path.root == "steps" else None
                hint = f"Write ${{{meant or Path('inputs', path.segments)}}}."
            self._report("unknown_reference", place, f'{unknown} names "{path.root}", which is not a step.', hint)
            return unknown
        else:
            value = self._result(path.root)
        return self._descend(value, path, place)

    def _result(self, id: str) -> Any:
        if id in self.situation.results:
            return self.situation.results[id]
        return Unknown(f"${{{id}}}", self._result_schema(self.graph.nodes[id]))

    def _descend(self, value: Any, path: Path, place: Place) -> Any:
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
                    self._report("unknown_field", place, message, f"Pick an item: ${{{parent}[0].{segment}}}.")
                    return Unknown(f"${{{path}}}")
            self._report("unknown_field", place, message, suggest(str(segment), fields, f"Or use ${{{parent}}} whole."))
            return Unknown(f"${{{path}}}")
        return value

    def _result_schema(self, node: Node) -> Schema:
        spec = self.situation.specs.get(node.step.tool or "")
        if spec is None:
            return ANYTHING
        if node.step.for_each is None:
            return spec.gives
        return Schema({"type": "array", "items": spec.returns}, spec.returns)

    def _check_condition(self, condition: Condition, place: Place, node: Node | None) -> None:
        spec = self.situation.specs.get(node.step.tool or "") if node else None
        faults_before = len(self.diagnostics)
        for path in condition.reads:
            value = None
            if path.root == "steps":
                value = self._follow(Path(str(path.segments[0]), path.segments[1:]), place, _NO_ITEM)
            elif path.root == "states":
                self._follow(Path(str(path.segments[0])), place, _NO_ITEM)
            elif path.root == "inputs" and "has(" not in condition.text:
                self._follow(path, place, _NO_ITEM)
            elif spec and path.root != "inputs":
                whole = Unknown(f"${{{path.root}}}", spec.gives if path.root == "result" else spec.takes)
                value = self._descend(whole, path, place)
            if type(value) is Unknown:
                self._check_use(condition, path, schema_of(value), place)
        only_inputs = all(path.root == "inputs" for path in condition.reads)
        if only_inputs and is_known(self.inputs) and len(self.diagnostics) == faults_before:
            try:
                condition.holds({"inputs": self.inputs})
            except ConditionError as error:
                message = f"`{shorten(condition.text)}` has no answer on these inputs: {error}."
                self._report("bad_expression", place, message, "Declare each input's type under inputs.")

    def _check_use(self, condition: Condition, path: Path, schema: Schema, place: Place) -> None:
        types = schema.types | {"number"} if "integer" in schema.types else schema.types
        for wanted in (kind for used, kind in condition.taken_as if used == path and kind not in types):
            message = f"`{shorten(condition.text)}` takes {path} as a {wanted}, and it is {schema.describe()}."
            self._report("wrong_type", place, message, "Compare it with a value of its own type.")


def _within(template: Any, reference: Reference) -> Place:
    """Finds where in a template the reference first appears."""
    if type(template) not in (dict, list):
        return ()
    parts = template.items() if type(template) is dict else enumerate(template)
    return next(((key, *_within(part, reference)) for key, part in parts if reference in references(part)), ())


def used_steps(graph: Graph) -> Iterator[str]:
    """The steps whose results the plan's output, goals or criteria read."""
    for reference in references([graph.output, [list(goal.atom) for goal in graph.goals]]):
        yield from (path.root for path in reference.paths)
    for condition in graph.criteria:
        yield from (*(condition.names("steps") or ()), *(condition.names("states") or ()))
