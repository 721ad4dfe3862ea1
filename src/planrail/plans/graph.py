"""A plan compiled for the check and the scheduler: templates parsed, and every dependency made explicit."""

import heapq
import re
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from planrail.documents.files import Place
from planrail.documents.shapes import Fault
from planrail.errors import InputError
from planrail.plans import conditions, references
from planrail.plans.conditions import Condition, ConditionError
from planrail.plans.definitions import ASK
from planrail.plans.document import Assumption, Plan, SourceLine, Step
from planrail.plans.facts import Fact, parse_fact
from planrail.plans.references import Path, Reference, Text
from planrail.text import shorten

THE_ERROR = "<its error>"  # in a path, in the place of a field of the result

NodeKind = Literal[
    "call",  # of a tool, or of the model
    "compute",
    "wait",
    "body",  # steps of its own, or a sub-plan
    "open",  # a goal, which a planner has yet to expand, or to finish expanding
    "expanded",  # a goal whose parts are all in the plan
]


def _kind_of(step: Step) -> NodeKind:
    if step.tool is not None or step.ask is not None:
        return "call"
    if step.goal is not None:
        return "open" if step.parts is None or step.partial else "expanded"
    return "compute" if step.compute is not None else "wait" if step.wait else "body"


@dataclass(slots=True, eq=False)
class Node:
    step: Step
    id: str
    kind: NodeKind  # what it does: once, or for each item or round
    index: int  # in the document
    owner: "Node | None" = None  # the step whose body it is in
    tool: str | None = None
    arguments: Any = None  # of the call or the sub-plan, or the name of the event
    for_each: Any = None
    start: Any = None  # these two are of `repeat`
    next: Condition | None = None
    expression: Condition | None = None  # to compute
    body: "Graph | None" = None
    output: Any = None
    when: Condition | None = None
    criteria: Sequence[Condition] = ()
    promises: Sequence[Fact] = ()
    assumptions: Sequence[tuple[Assumption, Condition | None]] = ()
    # These name the steps beside it. What a body needs of the steps outside it, its owner needs.
    needs: dict[str, None] = field(default_factory=dict)  # ordered set: these must have succeeded
    follows: dict[str, None] = field(default_factory=dict)  # these must have ended; includes `needs`
    followers: list["Node"] = field(default_factory=list)
    sources: Sequence[str] = ()  # the steps whose results it refers to
    data: Sequence[Path] = ()  # all that its arguments or its result are made of
    item_data: Sequence[Path] = ()  # all that its items are made of
    rank: int = -1  # position in the graph's order, and bit in its masks
    broken: bool = False  # a template did not parse, so its arguments cannot be checked

    @property
    def loops(self) -> bool:
        return self.step.for_each is not None or self.step.repeat is not None

    @property
    def is_sequential(self) -> bool:
        return self.step.max_parallel == 1 or self.step.repeat is not None

    @property
    def stopped_by(self) -> dict[str, None]:
        """The steps whose failure keeps it from running."""
        return self.follows if self.step.follows else self.needs

    @property
    def path(self) -> str:
        """Its id, after those of the steps that it is inside."""
        return self.id if self.owner is None else f"{self.owner.path}/{self.id}"

    @property
    def root(self) -> "Node":
        return self if self.owner is None else self.owner.root

    @property
    def place(self) -> Place:
        return (*_place_inside(self.owner), "steps", self.index)

    def conditions(self) -> list[Condition]:
        if not (self.when or self.criteria or self.assumptions):
            return []
        return [c for c in (self.when, *self.criteria, *(holds for _, holds in self.assumptions)) if c]


def _place_inside(owner: Node | None) -> Place:
    if owner is None:
        return ()
    return owner.place if owner.step.plan is None else (*owner.place, "plan")


class Graph:
    """Never raises: what cannot be compiled is listed in `faults`, and edges to unknown steps are left out."""

    def __init__(self, plan: Plan, owner: Node | None = None, outer: "Graph | None" = None) -> None:
        """A body is a graph too. It shares `faults` and `inner` with the graph that its `owner` is in."""
        self.plan, self.owner = plan, owner
        self.place = place = _place_inside(owner)
        self.faults: list[Fault] = outer.faults if outer else []
        self.inner: dict[str, Node] = outer.inner if outer else {}  # the steps of all bodies, by path
        self.outer_steps: dict[str, bool] = {}  # that it names and lacks, and whether each must have succeeded
        self.outer_sources: list[str] = []
        self.nodes: dict[str, Node] = {}
        self.shadowed: list[Node] = []  # each repeats an earlier step's id, so it is checked and no more
        for index, step in enumerate(plan.steps):
            node = self._compile(step, index)
            if self.nodes.setdefault(step.id, node) is not node:
                self.shadowed.append(node)
        self.output = self._template(plan.output, (*place, "output"))
        self.goals = self._facts(plan.achieve, (*place, "achieve"))
        self.criteria = self._conditions(plan.success_criteria, conditions.WHEN, (*place, "success_criteria"))
        for index, assumption in enumerate(plan.assumptions):
            holds = self._condition(assumption.holds, conditions.CRITERIA, (*place, "assumptions", index, "holds"))
            if verifier := self.nodes.get(assumption.verified_by):
                verifier.assumptions = [*verifier.assumptions, (assumption, holds)]
        for node in self.nodes.values():
            self._link(node)
        self._link_assumptions()
        if owner:
            self.inner |= {node.path: node for node in self.nodes.values()}
            for path in (path for path in paths_in(self.output) if path.root not in self.nodes):
                self.outer_steps.setdefault(path.root, False)
                self.outer_sources.append(path.root)
        self.order: list[Node] = []
        self._ancestors: list[int] = []
        self._sort(self.nodes.values())

    def extend(self, steps: list[Step]) -> list[Node]:
        """Adds steps that have passed the check, and that no earlier step names. Returns their nodes, in order."""
        first, last_steps = len(self.order), self.last_steps
        nodes = [self._compile(step, index) for index, step in enumerate(steps, len(self.plan.steps))]
        self.plan.steps.extend(steps)
        self.nodes |= {node.id: node for node in nodes}
        for node in nodes:
            self._link(node)
        self._sort(nodes)
        for node in self.order[first:]:
            last_steps[node.id] = None
            for id in node.follows:
                last_steps.pop(id, None)
        return self.order[first:]

    def at(self, path: str) -> Node:
        return self.nodes.get(path) or self.inner[path]

    def source_line(self, path: str) -> SourceLine | None:
        """Of the step at this path, if it was compiled. A sub-plan has its own."""
        owner = self.inner[path].owner if path in self.inner else None
        while owner and owner.step.plan is None:
            owner = owner.owner
        if owner and owner.body:
            return owner.body.plan.source_lines.get(path.removeprefix(f"{owner.path}/"))
        return self.plan.source_lines.get(path)

    def condition_of(self, path: str, step: Step) -> str | None:
        """Its `when`. A compiled one only names the step that makes the test, so that step's expression is given."""
        named = re.fullmatch(rf"{conditions.PYTHON} (not )?steps\.(\w+)", step.when or "")
        place = "/".join([*path.split("/")[:-1], named[2]]) if named else ""
        test = self.nodes.get(place) or self.inner.get(place)
        if not (named and test and test.expression and test.expression.is_python and not test.loops):
            return step.when
        if re.fullmatch(r"py: item\._index < len\(steps\.\w+\)", test.expression.text) and not named[1]:
            return "its list is not empty"
        from planrail.plans.python.writing import for_people

        return for_people(test.expression.text, is_denied=bool(named[1]))

    def holding(self, node: Node) -> "Graph":
        """This graph, or the body that the step is in."""
        return node.owner.body if node.owner and node.owner.body else self

    def with_bodies(self) -> Iterator["Graph"]:
        yield self
        for node in self.nodes.values() if self.inner else ():
            if node.body:
                yield from node.body.with_bodies()

    @cached_property
    def cleanup(self) -> set[str]:
        """In a body, the steps that are meant to run whatever became of the others."""
        return self.downstream(
            node.id for node in self.nodes.values() if node.step.after or (node.when and node.when.uses("states"))
        )

    @cached_property
    def last_steps(self) -> OrderedDict[str, None]:
        """The ids of the steps that none follows, in order."""
        return OrderedDict.fromkeys(node.id for node in self.order if not node.followers)

    def _compile(self, step: Step, index: int) -> Node:
        node, place = Node(step, step.id, _kind_of(step), index, self.owner, step.tool), (*self.place, "steps", index)
        faults_before = len(self.faults)
        node.arguments = {k: self._template(v, (*place, "arguments", k)) for k, v in step.arguments.items()}
        if step.for_each is not None or step.output is not None:
            node.for_each = self._template(step.for_each, (*place, "for_each"))
            node.output = self._template(step.output, (*place, "output")) if step.goal is not None else None
        if step.repeat:
            node.start = self._template(step.repeat.start, (*place, "repeat", "start"))
            node.next = self._condition(step.repeat.next, conditions.NEXT, (*place, "repeat", "next"), is_test=False)
        if step.tool is None:
            self._compile_other_kind(node, place)
        node.broken = len(self.faults) > faults_before
        if isinstance(step.plan, Plan):
            node.body = Graph(step.plan, node, self)
        elif step.steps is not None:
            node.body = Graph(Plan.model_construct(steps=step.steps, output=step.output), node, self)
        if step.when is not None or step.success_criteria or step.achieve:
            node.when = self._condition(step.when, conditions.WHEN, (*place, "when"))
            node.criteria = self._conditions(step.success_criteria, conditions.CRITERIA, (*place, "success_criteria"))
            node.promises = self._facts(step.achieve, (*place, "achieve"))
        return node

    def _compile_other_kind(self, node: Node, place: Place) -> None:
        step = node.step
        if step.ask is not None:
            node.tool = ASK
            node.arguments = {
                "prompt": self._text(step.ask, (*place, "ask")),
                "returns": step.returns or {"type": "string"},
            }
        elif wait := step.wait:
            name = "seconds" if wait.event is None else "timeout"
            node.arguments = {name: self._template(wait.seconds or wait.timeout, (*place, "wait", name))}
            if wait.event is not None:
                node.arguments["event"] = self._text(wait.event, (*place, "wait", "event"))
        node.expression = self._condition(step.compute, conditions.WHEN, (*place, "compute"), is_test=False)

    def _text(self, text: str, place: Place) -> Any:
        """Even a reference that stands alone gives text."""
        template = self._template(text, place)
        return Text((template,)) if type(template) is Reference else template

    def _template(self, value: Any, place: Place) -> Any:
        try:
            return references.parse(value)
        except references.BadReference as error:
            hint = "A reference is a path such as ${step.field[0]}, never an expression. Write $${ for a literal ${."
            self.faults.append(Fault("bad_expression", place, f"{error}.", hint))
            return None

    def _condition(
        self, text: str | None, variables: tuple[str, ...], place: Place, *, is_test: bool = True
    ) -> Condition | None:
        if text is None:
            return None
        try:
            condition = (conditions.compile_condition if is_test else conditions.compile_expression)(text, variables)
            if condition.names("steps") is None or condition.names("states") is None:
                raise ConditionError("it does not say which step it reads")
        except ConditionError as error:
            hint = f'Write CEL over {", ".join(variables)}, with no ${{ }}: steps.build.size > 0, or steps["my-id"].ok.'
            hint = "Compile the plan again from its source." if text.startswith(conditions.PYTHON) else hint
            self.faults.append(Fault("bad_expression", place, f"`{shorten(text)}` cannot be used: {error}.", hint))
            return None
        return condition

    def _conditions(self, texts: list[str], variables: tuple[str, ...], place: Place) -> list[Condition]:
        return [c for index, text in enumerate(texts) if (c := self._condition(text, variables, (*place, index)))]

    def _facts(self, texts: list[str], place: Place) -> list[Fact]:
        facts = []
        for index, text in enumerate(texts):
            try:
                facts.append(parse_fact(text).with_terms(lambda term: self._template(term, place)))
            except InputError as error:
                self.faults.append(Fault("bad_expression", (*place, index), error.message, error.hint))
        return facts

    def _link(self, node: Node) -> None:
        step = node.step
        if step.depends_on or step.after or step.follows or step.parts:
            self._add(node, step.depends_on, needed=True)
            self._add(node, [*step.after, *step.follows, *(step.parts or ())], needed=False)
        is_open = step.goal is not None
        given = [node.output, *_terms(node.promises)] if is_open else list(node.arguments.values())
        listing = [node.for_each, node.start] if node.loops else []
        for reference in references.references([*given, *listing]):
            is_needed = not is_open and type(reference) is Reference and len(reference.paths) == 1
            self._add(node, [path.root for path in reference.paths], needed=is_needed)
        node.data = paths_in([*given, node.expression] if node.expression else given) or ()
        node.item_data = paths_in([*listing, node.next]) if listing else ()
        sources = [path.root for path in (*node.data, *node.item_data)]
        for condition in filter(None, (*node.conditions(), node.expression, node.next)):
            self._add(node, condition.names("steps") or (), needed=not condition.is_python)
            self._add(node, [*(condition.names("states") or ()), *(condition.names("errors") or ())], needed=False)
        if node.body and step.plan is None:
            for id, needed in node.body.outer_steps.items():
                self._add(node, [id], needed=needed)
            sources += node.body.outer_sources
        node.sources = [id for id in sources if id in self.nodes] or ()
        if self.owner:
            self.outer_sources += [id for id in sources if id not in self.nodes]

    def _add(self, node: Node, ids: Iterable[str], *, needed: bool) -> None:
        for id in ids:
            if id in self.nodes:
                if id not in node.follows:
                    node.follows[id] = None
                    self.nodes[id].followers.append(node)
                if needed:
                    node.needs[id] = None
            elif id not in ("inputs", "item"):
                self.outer_steps[id] = needed or self.outer_steps.get(id, False)

    def _link_assumptions(self) -> None:
        verifiers = [node for node in self.nodes.values() if node.assumptions]
        upstream = _reach(verifiers, lambda node: map(self.nodes.__getitem__, node.follows))
        for verifier in verifiers:
            for assumption, _ in verifier.assumptions:
                waiting = assumption.needed_by
                if waiting is None:  # clean-ups and notices must still run if the assumption is false
                    waiting = [id for id, node in self.nodes.items() if id not in upstream and not node.step.after]
                for id in waiting:
                    if id in self.nodes:
                        self._add(self.nodes[id], [verifier.id], needed=True)

    def _sort(self, nodes: Collection[Node]) -> None:
        """Adds them to the order: dependencies first, then as written. Any on or behind a cycle is left out."""
        waiting = {node.id: len(node.follows) for node in nodes}
        if self.order:
            waiting = {node.id: sum(id in waiting for id in node.follows) for node in nodes}
        ready = [(node.index, node.id) for node in nodes if not waiting[node.id]]
        while ready:
            node = self.nodes[heapq.heappop(ready)[1]]
            node.rank = len(self.order)
            self.order.append(node)
            for follower in node.followers:
                waiting[follower.id] -= 1
                if not waiting[follower.id]:
                    heapq.heappush(ready, (follower.index, follower.id))

    def cycles(self) -> Iterator[list[str]]:
        """Cycles that share no step, each listed so that a step waits for the next."""
        seen: set[str] = set()
        for start in self.nodes.values() if len(self.order) < len(self.nodes) else ():
            trail: dict[str, int] = {}
            node = start
            while node.rank < 0 and node.id not in seen:
                seen.add(node.id)
                trail[node.id] = len(trail)
                node = next(self.nodes[id] for id in node.follows if self.nodes[id].rank < 0)
            if node.id in trail:
                yield list(trail)[trail[node.id] :]

    @property
    def ancestors(self) -> list[int]:
        """By rank: a bit mask of the steps that end before this one starts, in every order."""
        masks = self._ancestors
        for node in self.order[len(masks) :]:
            mask = 0
            for id in node.follows:
                rank = self.nodes[id].rank
                mask |= masks[rank] | 1 << rank
            masks.append(mask)
        return masks

    def precedes(self, first: Node, second: Node) -> bool:
        return first.id in second.follows or bool(self.ancestors[second.rank] >> first.rank & 1)

    def downstream(self, ids: Iterable[str]) -> set[str]:
        """These steps and all their descendants."""
        return _reach([self.nodes[id] for id in ids], lambda node: node.followers)

    def computes_behind(self, node: Node) -> list[Node]:
        """The `compute` steps whose values reach this one with no other kind of step between."""
        found, seen = [node], {node.id}
        for each in found:
            for id in each.sources:
                if id not in seen and self.nodes[id].kind == "compute":
                    seen.add(id)
                    found.append(self.nodes[id])
        return found[1:]

    def critical_path(self, weight: Callable[[Node], float]) -> list[str]:
        ahead = remaining_work(self.order, weight)
        path: list[str] = []
        choices = self.order
        while choices:
            node = max(choices, key=lambda node: ahead[node.id])
            path.append(node.id)
            choices = [follower for follower in node.followers if follower.id in ahead]
        return path

    def groups(self) -> list[list[str]]:
        """Steps by their depth. Those in one group never wait for each other."""
        depth: dict[str, int] = {}
        groups: list[list[str]] = []
        for node in self.order:
            depth[node.id] = level = max(map(depth.__getitem__, node.follows)) + 1 if node.follows else 0
            if level == len(groups):
                groups.append([])
            groups[level].append(node.id)
        return groups


def named_steps(plan: Plan) -> set[str]:
    """Every id that the plan's steps name, as a dependency, in a reference or in a condition."""
    graph = Graph(plan)
    return {*graph.outer_steps, *(id for node in graph.nodes.values() for id in node.follows)}


def paths_in(template: Any) -> list[Path]:
    """What a template reads. A list of templates may hold expressions too, whose `steps.a` is given as `a`."""
    found = [path for reference in references.references(template) for path in reference.paths]
    for part in template if type(template) is list else ():
        for path in part.reads if isinstance(part, Condition) else ():
            if path.root == "errors":
                found.append(Path(str(path.segments[0]), (THE_ERROR,)))
            elif path.root == "steps":
                found.append(Path(str(path.segments[0]), path.segments[1:]))
            elif path.root in ("inputs", "item"):
                found.append(path)
    return found


def remaining_work(order: Sequence[Node], weight: Callable[[Node], float]) -> dict[str, float]:
    """For each step, the weight of the heaviest chain that starts with it."""
    ahead: dict[str, float] = {}
    for node in reversed(order):
        heaviest = 0.0
        for later in node.followers:
            if (chain := ahead.get(later.id, 0)) > heaviest:
                heaviest = chain
        ahead[node.id] = weight(node) + heaviest
    return ahead


def _terms(facts: Iterable[Fact]) -> list[Any]:
    return [term for fact in facts for term in fact.atom[1:]]


def _reach(starts: list[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[str]:
    found = {node.id for node in starts}
    stack = list(starts)
    while stack:
        for neighbour in neighbours(stack.pop()):
            if neighbour.id not in found:
                found.add(neighbour.id)
                stack.append(neighbour)
    return found
