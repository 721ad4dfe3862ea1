"""Whether a step is to run, once all that it waits for has ended, and what then comes next for it."""

from typing import Any

from planrail.core.events import TaskEnded
from planrail.core.execution import loops, step_kinds
from planrail.core.execution.labels import argument_labels, labels_in
from planrail.core.execution.scheduler import end_task, fail, park
from planrail.core.state import ENDED, Call, Task
from planrail.core.turn import TurnContext
from planrail.plans.conditions import Condition, ConditionError
from planrail.plans.graph import Node, paths_in
from planrail.plans.references import MissingValue, NoAlternative, raised_in
from planrail.policy.labels import merge_labels


def activate(turn: TurnContext, task: Task) -> None:
    """Takes a step that can begin, an item that makes no call, or either once all that is inside it has ended."""
    if task.state in ENDED:
        return
    node = turn.node_of(task)
    try:
        if task.state == "running":
            (step_kinds.end_body if task.items is None else loops.go_on)(turn, node, task)
        elif task.index is not None:
            step_kinds.begin(turn, node, task)
        else:
            _begin_step(turn, node, task)
    except NoAlternative as error:
        if task.state == "running":
            fail(turn, task, "invalid", str(error))
        else:
            _skip(turn, node, task, str(error))
    except MissingValue as error:
        fail(turn, task, "invalid", str(error), labels=argument_labels(turn, task) or None, raised=raised_in(error))


def _begin_step(turn: TurnContext, node: Node, step: Task) -> None:
    steps, lacking = turn.state.plan.beside(step), None
    if node.step.follows and any(_breaks_the_sequence(turn, steps[id]) for id in node.follows):
        end_task(turn, TaskEnded(step.key, "cancelled", error="an earlier step had failed"))
        return
    for id in node.needs:
        if steps[id].state != "succeeded":
            lacking = id
            break
    if lacking and _awaits_another_try(turn, step):
        end_task(turn, TaskEnded(step.key, "skipped", error=f'"{lacking}" did not succeed'))
        return
    if step.went_stale and not (lacking and turn.state.stopping) and _held_for_review(turn, node, step):
        return
    if _keeps_its_calls(turn, node, step) and not node.loops:
        turn.make_ready(step)
    elif lacking:
        _skip(turn, node, step, f'"{lacking}" did not succeed')
    elif not ((node.when or turn.state.plan.whole_of) and _ended_by_a_condition(turn, node, step)):
        (loops.begin if node.loops else step_kinds.begin)(turn, node, step)


def _keeps_its_calls(turn: TurnContext, node: Node, step: Task) -> bool:
    """Whatever its condition now says. Not in a compiled plan, where success means that its branch is taken."""
    is_kept = step.stale_answer == "keep" and node.kind == "call" and bool(step.lasting_calls())
    return is_kept and turn.graph.source_line(node.path) is None


def _breaks_the_sequence(turn: TurnContext, earlier: Task) -> bool:
    return earlier.state == "cancelled" or (earlier.state == "failed" and not turn.node_of(earlier).step.optional)


def _awaits_another_try(turn: TurnContext, step: Task) -> bool:
    """Its body, or the retry that it is in, is going to fail. Kept calls must not pass for all its work next time."""
    if step.scope is None:
        return step.is_reopened and turn.state.stopping is not None
    beside = turn.state.plan.beside(step).values()
    return step.went_stale and any(it.state == "failed" and not turn.node_of(it).step.optional for it in beside)


def _ended_by_a_condition(turn: TurnContext, node: Node, step: Task) -> bool:
    has_begun = step.attempts or step.not_before
    for when in _conditions_on(turn, node):
        try:
            holds = (has_begun and when.uses("now")) or when.holds(turn.variables(step))
        except ConditionError as error:
            labels = labels_in(turn, step, paths_in([when])) or None  # the error may quote a value
            fail(turn, step, "invalid", f"`{when.text}` cannot be evaluated: {error}", labels=labels)
            return True
        if not holds:
            _skip(turn, node, step, "its branch was not taken" if when.is_python else f"`{when.text}` is false")
            return True
    return False


def _conditions_on(turn: TurnContext, node: Node) -> list[Condition]:
    """The step's own, after those of the open steps that it is part of: what they read may have been redone since."""
    wholes = [turn.graph.nodes[id] for id in reversed(turn.state.plan.enclosing(node.path)[1:])]
    inherited = [whole.when for whole in wholes if whole.when and _follows_all_it_reads(node, whole.when)]
    return [*inherited, node.when] if node.when else inherited


def _follows_all_it_reads(node: Node, when: Condition) -> bool:
    return all(id in node.follows for variable in ("steps", "states") for id in when.names(variable) or ())


def _skip(turn: TurnContext, node: Node, step: Task, why: str) -> None:
    """A stale list whose calls a person has kept succeeds with their results instead."""
    if _keeps_its_calls(turn, node, step):
        calls = step.lasting_calls()
        labels = merge_labels(*(task.labels for call in calls for task in call.holders)) or None
        results = [call.result for call in calls]
        end_task(turn, TaskEnded(step.key, "succeeded", result=results, labels=labels, reused=True))
    else:
        end_task(turn, TaskEnded(step.key, "skipped", error=why))


def _held_for_review(turn: TurnContext, node: Node, step: Task) -> bool:
    """A stale step whose call took effect, and cannot safely be repeated, goes to a person."""
    plan = turn.state.plan
    if any(call.is_open and not call.intent.idempotent and not plan.is_current(call) for call in step.calls):
        park(turn, step)
        return True
    done = step.lasting_calls()
    if not done or step.stale_answer or step.attempts:
        return False
    _ask_whether_to_keep(turn, node, step, done)
    return True


def _ask_whether_to_keep(turn: TurnContext, node: Node, step: Task, done: list[Call]) -> None:
    last = done[-1].intent
    shown: dict[str, Any]
    if node.loops or node.body:
        keep = f"Approve to keep those calls and make any others that {'the new list' if node.loops else 'it'} needs"
        redo = 'answer "redo" to make them all'
        calls = [{"step": c.intent.task, "tool": c.intent.tool, "arguments": c.intent.arguments} for c in done]
        shown = {"details": {"calls": calls}}
    else:
        keep, redo = "Approve to keep its result", 'answer "redo" to run it again'
        shown = {"arguments": last.arguments}
    message = f'Step "{step.key}" has already called {last.tool}, and what it was based on has since changed. '
    message += f"{keep}, {redo}, or reject to stop."
    if last.once:
        message += " Its once key still allows only one call."
    turn.open_request("stale", message, task=step.key, tool=last.tool, **shown)
