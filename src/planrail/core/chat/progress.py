"""How a conversation's turns stand. It only reads the state, so the fold and the journal's index can use it."""

from itertools import islice

from planrail.core.state import ENDED, RequestState, RunState, Task
from planrail.core.state.chat import Chat, ChatTurn, Standing, Work


def chat_of(state: RunState) -> Chat:
    assert state.conversation
    return state.conversation.chat


def plan_request(state: RunState, digest: str | None) -> RequestState | None:
    assert state.conversation
    return state.conversation.plans.get(digest or "")


def standing(state: RunState, subject: Task | str) -> Standing:
    """Of a call or a plan that its turn left open."""
    if isinstance(subject, str):
        request = plan_request(state, subject)
        return "waiting" if request and request.status == "open" else "answered"
    return "waiting" if subject.state in ("waiting_human", "unknown", "running") else "answered"


def new_calls_of_the_application(state: RunState) -> list[Task]:
    """Those that the agent has yet to hear of, oldest first."""
    chat = chat_of(state)
    new = islice(reversed(state.plan.steps.values()), len(state.plan.steps) - chat.steps_told)
    return [task for task in new if task not in chat.own_tasks][::-1]


def is_done(state: RunState, work: Work) -> bool:
    if work.plan is None:
        return work.facts is None and all(task.state in ENDED for task in work.tasks.values())
    request = plan_request(state, work.digest)
    return work.plan_ended is not None or (request is not None and request.status == "rejected")


def is_handled(state: RunState, task: Task) -> bool:
    """Whether the call is in a `try` of the open turn's plan, which then deals with its failure."""
    current = state.conversation.chat.open if state.conversation else None
    if not (current and current.work and current.work.plan and "source_lines" in current.work.plan):
        return False
    key, part = next((key for key, it in reversed(current.work.tasks.items()) if it is task), ""), current.work.plan
    for name in key.split("/"):
        part = next((step for step in part.get("steps", ()) if step["id"] == name.partition("[")[0]), {})
        if part.get("handled"):
            return True
    return False


def is_only_polling(turn: ChatTurn) -> bool:
    """Whether it is between two looks at something that it waits for, and has nothing to do after that."""
    work = turn.work
    if work is None or work.plan is None or work.plan_ended or not work.tasks:
        return False
    return all("poll" in step for step in work.plan["steps"]) and all(it.state in ENDED for it in work.tasks.values())


def has_late_answer(state: RunState) -> bool:
    """Whether something that an earlier turn left open has been answered, and no turn has begun since."""
    left = chat_of(state).left_open
    return any(not it.had_a_turn and standing(state, subject) == "answered" for subject, it in left.items())


def has_work(state: RunState) -> bool:
    """Whether a driver has something to do, with no word from a person."""
    if state.stopping or not (chat := chat_of(state)).turns:
        return False
    if chat.open is None:
        return has_late_answer(state) and not state.undo.queue
    return not chat.open.waits_for or not all(id in state.requests.open for id in chat.open.waits_for)
