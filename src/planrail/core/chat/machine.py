"""Moves a turn on: ask the planner, have its decision carried out, and end with its reply or at a limit."""

from dataclasses import replace

from planrail.checks.plan import parse_facts
from planrail.core import events as e
from planrail.core.chat import decisions
from planrail.core.chat.context import context_for_chat
from planrail.core.chat.endings import end_turn, leave_or_cancel
from planrail.core.chat.progress import chat_of, is_done, plan_request
from planrail.core.commands import AskPlanner, AwaitAnswers, MakeCalls, Prepare, RunPlan
from planrail.core.execution import probes
from planrail.core.fold.chat import outcome_marks
from planrail.core.limits import on_limit_reached, seconds_left, stop
from planrail.core.state import ENDED
from planrail.core.state.chat import ChatTurn, Work
from planrail.core.turn import TurnContext

CHAT_EVENTS = (
    e.ChatTurnStarted, e.ChatTurnAbandoned, e.ChatTurnContinued, e.ChatTurnLeft, e.ChatPlanEnded, e.ChatProbesEnded,
    e.Decided,
)  # fmt: skip


def react(turn: TurnContext, event: e.Observation) -> None:
    """Only `ChatTurnContinued` leads to a command."""
    turn.emit(event)
    current = chat_of(turn.state).open
    if type(event) is e.ChatTurnStarted:
        turn.invalidate("config")  # a limit that was raised was for the last turn
    elif current is None:
        return
    elif type(event) is e.ChatTurnAbandoned:
        detail = "The user wrote again before this turn had ended."
        end_turn(turn, e.ChatTurnEnded("failed", reason="superseded", detail=detail))
    elif type(event) is e.ChatProbesEnded:
        probes.observe(turn, event.facts or [])
    elif type(event) is e.ChatPlanEnded and current.work and current.work.plan_ended is event:
        leave_or_cancel(turn, current.work.tasks.values(), "the plan had failed", keeps_requests=False)
    elif type(event) is e.ChatTurnContinued:
        while not (current.ended or current.stopping or turn.state.stopping or turn.commands):
            _advance(turn, current)


def wind_down(turn: TurnContext) -> None:
    """A turn that is stopping starts nothing, and ends once its calls have."""
    current = chat_of(turn.state).open
    stopping = current and (turn.state.stopping or current.stopping)
    if current and stopping and (turn.state.stopping or not any(task.state == "running" for task in current.tasks)):
        end_turn(turn, e.ChatTurnEnded("failed", reason=stopping.reason, detail=stopping.detail))


def _advance(turn: TurnContext, current: ChatTurn) -> None:
    state = turn.state
    if held := [id for id, it in state.requests.open_about_the_run.items() if it.opened.topic == "budget"]:
        turn.commands.append(AwaitAnswers(held))
    elif state.planning.proposal:
        decisions.consider(turn, state.planning.proposal)
    elif (left := seconds_left(turn)) is not None and left <= 0:
        on_limit_reached(turn, "max_seconds")
    elif current.work and not is_done(state, current.work):
        _go_on_with(turn, current.work)
    elif tool := _looping(turn, current):
        what = "The same plan" if tool == "a plan" else f"The same call of {tool}"
        stop(turn, "loop_detected", f"{what} has had the same outcome three times.", "halt")
    else:
        _ask(turn, current)


def _go_on_with(turn: TurnContext, work: Work) -> None:
    request = plan_request(turn.state, work.digest)
    if work.facts is not None:
        turn.commands.append(Prepare(0, facts=[fact.atom for fact in parse_facts(work.facts)]))
    elif work.plan is None:
        turn.commands.append(MakeCalls(work.decision, [it for it in work.tasks.values() if it.state not in ENDED]))
    elif request and request.status == "open":
        turn.commands.append(AwaitAnswers([request.id]))
    else:
        turn.commands.append(RunPlan(work.decision, work.plan, work.at))


def _looping(turn: TurnContext, current: ChatTurn) -> str | None:
    marks = outcome_marks(turn.state, current.work) if current.outcomes else {}
    return next((tool for mark, tool in marks.items() if current.outcomes.get(mark, 0) >= 2), None)


def _ask(turn: TurnContext, current: ChatTurn) -> None:
    state, budget = turn.state, turn.config.budget
    is_repair = state.planning.trigger == "refused"
    if state.usage.decisions >= budget.max_decisions:
        on_limit_reached(turn, "max_decisions")
    elif is_repair and state.usage.replans >= budget.max_replans:
        on_limit_reached(turn, "max_replans", state.planning.refusals[-1]["diagnostics"][0]["message"])
    else:
        number = current.decisions_before + state.usage.decisions + 1
        asked = e.PlannerAsked(number, "idle" if state.usage.decisions else "start", "rest")
        turn.emit(asked := replace(asked, trigger="refused", repair=True) if is_repair else asked)
        turn.commands.append(AskPlanner(number, current.started.planner, context_for_chat(turn, asked)))
