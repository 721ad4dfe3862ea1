"""Walks a checked plan through a model of the world. What cannot be predicted is called uncertain, never made up."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from planrail.checks.arguments import bind_inputs, build_arguments
from planrail.checks.plan import parse_facts
from planrail.checks.report import Diagnostic
from planrail.core.execution.criteria import first_unmet
from planrail.core.planner_api import OutOfBudget
from planrail.core.state import RunState
from planrail.core.view import view
from planrail.plans.conditions import Condition, ConditionError
from planrail.plans.document import Plan
from planrail.plans.facts import Fact
from planrail.plans.graph import Graph, Node
from planrail.plans.references import MissingValue, Reference, Unknown, build, is_known, join, spelled
from planrail.search.simulation import Prediction, SimulatedState, Simulator
from planrail.tools.spec import ToolSpec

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
        self._steps: list[Prediction] = []

    async def predict_all(self, graph: Graph, goals: Collection[Fact]) -> DryRun:
        for node in graph.order:
            try:
                predicted = await self._predict(node)
            except (MissingValue, ConditionError) as error:
                predicted = [Prediction(node.id, node.step.tool, {}, "fails", why=str(error))]
            self._steps += self._with_guesses_marked(node, predicted)
            found = {each.outcome for each in predicted}
            self._outcomes[node.id] = next((o for o in ("fails", "skipped", "uncertain") if o in found), "succeeds")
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
                return path.follow(self._known[path.root])
            if self._outcomes.get(path.root) not in ("fails", "skipped"):
                return Unknown(str(reference))
        raise MissingValue(f"{reference} has no value")

    def _filled(self, fact: Fact) -> Fact:
        try:
            return fact.with_terms(lambda term: join([build(term, self._lookup)]))
        except MissingValue:
            return fact.with_terms(lambda _: Unknown("${…}"))

    def _variables(self) -> dict[str, Any]:
        states = {id: _STATES[outcome] for id, outcome in self._outcomes.items() if outcome in _STATES}
        results = {id: result for id, result in self._known.items() if states.get(id) == "succeeded"}
        return {"inputs": self._known["inputs"], "steps": results, "states": states}

    def _can_evaluate(self, condition: Condition) -> bool:
        known = self._variables()
        return all(name in known[root] for root in ("steps", "states") for name in condition.names(root) or ())

    async def _predict(self, node: Node) -> list[Prediction]:
        step = node.step
        bare = Prediction(node.id, node.step.tool, {})
        if lacking := [id for id in node.needs if self._outcomes[id] in ("fails", "skipped")]:
            return [replace(bare, outcome="skipped", why=f'"{lacking[0]}" would not succeed')]
        uncertainty = next((f'only if "{id}" runs' for id in node.needs if self._outcomes[id] == "uncertain"), "")
        if node.when and not self._can_evaluate(node.when):
            uncertainty = f"only if {node.when.text}"
        elif node.when and not node.when.holds(self._variables()):
            return [replace(bare, outcome="skipped", why=f"`{node.when.text}` would be false")]
        if step.tool is None:
            promised = list(map(self._filled, node.promises))
            facts = self._state.facts - {f.atom for f in promised} | {f.atom for f in promised if f.holds}
            self._state = replace(self._state, facts=facts)
            return [replace(bare, outcome="uncertain", why=f"a planner expands it: {step.goal}")]
        items = build(node.for_each, self._lookup) if step.for_each is not None else [None]
        if type(items) is Unknown:
            uncertainty = f"once for each of {items}"
            items = [Unknown("${item}")]
        elif not isinstance(items, list):
            raise MissingValue("for_each would not be a list")
        calls = [await self._call(node, self._specs[step.tool], item, uncertainty) for item in items]
        if all(call.basis != "declared" for call in calls):
            self._known[node.id] = [call.result for call in calls] if step.for_each is not None else calls[0].result
        return calls

    async def _call(self, node: Node, spec: ToolSpec, item: Any, uncertainty: str) -> Prediction:
        self._known.pop("item", None)
        if is_known(item):
            self._known["item"] = item
        arguments = build_arguments(node.arguments, spec, self._lookup)
        before = self._state
        self._state = await self._state.after(node.id, spec, arguments, self._simulator)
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
