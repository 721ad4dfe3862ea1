"""What one verified run can teach, as rows in TRL's conversational formats."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from planrail import values
from planrail.core import events as e
from planrail.core.fold import fold
from planrail.core.planner_api import PlannerContext
from planrail.core.planning.context import context_for
from planrail.core.planning.decision_log import (
    RecordedDecision,
    answers_before_calls,
    recorded_decisions,
    sensitive_tools,
)
from planrail.core.state import Call, RunState
from planrail.core.turn import TurnContext
from planrail.journal.records import History
from planrail.planners import decisions
from planrail.planners.builtin import plan
from planrail.planners.llm import plan_generation, prompts, tool_calling, tool_retrieval, truncation
from planrail.planners.memory import is_verified
from planrail.planners.settings import Planning

Row = dict[str, Any]
KINDS = ("plans", "calls", "pairs")
_MAX_TOOLS = Planning.model_fields["max_tools"].default


def is_worth_learning(state: RunState) -> bool:
    """Whether a run is a good example. One that was amended or rolled back did not do what was first asked."""
    return (
        is_verified(state)
        and not (state.undo.rollback or state.planning.goal_replaced_at or state.calls.unknown)
        and bool(state.objective.goal)
    )


def examples(history: History, state: RunState) -> Iterator[tuple[str, Row, bool]]:
    """Yields each example's kind, its row, and whether it holds anything from after a sensitive call."""
    sensitive = sensitive_tools(history.turns)
    first = next((call.id for call in state.calls.all if call.intent.tool in sensitive), len(state.calls.all))
    asked = recorded_decisions(history.turns)
    opening = _as_shown(asked[0]) if asked and not asked[0].context.plan else _opening_context(history.turns[0])
    if state.plan.version == 1 and state.started.plan is not None and _is_flat(state.plan.document()):
        yield (
            "plans",
            {"prompt": _prompt(opening), "completion": _assistant_turn(_plan_text(state.plan.document(), opening))},
            False,
        )
    for *refused, last in _exchanges(asked):
        context = _as_shown(refused[0] if refused else last)
        verdict = last.verdict
        is_final = isinstance(verdict, e.PlanAccepted) and verdict.version == state.plan.version
        if is_final and last.decided.decision["decision"] in ("plan", "patch") and _is_flat(state.plan.document()):
            prompt = _prompt(context)
            right = _assistant_turn(_plan_text(state.plan.document(), context))
            yield "plans", {"prompt": prompt, "completion": right}, last.calls_before > first
            for wrong in filter(None, map(_refused_text, refused)):
                yield (
                    "pairs",
                    {"prompt": prompt, "chosen": right, "rejected": _assistant_turn(wrong)},
                    last.calls_before > first,
                )
    for call, row in _next_calls(state, opening, answers_before_calls(history.turns)):
        yield "calls", row, call.id > first


def _as_shown(recorded: RecordedDecision) -> PlannerContext:
    """Rebuilds the context that the planner saw, less what memory recalled, which could be a held-out task's plan."""
    context = recorded.context
    basis = recorded.decided.basis or {}
    specs = {spec.name: spec for spec in context.tools}
    shown = tuple(specs[name] for name in basis.get("shown", ()) if name in specs)
    return replace(context, relevant_tools=shown, advice=tuple(filter(None, [basis.get("instructions")])))


def _opening_context(turn: e.Turn) -> PlannerContext:
    """Builds what a planner would have been shown, had the run not been given its plan."""
    state = fold([e.Turn(turn.at, turn.events[:2])])
    state.objective.goal = state.objective.goal or state.started.plan.get("goal", "")
    return context_for(TurnContext(state), e.PlannerAsked(1, "start", "plan"))


def _exchanges(asked: list[RecordedDecision]) -> Iterator[list[RecordedDecision]]:
    """Groups the decisions: any refused proposals, and then the one that was not refused."""
    exchange: list[RecordedDecision] = []
    for recorded in asked:
        exchange.append(recorded)
        if not isinstance(recorded.verdict, e.ProposalRefused):
            yield exchange
            exchange = []


def _is_flat(document: Row) -> bool:
    return not document.get("partial") and all("tool" in step for step in document["steps"])


def _prompt(context: PlannerContext) -> list[Row]:
    """Builds the `plan` planner's own prompt, so that a model is trained on just what it will be sent."""
    shown = context.relevant_tools or tool_retrieval.relevant_tools(context, _MAX_TOOLS)
    context = replace(context, refusals=(), relevant_tools=shown)
    return [{"role": m.role, "content": m.text} for m in plan_generation.request_for(context, plan.task_in(context))]


def _assistant_turn(text: str) -> list[Row]:
    return [{"role": "assistant", "content": text}]


def _plan_text(document: Row, context: PlannerContext) -> str:
    """Writes a plan as a model should: without what the planner or the runtime would put back."""
    done = {id for id, step in context.steps.items() if step.state == "succeeded"}
    steps = [step for step in document["steps"] if step["id"] not in done]
    rest = {key: value for key, value in document.items() if key not in ("goal", "steps", "source_lines")}
    if rest.get("output") == plan_generation.last_result(steps):
        rest.pop("output", None)
    return values.dumps({"steps": steps, **rest})


def _refused_text(recorded: RecordedDecision) -> str | None:
    decision = recorded.decided.decision if isinstance(recorded.decided.decision, dict) else {}
    if decision.get("decision") not in ("plan", "unreadable"):
        return None
    reply = decisions.notes_of(replace(recorded.context, notes=decision.get("notes"))).get("reply")
    if isinstance(reply, str):
        return reply
    return values.dumps(decision["plan"]) if "plan" in decision else None


def _next_calls(state: RunState, opening: PlannerContext, answered: list[int]) -> Iterator[tuple[Call, Row]]:
    """Yields a row for each call that passed. Failed calls are part of the prompt, and never the answer."""
    tools = [{"type": "function", "function": vars(tool_calling.function_of(spec))} for spec in opening.tools]
    answers = tuple((answer["question"], answer["answer"]) for answer in state.objective.answers)
    messages: list[Row] = []
    for call in [call for call in state.calls.all if call.intent.undoes is None][: truncation.MAX_SHOWN]:
        intent = call.intent
        function = {"name": intent.tool, "arguments": call.requested_arguments}
        made = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": function}]}
        if call.passed and not call.undone:
            request = {
                "role": "user",
                "content": prompts.request(replace(opening, answers=answers[: answered[call.id]])),
            }
            yield call, {"prompt": [request, *messages], "completion": [made], "tools": tools}
        outcome = call.result if call.status == "returned" else {"error": call.error}
        shown = truncation.shown(call.task.step, outcome, truncation.WIDTH)
        messages += [made, {"role": "tool", "name": intent.tool, "content": shown}]
