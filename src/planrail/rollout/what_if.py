"""What the core would make of a decision at some point of a run. Its commands are thrown away, so nothing happens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from planrail import values
from planrail.checks.arguments import argument_faults
from planrail.core import events as e
from planrail.core.commands import Prepare
from planrail.core.fold import fold
from planrail.core.machine import StateMachine
from planrail.core.planner_api import without_remarks
from planrail.core.planning.decision_log import RecordedDecision
from planrail.core.planning.revision import fingerprint
from planrail.planners.decisions import calls_in
from planrail.plans.facts import Fact
from planrail.text import brief, call_text, listed, shorten

DecisionVerdict = Literal["accepted", "refused", "gave_up", "asked", "error", "out_of_budget", "unchecked"]
_WITHOUT_A_PLAN: dict[str, DecisionVerdict] = {"give_up": "gave_up", "clarify": "asked", "request_human": "asked"}
_RESTS_ON_FACTS = ("unmet_precondition", "goal_not_reached")


@dataclass(frozen=True)
class EvaluatedDecision:
    verdict: DecisionVerdict
    said: str  # the decision, in a line
    why: str  # it was refused, or failed
    mark: str  # equal for decisions that differ only in ids, order, remarks and prose
    tools: list[str]


def recast(turns: Sequence[e.Turn], planner: str, setup: e.Json) -> list[e.Turn]:
    """Rewrites the run as if it had been set up for another planner, and all had gone as it did."""

    def changed(event: e.Event) -> e.Event:
        if isinstance(event, e.RunStarted) and event.conversation is None:
            return replace(event, planner=planner)
        return replace(event, setup={**(event.setup or {}), **setup}) if isinstance(event, e.Resumed) else event

    return [e.Turn(turn.at, [*map(changed, turn.events)]) for turn in turns]


def evaluate_decision(turns: Sequence[e.Turn], recorded: RecordedDecision, decided: e.Decided) -> EvaluatedDecision:
    decision = decided.decision if isinstance(decided.decision, dict) else {}
    said = in_a_line(decided.decision)
    tools = [call["tool"] for call in calls_in(decision)]
    if decided.error or decided.exhausted:
        why = decided.error or f"its {decided.exhausted} is used up"
        verdict: DecisionVerdict = "error" if decided.error else "out_of_budget"
        return EvaluatedDecision(verdict, said="no decision", why=shorten(why, 300), mark="", tools=[])
    machine = StateMachine(fold(turns[: recorded.answered_in]))
    at = turns[recorded.answered_in].at
    if machine.state.conversation:
        return _in_a_turn(machine, decided, at, said, tools)
    machine.context.outstanding.planner_turn = recorded.number
    turn, commands = machine.handle([replace(decided, usage=None)], at)
    probes = [c for c in commands if isinstance(c, Prepare) and c.ticket == machine.context.outstanding.fact_ticket]
    has_guessed = machine.state.planning.proposal is not None and bool(probes)
    if has_guessed:  # no probe is called, so take the facts to be as the run believes
        facts = [str(Fact(atom, atom in machine.state.facts.true)) for atom in probes[0].facts]
        turn, _ = machine.handle([e.Prepared(probes[0].ticket, facts=facts)], at)
    first = next((it for it in turn.events if isinstance(it, e.PlanAccepted | e.ProposalRefused)), None)
    if isinstance(first, e.PlanAccepted):
        return EvaluatedDecision("accepted", said, why="", mark=fingerprint(machine.context.graph), tools=tools)
    if isinstance(first, e.ProposalRefused):
        errors = [found for found in first.diagnostics if found["severity"] == "error"]
        is_sure = not has_guessed or any(found["code"] not in _RESTS_ON_FACTS for found in errors)
        why = f"[{errors[0]['code']}] {errors[0]['message']}"
        mark = values.digest(without_remarks(decided.decision))
        return EvaluatedDecision(
            "refused" if is_sure else "unchecked", said, why=shorten(why, 300), mark=mark, tools=tools
        )
    if tools:  # as when it must wait for a call in flight, or repeats a plan that failed
        stopped = machine.state.stopping
        mark = values.digest(without_remarks(decision))
        return EvaluatedDecision(
            "refused" if stopped else "unchecked", said, why=stopped.detail if stopped else "", mark=mark, tools=tools
        )
    output = decision.get("output")
    output = None if isinstance(output, str) and "${" not in output else output
    mark = values.digest([decision.get("decision"), decision.get("status", "completed"), decision.get("to"), output])
    verdict = _WITHOUT_A_PLAN.get(str(decision.get("decision")), "accepted")
    return EvaluatedDecision(verdict, said, why="", mark=mark, tools=tools)


def _in_a_turn(machine: StateMachine, decided: e.Decided, at: float, said: str, tools: list[str]) -> EvaluatedDecision:
    """Its calls would meet the gate one by one, so here they are held only to their tools' schemas."""
    turn, _ = machine.handle([replace(decided, usage=None), e.ChatTurnContinued()], at)
    decision, specs = decided.decision, machine.context.config.specs
    refusal = next((event for event in turn.events if isinstance(event, e.ProposalRefused)), None)
    faults = (
        [f"[{it['code']}] {it['message']}" for it in refusal.diagnostics if it["severity"] == "error"]
        if refusal
        else []
    )
    for call in (call for event in turn.events if isinstance(event, e.ChatCallsAccepted) for call in event.calls):
        if "tool" in call and call["tool"] not in machine.state.setup["offered"]:
            faults.append(f'[unknown_tool] There is no tool "{call["tool"]}".')
        elif "tool" in call:
            faults += [f"[{it.code}] {it.message}" for it in argument_faults(call["arguments"], specs[call["tool"]])]
    calls = sorted(values.digest([call["tool"], call.get("arguments")]) for call in calls_in(decision))
    typed = None if isinstance(decision.get("output"), str) else decision.get("output")
    mark = values.digest([decision.get("decision"), calls, typed])
    return EvaluatedDecision("refused" if faults else "accepted", said, shorten("".join(faults[:1]), 300), mark, tools)


def in_a_line(decision: Any) -> str:
    if not isinstance(decision, dict):
        return brief(decision, 200)
    calls = listed(call_text(call["tool"], call.get("arguments", {})) for call in calls_in(decision))
    rest = next((decision[key] for key in ("question", "reason", "to", "output") if decision.get(key)), "")
    return shorten(f"{decision.get('decision')}: {calls or values.as_text(rest)}".removesuffix(": "), 600)
