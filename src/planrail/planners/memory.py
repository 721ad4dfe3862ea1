"""Learning from attempts: a lesson from each verifiable failure, and verified plans as examples or for reuse."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from planrail import values
from planrail.checks.risk import is_stated
from planrail.core import events as e
from planrail.core.planner_api import PlannerContext
from planrail.core.state import RunState
from planrail.journal.memories import Memories, Memory
from planrail.models.base import Message
from planrail.models.replies import UnreadableReply, extract
from planrail.planners import decisions
from planrail.planners.deps import PlannerDeps
from planrail.planners.llm import prompts, tool_retrieval
from planrail.planners.saved_plans import SavedPlan
from planrail.plans.document import Plan
from planrail.plans.references import parse
from planrail.text import brief

_SEARCHED = 2000  # the newest
_SHOWN = {"lesson": 3, "plan": 2}
_LONGEST_EXAMPLE = 2000
_NOT_THE_PLANNERS_FAULT = ("denied", "rejected", "budget", "once")
_INSTRUCTIONS = """\
An attempt at the user's goal has failed. Say in one sentence what to do differently next time, so that it helps with \
similar goals too. Reply with JSON: {"lesson": "..."}"""
_SCHEMA = {"type": "object", "properties": {"lesson": {"type": "string"}}, "required": ["lesson"]}


def _usable(memories: Memories | None, context: PlannerContext) -> list[Memory]:
    names = {spec.name for spec in context.tools}
    known = memories.newest(_SEARCHED, context.tenant) if memories else ()
    return [m for m in known if names.issuperset(m.tools) and m.created < context.meter._as_of]


def recall(memories: Memories, context: PlannerContext) -> list[str]:
    """Returns lines for a prompt, from the runs whose goals are most like this one."""
    wanted = set(tool_retrieval.words(context.goal))
    known = [
        m for m in _usable(memories, context) if 3 * len(wanted & set(tool_retrieval.words(m.goal))) >= len(wanted) > 0
    ]
    scores = tool_retrieval.scores(context.goal, [memory.goal for memory in known])
    best = [known[index] for index in sorted(range(len(known)), key=lambda index: -scores[index])]
    lessons = list(dict.fromkeys(f"Lesson: {memory.content}" for memory in best if memory.kind == "lesson"))
    plans = [(memory.goal, values.dumps(memory.content["steps"])) for memory in best if memory.kind == "plan"]
    examples = [
        f"This worked for {brief(goal, 200)}: {steps}" for goal, steps in plans if len(steps) <= _LONGEST_EXAMPLE
    ]
    return [*lessons[: _SHOWN["lesson"]], *examples[: _SHOWN["plan"]]]


def reusable_plans(memories: Memories | None, context: PlannerContext) -> Iterator[SavedPlan]:
    """Yields the verified plans for this exact goal in which the model chose no value: "tomorrow" goes stale."""
    for memory in _usable(memories, context):
        if memory.kind == "plan" and memory.goal == context.goal and not memory.content.get("partial"):
            written = parse([[step.get("arguments"), step.get("for_each")] for step in memory.content["steps"]])
            if is_stated(written, context.goal) and "{" not in memory.goal:
                yield SavedPlan(f"of run {memory.run}", Plan.model_validate({**memory.content, "goal": memory.goal}))


async def reflect(deps: PlannerDeps, context: PlannerContext) -> str | None:
    messages = [Message("system", _INSTRUCTIONS), Message("user", prompts.situation(context))]
    reply = await deps.ask(context, "judging", messages, _SCHEMA)
    try:
        answer = extract(reply, lambda value: isinstance(value, dict) and isinstance(value.get("lesson"), str))
    except UnreadableReply:
        return None
    return prompts.summary(answer["lesson"], 300) or None


def irreversible_retry(decision: dict[str, Any], context: PlannerContext) -> str | None:
    """Names a tool that the decision calls again, though a call of it took effect, failed and cannot be undone."""
    irreversible = {spec.name for spec in context.tools if not (spec.idempotent or spec.can_undo)}
    failed_after_acting = {
        step.tool for step in context.steps.values() if step.state == "failed" and step.took_effect
    } & irreversible
    planned = {step.id: (step.tool, step.arguments) for step in decisions.own_steps(context)}
    for call in decisions.calls_in(decision):
        id = str(call.get("id"))
        is_as_planned = planned.get(id) == (call["tool"], call.get("arguments", {})) and id not in context.failed_steps
        if call["tool"] in failed_after_acting and not is_as_planned:
            return str(call["tool"])
    return None


def memories_of(state: RunState, turns: Sequence[e.Turn]) -> list[Memory]:
    """Extracts an ended run's lessons and plan. Tainted data is left out, since its labels would be lost."""

    def memory(
        kind: Literal["lesson", "plan"], key: list[Any], content: Any, tools: list[str], step: str | None
    ) -> Memory:
        return Memory(
            id=values.digest([state.tenant, state.objective.goal, *key])[:12],
            kind=kind,
            goal=state.objective.goal,
            content=content,
            tools=tools,
            run=state.id,
            step=step,
            created=state.updated,
            tenant=state.tenant,
        )

    found = []
    for step, tool, text in _lessons(state, turns):
        found.append(memory("lesson", [step, tool, text], text, [tool] if tool else [], step))
    if is_verified(state) and state.started.plan is None and not any(step.taint for step in state.plan.steps.values()):
        plan = _as_example(state)
        tools = list(dict.fromkeys(step["tool"] for step in plan["steps"]))
        found.append(memory("plan", ["plan"], plan, tools, None))
    return found


def _lessons(state: RunState, turns: Sequence[e.Turn]) -> list[tuple[str | None, str | None, str]]:
    """Lists the step, tool and text of a lesson for each failed call. A model may have added advice."""
    labelled = {tool["name"] for tool in state.setup["tools"] if tool.get("untrusted") or tool.get("sensitive")}
    lessons: list[tuple[str | None, str | None, str]] = []
    latest: dict[str, e.CallStarted] = {}
    awaits_advice = False
    has_read_labels = False
    for event in (event for turn in turns for event in turn.events):
        if isinstance(event, e.CallStarted):
            latest[event.task] = event
        elif isinstance(event, e.PlannerAsked):
            has_read_labels = bool(event.labels)
        elif isinstance(event, e.TaskEnded) and event.state == "failed" and (call := latest.pop(event.task, None)):
            awaits_advice = not (event.labels or call.labels or call.tool in labelled)
            awaits_advice &= event.failure not in _NOT_THE_PLANNERS_FAULT
            if awaits_advice:
                text = f"{call.tool}({brief(call.arguments, 200)[1:-1]}) failed: {prompts.summary(event.error, 200)}"
                lessons.append((event.task, call.tool, text.rstrip(".") + "."))
        elif isinstance(event, e.Decided) and isinstance(event.decision, dict):
            if awaits_advice and not has_read_labels and isinstance(advice := event.decision.get("lesson"), str):
                step, tool, text = lessons.pop()
                lessons.append((step, tool, f"{text} A model's advice: {prompts.summary(advice, 300)}"))
            awaits_advice = False
    return lessons


def is_verified(state: RunState) -> bool:
    """Whether the run succeeded with more than its planner's word: goal facts, criteria or an approver."""
    if not (state.ended and state.ended.state == "succeeded" and state.calls.all):
        return False
    checked = {tool["name"] for tool in state.setup["tools"] if tool.get("success_criteria")}
    by_step = any(call.intent.approval or call.intent.tool in checked for call in state.calls.all)
    was_altered = state.objective.constraints or any(task.edits for task in state.plan.tasks.values())
    has_facts = state.objective.achieve or (state.started.plan is not None and state.plan.header.get("achieve"))
    return not was_altered and bool(by_step or has_facts or state.plan.header.get("success_criteria"))


def _as_example(state: RunState) -> dict[str, Any]:
    """Returns the run's plan. One that was assembled as it ran is `partial`: an example, and not for reuse."""
    steps = [
        step for id, step in state.plan.definitions.items() if "tool" in step and state.plan.steps[id].state != "failed"
    ]
    is_whole = state.plan.version == 1 and len(steps) == len(state.plan.definitions) and not state.objective.answers
    inputs: dict[str, Any] = {name: {} for name in state.objective.inputs}
    plan = {
        **state.plan.header,
        "inputs": inputs,
        "achieve": list(dict.fromkeys([*state.plan.header.get("achieve", ()), *state.objective.achieve])),
    }
    return {**plan, "steps": steps} if is_whole else {"steps": steps, "partial": True}
