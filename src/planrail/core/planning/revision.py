"""Merges a proposal into the plan as it stands, and works out what that means for the work already done."""

from dataclasses import dataclass, field
from typing import Any

from planrail import values
from planrail.checks.report import Diagnostic
from planrail.core.execution.compensation import can_undo
from planrail.core.state import ENDED, NOT_BEGUN, Call, Task
from planrail.core.turn import TurnContext
from planrail.plans.definitions import label_of
from planrail.plans.document import Plan, Step, all_steps
from planrail.plans.graph import Graph
from planrail.plans.references import Reference, fill, with_computed
from planrail.text import brief

_CALL_FIELDS = {"tool", "version", "arguments", "for_each", "goal", "planner"}
_OTHER_KINDS = {"compute", "ask", "returns", "steps", "plan", "wait"}
_ADD_NEW_STEPS = "Leave this step and those before it as they are, and add new steps."
_WRITE_ANOTHER_LOOP = "Put in its place a loop over the items that are left, whose variable has another name."


@dataclass
class Revision:
    graph: Graph
    upsert: list[Step]
    remove: list[str] = field(default_factory=list)
    reset: list[str] = field(default_factory=list)
    retry: list[str] = field(default_factory=list)
    undo: list[Call] = field(default_factory=list)
    faults: list[Diagnostic] = field(default_factory=list)
    left_behind: dict[str, list[str]] = field(default_factory=dict)
    is_addition: bool = False  # see `additions`
    must_wait: bool = False  # for a call whose outcome decides what has to be undone


def header_of(plan: Plan) -> dict[str, Any]:
    return plan.model_dump(by_alias=True, exclude_defaults=True, exclude={"steps"})


def revise(turn: TurnContext, proposed: Plan, remove: list[str] | None) -> Revision:
    """`proposed` holds the steps to put in. With no `remove` it is a replacement: unfinished steps it omits go."""
    if not turn.state.plan.version:
        return Revision(Graph(proposed), proposed.steps)
    tasks, old = turn.state.plan.steps, {id: node.step for id, node in turn.graph.nodes.items()}
    steps = _in_sequence(turn, [_reopened(turn, step) for step in proposed.steps])
    proposed = proposed.model_copy(update={"steps": steps})
    incoming = {step.id: step for step in reversed(proposed.steps)}
    faults = [
        Diagnostic("unknown_dependency", f'remove names "{id}", which is not a step.', "Name a step of the plan.")
        for id in remove or ()
        if id not in old
    ]
    unwanted = set(old if remove is None else remove) - incoming.keys()
    if turn.state.plan.whole_of:
        unwanted = {id for id in old if id not in incoming and _goes(turn, id, incoming, unwanted, remove is None)}
    gone = {id for id in unwanted & old.keys() if not _is_finished(turn, old[id])}
    changes = {id: how for id in incoming if id in old and (how := _change(turn, old[id], incoming[id]))}
    upsert = [
        _without_parts(step, gone)
        for step in proposed.steps
        if step.id not in old or step.id in changes or incoming[step.id] is not step
    ]
    kept = [_without_parts(incoming[id] if id in changes else step, gone) for id, step in old.items() if id not in gone]
    upsert += [step for step in kept if step.id not in changes and step is not old[step.id]]
    added = [step for step in proposed.steps if step.id not in old or incoming[step.id] is not step]
    staying = old.keys() - gone - incoming.keys()
    lines = {path: it for path, it in turn.graph.plan.source_lines.items() if path.partition("/")[0] in staying}
    graph = Graph(proposed.model_copy(update={"steps": [*kept, *added], "source_lines": lines | proposed.source_lines}))

    roots = [id for id, how in changes.items() if how not in ("excused", "reordered")]
    superseded = _parts_of_redefined_steps(turn, incoming, changes)
    # What has finished after an unfinished statement did so before that was put in, and owes it nothing.
    changed = [id for id in roots if id not in graph.plan.source_lines or _has_begun(turn, old[id])]
    changed += [id for id in superseded if id not in gone]
    followers = [follower.id for id in changed for follower in graph.nodes[id].followers]
    behind = graph.downstream(id for id in followers if id not in superseded) - superseded.keys()
    reset = [id for id in old if id not in gone and (id in behind or changes.get(id) == "redefined")]
    retry = [id for id in roots if changes[id] == "retried" and id not in behind]
    revision = Revision(graph, upsert, [id for id in old if id in gone], reset, retry, faults=faults)
    for id, step in old.items():
        touched = (
            id in gone
            or (id in changes and incoming[id] != step and not _only_its_parts_differ(step, incoming[id]))
            or (id in behind and tasks[id].state not in NOT_BEGUN)
        )
        if touched and any(inner.locked for inner in all_steps([step])):
            faults.append(
                Diagnostic("locked_step", "This step is locked, and the revision changes it.", "Leave it as it is.", id)
            )
        elif changes.get(id) == "retried" and (
            dropped := set(step.success_criteria) - set(incoming[id].success_criteria)
        ):
            faults.append(
                Diagnostic("goal_dropped", f"The revision drops `{min(dropped)}`.", "Keep the step's criteria.", id)
            )
    _account_for_effects(turn, revision, superseded)
    return revision


def _in_sequence(turn: TurnContext, steps: list[Step]) -> list[Step]:
    """A statement may be put in before one that has run. Those after both must then follow it themselves."""
    if not any(step.follows for step in steps):
        return steps
    old, ordered = turn.graph.nodes, []
    still_before: dict[str, list[str]] = {}  # by step that has run
    for step in steps:
        own = [*step.follows, *step.depends_on]
        further = [id for each in own for id in still_before.get(each, ()) if id not in own]
        before = old[step.id].step if step.id in old else None
        if before and _has_begun(turn, before) and _what_it_does(before) == _what_it_does(step):
            still_before[step.id] = [id for id in dict.fromkeys([*own, *further]) if id not in still_before]
        elif further and step.follows:
            step = step.model_copy(update={"follows": [*dict.fromkeys([*step.follows, *further])]})
        ordered.append(step)
    return ordered


def _has_begun(turn: TurnContext, step: Step) -> bool:
    """And is not to be tried again."""
    return _is_finished(turn, step) or turn.state.plan.steps[step.id].state in ("running", "unknown")


def _reopened(turn: TurnContext, step: Step) -> Step:
    """An open step loses its parts if its goal changes, or its condition does before it has finished."""
    old = turn.graph.nodes[step.id].step if step.parts is not None and step.id in turn.graph.nodes else None
    if old is None or old.parts is None:
        return step
    if old.goal == step.goal and (old.when == step.when or _is_finished(turn, old)):
        return step
    if new_parts := [id for id in step.parts or () if id not in old.parts]:
        return step.model_copy(update={"parts": new_parts})
    return step.model_copy(update={"parts": None, "output": None, "partial": False})


def _goes(turn: TurnContext, id: str, incoming: dict[str, Step], unwanted: set[str], is_replacement: bool) -> bool:
    """Parts go with their open step. Those that another planner wrote stay with it, if a replacement omits them."""
    whole = turn.state.plan.whole_of.get(id)
    if whole is None or (whole in incoming and id in (incoming[whole].parts or ())):
        return id in unwanted
    if id in unwanted and not (is_replacement and whole in turn.state.planning.delegations):
        return True
    if whole in incoming:
        return _change(turn, turn.graph.nodes[whole].step, incoming[whole]) not in (None, "excused")
    return _goes(turn, whole, incoming, unwanted, is_replacement)


def _parts_of_redefined_steps(turn: TurnContext, incoming: dict[str, Step], changes: dict[str, str]) -> dict[str, str]:
    """What they did was for a goal that their step no longer has. Each is given with that step."""
    nodes = turn.graph.nodes
    wholes = {id for id in changes if incoming[id].goal != nodes[id].step.goal}
    return {
        part: whole
        for part in (turn.state.plan.whole_of if wholes else ())
        for whole in turn.state.plan.enclosing(part)[1:]
        if whole in wholes and part not in incoming
    }


def _only_its_parts_differ(old: Step, new: Step) -> bool:
    """Locking an open step fixes its goal and its place, and leaves its planner free to expand it."""
    free = ("parts", "output", "partial", "achieve", "success_criteria")
    promises_no_less = {*old.achieve, *old.success_criteria} <= {*new.achieve, *new.success_criteria}
    as_before = new.model_copy(update={name: getattr(old, name) for name in free})
    return old.goal is not None and promises_no_less and as_before == old


def _is_finished(turn: TurnContext, step: Step) -> bool:
    state = turn.state.plan.steps[step.id].state
    return state in ENDED and (state != "failed" or step.optional)


def _without_parts(step: Step, gone: set[str]) -> Step:
    if not gone.intersection(step.parts or ()):
        return step
    return step.model_copy(update={"parts": [id for id in step.parts or () if id not in gone]})


def _what_it_does(step: Step) -> str:
    """A higher `max` only lets a loop go on."""
    names = _CALL_FIELDS | _OTHER_KINDS | ({"output"} if step.steps is not None else set())
    rounds = step.repeat and [step.repeat.start, step.repeat.next]
    return values.digest([step.model_dump(include=names, exclude_defaults=True), rounds])


def _change(turn: TurnContext, old: Step, new: Step) -> str | None:
    task = turn.state.plan.steps[old.id]
    if _what_it_does(old) != _what_it_does(new):
        return "redefined"
    if task.state == "failed" and not old.optional:
        return "excused" if new == old.model_copy(update={"optional": True}) else "retried"
    is_at_rest = task.state in ENDED or (task.state == "pending" and not (task.attempts or task.not_before))
    if is_at_rest and new == old.model_copy(update={"follows": new.follows}):
        return None if new == old else "reordered"  # a statement has been put in or taken out before it
    is_listed_again = old.parts is not None and new.parts is None and new.when == old.when
    if task.state in ("succeeded", "running", "unknown") or new == old or is_listed_again:
        return None  # the call is made or under way, so how it was ordered no longer matters
    return "expanded" if new.parts is not None and old.parts is None else "retried"


def _account_for_effects(turn: TurnContext, revision: Revision, superseded: dict[str, str]) -> None:
    state, graph, redone = turn.state, turn.graph, set(revision.reset)
    revision.left_behind = {
        id: [node.id for node in graph.order if graph.precedes(node, graph.nodes[id])]
        for id in revision.remove
        if any(call.intent.side_effects for call in state.plan.steps[id].calls)
    }
    outdated = {call: id for id in revision.reset for call in state.plan.steps[id].calls}
    outdated |= {call: whole for id, whole in superseded.items() for call in state.plan.steps[id].calls}
    # Removing a step does not hide its effect from a change to what it rested on.
    for call in state.calls.all:
        if call.rested_on is None and call.task.root not in revision.left_behind:
            continue
        if call.intent.undoes is None and (above := redone.intersection(_rested_on(call, revision))):
            outdated.setdefault(call, min(above))
    retried = [call for id in revision.retry for call in state.plan.steps[id].calls]
    revision.must_wait = any(call.is_open and call.intent.side_effects for call in (*outdated, *retried))
    leaving = {*redone, *revision.remove, *superseded}
    for call, id in outdated.items():
        if not call.is_in_effect or any(t.root not in leaving and _still_has(turn, t, call) for t in call.holders):
            continue
        if can_undo(turn, call):
            revision.undo.append(call)
        else:
            message = f"The revision reruns this step, but {call.intent.tool} took effect and cannot be undone."
            hint = _WRITE_ANOTHER_LOOP if _is_a_failed_loop(turn, id) else _ADD_NEW_STEPS
            revision.faults.append(Diagnostic("irreversible", message, hint, id))


def _is_a_failed_loop(turn: TurnContext, id: str) -> bool:
    """Of a compiled plan, where a `for` takes its id from its variable."""
    return id in turn.graph.plan.source_lines and id.startswith("for_") and turn.state.plan.steps[id].state == "failed"


def _still_has(turn: TurnContext, holder: Task, call: Call) -> bool:
    """A step that went stale has a new task, and its calls stay its own: a person may yet keep them."""
    step = turn.state.plan.steps.get(holder.root)
    may_be_kept = step is not None and step.went_stale and call.reusable and not call.intent.idempotent
    return may_be_kept or turn.state.plan.tasks.get(holder.key) is holder


def _rested_on(call: Call, revision: Revision) -> list[str]:
    return call.rested_on or revision.left_behind.get(call.task.root, [])


def describe(turn: TurnContext, revision: Revision) -> list[str]:
    """The diff between two versions, one line a step."""
    old = turn.state.plan.definitions
    lines = [f"- {id}" for id in revision.remove]
    for step in revision.upsert:
        new = step.model_dump(by_alias=True, exclude_defaults=True)
        if step.id not in old:
            lines.append(f"+ {step.id}: {label_of(new)} {brief(step.arguments) if step.arguments else ''}".strip())
            continue
        before = old[step.id]
        changed = [
            f"{k} {brief(before.get(k), 60)} -> {brief(new.get(k), 60)}"
            for k in {**before, **new}
            if before.get(k) != new.get(k)
        ]
        lines.append(f"~ {step.id}: {'; '.join(changed) or 'tried again'}")
    return lines + [f"! {call.intent.task}: undo {call.intent.tool}" for call in revision.undo]


def fingerprint(graph: Graph) -> str:
    """Equal for plans that differ only in ids, in the order that steps are written, and in descriptions."""
    marks: dict[str, str] = {}

    def by_content(reference: Reference) -> Any:
        return [[marks.get(path.root, path.root), *path.segments] for path in reference.paths]

    for node in graph.order:
        step = node.step
        settings: list[Any] = [
            step.tool,
            step.goal,
            step.when,
            step.optional,
            step.success_criteria,
            step.poll and step.poll.for_,
        ]
        settings += [step.planner, step.partial] if step.planner else []
        if others := step.model_dump(
            include={*_OTHER_KINDS, "repeat", "max_items", "on_item_failure"}, exclude_defaults=True
        ):
            settings.append(others)
        templates = with_computed([node.arguments, node.for_each], str)
        order = sorted(marks[id] for id in node.follows)
        marks[node.id] = values.digest([settings, fill(templates, by_content), order])
    return values.digest(sorted(set(marks.values())))
