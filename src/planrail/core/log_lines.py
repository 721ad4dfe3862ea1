"""Puts events into words, for `log` and for progress."""

from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from planrail.checks.report import Diagnostic
from planrail.core import events as e
from planrail.core.state import RunState
from planrail.text import brief, call_text, count, listed, shorten
from planrail.tools.resources import display

Level = Literal["detail", "progress", "notice", "success", "warning", "error"]


class Line(NamedTuple):
    level: Level
    step: str | None
    text: str


_STATE_LEVELS: dict[str, Level] = {"succeeded": "success", "failed": "error", "unknown": "error"}
_VERBS = {"approve": "approved", "reject": "rejected", "answer": "answered"}


def format_event(state: RunState, event: e.Event) -> list[Line]:
    """`state` is the run at this event or later. Bookkeeping that a reader does not need gives no line."""
    match event:
        case e.RunStarted(conversation=str(name)):
            return [Line("notice", None, f"conversation {name} (run {event.run}) started by {event.principal['name']}")]
        case e.Configured() | e.Resumed() if (event.setup or {}).get("policy", {}).get("watch_only"):
            return [Line("warning", None, "the policy is watch-only: it notes what it would stop, and stops nothing")]
        case e.Prepared() if event.checks:
            return [Line("detail", None, _check_line(*pair)) for pair in event.checks.items()]
        case e.RunStarted():
            canary = " (a canary)" if event.track == "canary" else ""
            bundle = f", with the bundle {event.bundle}{canary}" if event.bundle else ""
            retry = f", to retry run {event.retries}" if event.retries else ""
            return [Line("notice", None, f"run {event.run} started by {event.principal['name']}{bundle}{retry}")]
        case e.PlannerAsked(trigger=trigger) if trigger != "idle":
            why = (
                ""
                if trigger in ("start", "open_step")
                else f" again ({trigger.replace('_', ' ')}; scope: {event.scope})"
            )
            return [Line("detail", event.step, f"planning{why}")]
        case e.Decided():
            return _decision(event)
        case e.ProposalRefused():
            errors = [d for d in map(Diagnostic._from_dict, event.diagnostics) if d.severity == "error"]
            places = [f"{d.location}: " if d.source else "" for d in errors[:10]]
            return [
                Line("warning", d.step, f"refused [{d.code}] {at}{d.message}")
                for at, d in zip(places, errors, strict=False)
            ]
        case e.ProposalTaken(planner=planner) if planner:
            return [Line("detail", None, f"handed to the planner {planner}")]
        case e.PlanAccepted():
            head = f"plan version {event.version} accepted" + (
                "" if event.diff else f", with {count(len(event.upsert), 'step')}"
            )
            return [Line("notice", None, head), *(Line("detail", None, f"  {line}") for line in event.diff or ())]
        case e.CallStarted():
            again = f" (attempt {event.attempt})" if event.attempt > 1 else ""
            verb = "calling" if event.undoes is None else "undoing"
            waived = [Line("warning", event.task, f"watch-only: it would be {event.waived}")] if event.waived else []
            at = f" at {source.partition(': ')[0]}" if (source := _source_of(state, event.task)) else ""
            text = f"{verb} {call_text(event.tool, event.arguments)}{again}{at}"
            return [*waived, Line("progress", event.task, text)]
        case e.CallEnded() | e.Reconciled():
            return _call_lines(state, event)
        case e.CallReopened():
            return [
                Line(
                    "warning",
                    state.calls.all[event.call].intent.task,
                    "another call depends on whether this took effect",
                )
            ]
        case e.TaskDeferred(why="retry" | "poll" | "redo"):
            return [
                Line("warning", event.task, f"{'not yet' if event.why == 'poll' else 'will try again'}: {event.error}")
            ]
        case e.TaskDeferred(why="wait"):
            return [
                Line(
                    "detail",
                    event.task,
                    f"waiting until {datetime.fromtimestamp(event.until, UTC):%Y-%m-%d %H:%M:%S} UTC",
                )
            ]
        case e.Signalled():
            step = state.requests.all[event.request].opened.task
            return [Line("notice", step, f"{event.by} sent the event for {event.request}: {brief(event.data, 200)}")]
        case e.StepsReopened() if event.steps:
            return [Line("notice", None, f"these are left to do: {listed(event.steps)}")]
        case e.WentStale(resources=[]):
            return [
                Line(
                    "warning",
                    None,
                    f"what they rest on was undone or has changed, so these are stale: {listed(event.steps)}",
                )
            ]
        case e.TaskEnded(state="skipped" | "cancelled") if _is_a_compiled_compute(state, event.task):
            return []
        case e.TaskEnded():
            result = event.result if event.call is None else state.calls.all[event.call].result
            text = f"{event.state} (an earlier result)" if event.reused else event.state
            if state.conversation and event.call is None:  # no line has shown what was asked for
                asked = state.plan.definitions[event.task]
                text = f"{call_text(asked['tool'], asked['arguments'])} {text}"
            if said := event.error or event.note:
                text += f": {shorten(said, 500)}"
            elif result is not None:
                text += f": {brief(result, 100)}"
            if (event.state == "failed" or event.call is None) and (source := _source_of(state, event.task)):
                text += f"  [{shorten(source, 120)}]"
            return [Line(_STATE_LEVELS.get(event.state, "detail"), event.task, text)]
        case e.FactsObserved():
            return [Line("detail", None, f"a probe finds {listed(event.facts)}")]
        case e.WentStale():
            names = listed(display(name, state.setup.get("folder", "/")) for name in event.resources)
            return [Line("warning", None, f"{names} changed, so these are stale: {listed(event.steps)}")]
        case e.RequestOpened():
            return [Line("warning", event.task, f"waiting ({event.id}): {event.message}")]
        case e.RequestClosed():
            return [Line("warning", state.requests.all[event.id].opened.task, f"request {event.id} is {event.why}")]
        case e.Answered():
            verb = (
                _VERBS.get(event.verdict)
                or f"said it {'happened' if event.verdict == 'happened' else 'did not happen'}, in"
            )
            extras = [brief(extra, 200) for extra in (event.edits, event.value, event.comment) if extra is not None]
            return [
                Line(
                    "notice",
                    state.requests.all[event.request].opened.task,
                    " ".join([f"{event.by} {verb} {event.request}", *extras]),
                )
            ]
        case e.UndoEnded():
            return [
                Line(
                    "success" if event.done else "error",
                    state.calls.all[event.call].intent.task,
                    "undone" if event.done else f"left as it is. {event.why or ''}",
                )
            ]
    return [Line(level, None, text) for level, text in _run_lines(event)]


def _source_of(state: RunState, key: str) -> str | None:
    task = state.plan.tasks.get(key)
    return state.plan.source_of(task) if task else None


def _is_a_compiled_compute(state: RunState, key: str) -> bool:
    return _source_of(state, key) is not None and "compute" in state.plan.definition_of(state.plan.tasks[key])


def _check_line(number: str, answer: dict[str, str]) -> str:
    said = f"raised {answer['error']}" if "error" in answer else f"applies: {answer['reason']}" if answer else "passes"
    return f"the check of rule {number} {said}".rstrip(": ")


def _decision(event: e.Decided) -> list[Line]:
    decision: dict[str, Any] = event.decision if isinstance(event.decision, dict) else {}
    notes = [str(decision["reason_summary"])] if decision.get("reason_summary") else []
    if decision.get("lesson"):
        notes.append(f"its lesson: {decision['lesson']}")
    if decision.get("confidence") is not None:
        notes.append(f"its own confidence: {decision['confidence']}")
    if usage := event.usage:
        notes.append(f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out")
    return [Line("detail", None, f"the planner answered ({'; '.join(notes)})")] if notes else []


def _call_lines(state: RunState, event: e.CallEnded | e.Reconciled) -> list[Line]:
    intent = state.calls.all[event.call].intent
    if isinstance(event, e.Reconciled):
        found = {True: "it happened", False: "it did not happen", None: f"cannot tell: {event.error}"}[event.happened]
        return [Line("warning", intent.task, f"reconcile: {found}")]
    lines: list[Line] = [
        Line("detail", intent.task, f"  {line}") for line in (event.diff or "").split("\n") if event.diff
    ]
    if event.late:
        lines.append(Line("warning", intent.task, f"ended late: {event.error or brief(event.result)}"))
    elif event.outcome in ("lost", "interrupted"):
        lines.append(Line("warning", intent.task, f"{event.outcome}: {event.error}"))
    return lines


def _run_lines(event: e.Event) -> list[tuple[Level, str]]:
    match event:
        case e.Amended():
            changes = {name: value for name, value in e.encode(event).items() if name not in ("event", "by")}
            return [("notice", f"{event.by} amended the run: {brief(changes, 300)}")]
        case e.BudgetRaised():
            return [("notice", f"the budget now has {brief(event.limits)}")]
        case e.UserSaid():
            return [("detail", f"the user said {brief(event.text, 300)}")]
        case e.ChatTurnStarted(text=None):
            return [("notice", "the agent follows up")]
        case e.ChatTurnStarted():
            files = f", with {count(len(event.files), 'file')}" if event.files else ""
            return [("notice", f"the user said {brief(event.text, 300)}{files}")]
        case e.ChatPlanAccepted():
            return [("notice", f"the agent's plan passes the check, with {count(len(event.plan['steps']), 'step')}")]
        case e.ChatPlanEnded():
            return [("success" if event.succeeded else "error", event.detail)]
        case e.ChatTurnEnded(state="succeeded"):
            return [("notice", f"the agent said {brief(event.reply, 300)}")]
        case e.ChatTurnEnded():
            return [("error", f"the turn failed ({event.reason}): {event.detail}")]
        case e.RejectionLifted():
            return [("notice", f"{event.by} lifted the rejection of {event.request}")]
        case e.RollbackRequested():
            return [("notice", f"{event.by} asked for a rollback")]
        case e.RetryRequested():
            return [("notice", f"{event.by} had run {event.run} take this one over")]
        case e.Submitted():
            return [("detail", "handed to the workers")]
        case e.Interrupted():
            return [("warning", "interrupted")]
        case e.Stopping():
            return [("error", f"stopping ({event.reason}): {event.detail}")]
        case e.RunEnded():
            return [(_STATE_LEVELS[event.state], f"run {event.state}")]
    return []
