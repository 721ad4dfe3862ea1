"""An approval covers one call: its tool, version and arguments, what a failure does to it, and all that it rests on."""

from typing import Any

from planrail import values
from planrail.checks.report import CallPreview
from planrail.checks.risk import is_stated
from planrail.core import principals
from planrail.core.call_equality import call_digest, with_numbers_as_given
from planrail.core.events import RequestClosed
from planrail.core.state import RequestState, RunState, Task
from planrail.core.turn import TurnContext
from planrail.plans.references import Path, references
from planrail.policy.rules import Label, Verdict, label_concerns
from planrail.text import brief, count
from planrail.tools.resources import display
from planrail.tools.spec import ToolSpec

UNSOURCED = "written by the planner; in neither the goal nor the inputs"


def approval_for(
    turn: TurnContext,
    task: Task,
    spec: ToolSpec,
    arguments: dict[str, Any],
    versions: dict[str, str],
    verdict: Verdict,
    labels: list[Label],
) -> str | None:
    """The id of the request that lets this call start. With none, a request for exactly this call is left open."""
    request = task.request if task.request and task.request.opened.topic == "call" else None
    carried = None
    if request and request.status in ("open", "granted", "used", "edited"):
        why = _why_void(turn, request, spec, arguments, versions, verdict)
        if why is None and request.status != "edited":
            return None if request.status == "open" else request.id
        if why is None:
            carried = request.approvals
        elif request.status != "used":
            turn.emit(RequestClosed(request.id, f"void: {why}"))
    if not verdict.approvers:
        return None
    if request is None and (covering := _plan_approval_for(turn, task, spec, arguments, verdict, labels)):
        return covering
    undo = _is_undone_on_failure(turn, spec)
    message = f"{spec.name} needs approval: {verdict.reason}."
    if turn.state.plan.steps[task.step].proposed and (note := turn.graph.nodes[task.step].step.description):
        message += f" The planner notes: {brief(note, 600)}"
    turn.open_request(
        "call", message,
        task=task.key, tool=spec.name, version=spec.version, arguments=arguments, risk=spec.risk,
        versions=versions or None, approvers=verdict.approvers, roles=list(verdict.roles) or None,
        ttl=turn.config.policy.approval_ttl, sources=_sources(turn, task, arguments), carried=carried,
        changes=_changes(turn, turn.state.requests.last_approval.get(task.key), spec, arguments, versions) or None,
        details={"reversible": not spec.has_side_effects or spec.can_undo, "undone_on_failure": undo},
    )  # fmt: skip
    return None


def _is_undone_on_failure(turn: TurnContext, spec: ToolSpec) -> bool:
    return turn.state.plan.undoes_on_failure and spec.can_undo


def _why_void(
    turn: TurnContext,
    request: RequestState,
    spec: ToolSpec,
    arguments: dict[str, Any],
    versions: dict[str, str],
    verdict: Verdict,
) -> str | None:
    opened = request.opened
    if request.status == "used":  # a retry of the same call, whose own earlier attempt may have changed what it writes
        writes = spec.resources(arguments, turn.config.folder)[1]
        versions = {
            name: (opened.versions or {}).get(name, "") if name in writes else v for name, v in versions.items()
        }
    if differences := _differences(turn, request, request.arguments or {}, spec, arguments, versions):
        return differences[0]
    if why := why_insufficient(turn, request, verdict):
        return why
    return "policy no longer asks for it" if not verdict.approvers and request.status != "granted" else None


def why_insufficient(turn: TurnContext, request: RequestState, verdict: Verdict) -> str | None:
    """Whether a request, and whoever has approved it, still meet what the policy now asks."""
    if request.expired(turn.now):
        return "it has expired"
    if verdict.approvers > request.opened.approvers or not set(verdict.roles) <= set(request.opened.roles or ()):
        return "policy now asks for other approvers"
    return principals.lost_role(turn.state, request)


def _differences(
    turn: TurnContext,
    request: RequestState,
    before: dict[str, Any],
    spec: ToolSpec,
    arguments: dict[str, Any],
    versions: dict[str, str],
) -> list[str]:
    opened = request.opened
    found = [
        f"{display(name, turn.config.folder)} changed" for name in turn.state.resources.changed_since(request, versions)
    ]
    if _has_moved(turn, request, spec, arguments):
        found.insert(0, f"its paths now start from {turn.config.folder}, not from {request.setup['folder']}")
    if (undone := _is_undone_on_failure(turn, spec)) != (opened.details or {})["undone_on_failure"]:
        found.append(f"it will {'now' if undone else 'no longer'} be undone if the run fails")
    if (opened.tool, opened.version) != (spec.name, spec.version):
        found.append(f"the tool was {opened.tool} version {opened.version}")
    for name in {**before, **arguments}:
        if name not in before or name not in arguments or values.digest(before[name]) != values.digest(arguments[name]):
            found.append(f"{name} was {brief(before.get(name), 72)}")
    return found


def _has_moved(turn: TurnContext, request: RequestState, spec: ToolSpec, arguments: dict[str, Any]) -> bool:
    return request.setup.get("folder", "/") != turn.config.folder and spec._has_relative_paths(arguments)


def _changes(
    turn: TurnContext, last: RequestState | None, spec: ToolSpec, arguments: dict[str, Any], versions: dict[str, str]
) -> list[str]:
    if last is None:
        return []
    before = (last.opened.arguments if last.status == "edited" else last.arguments) or {}
    found = _differences(turn, last, before, spec, arguments, versions)
    return found or [f"the call is the same; request {last.id} is {last.status_text}"]


def _said(state: RunState) -> dict[str, str]:
    """All that people have told the run, by where they said it."""
    return {
        "the goal": state.objective.goal,
        **{f"the input {name}": values.dumps(value) for name, value in state.objective.inputs.items()},
        "a constraint": " ".join(state.objective.constraints),
        "an answer": values.dumps([answer["answer"] for answer in state.objective.answers]),
    }


def outdated_basis(turn: TurnContext, task: Task) -> str | None:
    """A step whose result has changed since a planner read it and wrote values of its own into this one."""
    if task.step not in turn.indexes.outdated_bases:
        turn.indexes.outdated_bases[task.step] = _outdated_basis(turn, turn.state.plan.steps[task.step])
    return turn.indexes.outdated_bases[task.step]


def _outdated_basis(turn: TurnContext, step: Task) -> str | None:
    state, graph = turn.state, turn.graph
    if not (step.proposed and step.went_stale):
        return None
    node = graph.nodes[step.key]
    written = [node.arguments, node.for_each]
    if not _holds_a_boolean(written) and is_stated(
        written, " ".join([*_said(state).values(), *state.objective.inputs])
    ):
        return None
    for id, results in state.resources.stale_results.items():
        if id in graph.nodes and graph.precedes(graph.nodes[id], node):
            now = state.plan.steps[id].result
            if any(step.written_in in old.versions and old.result != now for old in results):
                return id
    return None


def _holds_a_boolean(template: Any) -> bool:
    """No text can be shown to state one."""
    if isinstance(template, dict | list):
        return any(map(_holds_a_boolean, template.values() if isinstance(template, dict) else template))
    return isinstance(template, bool)


def _sources(turn: TurnContext, task: Task, arguments: dict[str, Any]) -> dict[str, str]:
    state, node, said = turn.state, turn.graph.nodes[task.step], _said(turn.state)
    stated = " ".join([*said.values(), *state.objective.inputs])

    def origin(path: Path) -> str:
        if path.root == "item":
            return f"item {task.index} of {', '.join(origins(node.for_each)) or 'the list in the plan'}"
        if path.root == "inputs":
            name = path.segments[0] if path.segments else "set"
            is_invented = name in state.plan.planners_declarations and name not in state.objective.inputs
            return f"a default that the planner wrote for the input {name}" if is_invented else f"the input {name}"
        labels = ", ".join(sorted({label for label, _ in state.plan.steps[path.root].labels}))
        return f"{path} ({labels})" if labels else str(path)

    def origins(template: Any) -> list[str]:
        return list(dict.fromkeys(origin(path) for reference in references(template) for path in reference.paths))

    def source(name: str) -> str:
        if name in (task.edits or ()):
            return "an approver's edit"
        if name not in node.arguments:
            return "the tool's default"
        found = origins(node.arguments[name])
        if state.plan.steps[task.step].proposed and not is_stated(node.arguments[name], stated):
            return ", ".join([*found, UNSOURCED])
        if found or not state.plan.steps[task.step].proposed:
            return ", ".join(found) or "the plan"
        return next((at for at, text in said.items() if is_stated(node.arguments[name], text)), "the goal and inputs")

    sources = {name: source(name) for name in arguments}
    for name, requested in (task.fixed.requested if task.fixed else {}).items():
        if name in arguments and values.digest(requested) != values.digest(arguments[name]):
            sources[name] += f"; the tool's own types made it from {brief(requested, 72)}"
    return sources


def request_plan_approval(turn: TurnContext, calls: list[CallPreview]) -> None:
    """Asks for the first plan, and for a revision that adds or changes a risky call."""
    state = turn.state
    for request in list(state.requests.open.values()):
        if request.opened.topic == "plan":
            turn.emit(RequestClosed(request.id, "void: the plan was revised"))
    risky = [call for call in calls if call.risk != "low" or call.approvers]
    shown = [values.digest([call.step, call.tool, state.plan.definitions[call.step]]) for call in risky]
    new = [call.step for call, mark in zip(risky, shown, strict=True) if mark not in state.requests.approved_steps]
    changes = [f'step "{id}" is new or changed' for id in dict.fromkeys(new)]
    undo, last = state.plan.undoes_on_failure, state.requests.plan_approval
    if last and risky and (last.opened.details or {})["undone_on_failure"] != undo:
        changes.append("a failure will now undo what can be undone")
    if last and not changes:
        return
    specs = turn.config.specs
    covers: dict[str, list[str]] = {}
    for call in risky:
        if call.known:
            covers.setdefault(call.step, []).append(call_digest(call.tool, specs[call.tool].version, call.arguments))
    listing = [
        {"step": call.step, "tool": call.tool, "arguments": call.arguments, "risk": call.risk}
        | {"when": state.plan.definitions[call.step].get("when"), "asks_again": call.approvers > int(call.known)}
        for call in risky
    ]
    turn.open_request(
        "plan",
        f"The plan needs approval: version {state.plan.version}, {count(len(risky), 'risky call')}.",
        ttl=turn.config.policy.approval_ttl,
        details={"calls": listing, "covers": covers, "shown": shown, "undone_on_failure": undo},
        changes=changes if last else None,
    )  # fmt: skip


def was_in_no_approved_plan(turn: TurnContext, task: Task, spec: ToolSpec) -> bool:
    """A plan's request leaves out steps that have begun, and is withdrawn when the run starts to clean up."""
    if not (turn.config.policy.approve_plans and spec.has_side_effects):
        return False
    return (
        values.digest([task.step, spec.name, turn.state.plan.definitions[task.step]])
        not in turn.state.requests.approved_steps
    )


def renew_plan_approval(turn: TurnContext) -> None:
    for request in list(turn.state.requests.open.values()):
        if request.opened.topic == "plan" and request.expired(turn.now):
            old, ttl = request.opened, turn.config.policy.approval_ttl
            turn.emit(RequestClosed(old.id, "void: it has expired"))
            turn.open_request(old.topic, old.message, ttl=ttl, details=old.details, changes=old.changes)


def _plan_approval_for(
    turn: TurnContext, task: Task, spec: ToolSpec, arguments: dict[str, Any], verdict: Verdict, labels: list[Label]
) -> str | None:
    approval, step = turn.state.requests.plan_approval, turn.state.plan.steps[task.step]
    if not approval or approval.expired(turn.now) or verdict.approvers > 1 or step.went_stale:
        return None
    details = approval.opened.details or {}
    if details["undone_on_failure"] != turn.state.plan.undoes_on_failure or _has_moved(turn, approval, spec, arguments):
        return None
    used_up = any(
        call.intent.approval == approval.id and call.task.key == task.key and call.task is not task
        for call in step.calls
    )
    as_planned = with_numbers_as_given(task.fixed.requested, arguments) if task.fixed else arguments
    shown = call_digest(spec.name, spec.version, as_planned) in details["covers"].get(task.step, ())
    has_roles = set(verdict.roles) <= principals.roles_now(turn.state, approval, approval.approvals[0])
    return approval.id if shown and has_roles and not used_up and not label_concerns(spec, labels) else None
