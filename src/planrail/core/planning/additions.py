"""Steps that are added to a plan whose steps have all ended, as by a planner that goes call by call.

They are checked and queued by themselves, so that a decision costs the same however long the run has been. Whatever
else a decision does, and any addition that draws a diagnostic, takes the general path through `revision`.
"""

from planrail.checks.structure import used_steps
from planrail.core.execution import completion, scheduler
from planrail.core.planning.revision import Revision, header_of
from planrail.core.turn import TurnContext
from planrail.plans.document import Plan, Step
from planrail.plans.graph import Graph, named_steps


def as_addition(turn: TurnContext, proposed: Plan, remove: list[str] | None) -> Revision | None:
    """Its graph has only the new steps, and stand-ins for the ended ones that they or the plan's header name."""
    state = turn.state
    if remove or not state.plan.version or turn.queues_dirty or turn.queues.failed or not completion.is_idle(turn):
        return None
    if proposed.assumptions or header_of(proposed) != state.plan.header or turn.config.policy.approve_plans:
        return None
    graph = turn.graph
    if any(step.id in graph.nodes or step.parts for step in proposed.steps):
        return None
    named = [id for id in {*named_steps(proposed), *used_steps(graph)} if id in graph.nodes]
    stand_ins = [_stand_in(graph.nodes[id].step) for id in sorted(named, key=lambda id: graph.nodes[id].rank)]
    part = Graph(proposed.model_copy(update={"steps": [*stand_ins, *proposed.steps]}))
    return Revision(part, proposed.steps, is_addition=True)


def _stand_in(step: Step) -> Step:
    """As much of an ended step as gives the schema of its result."""
    if step.tool is None and step.goal is None:
        return Step(id=step.id, compute="dyn(now)")
    for_each: list[object] | None = None if step.for_each is None and step.repeat is None else []
    return Step(id=step.id, tool=step.tool, goal=step.goal, for_each=for_each)


def take_in(turn: TurnContext, steps: list[Step]) -> None:
    """After the plan with these steps has been accepted."""
    nodes = turn.graph.extend(steps)
    if "planners_steps" in vars(turn):
        turn.planners_steps.update(step.id for step in steps)
    scheduler.add_steps(turn, nodes)
