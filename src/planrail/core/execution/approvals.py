"""An approval covers one call: its tool, version and arguments, what a failure does to it, and all that it rests on."""

from typing import Any

from planrail import values
from planrail.checks.report import CallPreview
from planrail.checks.risk import is_stated
from planrail.core import principals
from planrail.core.call_equality import call_digest, with_numbers_as_given
from planrail.core.events import RequestClosed
from planrail.core.state import Request, RunState, Task
from planrail.core.turn import Work
from planrail.plans.references import Path, references
from planrail.policy.rules import Label, Verdict, label_concerns
from planrail.text import brief, count
from planrail.tools.resources import display
from planrail.tools.spec import ToolSpec

UNSOURCED = "written by the planner; in neither the goal nor the inputs"


def clearance(
    work: Work,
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
        why = _why_void(work, request, spec, arguments, versions, verdict)
        if why is None and request.status != "edited":
            return None if request.status == "open" else request.id
        if why is None:
            carried = request.approvals
        elif request.status != "used":
            work.emit(RequestClosed(request.id, f"void: {why}"))
    if not verdict.approvers:
        return None
    if request is None and (covering := _plan_approval_for(work, task, spec, arguments, verdict, labels)):
        return covering
    undo = _is_undone_on_failure(work, spec)
    message = f"{spec.name} needs approval: {verdict.reason}."
    if work.state.steps[task.step].proposed and (note := work.graph.nodes[task.step].step.description):
        message += f" The planner notes: {brief(note, 600)}"
    work.ask(
        "approval", "call", message,
        task=task.key, tool=spec.name, version=spec.version, arguments=arguments, risk=spec.risk,
        versions=versions or None, approvers=verdict.approvers, roles=list(verdict.roles) or None,
        ttl=work.setup.policy.approval_ttl, sources=_sources(work, task, arguments), carried=carried,
        changes=_changes(work, work.state.last_approval.get(task.key), spec, arguments, versions) or None,
        details={"reversible": not spec.has_side_effects or spec.can_undo, "undone_on_failure": undo},
    )  # fmt: skip
    return None


def _is_undone_on_failure(work: Work, spec: ToolSpec) -> bool:
    return work.state.undoes_on_failure and spec.can_undo


def _why_void(
    work: Work, request: Request, spec: ToolSpec, arguments: dict[str, Any], versions: dict[str, str], verdict: Verdict
) -> str | None:
    opened = request.opened
    if request.status == "used":  # a retry of the same call, whose own earlier attempt may have changed what it writes
        writes = spec.resources(arguments, work.setup.folder)[1]
        versions = {
            name: (opened.versions or {}).get(name, "") if name in writes else v for name, v in versions.items()
        }
    if differences := _differences(work, request, request.arguments or {}, spec, arguments, versions):
        return differences[0]
    if why := why_insufficient(work, request, verdict):
        return why
    return "policy no longer asks for it" if not verdict.approvers and request.status != "granted" else None


def why_insufficient(work: Work, request: Request, verdict: Verdict) -> str | None:
    """Whether a request, and whoever has approved it, still meet what the policy now asks."""
    if request.expired(work.now):
        return "it has expired"
    if verdict.approvers > request.opened.approvers or not set(verdict.roles) <= set(request.opened.roles or ()):
        return "policy now asks for other approvers"
    return principals.lost_role(work.state, request)


def _differences(
    work: Work,
    request: Request,
    before: dict[str, Any],
    spec: ToolSpec,
    arguments: dict[str, Any],
    versions: dict[str, str],
) -> list[str]:
    opened = request.opened
    found = [f"{display(name, work.setup.folder)} changed" for name in work.state.changed_since(request, versions)]
    if _has_moved(work, request, spec, arguments):
        found.insert(0, f"its paths now start from {work.setup.folder}, not from {request.setup['folder']}")
    if (undone := _is_undone_on_failure(work, spec)) != (opened.details or {})["undone_on_failure"]:
        found.append(f"it will {'now' if undone else 'no longer'} be undone if the run fails")
    if (opened.tool, opened.version) != (spec.name, spec.version):
        found.append(f"the tool was {opened.tool} version {opened.version}")
    for name in {**before, **arguments}:
        if name not in before or name not in arguments or values.digest(before[name]) != values.digest(arguments[name]):
            found.append(f"{name} was {brief(before.get(name), 72)}")
    return found


def _has_moved(work: Work, request: Request, spec: ToolSpec, arguments: dict[str, Any]) -> bool:
    return request.setup.get("folder", "/") != work.setup.folder and spec._has_relative_paths(arguments)


def _changes(
    work: Work, last: Request | None, spec: ToolSpec, arguments: dict[str, Any], versions: dict[str, str]
) -> list[str]:
    if last is None:
        return []
    before = (last.opened.arguments if last.status == "edited" else last.arguments) or {}
    found = _differences(work, last, before, spec, arguments, versions)
    return found or [f"the call is the same; request {last.id} is {last.status}"]


def _said(state: RunState) -> dict[str, str]:
    """All that people have told the run, by where they said it."""
    return {
        "the goal": state.goal,
        **{f"the input {name}": values.dumps(value) for name, value in state.inputs.items()},
        "a constraint": " ".join(state.constraints),
        "an answer": values.dumps([answer["answer"] for answer in state.answers]),
    }


def outdated_basis(work: Work, task: Task) -> str | None:
    """A step whose result has changed since a planner read it and wrote values of its own into this one."""
    if task.step not in work.outdated_bases:
        work.outdated_bases[task.step] = _outdated_basis(work, work.state.steps[task.step])
    return work.outdated_bases[task.step]


def _outdated_basis(work: Work, step: Task) -> str | None:
    state, graph = work.state, work.graph
    if not (step.proposed and step.went_stale):
        return None
    node = graph.nodes[step.key]
    written = [node.arguments, node.for_each]
    if not _holds_a_boolean(written) and is_stated(written, " ".join([*_said(state).values(), *state.inputs])):
        return None
    for id, results in state.stale_results.items():
        if id in graph.nodes and graph.precedes(graph.nodes[id], node):
            now = state.steps[id].result
            if any(step.written_in in old.versions and old.result != now for old in results):
                return id
    return None


def _holds_a_boolean(template: Any) -> bool:
    """No text can be shown to state one."""
    if isinstance(template, dict | list):
        return any(map(_holds_a_boolean, template.values() if isinstance(template, dict) else template))
    return isinstance(template, bool)


def _sources(work: Work, task: Task, arguments: dict[str, Any]) -> dict[str, str]:
    state, node, said = work.state, work.graph.nodes[task.step], _said(work.state)
    stated = " ".join([*said.values(), *state.inputs])

    def origin(path: Path) -> str:
        if path.root == "item":
            return f"item {task.index} of {', '.join(origins(node.for_each)) or 'the list in the plan'}"
        if path.root == "inputs":
            name = path.segments[0] if path.segments else "set"
            is_invented = name in state.planners_declarations and name not in state.inputs
            return f"a default that the planner wrote for the input {name}" if is_invented else f"the input {name}"
        labels = ", ".join(sorted({label for label, _ in state.steps[path.root].labels}))
        return f"{path} ({labels})" if labels else str(path)

    def origins(template: Any) -> list[str]:
        return list(dict.fromkeys(origin(path) for reference in references(template) for path in reference.paths))

    def source(name: str) -> str:
        if name in (task.edits or ()):
            return "an approver's edit"
        if name not in node.arguments:
            return "the tool's default"
        found = origins(node.arguments[name])
        if state.steps[task.step].proposed and not is_stated(node.arguments[name], stated):
            return ", ".join([*found, UNSOURCED])
        if found or not state.steps[task.step].proposed:
            return ", ".join(found) or "the plan"
        return next((at for at, text in said.items() if is_stated(node.arguments[name], text)), "the goal and inputs")

    sources = {name: source(name) for name in arguments}
    for name, requested in (task.fixed.requested if task.fixed else {}).items():
        if name in arguments and values.digest(requested) != values.digest(arguments[name]):
            sources[name] += f"; the tool's own types made it from {brief(requested, 72)}"
    return sources


def request_plan_approval(work: Work, calls: list[CallPreview]) -> None:
    """Asks for the first plan, and for a revision that adds or changes a risky call."""
    state = work.state
    for request in list(state.open_requests.values()):
        if request.opened.topic == "plan":
            work.emit(RequestClosed(request.id, "void: the plan was revised"))
    risky = [call for call in calls if call.risk != "low" or call.approvers]
    shown = [values.digest([call.step, call.tool, state.definitions[call.step]]) for call in risky]
    new = [call.step for call, mark in zip(risky, shown, strict=True) if mark not in state.approved_calls]
    changes = [f'step "{id}" is new or changed' for id in dict.fromkeys(new)]
    undo, last = state.undoes_on_failure, state.plan_approval
    if last and risky and (last.opened.details or {})["undone_on_failure"] != undo:
        changes.append("a failure will now undo what can be undone")
    if last and not changes:
        return
    specs = work.setup.specs
    covers: dict[str, list[str]] = {}
    for call in risky:
        if call.known:
            covers.setdefault(call.step, []).append(call_digest(call.tool, specs[call.tool].version, call.arguments))
    listing = [
        {"step": call.step, "tool": call.tool, "arguments": call.arguments, "risk": call.risk}
        | {"when": state.definitions[call.step].get("when"), "asks_again": call.approvers > int(call.known)}
        for call in risky
    ]
    work.ask(
        "plan_approval", "plan",
        f"The plan needs approval: version {state.plan_version}, {count(len(risky), 'risky call')}.",
        ttl=work.setup.policy.approval_ttl,
        details={"calls": listing, "covers": covers, "shown": shown, "undone_on_failure": undo},
        changes=changes if last else None,
    )  # fmt: skip


def was_in_no_approved_plan(work: Work, task: Task, spec: ToolSpec) -> bool:
    """A plan's request leaves out steps that have begun, and is withdrawn when the run starts to clean up."""
    if not (work.setup.policy.approve_plans and spec.has_side_effects):
        return False
    return values.digest([task.step, spec.name, work.state.definitions[task.step]]) not in work.state.approved_calls


def renew_plan_approval(work: Work) -> None:
    for request in list(work.state.open_requests.values()):
        if request.opened.topic == "plan" and request.expired(work.now):
            old, ttl = request.opened, work.setup.policy.approval_ttl
            work.emit(RequestClosed(old.id, "void: it has expired"))
            work.ask(old.kind, old.topic, old.message, ttl=ttl, details=old.details, changes=old.changes)


def _plan_approval_for(
    work: Work, task: Task, spec: ToolSpec, arguments: dict[str, Any], verdict: Verdict, labels: list[Label]
) -> str | None:
    approval, step = work.state.plan_approval, work.state.steps[task.step]
    if not approval or approval.expired(work.now) or verdict.approvers > 1 or step.went_stale:
        return None
    details = approval.opened.details or {}
    if details["undone_on_failure"] != work.state.undoes_on_failure or _has_moved(work, approval, spec, arguments):
        return None
    used_up = any(
        call.intent.approval == approval.id and call.task.key == task.key and call.task is not task
        for call in step.calls
    )
    as_planned = with_numbers_as_given(task.fixed.requested, arguments) if task.fixed else arguments
    shown = call_digest(spec.name, spec.version, as_planned) in details["covers"].get(task.step, ())
    has_roles = set(verdict.roles) <= principals.roles_now(work.state, approval, approval.approvals[0])
    return approval.id if shown and has_roles and not used_up and not label_concerns(spec, labels) else None
