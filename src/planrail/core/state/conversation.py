"""What a conversation keeps beside its calls. Each call that its caller asks for is a task, with no plan round it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from planrail import values
from planrail.core.events import CallRequested, Json
from planrail.core.state.call import Call
from planrail.core.state.chat import Chat
from planrail.core.state.request import RequestState
from planrail.core.state.task import Reading, Task


class KeyedCall(NamedTuple):
    tool: str
    arguments: Json
    task: Task


def content_of(tool: str, arguments: Json) -> str:
    return values.digest([tool, arguments])


def was_settled_by_a_person(task: Task) -> bool:
    """Its caller was told to ask again, and a model that does so has a new key."""
    return task.call is not None and task.call.request is not None and task.call.request.opened.topic == "unknown"


@dataclass(slots=True, eq=False)
class Conversation:
    name: str
    asking: CallRequested | None = None  # the latest
    process: str | None = None  # that wrote the latest turn which could start a call
    setups: dict[str, int] = field(default_factory=dict)  # by digest, a number for each that it has had
    setup_number: int = 0
    edits: int = 0  # by approvers
    # For finding the call that a caller repeats:
    by_key: dict[str, list[KeyedCall]] = field(default_factory=dict)
    waiting: dict[str, Task] = field(default_factory=dict)  # by content: they wait for a person, or for their caller
    contents: dict[Task, list[str]] = field(default_factory=dict)  # under which each is in `waiting`
    # What its caller has been told:
    heard: list[Task | str] = field(default_factory=list)  # tasks that have a result, and the user's messages
    message_keys: set[str] = field(default_factory=set)
    labels: list[Any] = field(default_factory=list)
    last_read: dict[str, Reading] = field(default_factory=dict)  # by resource
    # Plans that its caller has put up for approval:
    plans: dict[str, RequestState] = field(default_factory=dict)  # by digest
    under_plans: dict[str, list[Call]] = field(default_factory=dict)  # by request
    chat: Chat = field(default_factory=Chat)

    @property
    def ticket(self) -> int:
        """Pairs a command with the shell's answer, which is of use only under the same setup and arguments.

        Processes with different settings take turns, so a setup that comes back has its old number.
        """
        return (self.edits << 24) + self.setup_number + 1

    def keep_waiting(self, task: Task, content: str) -> None:
        self.waiting.setdefault(content, task)
        self.contents.setdefault(task, []).append(content)

    def stop_waiting(self, task: Task) -> None:
        for content in self.contents.pop(task, ()):
            if self.waiting.get(content) is task:
                del self.waiting[content]
