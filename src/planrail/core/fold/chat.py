"""Events of a conversation's turns, and what the others mean for one."""

from copy import deepcopy

from planrail import values
from planrail.core import events as e
from planrail.core.chat.progress import chat_of, is_done, new_calls_of_the_application, standing
from planrail.core.fold.shared import new_conversation_task, on
from planrail.core.state import ENDED, RunState, Task
from planrail.core.state.chat import Chat, ChatTurn, LeftOpen, Telling, UserMessage, Work
from planrail.core.state.planning import LastDecision
from planrail.core.state.usage import Usage
from planrail.errors import FINAL_MODEL_ERRORS


def _open_turn(state: RunState) -> ChatTurn:
    current = chat_of(state).open
    assert current
    return current


@on(e.ChatTurnStarted)
def _turn_started(state: RunState, event: e.ChatTurnStarted) -> None:
    assert state.conversation
    chat, planning = chat_of(state), state.planning
    last = chat.turns[-1].ended if chat.turns else None
    if event.text is not None:
        if last and last.code in FINAL_MODEL_ERRORS:
            _withhold(chat)
        elif last and last.code == "bad_model_request":
            _withhold_files(chat)
        note_message(state, event.text, event.files or [])
    chat.earlier_usage.include(state.usage)
    state.usage, state.raised_limits = Usage(), {}  # the budget is for each turn
    chat.turns.append(
        current := ChatTurn(len(chat.turns) + 1, event, state.updated, state.usage, chat.earlier_usage.decisions)
    )
    if event.key is not None:
        chat.by_key[event.key] = current
    for subject, left in chat.left_open.items():
        left.had_a_turn = standing(state, subject) == "answered"
    planning.trigger, planning.refusals = None, planning.refusals[-1:]  # it has yet to hear of that one


def _withhold(chat: Chat) -> None:
    """Sent again with each later message, what the provider refused would end the conversation for good."""
    note = "The model's provider refused the request that held a message of the user's. That message is left out."
    chat.untold = [note if isinstance(it, UserMessage) else it for it in chat.untold]
    chat.withheld = "all"


def _withhold_files(chat: Chat) -> None:
    """The fault may be in a setting, and otherwise a file is its likeliest cause."""
    if any(isinstance(it, UserMessage) and it.files for it in chat.untold):
        chat.untold = [it._replace(files=[]) if isinstance(it, UserMessage) else it for it in chat.untold]
        chat.untold.append("The provider refused a request that held the user's files, so those are left out.")
    chat.withheld = chat.withheld or "files"


def note_message(state: RunState, text: str, files: list[e.Json]) -> None:
    assert state.conversation
    state.conversation.heard.append(text)
    state.conversation.chat.untold.append(UserMessage(text, files, state.updated))
    state.requests.rejected_calls.clear()


@on(e.ChatTurnContinued)
def _turn_continued(state: RunState, event: e.ChatTurnContinued) -> None:
    _note_report(state, event.seconds, [])


@on(e.ChatTurnLeft)
def _turn_left(state: RunState, event: e.ChatTurnLeft) -> None:
    _note_report(state, event.seconds, event.waits_for or [])


def _note_report(state: RunState, seconds: float, waits_for: list[str]) -> None:
    if current := chat_of(state).open:
        state.usage.seconds += seconds
        current.waits_for = waits_for


@on(e.ChatTurnAbandoned)
def _only_recorded(state: RunState, event: e.Event) -> None:
    pass


def note_question(state: RunState) -> None:
    chat = chat_of(state)
    current = _open_turn(state)
    for mark in outcome_marks(state, current.work):
        current.outcomes[mark] = current.outcomes.get(mark, 0) + 1
    current.work = None
    standings = {subject: standing(state, subject) for subject in chat.left_open}
    others = (*chat.unfinished, *new_calls_of_the_application(state), *(it for it in standings if isinstance(it, Task)))
    unfinished = {
        task: (task.state, task.attempts)
        for task in others
        if task.state not in ENDED and standings.get(task) != "waiting"
    }
    chat.telling = Telling(len(chat.untold), len(state.plan.steps), standings, unfinished)


def outcome_marks(state: RunState, work: Work | None) -> dict[str, str]:
    """By a digest of each call and its outcome, the tool's name. A plan counts as one, so its polls are no loop."""
    if work is None or not is_done(state, work):
        return {}
    marked = [
        ([asked["tool"], asked["arguments"], task.state, task.result, task.error], asked["tool"])
        for task, asked in ((task, state.plan.definitions[task.key]) for _, task in sorted(work.tasks.items()))
    ]
    if work.plan is not None:
        return {values.digest([work.plan["steps"], [mark for mark, _ in marked]]): "a plan"}
    return {values.digest(mark): tool for mark, tool in marked}


def note_told(state: RunState) -> None:
    assert state.conversation
    chat = chat_of(state)
    assert chat.telling
    told = list(chat.work.tasks.values()) if chat.work else []
    for subject, as_told in chat.telling.standings.items():
        if as_told == "answered":
            chat.left_open.pop(subject, None)
            told += [subject] if isinstance(subject, Task) else []
        elif subject in chat.left_open:
            chat.left_open[subject].told = as_told
    for task in told:
        if task.state in ENDED and task not in chat.left_open:  # an equal call is now a new one
            state.conversation.stop_waiting(task)
    del chat.untold[: chat.telling.untold]
    chat.work, chat.steps_told, chat.withheld = None, chat.telling.steps, None
    chat.unfinished = chat.telling.unfinished


def _accept(state: RunState, work: Work, last: LastDecision) -> None:
    planning = state.planning
    planning.asked = planning.proposal = None
    planning.refusals, planning.transcript.last = [], last
    _open_turn(state).work = chat_of(state).work = work


@on(e.ChatCallsAccepted)
def _calls_accepted(state: RunState, event: e.ChatCallsAccepted) -> None:
    _accept(state, Work(event.decision), LastDecision("calls"))
    for place, call in enumerate(event.calls):
        task = state.plan.tasks.get(call.get("task", "")) or new_conversation_task(
            state, call["tool"], call["arguments"]
        )
        note_task(state, task, str(place))


@on(e.ChatPlanAccepted)
def _plan_accepted(state: RunState, event: e.ChatPlanAccepted) -> None:
    _accept(state, Work(event.decision, plan=event.plan, at=state.updated, digest=event.digest), LastDecision("plan"))
    chat_of(state).left_open.pop(event.digest or "", None)


@on(e.ChatProbesAccepted)
def _probes_accepted(state: RunState, event: e.ChatProbesAccepted) -> None:
    _accept(state, Work(event.decision, facts=event.facts), LastDecision("observed"))


@on(e.ChatProbesEnded)
def _probes_ended(state: RunState, event: e.ChatProbesEnded) -> None:
    if (current := chat_of(state).open) and current.work:
        current.work.facts = None


def note_task(state: RunState, task: Task, label: str) -> None:
    """The task is a call of the open turn's work."""
    chat, current = chat_of(state), _open_turn(state)
    assert current.work
    current.work.tasks[label], current.tasks[task] = task, None
    task.caller_key = task.caller_key or f"turn {current.number}"
    chat.own_tasks.add(task)
    chat.left_open.pop(task, None)


@on(e.ChatPlanEnded)
def _plan_ended(state: RunState, event: e.ChatPlanEnded) -> None:
    if (current := chat_of(state).open) and current.work and current.work.decision == event.decision:
        current.work.plan_ended = event


@on(e.ChatTaskLeftOpen)
def _task_left_open(state: RunState, event: e.ChatTaskLeftOpen) -> None:
    subject = event.plan if event.task is None else state.plan.tasks[event.task]
    assert subject is not None
    chat_of(state).left_open.setdefault(subject, LeftOpen())


def note_stopping(state: RunState, event: e.Stopping) -> None:
    _open_turn(state).stopping = event
    state.planning.asked = state.planning.proposal = None


@on(e.ChatTurnEnded)
def _turn_ended(state: RunState, event: e.ChatTurnEnded) -> None:
    current = _open_turn(state)
    current.ended, current.usage, current.work, current.outcomes = event, deepcopy(state.usage), None, {}
    state.planning.asked = state.planning.proposal = None
    if event.reason in ("budget_exhausted", "loop_detected"):
        chat_of(state).untold.append(f"Your last turn was stopped, and the user got no reply. {event.detail}")
