"""What each of the planner's decisions brings about in a turn."""

from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from planrail import values
from planrail.checks.fields import read_leniently
from planrail.checks.plan import examine, parse_facts
from planrail.checks.report import Diagnostic
from planrail.checks.situation import Situation
from planrail.core import events as e
from planrail.core.chat.endings import end_turn
from planrail.core.chat.progress import chat_of, plan_request
from planrail.core.conversation import matching, plans
from planrail.core.execution.completion import output_faults
from planrail.core.limits import on_limit_reached
from planrail.core.planner_api import Decision, ToolCall
from planrail.core.planning.decisions import overspent_limit
from planrail.core.planning.refusals import refuse
from planrail.core.turn import TurnContext
from planrail.documents.shapes import faults
from planrail.errors import InputError
from planrail.plans.document import Plan, all_steps
from planrail.plans.flat_graph import flattened
from planrail.plans.graph import Graph
from planrail.plans.references import BadReference, MissingValue, Reference, build, parse
from planrail.plans.rewrite import with_results
from planrail.text import listed

_FOR_WHOLE_RUNS = ("inputs", "assumptions", "achieve", "on_failure")


def consider(turn: TurnContext, proposal: e.Decided) -> None:
    if proposal.error:
        end_turn(turn, e.ChatTurnEnded("failed", reason="planner_error", detail=proposal.error, code=proposal.code))
    elif proposal.exhausted:
        turn.emit(e.ProposalTaken())
        on_limit_reached(turn, proposal.exhausted)
    elif proposal.usage and (limit := overspent_limit(turn)):
        on_limit_reached(turn, limit)
    else:
        try:
            decision = Decision.model_validate(proposal.decision)
            _BY_KIND.get(decision.decision, _not_for_a_turn)(turn, decision, proposal.turn)
        except ValidationError as error:
            refuse(turn, [Diagnostic("bad_decision", fault.message, fault.hint) for fault in faults(error)])
        except (BadReference, MissingValue, InputError) as error:
            refuse(turn, [Diagnostic("unknown_reference", f"{error}.", "Write the value itself.")])


def _literal(turn: TurnContext, template: Any) -> Any:
    """A reference stands for an earlier call's result, which was too large to show."""
    return build(parse(template), lambda reference: _result(turn, reference))


def _result(turn: TurnContext, reference: Reference) -> Any:
    path = reference.paths[0]
    if (task := turn.state.plan.steps.get(path.root)) is None or task.state != "succeeded":
        raise MissingValue(f"{reference} is not the result of a call")
    return path.follow(task.result)


def _finish(turn: TurnContext, decision: Decision, number: int) -> None:
    current, output = chat_of(turn.state).open, _literal(turn, decision.output)
    assert current
    if found := output_faults(current.started.output_schema, output):
        refuse(turn, found)
    elif current.started.output_schema is not None:
        end_turn(turn, e.ChatTurnEnded("succeeded", decision.reason or values.dumps(output), output))
    elif isinstance(output, str) and output.strip():
        end_turn(turn, e.ChatTurnEnded("succeeded", output))
    else:
        refuse(turn, [Diagnostic("bad_reply", "The reply has no words.", "Answer the user.")])


def _make_calls(turn: TurnContext, decision: Decision, number: int) -> None:
    """One that equals a call that waits, or that is approved, is that call."""
    accepted: list[e.Json] = []
    for call in decision.calls or [ToolCall(tool=decision.tool or "", arguments=decision.arguments)]:
        arguments = _literal(turn, call.arguments)
        task = matching.by_content(turn.state, call.tool, arguments, f"decision {number}")
        is_free = task is not None and {"task": task.key} not in accepted
        accepted.append({"task": task.key} if task and is_free else {"tool": call.tool, "arguments": arguments})
    turn.emit(e.ChatCallsAccepted(number, accepted))


def _run_plan(turn: TurnContext, decision: Decision, number: int) -> None:
    state, document = turn.state, decision.plan
    if isinstance(document, dict) and isinstance(document.get("steps"), list):
        document = with_results(document, state.plan.steps, lambda reference: _result(turn, reference))
    plan, found = read_leniently(document)
    if plan is None:
        refuse(turn, found)
        return
    plan = plan.model_copy(update={"partial": False})
    report = examine(graph := Graph(plan), _situation(turn), [*found, *_unsupported(plan)], previews=True)
    if not report.ok:
        refuse(turn, report.diagnostics)
        return
    digest = values.digest(plan.to_dict()["steps"])
    if why := plans.standing_rejection(state, plan_request(state, digest)):
        refuse(turn, [Diagnostic("rejected", f"This plan was not approved: {why}.", "Do not make its calls.")])
        return
    submitted = plans.submission(turn, flattened(graph), plan.goal, digest, report.calls, is_run_here=True)
    turn.emit(e.ChatPlanAccepted(number, plan.to_dict(), digest if submitted.covers else None))
    if submitted.covers and not plans.is_open_or_unused(turn, plan_request(state, digest)):
        plans.request_approval(turn, submitted)


def _unsupported(plan: Plan) -> list[Diagnostic]:
    fields = [name for name in _FOR_WHOLE_RUNS if name in plan.to_dict()]
    fields += [name for name in ("ask", "wait", "plan") if any(getattr(it, name) for it in all_steps(plan.steps))]
    return [Diagnostic("bad_field", f"{listed(fields)} is only for a run.", "Remove it.")] if fields else []


def _situation(turn: TurnContext) -> Situation:
    state, config = turn.state, turn.config
    return Situation(
        specs={name: config.specs[name] for name in state.setup["offered"]},
        folder=config.folder,
        principal=config.principal,
        policy=config.policy,
        budget=config.budget,
        inputs={},
        facts=state.facts.true,
        goals=[],
        has_planner=False,
        probed=config.probed,
        resolving=config.resolving,
        bound=config.bound,
        spent=state.usage.by_limit(),
    )


def _observe(turn: TurnContext, decision: Decision, number: int) -> None:
    facts = [str(fact) for fact in parse_facts(decision.facts) if fact.atom[0] in turn.config.probed]
    turn.emit(e.ChatProbesAccepted(number, facts or None))


def _unreadable(turn: TurnContext, decision: Decision, number: int) -> None:
    refuse(turn, [Diagnostic("bad_reply", decision.reason or "The reply is not a decision.", "")])


def _not_for_a_turn(turn: TurnContext, decision: Decision, number: int) -> None:
    refuse(turn, [Diagnostic("bad_decision", f"A turn takes no {decision.decision} decision.", "Answer in words.")])


_BY_KIND: dict[str, Callable[[TurnContext, Decision, int], None]] = {
    "finish": _finish,
    "tool_call": _make_calls,
    "plan": _run_plan,
    "observe": _observe,
    "unreadable": _unreadable,
}
