"""Everything that a plan is checked against."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from planrail.checks.report import Diagnostic
from planrail.plans.facts import Atom, Fact
from planrail.plans.graph import Node
from planrail.policy.budget import Budget
from planrail.policy.labels import Label
from planrail.policy.rules import Policy
from planrail.tools.context import Principal
from planrail.tools.spec import ToolSpec


@dataclass
class Situation:
    specs: Mapping[str, ToolSpec]
    folder: str
    principal: Principal
    policy: Policy
    budget: Budget
    inputs: Mapping[str, Any]
    facts: Collection[Atom]
    goals: list[Fact]
    goal_text: str = ""
    about_to_run: bool = False  # if not, a declared input may still be missing
    has_planner: bool = True
    has_model: bool = True
    probed: Collection[str] = ()  # predicates that a probe answers for
    resolving: Collection[str] = ()  # tools whose own types will add to their arguments
    bound: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # by tool: what its partial binds and rules read
    callers_inputs: Mapping[str, Any] | None = None  # for a planner's plan: the inputs as the caller gave them
    # The run so far, for a revision:
    begun: Mapping[str, str] = field(default_factory=dict)  # the state of each step that is no longer pending
    results: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, list[Label]] = field(default_factory=dict)
    spent: Mapping[str, float] = field(default_factory=dict)  # by the name of the limit


class Level(NamedTuple):
    """A step, in one run of the body that it is in."""

    scope: str  # differs for each such run
    node: Node
    item: int | str | None  # its index. "*" is any of a list that is not yet known


Position = Sequence[Level]  # outermost first


def scope_of(position: Position) -> str:
    return "".join(f"{level.node.id}[{level.item}]/" for level in position)


@dataclass(slots=True)
class ExpectedCall:
    """A call that the plan will make, with an Unknown for each value that the run has yet to produce."""

    node: Node
    spec: ToolSpec
    arguments: dict[str, Any]
    stands_for_many: bool = False  # one of a list whose items are not yet known
    inside: Position = ()  # the steps whose bodies it is in
    index: int | str | None = None
    at_least: int = 1  # calls that it stands for: none, if its list may be empty

    @property
    def position(self) -> Position:
        return (*self.inside, Level(scope_of(self.inside), self.node, self.index))


def at(
    node: Node, code: str, message: str, hint: str, *place: str | int, severity: Literal["error", "warning"] = "error"
) -> Diagnostic:
    """Makes a diagnostic about a step, at `place` within it."""
    return Diagnostic(code, message, hint, step=node.path, severity=severity, path=(*node.place, *place))
