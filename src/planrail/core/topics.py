"""Every kind of request that a run can open. `core.answers` says what each answer brings about."""

from dataclasses import dataclass
from typing import Literal

from planrail.core.events import AnswerVerdict, RequestKind, Topic


@dataclass(frozen=True, slots=True)
class TopicRules:
    kind: RequestKind
    about: Literal["task", "call", "run"]  # a task waits for its request; a call's has no task waiting on it
    answers: tuple[AnswerVerdict, ...] = ("approve", "reject")
    stops_calls: bool = False  # no new call starts while it is open
    stops_planning: bool = False  # no planner is asked while it is open


_ABOUT_THE_RUN = TopicRules("review", "run", stops_calls=True, stops_planning=True)

TOPICS: dict[Topic, TopicRules] = {
    # May this call be made?
    "call": TopicRules("approval", "task"),
    # A call took effect, and what it rested on has changed: keep it, or redo it?
    "stale": TopicRules("review", "task", ("approve", "answer", "reject")),
    # An assumption is false: go on?
    "assumption": TopicRules("review", "task"),
    # Did another run's attempt under this `once` key take effect?
    "once": TopicRules("unknown_outcome", "task", ("happened", "not_happened")),
    # A step waits for an event. A person can only call the wait off.
    "event": TopicRules("event", "task", ("reject",)),
    # Did this call take effect?
    "unknown": TopicRules("unknown_outcome", "call", ("happened", "not_happened")),
    # May this call be undone?
    "undo_gate": TopicRules("approval", "call"),
    # Its undo failed, or is in doubt: try it?
    "undo": TopicRules("review", "call", ("approve", "happened", "reject")),
    # May this plan run?
    "plan": TopicRules("plan_approval", "run", stops_calls=True),
    # A planner's question, and its request for a review.
    "question": TopicRules("clarification", "run", ("answer", "reject"), stops_planning=True),
    "planner": TopicRules("review", "run", ("approve", "answer", "reject"), stops_calls=True, stops_planning=True),
    # A limit is used up; a probe contradicts a step; a probe failed; the model failed: go on?
    "budget": _ABOUT_THE_RUN,
    "evidence": _ABOUT_THE_RUN,
    "probe": _ABOUT_THE_RUN,
    "model": _ABOUT_THE_RUN,
}

STOPS_CALLS = frozenset(topic for topic, rules in TOPICS.items() if rules.stops_calls)
STOPS_PLANNING = frozenset(topic for topic, rules in TOPICS.items() if rules.stops_planning)
