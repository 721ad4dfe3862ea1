"""Events that give a step its items, rounds or body, and the putting of new tasks in the place of old ones."""

from collections import Counter, defaultdict, deque

from planrail import values
from planrail.core import events as e
from planrail.core.fold.shared import on, set_task_state, why_not_called, withdraw_request
from planrail.core.state import ENDED, RunState, Task
from planrail.plans.definitions import ASK, body_of
from planrail.policy.labels import merge_labels

_TRIED_AGAIN = "its step is to be tried again"


def item_key(item: object) -> str:
    return values.digest(item)[:16]


@on(e.ItemsListed)
def _items_listed(state: RunState, event: e.ItemsListed) -> None:
    step = state.plan.tasks[event.step]
    if step.items is None:  # one that has been reopened has them
        step.items, step.item_keys = [], None if event.keys is None else list(event.keys)
        earlier, kept = _earlier_items(step), _kept_paths(step)
        for key in event.keys or [""] * event.count:
            _add_item(state, step, earlier[key].popleft() if earlier.get(key) else None, kept)
    set_task_state(state, step, "running")


@on(e.RoundAdded)
def _round_added(state: RunState, event: e.RoundAdded) -> None:
    step, key = state.plan.tasks[event.step], item_key(event.item)
    assert step.item_keys is not None
    equal = () if _is_only_a_position(state, step, event.item) else _earlier_items(step).get(key, ())
    seen = step.item_keys.count(key) if equal else 0
    step.item_keys.append(key)
    last = step.items[-1] if step.items else None
    added = _add_item(state, step, equal[seen] if seen < len(equal) else None, _kept_paths(step))
    added.item = event.item
    if last:  # the item was made from that round's result and item
        added.taint = merge_labels(last.taint, last.labels)


def _is_only_a_position(state: RunState, step: Task, item: object) -> bool:
    """A compiled `for` counts its way through a list that may have changed, so its calls are told by their content."""
    return type(item) is dict and "_index" in item and state.plan.definition_of(step)["id"].startswith("for_")


def _earlier_items(step: Task) -> dict[str, deque[Task]]:
    """The latest of each. It may be from long before: an item can come back, and a round may not have been reached."""
    found: dict[str, deque[Task]] = defaultdict(deque)
    earlier = step.earlier
    while earlier:
        seen: Counter[str] = Counter()
        for key, item in zip(earlier.item_keys or (), earlier.items or (), strict=False):
            seen[key] += 1
            if seen[key] > len(found[key]):
                found[key].append(item)
        earlier = earlier.earlier
    return found


def _kept_paths(step: Task) -> set[str]:
    """The steps inside a stale one that have calls which a person has said to keep, or hold steps that do."""
    kept = set()
    for call in step.lasting_calls() if step.stale_answer == "keep" else ():
        task: Task | None = call.task
        while task:
            kept.add(task.path)
            task = task.scope
    return kept


def _add_item(state: RunState, step: Task, earlier: Task | None, kept: set[str]) -> Task:
    assert step.items is not None
    index = len(step.items)
    item = Task(f"{step.key}[{index}]", step.key, step.version, step.generation, index=index)
    item.scope, item.inner_path, item.definition = step.scope, step.inner_path, step.definition
    item.shares_call, item.written_in, item.is_reopened = step.shares_call, step.written_in, step.is_reopened
    step.items.append(item)
    state.plan.tasks[item.key] = item
    _add_body(state, item, step, earlier, kept)
    return item


@on(e.BodyBegun)
def _body_begun(state: RunState, event: e.BodyBegun) -> None:
    task = state.plan.tasks[event.task]
    if task.body is None:  # an item has had its body since it was listed
        _add_body(state, task, task, task.earlier, _kept_paths(task))
    set_task_state(state, task, "running")


def _add_body(state: RunState, scope: Task, step: Task, earlier: Task | None, kept: set[str]) -> None:
    if (definitions := body_of(state.plan.definition_of(step))) is None:
        return
    scope.body, scope.is_sub_plan = {}, "plan" in state.plan.definition_of(step)
    for definition in definitions:
        id = definition["id"]
        key = f"{scope.key}/{id}"
        inner = scope.body[id] = state.plan.tasks[key] = Task(key, key, step.version, step.generation)
        inner.scope, inner.inner_path, inner.definition = scope, f"{step.path}/{id}", definition
        inner.written_in, inner.went_stale, inner.is_reopened = step.written_in, step.went_stale, step.is_reopened
        inner.stale_answer = "keep" if inner.inner_path in kept else None
        if old := earlier and earlier.body and earlier.body.get(id):
            inner.calls, inner.earlier = old.calls, _with_work(old)


def _with_work(task: Task) -> Task | None:
    return task if task.body or task.item_keys else task.earlier


def close_what_is_inside(state: RunState, task: Task) -> None:
    """The task has ended, so nothing in it will begin."""
    for inner in task.inside():
        if inner.state not in ENDED:
            withdraw_request(state, inner, why_not_called(state, f'step "{task.key}", which it is part of, has ended'))
            set_task_state(state, inner, "skipped" if task.state == "skipped" else "cancelled")


def reset(state: RunState, keys: list[str], cause: str) -> None:
    """Puts fresh tasks in the steps' place, and withdraws their facts, and their results from reuse."""
    tasks = state.plan.tasks
    state.facts.withdraw({task for key in keys for task in (tasks[key], *tasks[key].inside())})
    for old in [tasks[key] for key in keys]:
        drop_step(state, old, cause)
        _replace(state, old, _renewed(state, old))
        for call in old.calls:
            call.reusable = (call.intent.side_effects and not call.intent.idempotent) or call.intent.tool == ASK


def note_stale(state: RunState, keys: list[str], cause: str) -> None:
    earlier = [_with_work(state.plan.tasks[key]) for key in keys]
    reset(state, keys, cause)
    for key, old in zip(keys, earlier, strict=True):
        state.plan.tasks[key].went_stale, state.plan.tasks[key].earlier = True, old


def reopen(state: RunState, old: Task, *, is_retry: bool) -> None:
    """Puts a fresh task in its place. Whatever has succeeded inside it stays, or is there to be reused."""
    fresh = _renewed(state, old)
    fresh.is_reopened, fresh.earlier = is_retry or old.scope is not None, old.earlier
    if old.scope or is_retry:  # what a person said of its earlier calls still holds
        fresh.stale_answer = old.stale_answer
    if old.body is None and old.item_keys is None:
        drop_step(state, old, _TRIED_AGAIN)
        _replace(state, old, fresh)
        return
    withdraw_request(state, old, _TRIED_AGAIN)
    fresh.items, fresh.item_keys, fresh.body, fresh.reads = old.items, old.item_keys, old.body, old.reads
    fresh.is_sub_plan = old.is_sub_plan
    _replace(state, old, fresh)
    for part in list(fresh.items or (fresh.body or {}).values()):
        for task in (part, *(part.items or ())) if fresh.body else ():
            task.scope = fresh
        is_excused = part.index is None and part.state == "failed" and state.plan.definition_of(part).get("optional")
        if part.state != "succeeded" and not is_excused:
            reopen(state, part, is_retry=True)


def _renewed(state: RunState, old: Task) -> Task:
    fresh = Task(old.key, old.step, state.plan.version, old.generation + 1, old.index, old.written_in, old.item)
    fresh.scope, fresh.inner_path, fresh.definition = old.scope, old.inner_path, old.definition
    fresh.taint, fresh.proposed, fresh.appended = old.taint, old.proposed, old.appended
    fresh.calls, fresh.went_stale = old.calls, old.went_stale
    fresh.shares_call = old.shares_call or any(
        task.path != call.task.path or task.root != old.root for call in old.calls for task in call.holders
    )
    return fresh


def _replace(state: RunState, old: Task, fresh: Task) -> None:
    plan = state.plan
    plan.tasks[old.key] = fresh
    if old.index is None:
        plan.beside(old)[old.key.rpartition("/")[2]] = fresh
    else:
        plan.step_of(old).units()[old.index] = fresh


def drop_step(state: RunState, step: Task, cause: str) -> None:
    for task in (step, *step.inside()):
        withdraw_request(state, task, cause)
        del state.plan.tasks[task.key]
        for resource in task.reads:
            for readers in state.resources.readers[resource].values():
                readers.discard(task.key)
