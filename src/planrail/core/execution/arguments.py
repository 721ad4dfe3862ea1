"""Turns a task into one resolved call: its references, then any edits, then the tool's own types, applied once."""

from functools import partial

from planrail import values
from planrail.checks.arguments import argument_faults, build_arguments
from planrail.core.call_equality import call_digest, content_keys, with_generated_values_of
from planrail.core.commands import Resolve
from planrail.core.events import ArgumentsFixed, Json, Resolved, TaskEnded
from planrail.core.execution.labels import argument_labels
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.execution.scheduler import end_task, fail
from planrail.core.queues import ResourceClaim
from planrail.core.state import Call, Task
from planrail.core.turn import TurnContext
from planrail.plans.facts import Fact, fill_placeholders
from planrail.plans.references import MissingValue, NoAlternative, raised_in
from planrail.policy.labels import Label
from planrail.tools.spec import ToolSpec


def resolve(turn: TurnContext, task: Task, answer: Resolved | None) -> ResolvedCall | None:
    """None if the task has ended, or waits for the shell to answer a Resolve."""
    node = turn.node_of(task)
    spec = turn.config.spec(node.tool)
    if spec is None or node.step.version not in (None, spec.version):
        error = f"the tool {node.step.tool} is gone, or is no longer the version that the plan names"
        fail(turn, task, "invalid", error)
        return None
    labels = argument_labels(turn, task)
    try:
        unedited = as_planned(turn, task, spec)
    except NoAlternative as error:
        end_task(turn, TaskEnded(task.key, "skipped", error=str(error)))
        return None
    except MissingValue as error:
        fail(turn, task, "invalid", str(error), labels=labels or None, raised=raised_in(error))
        return None
    return complete(turn, task, spec, unedited, labels, answer)


def as_planned(turn: TurnContext, task: Task, spec: ToolSpec) -> Json:
    is_plain = task.index is None and task.scope is None
    return build_arguments(
        turn.node_of(task).arguments, spec, turn.lookup if is_plain else partial(turn.lookup, at=task)
    )


def complete(
    turn: TurnContext,
    task: Task,
    spec: ToolSpec,
    unedited: Json,
    labels: list[Label],
    answer: Resolved | None,
    *,
    checks_schema: bool = True,
) -> ResolvedCall | None:
    """The rest of `resolve`, for arguments that hold no references."""
    arguments = requested = unedited | task.edits if task.edits else unedited
    if checks_schema and (faults := argument_faults(requested, spec)):
        # A plan's faults come with their hints from the check. A conversation's caller has only this.
        said = (
            " ".join(f"{fault.message} {fault.hint}" for fault in faults[:5])
            if turn.state.conversation
            else faults[0].message
        )
        fail(turn, task, "invalid", said.rstrip(". "), labels=labels or None)
        return None
    if spec.name in turn.config.resolving:
        if answer and answer.error:
            fail(turn, task, "invalid", answer.error, labels=labels or None)
            return None
        if (fixed := _fixed(turn, task, spec, unedited, requested, answer)) is None:
            return None
        arguments = fixed
    reads, writes = spec.resources(arguments, turn.config.folder) if spec.reads or spec.writes else ([], [])
    digest = call_digest(spec.name, spec.version, arguments)
    once = fill_placeholders(spec.once, arguments) if spec.once else None
    needs = spec.needs(arguments) if arguments is requested else _needs(turn, spec, requested, arguments)
    return ResolvedCall(
        task=task,
        spec=spec,
        unedited=unedited,
        requested=requested,
        arguments=arguments,
        digest=digest,
        labels=labels,
        reads=reads,
        writes=writes,
        needs=needs,
        once=once,
    )


def _fixed(
    turn: TurnContext, task: Task, spec: ToolSpec, unedited: Json, requested: Json, answer: Resolved | None
) -> Json | None:
    before = task.fixed if task.fixed and task.fixed.version == spec.version else None
    if before and _are_equal(before.requested, requested):
        return requested if before.arguments is None else before.arguments
    earlier = _call_it_repeats(turn, task, spec, unedited, requested)
    if answer:
        arguments = requested if answer.arguments is None else answer.arguments
        if before:
            arguments = arguments | _unaffected_by_the_edit(before, requested)
        elif earlier:  # of another version, whose types may not be these
            arguments = with_generated_values_of(earlier, requested, arguments)
    elif earlier and earlier.intent.version == spec.version:
        arguments = earlier.intent.arguments
    else:
        ticket = turn.outstanding.new_ticket()
        turn.outstanding.tickets[ticket] = ResourceClaim([], [], False, task)
        turn.commands.append(Resolve(ticket, spec.name, requested))
        return None
    changed = None if values.dumps(arguments) == values.dumps(requested) else arguments
    turn.emit(ArgumentsFixed(task.key, spec.version, requested, changed))
    return requested if changed is None else changed


def _unaffected_by_the_edit(before: ArgumentsFixed, requested: Json) -> Json:
    """They stay as the approver saw them, so that an edit to one argument draws no new id for another."""
    shown = before.requested if before.arguments is None else before.arguments
    return {
        name: value
        for name, value in shown.items()
        if (name in requested) == (name in before.requested)
        and _are_equal(requested.get(name), before.requested.get(name))
    }


def _call_it_repeats(turn: TurnContext, task: Task, spec: ToolSpec, unedited: Json, requested: Json) -> Call | None:
    """A generated id may be all that makes a tool idempotent, so a repeat keeps it."""
    state, step = turn.state, turn.state.plan.step_of(task)
    if not (spec.idempotent and spec.has_side_effects and (state.calls.doubtful or step.calls)):
        return None
    keys = content_keys(spec.name, state.plan.definition_of(task), unedited, requested)
    for call in reversed(turn.call_index.equal_to(keys, spec.name, requested, requested)):
        # A plan or a list that has it twice means it twice, so each has an id of its own.
        if (step.item_by_arguments or {}).get(call.arguments_digest, task.key) != task.key:
            continue
        if call.serves(task.path):
            is_repeat = call.is_in_effect or call.id in state.calls.doubtful
        else:
            is_repeat = call.id in state.calls.doubtful and call.task.written_in != task.written_in
        if is_repeat and _are_equal(call.requested, requested):
            return call
    return None


def _are_equal(first: object, second: object) -> bool:
    return values.digest(first) == values.digest(second)


def _needs(turn: TurnContext, spec: ToolSpec, requested: Json, arguments: Json) -> list[Fact]:
    """A validator may respell a term. Plans and goals keep their own spelling, which must not hide a fact."""
    needs = []
    for actual, as_written in zip(spec.needs(arguments), spec.needs(arguments | requested), strict=True):
        if actual.atom[0] in turn.config.probed:
            needs.append(actual)
        elif actual.holds:
            needs.append(actual if actual.atom in turn.state.facts.sources else as_written)
        else:
            needs += [actual, as_written]
    return needs
