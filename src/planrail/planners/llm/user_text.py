"""The text against which a model's values are checked: what the user said, and what steps returned."""

from planrail import values
from planrail.core.planner_api import PlannerContext


def prose(context: PlannerContext) -> str:
    """Returns all that the user has said in words: the goal, constraints and answers."""
    answers = values.dumps([answer for _, answer in context.answers])
    return " ".join([context.goal, context.run_goal, *context.constraints, answers])


def with_inputs(context: PlannerContext) -> str:
    """Returns the user's words and the run's inputs."""
    return f"{prose(context)} {values.dumps(dict(context.inputs))}"


def with_results(context: PlannerContext) -> str:
    """Returns the user's words, the run's inputs and every step's result."""
    return " ".join([with_inputs(context), *(values.dumps(step.result) for step in context.steps.values())])
