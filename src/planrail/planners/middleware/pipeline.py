"""Any planner, with the parts that its settings turn on: relevant tools, memory, critique and the drift judge."""

from collections.abc import Awaitable, Callable
from typing import Any

from planrail import values
from planrail.checks.report import Diagnostic
from planrail.core.planner_api import PlannerContext, Refusal, Role, as_document
from planrail.errors import ModelError
from planrail.models.base import Message
from planrail.planners import decisions, memory
from planrail.planners.builtin.saved import fitting
from planrail.planners.deps import PlannerDeps
from planrail.planners.llm import tool_retrieval
from planrail.planners.middleware import drift
from planrail.planners.middleware.critique import critique
from planrail.text import call_text, listed, shorten

NextStep = Callable[[PlannerContext], Awaitable[Any]]
_JUDGE = "drift judge"  # where its notes are kept, beside the planner's


def refuse_false_success(next_step: NextStep) -> NextStep:
    """A model that failed to act may go on to something harmless, and then call the job done."""

    async def checked(context: PlannerContext) -> Any:
        decision = await next_step(context)
        is_completion = decisions.is_completion(decision)
        if is_completion and context.failed_actions and not context.achieve:
            return decisions.give_up(f"{listed(context.failed_actions)} failed, and nothing was done in its place.")
        return decision

    return checked


class Equipped:
    def __init__(self, next_step: NextStep, deps: PlannerDeps) -> None:
        self._next_step, self.deps, self._settings = next_step, deps, deps.settings

    async def next_step(self, context: PlannerContext) -> Any:
        notes = decisions.notes_of(context)
        judged = notes.get(_JUDGE)
        context = self._furnished(context._with(notes=notes["planner"]) if judged else context)
        if judged and (held := judged.get("held")) and context.trigger == "answer":
            held = await self._unless_objected_to(context, held)
            return {**held, "notes": {_JUDGE: {"calls": judged["calls"]}, "planner": held.get("notes", context.notes)}}
        lesson = None
        if self.deps.memories and self.deps.models and context.trigger == "failure":
            lesson = await memory.reflect(self.deps, context)
            context = context._with(advice=(*context.advice, *([f"Lesson: {lesson}"] if lesson else [])))
        decision = await self._decide(context)
        if not isinstance(decision, dict):
            return decision
        if self._settings.critique and decision.get("decision") == "plan" and not fitting(self.deps, context):
            decision = await self._criticised(context, decision)
        decision = self._without_retry(context, decision)
        if self._settings.judge_every:
            decision, judged = await self._judged(context, decision, {"calls": judged["calls"] if judged else 0})
            decision = self._without_retry(context, decision)
        decision = await self._unless_objected_to(context, decision)
        if judged:
            decision = {**decision, "notes": {_JUDGE: judged, "planner": decision.get("notes", context.notes)}}
        return {**decision, "lesson": lesson} if lesson else decision

    async def _unless_objected_to(self, context: PlannerContext, decision: dict[str, Any]) -> dict[str, Any]:
        """LLM-Modulo. These critics are the user's own and sound, so unlike a critique they cannot be overruled."""
        if not (self._settings.critics and decisions.calls_in(decision)):
            return decision
        from planrail.search.reasoning import objections

        calls = [{"arguments": {}, **call} for call in values.copy(decisions.calls_in(decision))]
        if not (broken := await objections(self._settings.critics, calls, context)):
            return decision
        reason = f"It breaks these constraints: {shorten('; '.join(broken), 4000)}"
        return decisions.unreadable(reason, decision.get("notes", context.notes))

    def _without_retry(self, context: PlannerContext, decision: dict[str, Any]) -> dict[str, Any]:
        if self.deps.memories and (tool := memory.irreversible_retry(decision, context)):
            return decisions.give_up(f"{tool} took effect and cannot be undone, so it is not tried again.")
        return decision

    def _furnished(self, context: PlannerContext) -> PlannerContext:
        async def ask(prompt: str, schema: dict[str, Any] | None = None, role: Role = "planning") -> str:
            return await _whole_text(self.deps, context, prompt, schema, role)

        memories, instructions = self.deps.memories, self._settings.instructions.strip()
        relevant = tool_retrieval.relevant_tools(context, self._settings.max_tools)
        recalled = memory.recall(memories, context) if memories else []
        if len(relevant) < len(context.tools):
            context.meter._basis["shown"] = [spec.name for spec in relevant]
        if recalled:
            context.meter._basis["recalled"] = list(recalled)
        return context._with(relevant_tools=relevant, advice=(*filter(None, [instructions]), *recalled), ask=ask)

    async def _decide(self, context: PlannerContext) -> Any:
        return as_document(await self._next_step(context))

    async def _again(
        self, context: PlannerContext, decision: dict[str, Any], findings: list[tuple[str, str]], hint: str
    ) -> dict[str, Any]:
        """The planner hears an objection as it would hear the check's."""
        refusal = Refusal(decision, tuple(Diagnostic(code, message, hint) for code, message in findings))
        notes = decision.get("notes", context.notes)
        second = await self._decide(context._with(trigger="refused", refusals=(refusal,), notes=notes))
        return {"notes": notes, **second} if isinstance(second, dict) else {}

    async def _criticised(self, context: PlannerContext, decision: dict[str, Any]) -> dict[str, Any]:
        """One round. A critic can be wrong, so a planner with no better plan keeps its first."""
        if not (findings := await critique(self.deps, context, decision.get("plan"))):
            return decision
        second = await self._again(context, decision, findings, "")
        is_revised = second.get("decision") == "plan" and second.get("plan") != decision["plan"]
        said = " ".join(message for _, message in findings)
        chosen = second if is_revised else decision
        summary = f"{'revised after' if is_revised else 'kept despite'} critique: {said}"
        return {**chosen, "reason_summary": "; ".join(filter(None, [chosen.get("reason_summary"), summary]))}

    async def _judged(
        self, context: PlannerContext, decision: dict[str, Any], judged: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The planner is told once. If it is still off course, a person decides, and their word stands."""
        calls = drift.ended_calls(context)
        every = self._settings.judge_every or 1
        if not drift.is_due(context, decision, calls - judged["calls"], every):
            return decision, judged
        if not (why := await drift.drift(self.deps, context, decision)):
            return decision, {"calls": calls}
        second = await self._again(context, decision, [("drift", why)], "Go back to the goal.")
        acts = second.get("decision") in ("plan", "patch", "tool_call", "finish")
        if second.get("decision") in ("clarify", "request_human") or (
            acts and not await drift.drift(self.deps, context, second)
        ):
            return {**second, "reason_summary": f"put back on course: {why}"}, {"calls": calls}
        wanted = (
            listed(call_text(c["tool"], c.get("arguments") or {}) for c in decisions.calls_in(decision)) or "finish"
        )
        reason = f"The run may have left its goal: {why} Next: {wanted}. Approve to go on with that, or reject to stop."
        return {"decision": "request_human", "reason": reason}, {"calls": calls, "held": decision}


async def _whole_text(
    deps: PlannerDeps, context: PlannerContext, prompt: str, schema: dict[str, Any] | None, role: Role
) -> str:
    reply = await deps.ask(context, role, [Message("user", prompt)], schema)
    if reply.cut_off:
        raise ModelError("The reply was cut off by the model's length limit or filter.", "Raise max_tokens.")
    return reply.text
