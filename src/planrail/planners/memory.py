"""Learning from attempts: a lesson from each verifiable failure, and verified plans as examples or for reuse."""

from collections.abc import Iterator, Sequence
from typing import Any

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
    """Lines for a prompt, from the runs whose goals are most like this one."""
    wanted = set(tool_retrieval.words(context.goal))
    known = [
        m for m in _usable(memories, context) if 3 * len(wanted & set(tool_retrieval.words(m.goal))) >= len(wanted) > 0
    ]
    scores = tool_retrieval.scores(context.goal, [memory.goal for memory in known])
    best = [known[index] for index in sorted(range(len(known)), key=lambda index: -scores[index])]
    lessons = list(dict.fromkeys(f"Lesson: {memory.content}" for memory in best if memory.kind == "lesson"))
    examples = [
        f"This worked for {brief(memory.goal, 200)}: {steps}"
        for memory in best
        if memory.kind == "plan" and len(steps := values.dumps(memory.content["steps"])) <= _LONGEST_EXAMPLE
    ]
    return [*lessons[: _SHOWN["lesson"]], *examples[: _SHOWN["plan"]]]


def reusable_plans(memories: Memories | None, context: PlannerContext) -> Iterator[SavedPlan]:
    """Only for the very same goal, and only if the model chose no value: "tomorrow" is another date by now."""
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
    """A tool that the decision calls anew, although a call of it took effect, failed, and cannot be undone."""
    lasting = {spec.name for spec in context.tools if not (spec.idempotent or spec.can_undo)}
    spoilt = {step.tool for step in context.steps.values() if step.state == "failed" and step.took_effect} & lasting
    planned = {step.id: (step.tool, step.arguments) for step in decisions.own_steps(context)}
    for call in decisions.calls_in(decision):
        id = str(call.get("id"))
        is_as_planned = planned.get(id) == (call["tool"], call.get("arguments", {})) and id not in context.failed_steps
        if call["tool"] in spoilt and not is_as_planned:
            return str(call["tool"])
    return None


def memories_of(state: RunState, turns: Sequence[e.Turn]) -> list[Memory]:
    """What an ended run has to teach. Nothing that untrusted or sensitive data went into, or labels would be lost."""
    found, made = [], (state.updated, state.tenant)
    for step, tool, text in _lessons(state, turns):
        id = values.digest([state.tenant, state.objective.goal, step, tool, text])[:12]
        found.append(Memory(id, "lesson", state.objective.goal, text, [tool] if tool else [], state.id, step, *made))
    if is_verified(state) and state.started.plan is None and not any(step.taint for step in state.plan.steps.values()):
        plan = _as_example(state)
        tools = list(dict.fromkeys(step["tool"] for step in plan["steps"]))
        id = values.digest([state.tenant, state.objective.goal, "plan"])[:12]
        found.append(Memory(id, "plan", state.objective.goal, plan, tools, state.id, None, *made))
    return found


def _lessons(state: RunState, turns: Sequence[e.Turn]) -> list[tuple[str | None, str | None, str]]:
    """The evidence is the runtime's own: a call that failed, or a goal that did not hold. A model may add advice."""
    labelled = {tool["name"] for tool in state.setup["tools"] if tool.get("untrusted") or tool.get("sensitive")}
    lessons: list[tuple[str | None, str | None, str]] = []
    latest: dict[str, e.CallStarted] = {}
    unadvised, has_read_labels = False, False
    for event in (event for turn in turns for event in turn.events):
        if isinstance(event, e.CallStarted):
            latest[event.task] = event
        elif isinstance(event, e.PlannerAsked):
            has_read_labels = bool(event.labels)
        elif isinstance(event, e.TaskEnded) and event.state == "failed" and (call := latest.pop(event.task, None)):
            unadvised = not (event.labels or call.labels or call.tool in labelled)
            unadvised &= event.failure not in _NOT_THE_PLANNERS_FAULT
            if unadvised:
                said = f"{call.tool}({brief(call.arguments, 200)[1:-1]}) failed: {prompts.summary(event.error, 200)}"
                lessons.append((event.task, call.tool, said.rstrip(".") + "."))
        elif isinstance(event, e.Decided) and isinstance(event.decision, dict):
            if unadvised and not has_read_labels and isinstance(advice := event.decision.get("lesson"), str):
                step, tool, text = lessons.pop()
                lessons.append((step, tool, f"{text} A model's advice: {prompts.summary(advice, 300)}"))
            unadvised = False
    return lessons


def is_verified(state: RunState) -> bool:
    """It succeeded, and something other than its planner vouches for it: goal facts, criteria or an approver."""
    if not (state.ended and state.ended.state == "succeeded" and state.calls.all):
        return False
    checked = {tool["name"] for tool in state.setup["tools"] if tool.get("success_criteria")}
    by_step = any(call.intent.approval or call.intent.tool in checked for call in state.calls.all)
    was_altered = state.objective.constraints or any(task.edits for task in state.plan.tasks.values())
    has_facts = state.objective.achieve or (state.started.plan is not None and state.plan.header.get("achieve"))
    return not was_altered and bool(by_step or has_facts or state.plan.header.get("success_criteria"))


def _as_example(state: RunState) -> dict[str, Any]:
    """`partial` marks one that was put together as it ran, and so is an example but no plan to run again."""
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
