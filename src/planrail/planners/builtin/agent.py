"""The `agent` planner: a model that talks, calls tools and submits plans, with a native history that only grows."""

from collections.abc import Callable
from typing import Any

from planrail import values
from planrail.checks.plan import parse_facts
from planrail.core.planner_api import PlannerContext
from planrail.errors import InputError, ModelError
from planrail.models import history
from planrail.models.base import ChatRequest, estimate_tokens
from planrail.models.replies import UnreadableReply
from planrail.planners import decisions
from planrail.planners.agent import compaction, proposals
from planrail.planners.agent.asking import ask_model
from planrail.planners.agent.instructions import system_prompt
from planrail.planners.agent.news import News
from planrail.planners.agent.toolbox import Toolbox
from planrail.planners.agent.transcript import Transcript
from planrail.planners.builtin.plan import PlanPlanner
from planrail.planners.deps import PlannerDeps
from planrail.planners.llm import truncation

Decision = dict[str, Any]


class AgentPlanner:
    """Each decision holds at most one reply of the model's, so a reply is in the journal before anything follows it.

    `react` gives `on_words`, its own reading of a reply with no call, and submits no plans.
    """

    def __init__(self, deps: PlannerDeps, on_words: Callable[[PlannerContext, str], Decision] | None = None) -> None:
        self.deps, self._on_words = deps, on_words

    async def next_step(self, context: PlannerContext) -> Decision:
        if context._history is None:
            return await PlanPlanner(self.deps).next_step(context)
        transcript = Transcript(context)
        decision = await self._decide(await self._with_room_for_results(context), transcript)
        transcript.save()
        return decision

    async def _with_room_for_results(self, context: PlannerContext) -> PlannerContext:
        """Unless the size is set, the results of one reply may take up to about a quarter of the context."""
        window = await self.deps.context_tokens()
        if window is None or context._result_size is None or self.deps.settings.max_result_characters:
            return context
        results = max(len(context._last.steps) if context._last else 0, 1)
        return context._with(_result_size=min(context._result_size, max(window // results, truncation.WIDTH)))

    async def _decide(self, context: PlannerContext, transcript: Transcript) -> Decision:
        memo = transcript.memo
        if "tools" not in memo and len(context.relevant_tools) < len(context.tools):
            memo["tools"] = [spec.name for spec in context.relevant_tools]
        toolbox, failure = self._toolbox(context, transcript), None
        if (facts := memo.pop("solving", None)) and _has_only_looked(context):
            if (solved := await self._solve(context, toolbox, facts)).get("decision"):
                return solved
            failure = solved
        shown = memo.get("tools")
        News(context, transcript, toolbox).tell(failure)
        if clearing := _clearing_the_way(context, memo):
            return clearing
        return await self._ask(
            context, transcript, toolbox if shown is memo.get("tools") else self._toolbox(context, transcript)
        )

    def _toolbox(self, context: PlannerContext, transcript: Transcript) -> Toolbox:
        return Toolbox(
            context,
            transcript.memo.get("tools"),
            plans=not self._on_words,
            is_small=self.deps.is_small,
            step=self.deps.step_schema(context),
            guide=None if self.deps.settings.plan_language == "json" else self.deps.python_guide(context),
        )

    async def _ask(self, context: PlannerContext, transcript: Transcript, toolbox: Toolbox) -> Decision:
        system = system_prompt(self.deps.settings.instructions, toolbox.names, is_conversation=bool(context._news))
        request = ChatRequest(system, transcript.in_use, toolbox.functions, context._on_text)
        fixed = values.dumps([system, [vars(function) for function in toolbox.functions]])
        context.meter._basis.setdefault("prompt", values.digest([fixed, len(transcript.entries), transcript.new])[:12])
        overhead = estimate_tokens(fixed)
        tokens, window = transcript.tokens(overhead), await self.deps.context_tokens()
        if window and tokens > compaction.FULL * window > overhead * 1.2 and compaction.can_compact(transcript):
            return await self._compact(context, transcript, int(compaction.FULL * window) - overhead)
        try:
            entry, transcript.memo["tokens"] = await ask_model(self.deps, context, request, tokens)
        except UnreadableReply as error:
            return _unreadable(str(error), len(transcript.entries))
        except ModelError as error:
            if error.code != "context_overflow" or not compaction.can_compact(transcript):
                raise
            known_to_fit = transcript.memo.get("tokens") or tokens // 2
            return await self._compact(context, transcript, max(min(known_to_fit, tokens) - overhead, 1000))
        transcript.add(entry)
        return await self._propose(context, transcript, toolbox, entry)

    async def _compact(self, context: PlannerContext, transcript: Transcript, tokens: int) -> Decision:
        await compaction.compact(self.deps, context, transcript, tokens)
        return {**proposals.LOOK_AGAIN, "reason_summary": "it compacted its history"}

    async def _propose(
        self, context: PlannerContext, transcript: Transcript, toolbox: Toolbox, entry: history.Entry
    ) -> Decision:
        words, calls = history.words_of(entry), history.calls_of(entry)
        looked = transcript.memo.pop("looked", [])  # since its last call or answer
        if not calls and context.output_schema is not None:
            return _unreadable(f"Give the answer by calling {toolbox.names['final_answer']}.", words)
        if not calls:
            return (
                self._on_words(context, words.strip()) if self._on_words else proposals.finishing(context, words, words)
            )
        own = {str(place): kind for place, call in enumerate(calls) if (kind := toolbox.kind_of(call.name))}
        transcript.memo["own"], written = own, [call[1:] for call in calls]
        try:
            decision = proposals.for_calls(context, toolbox, words, calls)
        except UnreadableReply as error:
            return _unreadable(str(error), written)
        if decision is proposals.LOOK_AGAIN:
            transcript.memo["looked"] = [*looked, mark := values.digest(written)[:8]]
            if looked.count(mark) >= 2:  # refused again, it is a loop
                return _unreadable("You have looked this up twice, and it would give the same again.", written)
        if "source_lines" in decision.get("plan", ()):
            transcript.memo["returning"] = decision["plan"]["steps"][-1]["id"]
        if decision["decision"] != "achieve":
            return decision
        from planrail.planners.builtin.solver import facts_to_probe

        try:
            unknown = facts_to_probe(context, parse_facts(decision["facts"]))
        except InputError as error:
            return _unreadable(f"{error.message} {error.hint}", written)
        transcript.memo["solving"] = decision["facts"]
        return {"decision": "observe", "facts": unknown}

    async def _solve(self, context: PlannerContext, toolbox: Toolbox, facts: list[str]) -> dict[str, Any]:
        """Returns a plan, or else the fields of the answer to the model's call."""
        from planrail.planners.builtin.solver import SolverPlanner

        found = await SolverPlanner(self.deps).solve(context._with(plan=None), parse_facts(facts), {})
        if found["decision"] != "plan":
            why = found.get("reason") or f"It lacks a value. {found.get('question')}"
            return {"result": f"No plan was made, and nothing was run. {why}", "failed": True}
        if not found["plan"]["steps"]:
            return {"result": "These facts hold already, so nothing was run."}
        return proposals.planning(context, toolbox, f"Make it so that {', '.join(facts)}", found["plan"]["steps"])


def _unreadable(reason: str, reply: Any) -> Decision:
    """The same reply twice is a loop, and two that are wrong in the same way are not."""
    return {"decision": "unreadable", "reason": reason, "output": values.digest(reply)[:12]}


def _has_only_looked(context: PlannerContext) -> bool:
    """Whether nothing has happened since the model named its facts, but that the probes have answered."""
    has_spoken = bool(context._news and context._news.messages) or context.trigger in ("new_goal", "amendment")
    return context._last is not None and context._last.kind == "observed" and not has_spoken


def _clearing_the_way(context: PlannerContext, memo: dict[str, Any]) -> Decision | None:
    """In a run, takes out the steps that would block new calls, and waits for those in flight. No model is asked."""
    if context._news or context.trigger == "idle":
        return None
    last, states = context._last, {step.id: context.steps[step.id] for step in decisions.own_steps(context)}
    # A call of its own that failed stays until it makes another, so that words alone cannot finish the run.
    own = [*memo.get("failed", ()), *(last.steps if last and last.kind == "calls" else ())]
    memo["failed"] = [id for id in context.failed_steps if id in own]
    is_amended = context.trigger in ("new_goal", "amendment")
    remove = [id for id in context.failed_steps if is_amended or id not in own]
    remove += [
        id
        for id, step in states.items()
        if step.state in ("pending", "waiting_human") or (is_amended and step.items and step.state == "running")
    ]
    if not (remove or any(step.state in ("running", "unknown") for step in states.values())):
        return None
    if context.refusals and context.refusals[-1].decision.get("decision") == "patch":
        return decisions.give_up(f"The steps that are left cannot be taken out. {context.diagnostics[0].message}")
    return {"decision": "patch", "remove": remove}
