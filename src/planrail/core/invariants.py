"""What is true of a run's state after every turn. The tests check it; a running program does not."""

from collections.abc import Iterator

from planrail.core.state import ENDED, RunState
from planrail.core.topics import TOPICS


def violations(state: RunState) -> list[str]:
    found = [f"no such transition, of a {transition}" for transition in state.unlisted_transitions]
    for check in (_of_calls, _of_tasks, _of_requests, _of_the_run):
        found += check(state)
    return found


def _of_calls(state: RunState) -> Iterator[str]:
    calls = state.calls
    for number, call in enumerate(calls.all):
        is_doubtful = call.effect == "maybe" and not call.is_open
        if call.id != number:
            yield f"call {call.id} is at position {number}"
        if (call.id in calls.running) != (call.status == "running"):
            yield f"call {call.id} is {call.status}, and the index of running calls disagrees"
        if (call.id in calls.unknown) != (call.status == "unknown"):
            yield f"call {call.id} is {call.status}, and the index of unknown outcomes disagrees"
        if (call.id in calls.doubtful) != is_doubtful:
            yield f"call {call.id} is {call.status} with effect {call.effect}, and the index of doubts disagrees"
        if (call.id in calls.doubtful_by_digest.get(call.intent.digest, ())) != is_doubtful:
            yield f"call {call.id} is {call.status} with effect {call.effect}, and the index by digest disagrees"
        if call.effect != "no" and not call.intent.side_effects:
            yield f"call {call.id} has no side effects, and its effect is {call.effect}"
        if call.is_open and call.intent.side_effects and call.intent.undoes is None and call.effect == "no":
            yield f"call {call.id} is {call.status}, and is counted as having had no effect"


def _of_tasks(state: RunState) -> Iterator[str]:
    plan = state.plan
    if list(plan.steps) != list(plan.definitions):
        yield "the plan's steps and their definitions differ"
    tasks = {task.key: task for step in plan.steps.values() for task in (step, *step.inside())}
    if tasks != plan.tasks:
        yield "the index of tasks is not the plan's steps and their items"
    for task in tasks.values():
        is_waiting = task.request is not None and task.request.status == "open"
        if is_waiting != (task.state == "waiting_human"):
            yield f'task "{task.key}" is {task.state}, and its request is {task.request and task.request.status}'
        if task.items is None and task.body is None and task.state in ("running", "unknown"):  # noqa: SIM102
            if task.call is None or task.call.status != task.state:
                yield f'task "{task.key}" is {task.state}, and its call is {task.call and task.call.status}'
        if task.state in ENDED and any(item.state not in ENDED for item in task.inside()):
            yield f'step "{task.key}" has ended before all that is inside it'


def _of_requests(state: RunState) -> Iterator[str]:
    requests = state.requests
    for id, request in requests.all.items():
        is_open, about = request.status == "open", TOPICS[request.opened.topic].about
        if (id in requests.open) != is_open or (id in requests.open_about_the_run) != (is_open and about == "run"):
            yield f"request {id} is {request.status}, and an index of open requests disagrees"
        task = state.plan.tasks.get(request.opened.task or "")
        if is_open and about == "task" and (task is None or task.request is not request):
            yield f"request {id} is open, and no task waits for it"


def _of_the_run(state: RunState) -> Iterator[str]:
    if state.phase == "waiting_human" and not (state.requests.open or state.ended):
        yield "the run waits for a person, with no request open"
    if state.ended and state.ended.state == "failed" and not state.stopping:
        yield "the run has failed, with no reason"
    if state.ended and state.ended.state == "succeeded" and not state.started.plan_only:  # noqa: SIM102
        if unfinished := [id for id, step in state.plan.steps.items() if step.state not in ENDED]:
            yield f'the run has succeeded, and step "{unfinished[0]}" has not ended'
    if state.facts.true - state.facts.sources.keys():
        yield "a fact holds with no source"
