"""Walks a checked plan through a model of the world. What cannot be predicted is called uncertain, never made up."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from planrail.checks.arguments import bind_inputs, build_arguments
from planrail.checks.plan import parse_facts
from planrail.checks.report import Diagnostic
from planrail.core.execution.criteria import first_unmet
from planrail.core.planner_api import OutOfBudget
from planrail.core.state import RunState
from planrail.core.view import view
from planrail.errors import ToolFailed, class_names
from planrail.plans.conditions import Condition, ConditionError
from planrail.plans.document import Plan
from planrail.plans.facts import Fact
from planrail.plans.graph import Graph, Node
from planrail.plans.python.failures import Caught
from planrail.plans.references import (
    Computed,
    MissingValue,
    Reference,
    Unknown,
    build,
    is_known,
    join,
    spelled,
    with_computed,
)
from planrail.search.simulation import Prediction, SimulatedState, Simulator
from planrail.tools.spec import ToolSpec

_NO_ITEM = Unknown("${item}")
_STATES = {"succeeds": "succeeded", "fails": "failed", "skipped": "skipped"}


@dataclass(frozen=True)
class DryRun:
    """A dry run's result. It is `ok` if a plan passes the check, and nothing that it needs is predicted to fail."""

    ok: bool
    detail: str = ""
    plan: dict[str, Any] | None = None
    steps: list[Prediction] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)  # predicted, if every uncertain step runs and succeeds
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return {"dry_run": True, **asdict(self)}


async def predict(
    planned: RunState, specs: Mapping[str, ToolSpec], probed: Collection[str], simulator: Simulator | None
) -> DryRun:
    """Predicts the steps of `planned`, a run that was planned and not executed."""
    run = view(planned)
    if run.state != "succeeded":
        return DryRun(False, run.requests[0].message if run.requests else run.detail or "", diagnostics=run.diagnostics)
    graph = Graph(Plan.model_validate(run.plan or {"steps": []}))
    walk = _Predictor(
        specs,
        bind_inputs(graph.plan.inputs, planned.objective.inputs)[0],
        SimulatedState(frozenset(planned.facts.true), (), probed),
        simulator,
    )
    try:
        return replace(
            await walk.predict_all(graph, parse_facts(planned.objective.achieve)), diagnostics=run.diagnostics
        )
    except OutOfBudget as error:
        return DryRun(False, f"{error.limit} was used up before every step had been predicted.", run.plan)


class _Predictor:
    def __init__(
        self,
        specs: Mapping[str, ToolSpec],
        inputs: Mapping[str, Any],
        state: SimulatedState,
        simulator: Simulator | None,
    ) -> None:
        self._specs = specs
        self._state = state
        self._simulator = simulator
        self._known: dict[str, Any] = {"inputs": dict(inputs)}  # and each result that has been predicted
        self._outcomes: dict[str, str] = {}
        self._guessed: set[str] = set()
        self._not_got_past: set[str] = set()  # required steps that fail, and those that follow one
        self._steps: list[Prediction] = []
        self._graph: Graph | None = None
        self._uncertainty = ""  # of the step whose body this is

    async def _predict_steps(self, graph: Graph) -> None:
        self._graph = graph
        for node in graph.order:
            try:
                predicted = await self._predict(node)
            except (MissingValue, ConditionError) as error:
                predicted = [Prediction(node.path, node.tool, {}, "fails", why=str(error))]
            self._steps += self._with_guesses_marked(node, predicted)
            found = {each.outcome for each in predicted if each.step == node.path}
            if node.step.on_item_failure == "continue" and "fails" in found:
                found = {"uncertain"}
            self._outcomes[node.id] = next((o for o in ("fails", "skipped", "uncertain") if o in found), "succeeds")
            if "fails" in found and not node.step.optional:
                self._not_got_past.add(node.id)

    async def predict_all(self, graph: Graph, goals: Collection[Fact]) -> DryRun:
        await self._predict_steps(graph)
        problems = [
            f'Step "{node.id}" is predicted to fail.'
            for node in graph.order
            if self._outcomes[node.id] == "fails" and not node.step.optional
        ]
        facts = self._state.facts
        wanted = [*goals, *(self._filled(fact) for fact in graph.goals)]
        if not graph.plan.partial:
            unmet = [
                f for f in wanted if f.is_known and (f.atom in facts) != f.holds and f.atom[0] not in self._state.probed
            ]
            problems += [f"The goal {fact} would not hold." for fact in unmet]
            if broken := first_unmet(filter(self._can_evaluate, graph.criteria), self._variables()):
                problems.append(f"The plan's criterion {broken}.")
        note = ""
        if graph.plan.partial:
            note = "These are only the first steps: the planner chooses the rest from real results."
        predicted_facts = sorted(str(Fact(atom)) for atom in facts)
        detail = " ".join(problems) or note
        return DryRun(
            ok=not problems, detail=detail, plan=graph.plan.to_dict(), steps=self._steps, facts=predicted_facts
        )

    def _with_guesses_marked(self, node: Node, predicted: list[Prediction]) -> list[Prediction]:
        """Marks a step's predictions as guesses if any of them, or any step before it, is one."""
        if self._guessed.isdisjoint(node.follows) and all(each.basis != "guess" for each in predicted):
            return predicted
        self._guessed.add(node.id)
        return [replace(each, basis="guess") for each in predicted]

    def _lookup(self, reference: Reference) -> Any:
        for path in reference.paths:
            if path.root in self._known and self._outcomes.get(path.root, "succeeds") == "succeeds":
                value = self._known[path.root]
                is_pending = path.root == "inputs" and path.segments and not is_known(value.get(path.segments[0]))
                return Unknown(str(reference)) if is_pending else path.follow(value)
            if self._outcomes.get(path.root) not in ("fails", "skipped"):
                return Unknown(str(reference))
        raise MissingValue(f"{reference} has no value")

    def _without_python(self, template: Any) -> Any:
        def compute(part: Computed) -> Any:
            if not self._can_evaluate(part.expression):
                return Unknown(f"${{{part.expression.for_people}}}")
            variables = self._variables()
            known = {**variables["steps"], **{name: variables.get(name) for name in ("inputs", "item")}}
            return part.value(lambda reference: reference.paths[0].follow(known.get(reference.paths[0].root)))

        return with_computed(template, compute)

    def _build(self, template: Any) -> Any:
        return build(self._without_python(template), self._lookup)

    def _filled(self, fact: Fact) -> Fact:
        try:
            return fact.with_terms(lambda term: join([build(term, self._lookup)]))
        except MissingValue:
            return fact.with_terms(lambda _: Unknown("${…}"))

    def _variables(self) -> dict[str, Any]:
        states = {id: _STATES[outcome] for id, outcome in self._outcomes.items() if outcome in _STATES}
        results = {id: result for id, result in self._known.items() if states.get(id) == "succeeded"}
        given: dict[str, Any] = {
            name: self._known[name]
            for name in ("inputs", "item")
            if name in self._known and is_known(self._known[name])
        }
        errors = {id: Caught(class_names(ToolFailed), "") for id, state in states.items() if state == "failed"}
        return {**given, "steps": results, "states": states, "errors": errors, "now": datetime.now(UTC)}

    def _can_evaluate(self, condition: Condition) -> bool:
        known = self._variables()
        if any(condition.uses(root) and root not in known for root in ("inputs", "item")):
            return False
        if condition.is_python:  # it reads a step that did not succeed as None
            ended = {*known["steps"], *(id for id, state in known["states"].items() if state != "succeeded")}
            others = (*(condition.names("states") or ()), *(condition.names("errors") or ()))
            return ended.issuperset(condition.names("steps") or ()) and all(id in known["states"] for id in others)
        return all(name in known[root] for root in ("steps", "states") for name in condition.names(root) or ())

    async def _predict(self, node: Node) -> list[Prediction]:
        step = node.step
        bare = Prediction(node.path, node.tool, {})
        if step.follows and (failed := [id for id in node.follows if id in self._not_got_past]):
            self._not_got_past.add(node.id)
            return [replace(bare, outcome="skipped", why=f'the plan would not get past "{failed[0]}"')]
        if lacking := [id for id in node.needs if self._outcomes[id] in ("fails", "skipped")]:
            return [replace(bare, outcome="skipped", why=f'"{lacking[0]}" would not succeed')]
        uncertainty = next(
            (f'only if "{id}" runs' for id in node.needs if self._outcomes[id] == "uncertain"), self._uncertainty
        )
        if node.when and not self._can_evaluate(node.when):
            uncertainty = f"only if {self._graph.condition_of(node.path, step) if self._graph else node.when.text}"
        elif node.when and not node.when.holds(self._variables()):
            return [replace(bare, outcome="skipped", why=f"`{node.when.text}` would be false")]
        if step.goal is not None:
            promised = list(map(self._filled, node.promises))
            facts = self._state.facts - {f.atom for f in promised} | {f.atom for f in promised if f.holds}
            self._state = replace(self._state, facts=facts)
            return [replace(bare, outcome="uncertain", why=f"a planner expands it: {step.goal}")]
        items = self._build(node.for_each) if step.for_each is not None else [self._known.get("item", _NO_ITEM)]
        if step.repeat:
            uncertainty, items = f"in up to {step.repeat.max} rounds", [self._build(node.start)]
        elif type(items) is Unknown:
            uncertainty, items = f"once for each of {items}", [_NO_ITEM]
        elif not isinstance(items, list):
            raise MissingValue("for_each would not be a list")
        outer_item, predicted = self._known.get("item", _NO_ITEM), []
        for item in items:
            self._take_item(item)
            predicted += await self._once(node, bare, uncertainty)
        self._take_item(outer_item)
        own = [each for each in predicted if each.step == node.path]
        if all(each.basis != "declared" for each in own) and not step.repeat:
            self._known[node.id] = [each.result for each in own] if node.loops else own[0].result
        return predicted

    def _take_item(self, item: Any) -> None:
        self._known.pop("item", None)
        if is_known(item):
            self._known["item"] = item

    async def _once(self, node: Node, bare: Prediction, uncertainty: str) -> list[Prediction]:
        if node.step.tool is not None:
            return [await self._call(node, self._specs[node.step.tool], uncertainty)]
        if node.body:
            return await self._body(node, node.body, bare, uncertainty)
        if node.expression and not uncertainty and self._can_evaluate(node.expression):
            return [
                replace(bare, outcome="succeeds", basis="simulated", result=node.expression.json(self._variables()))
            ]
        if node.step.wait and node.step.wait.event and not uncertainty:
            uncertainty = f"only if the event {node.step.wait.event} comes"
        return [replace(bare, outcome="uncertain" if uncertainty else "succeeds", why=uncertainty)]

    async def _body(self, node: Node, body: Graph, bare: Prediction, uncertainty: str) -> list[Prediction]:
        """Its steps' predictions, and then its own."""
        inner = _Predictor(self._specs, {}, self._state, self._simulator)
        inner._uncertainty = uncertainty
        if node.step.plan is None:
            inner._known = {id: value for id, value in self._known.items() if id not in body.nodes}
            inner._outcomes = {id: outcome for id, outcome in self._outcomes.items() if id not in body.nodes}
        else:
            given = self._build(node.arguments)
            declared = {name: schema for name, schema in body.plan.inputs.items() if is_known(given.get(name))}
            inner._known["inputs"] = bind_inputs(declared, given)[0]
        await inner._predict_steps(body)
        self._state = inner._state
        outcomes = {inner._outcomes[step.id] for step in body.order if not step.step.optional}
        if "fails" in outcomes:
            own = replace(bare, outcome="fails", why="one of its steps would fail")
        else:
            own = replace(
                bare, outcome="uncertain" if uncertainty or "uncertain" in outcomes else "succeeds", why=uncertainty
            )
        return [*inner._steps, own]

    async def _call(self, node: Node, spec: ToolSpec, uncertainty: str) -> Prediction:
        arguments = build_arguments(self._without_python(node.arguments), spec, self._lookup)
        before = self._state
        self._state = await self._state.after(node.path, spec, arguments, self._simulator)
        call = self._state.calls[-1]
        if call.outcome == "succeeds" and call.basis != "declared" and not node.step.poll:
            variables = {**self._variables(), "result": call.result, "arguments": spelled(arguments)}
            if broken := first_unmet(filter(self._can_evaluate, node.criteria), variables):
                call = replace(call, outcome="fails", why=broken)
                self._state = replace(self._state, facts=before.facts)
        if self._simulator and call.outcome == "succeeds" and not is_known(arguments):
            uncertainty = uncertainty or "an argument is not known yet, so the simulator was not asked"
        if uncertainty:
            return replace(
                call, outcome="uncertain", why=f"{uncertainty}; then it fails: {call.why}" if call.why else uncertainty
            )
        return call
