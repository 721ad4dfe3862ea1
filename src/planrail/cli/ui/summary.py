"""Shows where a run is, and exactly what each open request asks."""

import json
import shlex
from collections.abc import Iterator

from planrail.cli.ui.output import Output, Piece, local_time, state_piece
from planrail.core.view import Request, Run, StepStatus
from planrail.text import brief, call_text, count, listed, shorten
from planrail.tools.context import DEFAULT_TENANT

_MAX_STEPS = 60
_MAX_PARTS = 10  # under each step


def show_steps(out: Output, run: Run) -> None:
    steps = run.steps
    if len(steps) > _MAX_STEPS:
        states = [step.state for step in steps.values()]
        out.line("  ", ", ".join(f"{states.count(state):,} {state}" for state in dict.fromkeys(states)))
        steps = {
            id: step
            for id, step in steps.items()
            if step.waived or step.state not in ("succeeded", "pending", "skipped", "cancelled")
        }
    rows: list[list[Piece]] = []
    for id, step in steps.items():
        if step.source and step.tool is None and step.items is None and step.state in ("skipped", "cancelled"):
            continue
        place = f" ({step.source.partition(': ')[0]})" if step.source else ""
        rows.append([("bold", f"{id}{place}"), state_piece(step.state), _outcome(step)])
        parts = sorted(_notable_parts(id, step), key=lambda found: found[1].state == "succeeded")
        rows += [[f"  {key}", state_piece(part.state), _outcome(part)] for key, part in parts[:_MAX_PARTS]]
        if more := len(parts[_MAX_PARTS:]):
            rows.append([("dim", f"  … and {more:,} more"), "", ""])
    out.table(rows, "  ")


def _notable_parts(key: str, step: StepStatus) -> Iterator[tuple[str, StepStatus]]:
    """The innermost items and steps of a step that have failed, are under way or have a note."""
    parts = {f"{key}[{index}]": item for index, item in enumerate(step.items or ())}
    parts |= {f"{key}/{id}": inner for id, inner in (step.steps or {}).items()}
    for name, part in parts.items():
        if inside := list(_notable_parts(name, part)):
            yield from inside
        elif part.note or part.state in ("failed", "unknown", "running", "waiting_human"):
            yield name, part


def _outcome(step: StepStatus) -> Piece:
    if step.waived and not step.error:
        return "yellow", shorten(f"would be {step.waived}", 200)
    if step.note:
        return "yellow", shorten(step.note, 200)
    if step.source and not step.error and step.tool is None:  # what it keeps for later steps is in the log
        shown = step.result.get("value") if isinstance(step.result, dict) and "$python" in step.result else step.result
        return "dim", count(len(step.items), "round") if step.items else "" if shown is None else brief(shown, 90)
    return shorten(step.error, 200) if step.error else ("dim", "" if step.result is None else brief(step.result, 90))


def _count_waived(step: StepStatus) -> int:
    return bool(step.waived) + sum(map(_count_waived, step.items or (step.steps or {}).values()))


def show_ending(out: Output, run: Run, flag: str, tenant: str = DEFAULT_TENANT) -> None:
    """`flag` is what a printed command needs in order to find the store. An event must also name the `tenant`."""
    if not run.rolled_back:
        undone = ""
    elif run.requests:
        undone = ", and its rollback waits"
    else:
        undone = ", then partly rolled back" if run.open_risks else ", then rolled back"
    why = f" ({run.reason})" if run.reason else ""
    is_idle = run.conversation is not None and run.state == "pending"
    out.line(("bold", f"Run {run.id}: "), "idle" if is_idle else state_piece(run.state), why, undone)
    if run.watch_only:
        stopped = sum(map(_count_waived, run.steps.values()))
        out.line(
            (
                "yellow",
                f"  Watch-only: the policy stops nothing. It would have denied or held {count(stopped, 'call')}.",
            )
        )
    if run.detail:
        out.line(f"  {run.detail}")
    for risk in run.open_risks[:_MAX_STEPS]:
        out.line(("yellow", f"  {risk}"))
    if run.failed_items:
        out.line(("yellow", f"  It went on after {count(len(run.failed_items), 'failure')}:"))
        for item in run.failed_items[:_MAX_STEPS]:
            out.line(("yellow", f"    {shorten(item, 300)}"))
        if more := len(run.failed_items[_MAX_STEPS:]):
            out.line(("yellow", f"    … and {more:,} more; --json lists them all."))
    if run.retried_as:
        out.line(f"  Run {run.retried_as} has taken over what it did.")
    if run.usage["model_calls"]:
        tokens = int(run.usage["input_tokens"] + run.usage["output_tokens"])
        cost = "price unknown (set model_price)" if run.usage["unpriced_tokens"] else f"cost {run.usage['cost']:g}"
        out.line(("dim", f"  {count(int(run.usage['model_calls']), 'model call')}, {count(tokens, 'token')}, {cost}"))
    if run.output is not None and not (out.as_json or run.rolled_back):
        show_value(out, run.output)
    for request in run.requests:
        names_tenant = request.kind == "event" and tenant != DEFAULT_TENANT
        show_open_request(out, request, f" --tenant {shlex.quote(tenant)}{flag}" if names_tenant else flag)
    if len(calls := [it.id for it in run.requests if it.details["topic"] == "call"]) > 1:
        out.line()
        out.line(("dim", "All of those calls at once:"))
        out.line(("cyan", f"  planrail approve {' '.join(calls)} --as NAME{flag}"))
    if run.reason in ("step_failed", "budget_exhausted") and not (run.retried_as or run.rolled_back):
        out.line(("cyan", f"  To do only what is left: planrail retry {run.id}{flag}"))
    if run.state == "pending" and not is_idle:
        out.line(("cyan", f"  planrail resume {run.id}{flag}"))


def show_open_request(out: Output, request: Request, flag: str) -> None:
    out.line()
    show_request(out, request)
    for command in _commands(request):
        out.line(("cyan", f"  planrail {command}{flag}"))


def show_value(out: Output, value: object) -> None:
    out.lines(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2))


def show_request(out: Output, request: Request) -> None:
    """Arguments are shown whole: an approval covers every character of them."""
    about = f', step "{request.step}"' if request.step else ""
    out.line(("yellow", f"{request.kind.replace('_', ' ').capitalize()} {request.id}{about}"))
    if request.summary:
        out.line(("bold", f"  {request.summary}"))
    out.line(f"  {request.message}")
    if source := request.details.get("source"):
        out.line(("dim", f"  {source}"))
    if request.tool:
        for name, value in (request.arguments or {}).items():
            source = request.sources.get(name, "")
            style = (
                "yellow"
                if any(word in source for word in ("planner", "the agent", "the model", "untrusted"))
                else "dim"
            )
            out.line(
                f"    {name} = {json.dumps(value, ensure_ascii=False)}", (style, f"  <- {source}" if source else "")
            )
    for call in request.details.get("calls", ()):
        if source := call.get("source"):
            out.line(("dim", f"    {source}"))
        out.line(
            f"    {call['step']}: {call_text(call['tool'], call['arguments'], most=10**9)}",
            ("dim", f"  {'; '.join(filter(None, [call.get('risk'), call.get('repeats')]))}"),
        )
    notes = [
        request.changes and f"Since the last request: {'; '.join(request.changes)}.",
        request.details.get("reversible") is False and "It cannot be undone.",
        request.details.get("undone_on_failure")
        and f"{'It' if request.tool else 'What can be undone'} will be undone if the run fails.",
        request.kind == "event" and request.expires_at and f"Its time is up at {local_time(request.expires_at)}.",
        request.roles and f"Needs the role {' and '.join(request.roles)}.",
        request.approvers > 1
        and f"Needs {request.approvers} approvers; so far: {listed(request.approved_by) or 'none'}.",
    ]
    for note in filter(None, notes):
        out.line(f"  {note}")


def _commands(request: Request) -> list[str]:
    if request.kind == "event":
        return [f"signal {shlex.quote(request.details['event'])} --data JSON"]
    if request.kind == "clarification":
        return [f'answer {request.id} "…"']
    if request.kind == "unknown_outcome":
        return [f"resolve {request.id} --happened", f"resolve {request.id} --not-happened"]
    more = {"stale": [f"answer {request.id} redo"], "undo": [f"resolve {request.id} --happened"]}
    return [
        f"approve {request.id} --as NAME",
        *more.get(request.details["topic"], ()),
        f"reject {request.id} --as NAME",
    ]
