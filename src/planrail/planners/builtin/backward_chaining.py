"""Backward chaining: from wanted facts and calls to the steps that supply their parameters and preconditions."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from planrail import values
from planrail.core.planner_api import PlannerContext
from planrail.planners import decisions
from planrail.planners.llm.questions import question_for
from planrail.plans.facts import Atom, Fact, match_placeholders, parse_fact
from planrail.plans.references import Path, escape, parse, references
from planrail.text import listed, nearest
from planrail.tools.resources import first_overlap
from planrail.tools.spec import RISKS, ToolSpec
from planrail.tools.suppliers import Supplier, sources_of

MAX_TRIES = 5_000
MAX_NESTING = 60
_NOTHING: Mapping[str, Any] = {}


class Unreachable(Exception):
    """This branch cannot be completed. The message says why."""


class NeedsInput(Exception):
    """The user must be asked, as when a parameter has no source, or several."""

    def __init__(self, decision: dict[str, Any]) -> None:
        super().__init__(decision.get("question") or decision["reason"])
        self.decision = decision


@dataclass
class _Step:
    id: str
    spec: ToolSpec
    arguments: dict[str, Any]  # as the plan will hold them
    terms: dict[str, Any]  # as facts will see them: references by their spelling, unless the value is known
    depends_on: list[str] = field(default_factory=list)


class BackwardChain:
    """Builds steps in an order that works, then keeps only the orderings that matter.

    The `trail` that methods pass on holds the facts and tools being worked on, to detect circular needs.
    """

    def __init__(self, context: PlannerContext, avoid: Collection[str] = ()) -> None:
        self.context = context
        usable = [spec for spec in context.tools if spec.name not in avoid]
        self._avoided = [spec for spec in context.tools if spec.name in avoid]
        self.specs = sorted(usable, key=lambda spec: (RISKS.index(spec.risk), spec.cost, spec.duration))
        self.steps: list[_Step] = []
        self.facts: set[Atom] = {parse_fact(text).atom for text in context.facts}
        self._tries = 0
        self._spellings: dict[str, Any] = {}  # for a term that came from a reference, that reference
        # Finished steps are reused under their own ids, and so are not run again.
        planned = context.plan.steps if context.plan else []
        self._finished = [step for step in planned if context.steps[step.id].state == "succeeded" and step.tool]
        self._taken = decisions.taken_ids(context)
        # Each parameter for which a value was sought, and the first tool that takes it.
        self.wanted: dict[str, ToolSpec] = {}
        self.sources: Mapping[str, Any] = _NOTHING  # by parameter, the tool that the user chose to take it from

    def achieve_all(self, facts: list[Fact], trail: tuple[Any, ...] = (), given: Mapping[str, Any] = _NOTHING) -> None:
        for _ in range(len(facts) + 1):  # meeting one may undo another
            unmet = [fact for fact in facts if not self._holds(fact)]
            if not unmet:
                return
            for fact in unmet:
                if not self._holds(fact):
                    self._achieve(fact, trail, given)
        raise Unreachable(f"meeting one of {listed(map(str, facts))} keeps undoing another")

    def _holds(self, fact: Fact) -> bool:
        if (fact.atom in self.facts) == fact.holds:
            return True
        return fact.atom[0] in self.context.probed and not self._achievers(fact)  # the runtime will ask the probe

    def _achievers(self, fact: Fact) -> list[tuple[ToolSpec, dict[str, Any]]]:
        return [
            (spec, bound)
            for spec in self.specs
            for effect in map(parse_fact, spec.effects)
            if effect.holds == fact.holds and (bound := match_placeholders(effect.atom, fact.atom)) is not None
        ]

    def _achieve(self, fact: Fact, trail: tuple[Any, ...], given: Mapping[str, Any]) -> None:
        if fact in trail:
            raise Unreachable(f"{fact} would be needed in order to get {fact}")
        predicates = {parse_fact(effect).atom[0] for spec in self.specs for effect in spec.effects}
        meant = fact.atom[0] not in predicates and nearest(fact.atom[0], sorted(predicates))
        problem: Exception = Unreachable(
            f"no tool has the effect {fact}" + (f' (did you mean "{meant}"?)' if meant else "")
        )
        for number, (spec, bound) in enumerate(self._achievers(fact)):
            steps = list(self.steps)
            facts = set(self.facts)
            try:
                self.call(
                    spec,
                    {name: self._argument(spec, name, term) for name, term in bound.items() if "." not in name},
                    (*trail, fact),
                    given,
                )
                if self._holds(fact):
                    return
                raise Unreachable(f"{spec.name} cannot be made to give {fact}")
            except (Unreachable, NeedsInput) as error:
                self.steps = steps
                self.facts = facts
                if number == 0 or (isinstance(error, NeedsInput) and not isinstance(problem, NeedsInput)):
                    problem = error
        raise problem

    def _argument(self, spec: ToolSpec, name: str, term: str) -> Any:
        """Turns a fact's term into an argument: the reference that it came from, or else the value that it spells."""
        if term in self._spellings:
            return self._spellings[term]
        schema = spec.takes.fields.get(name)
        return escape(schema.decode(term, scalars=True) if schema else term)

    def call(
        self,
        spec: ToolSpec,
        bound: Mapping[str, Any],
        trail: tuple[Any, ...] = (),
        given: Mapping[str, Any] = _NOTHING,
        apart_from: Collection[str] = (),
    ) -> str:
        """Adds a call and all that it needs, and returns its id. `given` is what the goal said, by parameter.

        An equal step serves in its place, unless it is one of `apart_from`.
        """
        self._tries += 1
        if self._tries > MAX_TRIES or len(trail) > MAX_NESTING:
            raise Unreachable("working backward did not settle; a plan of this shape needs a search")
        stated = {**given, **bound}
        arguments: dict[str, Any] = {}
        for name in spec.takes.fields:
            self._fill(spec, name, arguments, stated, (*trail, spec.name))
        arguments |= {name: value for name, value in bound.items() if name not in arguments}
        terms = spec.defaults | {name: self._term(value) for name, value in arguments.items()}
        if earlier := self._equal_step(spec, arguments, terms, apart_from):
            return earlier
        self._spellings |= {
            values.as_text(terms[name]): value for name, value in arguments.items() if _references(value)
        }
        self.achieve_all(spec.needs(terms), (*trail, spec.name), {**given, **_literals(bound)})
        step = _Step(
            decisions.free_id(spec.name, {*self._taken, *(step.id for step in self.steps)}), spec, arguments, terms
        )
        step.depends_on = [other.id for other in self.steps if _must_precede(other, step)]
        self.steps.append(step)
        for fact in spec.makes(terms):
            if fact.holds:
                self.facts.add(fact.atom)
            else:
                self.facts.discard(fact.atom)
        return step.id

    def _fill(
        self, spec: ToolSpec, name: str, arguments: dict[str, Any], stated: Mapping[str, Any], trail: tuple[Any, ...]
    ) -> None:
        inputs = self.context.inputs
        sources = [source for source in sources_of(spec, name, self.specs) if source.spec.name not in trail]
        answer = self.sources.get(name, inputs.get(name))  # to our question
        chosen = [source for source in sources if source.spec.name == answer]
        self.wanted.setdefault(name, spec)
        if name in stated:
            arguments[name] = stated[name]
        elif name in inputs and not chosen and name not in self.sources:
            arguments[name] = f"${{{Path('inputs', (name,))}}}"
        elif len(chosen or sources) == 1:
            self._fill_from((chosen or sources)[0], spec, name, arguments, stated, trail)
        elif name in spec.takes.required and not sources and (failed := sources_of(spec, name, self._avoided)):
            raise Unreachable(f"only {failed[0].spec.name} can give {name}")
        elif name in spec.takes.required or sources:
            raise NeedsInput(question_for(spec, name, [source.spec.name for source in sources]))

    def _fill_from(
        self,
        source: Supplier,
        spec: ToolSpec,
        name: str,
        arguments: dict[str, Any],
        stated: Mapping[str, Any],
        trail: tuple[Any, ...],
    ) -> None:
        steps = list(self.steps)
        facts = set(self.facts)
        try:
            arguments[name] = source.reference(self.call(source.spec, {}, trail, stated))
        except (Unreachable, NeedsInput):
            if name in spec.takes.required:
                raise
            self.steps, self.facts = steps, facts  # the default will do

    def _term(self, argument: Any) -> Any:
        template = parse(argument)
        found = list(references(template))
        if not found:
            return template
        path = found[0].paths[0]
        known = {
            "inputs": self.context.inputs,
            **{step.id: self.context.steps[step.id].result for step in self._finished},
        }
        try:
            return path.follow(known[path.root]) if template is found[0] else argument
        except LookupError:
            return argument

    def _equal_step(
        self, spec: ToolSpec, arguments: dict[str, Any], terms: dict[str, Any], apart_from: Collection[str]
    ) -> str | None:
        """Finds an equal call, planned or finished, whose effects still hold."""
        if not all((fact.atom in self.facts) == fact.holds for fact in spec.makes(terms)):
            return None
        planned = [step.id for step in self.steps if step.spec is spec and step.arguments == arguments]
        finished = [step.id for step in self._finished if step.tool == spec.name and step.arguments == arguments]
        return next((id for id in planned + finished if id not in apart_from), None)

    def order_after(self, id: str, earlier: str) -> None:
        ids = [step.id for step in self.steps]
        if id in ids and earlier in ids[: ids.index(id)]:
            self.steps[ids.index(id)].depends_on.append(earlier)

    def documents(self) -> list[dict[str, Any]]:
        """Returns the steps as plan documents, without the dependencies that others already imply."""
        upstream: dict[str, set[str]] = {}
        documents = []
        for step in self.steps:
            referred = _references(step.arguments)
            direct = {*referred, *step.depends_on}
            implied = {id for other in direct for id in upstream.get(other, ())}
            upstream[step.id] = direct | implied
            needed = [id for id in dict.fromkeys(step.depends_on) if id not in implied and id not in referred]
            documents.append({"id": step.id, "tool": step.spec.name, "arguments": step.arguments, "depends_on": needed})
        return documents


def _references(argument: Any) -> set[str]:
    return {path.root for reference in references(parse(argument)) for path in reference.paths}


def _literals(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if not _references(value)}


def _must_precede(first: _Step, second: _Step) -> bool:
    """Whether swapping the two could change a fact that either relies on or gives, or touch one resource at once."""
    gives = set(first.spec.makes(first.terms))
    later_gives = set(second.spec.makes(second.terms))
    undone = {fact.negated() for fact in later_gives}
    if gives & set(second.spec.needs(second.terms)) or undone & (gives | set(first.spec.needs(first.terms))):
        return True
    reads, writes = first.spec.resources(first.terms, "/")
    later_reads, later_writes = second.spec.resources(second.terms, "/")
    return bool(first_overlap(writes, [*later_reads, *later_writes]) or first_overlap(reads, later_writes))
