"""Turns a run's journal into a case file."""

from planrail.checks.plan import ANONYMOUS
from planrail.core import events as e
from planrail.core.planning.decision_log import sensitive_tools
from planrail.core.state import Call, RunState
from planrail.documents.yaml12 import dump_yaml
from planrail.errors import InputError
from planrail.evaluation.case_file import LEFT_OUT
from planrail.journal.records import History
from planrail.text import printable, shorten

_GUIDE = """\
# A trial passes if its run ends in expect.state, makes each call in expect.calls, and makes none in expect.never.
# Write a call as {tool: NAME}, or {tool: NAME, arguments: {...}}. A call with no response gets a made-up result.
"""


def case_of(history: History) -> tuple[e.Json, str]:
    """Returns the case, and its file's text. Nothing that a sensitive tool returned, or that came from it, goes in."""
    state = history.state()
    started = state.started
    setup = state.setup
    if not (state.objective.goal and setup.get("tools")):
        raise InputError(f"Run {state.id} has no goal or no tools, so a planner has nothing to work on.")
    sensitive = sensitive_tools(history.turns)
    has_read_sensitive = any(call.intent.tool in sensitive for call in state.calls.all)
    calls = [
        c for c in state.calls.all if c.intent.undoes is None and c.intent.tool not in sensitive and not _is_tainted(c)
    ]
    answers = [event for turn in history.turns for event in turn.events if isinstance(event, e.Answered)]
    refused = [state.requests.all[answer.request] for answer in answers if answer.verdict == "reject"]
    rejected = [request for request in refused if request.opened.kind == "approval"]
    given = started.plan if isinstance(started.plan, dict) else {}
    case = {
        "goal": "\n".join([state.objective.goal, *state.objective.constraints]),
        "expect": {"state": "succeeded", "calls": [], "never": []},
        "inputs": started.inputs,
        "facts": started.facts,
        "achieve": state.objective.achieve or (state.plan.header.get("achieve") if given else None),
        "policy": _policy(state),
        "answers": {
            "" if n == 0 else a["question"]: a["answer"]
            for n, a in enumerate(state.objective.answers)
            if not (n and has_read_sensitive)
        },
        "rejects": [
            {"tool": r.opened.tool, "arguments": {} if has_read_sensitive else r.requested_arguments} for r in rejected
        ],
        "probes_find": [] if has_read_sensitive else _probe_findings(history),
        "tools": [_tool(tool, calls) for tool in setup["tools"]],
    }
    case = {name: value for name, value in case.items() if value}
    ending: str = state.ended.state if state.ended else "unfinished"
    if state.stopping:
        ending = f"{state.stopping.reason}"
    why = f": {shorten(state.stopping.detail, 300)}" if state.stopping and not has_read_sensitive else ""
    return case, f"# {printable(f'From run {state.id} ({ending}){why}')}\n{_GUIDE}{dump_yaml(case)}"


def _is_tainted(call: Call) -> bool:
    return any(label == "sensitive" for label, _ in call.intent.labels or ())


def _policy(state: RunState) -> e.Json:
    """Returns the run's policy for a trial, whose anonymous requester gets the rights of the run's."""
    policy = {name: value for name, value in state.setup.get("policy", {}).items() if name != "people"}
    rights = {name: held for name in ("roles", "permissions") if (held := state.started.principal.get(name))}
    return policy | ({"people": {ANONYMOUS: rights}} if rights else {})


def _probe_findings(history: History) -> list[e.Json]:
    found = []
    calls = 0
    for event in (event for turn in history.turns for event in turn.events):
        if isinstance(event, e.CallStarted):
            calls += 1
        if isinstance(event, e.FactsObserved):
            found += [{"after_calls": calls, "fact": fact} for fact in event.facts]
    return found


def _tool(spec: e.Json, calls: list[Call]) -> e.Json:
    apart = ("name", "parameters", "can_reconcile", "can_compensate", *LEFT_OUT)
    options = {"idempotent": False} | {name: value for name, value in spec.items() if name not in apart and value != {}}
    responses = [_response(call) for call in calls if call.intent.tool == spec["name"] and call.status != "running"]
    tool = {"name": spec["name"], "parameters": spec["parameters"], "options": options}
    return tool | ({"responses": responses} if responses else {})


def _response(call: Call) -> e.Json:
    if call.status == "returned":
        return {"arguments": call.requested_arguments, "result": call.result}
    is_transient = call.outcome in ("retryable", "unstarted", "interrupted", "lost")
    return {"arguments": call.requested_arguments, "error": call.error or "failed"} | (
        {"retryable": True} if is_transient else {}
    )
