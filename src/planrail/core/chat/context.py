"""What the planner is shown in a turn: its history, and all that has happened since it last added to that."""

from collections.abc import Iterator, Mapping
from itertools import islice

from planrail import values
from planrail.core.chat.progress import chat_of, new_calls_of_the_application, plan_request, standing
from planrail.core.conversation import outcome
from planrail.core.events import PlannerAsked
from planrail.core.planner_api import ChatNews, PlannerContext, StepView
from planrail.core.planning.context import shared_context
from planrail.core.state import ENDED, NOT_BEGUN, RunState, Task
from planrail.core.state.chat import UserMessage, Work
from planrail.core.state.planning import PLAN_OUTLASTED_ITS_TURN, LastDecision
from planrail.core.turn import TurnContext
from planrail.text import brief, count

_MOST_OTHERS = 50  # of the application's own calls


def context_for_chat(turn: TurnContext, asked: PlannerAsked) -> PlannerContext:
    state, chat = turn.state, chat_of(turn.state)
    current = chat.open
    assert current
    own = list(chat.work.tasks.values()) if chat.work else []
    moved = [it for it, left in chat.left_open.items() if left.told != standing(state, it)]
    moved += [task for task, told in chat.unfinished.items() if (task.state, task.attempts) != told]
    applications = new_calls_of_the_application(state)
    candidates = (*applications[-_MOST_OTHERS:], *moved, *chat.untold)
    others = [task for task in dict.fromkeys(it for it in candidates if isinstance(it, Task)) if task not in own]
    notes = [it for it in chat.untold if isinstance(it, str)]
    if left_out := len(applications[:-_MOST_OTHERS]):
        notes.append(f"The application has made {count(left_out, 'earlier call')} that you are not shown.")
    own_digest = chat.work.digest if chat.work else None
    notes += [
        f"About the plan that you submitted earlier: {_approval(state, it)}"
        for it in moved
        if isinstance(it, str) and it != own_digest
    ]
    last = state.planning.transcript.last
    if chat.work and last:
        last = LastDecision(
            last.kind, tuple(task.key for task in own), _remark(state, chat.work), tuple(chat.work.tasks)
        )
    news = ChatNews(
        messages=tuple(it for it in chat.untold if isinstance(it, UserMessage)),
        notes=tuple(notes),
        others=tuple(task.key for task in others),
        open_plans=tuple(
            f"A plan that you submitted: {_approval(state, it)}" for it in chat.left_open if isinstance(it, str)
        ),
        withheld=chat.withheld,
        awaits_a_repeat=any(task.state == "pending" and task in chat.own_tasks for task in (*own, *others)),
        plan_outcome=chat.work.plan_ended.outcome if chat.work and chat.work.plan_ended else None,
    )
    return shared_context(turn, asked, state.setup["offered"])._with(
        goal=current.started.text or "",
        steps=_Steps(state, {task.key: view_of(state, task) for task in (*own, *others)}),
        output_schema=values.copy(current.started.output_schema),
        _last=last,
        _news=news,
    )


def _remark(state: RunState, work: Work) -> str | None:
    if work.plan is None:
        return None
    if work.plan_ended:
        return work.plan_ended.detail
    request = plan_request(state, work.digest)
    if request and not work.tasks:
        return _approval(state, work.digest or "")
    return PLAN_OUTLASTED_ITS_TURN


def _approval(state: RunState, digest: str) -> str:
    request = plan_request(state, digest)
    assert request
    if request.status == "open":
        return "It waits for a person's approval, and nothing of it has run. You will be told the answer."
    if request.status == "rejected":
        return f"Nothing of it has run: {request.why_rejected}. Do not make its calls unless the user asks again."
    if request.status == "granted":
        return (
            "A person has approved it, but nothing of it has run. Unless the user has called it off, submit exactly "
            "the same plan again: it will then run."
        )
    return "Its request for approval was withdrawn, and nothing of it has run."


def view_of(state: RunState, task: Task) -> StepView:
    """Its values are the state's own. Only the built-in agent plans a turn, and it changes none."""
    asked, call = state.plan.definitions[task.key], task.call
    is_in_doubt = any(attempt.effect == "maybe" for attempt in task.calls)
    if task.state in ENDED:
        note = outcome.message_of(state, task, is_repeat=call is not None and call.task is not task)
    elif task.state in NOT_BEGUN and task not in chat_of(state).own_tasks:
        how = "It broke off, and may have taken effect." if is_in_doubt else "It has not been made yet."
        note = f"The application asked for it. {how} Leave it to the application. You will hear of any change."
    elif task.state == "pending" and is_in_doubt:
        note = "It broke off, and may have taken effect. Unless the user has called it off, repeat your call exactly."
    else:
        note = _unfinished(task)
    return StepView(
        state=task.state,
        tool=asked["tool"],
        arguments=call.requested_arguments if call else asked["arguments"],
        result=task.result,
        error=task.error,
        took_effect=task.took_effect,
        in_doubt=is_in_doubt,
        note=note,
    )


def _unfinished(task: Task) -> str:
    if task.state in ("running", "unknown"):
        return (
            "It may or may not have taken effect. That is being looked into, and you will be told. "
            "Do not repeat it, or try to do it another way."
        )
    if task.state == "waiting_human":
        return "Not made yet: it waits for a person's approval, and you will be told the answer. Meanwhile, leave it."
    edits = f" They changed it, and it will be made with {brief(task.edits, 2000)}." if task.edits else ""
    why = "It turned out not to have taken effect" if task.attempts else "A person has answered its request"
    if not task.attempts and task.request and task.request.status == "granted":
        why = "A person has approved it"
    return (
        f"{why}, and it has not been made yet.{edits} Unless the user has called it off, repeat your call exactly as "
        "you first wrote it, and it goes on from there."
    )


class _Steps(Mapping[str, StepView]):
    """Those that the planner is to hear of are as they were when it was asked. Others are read when it wants them."""

    def __init__(self, state: RunState, fixed: dict[str, StepView]) -> None:
        self._state, self._fixed, self._count = state, fixed, len(state.plan.steps)

    def __getitem__(self, id: str) -> StepView:
        return self._fixed.get(id) or view_of(self._state, self._state.plan.steps[id])

    def __iter__(self) -> Iterator[str]:
        return iter(list(islice(self._state.plan.steps, self._count)))

    def __len__(self) -> int:
        return self._count
