"""An agent with a scripted model, in the same terms on each framework."""

import copy
import importlib
from dataclasses import dataclass
from typing import Any

from support import STORE


class Crash(BaseException):
    pass


@dataclass
class Stop:
    """Where an agent has ended or paused."""

    paused: bool
    requests: list
    saved: Any
    conversation: str

    @property
    def request(self):
        (only,) = self.requests
        return only


def call(tool, id="c1", /, **arguments):
    return [(tool, id, arguments)]


class Driver:
    """The model makes the calls of each given turn, and then answers. `told` has the tools' replies to it."""

    framework: str
    can_pause_again = True
    retry_signal = None

    def __init__(self, tools, stack, *, streamed=False, guard=None, own=None, **settings):
        self.module = importlib.import_module(f"planrail.integrations.{self.framework}")
        self.guard = guard or self.module.Guard(**{"store": STORE} | settings)
        stack.callback(self.guard.close)
        self.streamed, self.turns, self.told, self.seen = streamed, [], [], None
        self.build(tools, **own or {})

    def ask(self, *turns, text="Please help", after=None, conversation="t", deps=None):
        self.turns = copy.deepcopy(list(turns))
        return self.run(text, after, conversation, deps)

    def resume(self, stop, *turns, deps=None, **answer):
        """Each resume starts from the state that was saved at `stop`."""
        self.turns = copy.deepcopy(list(turns))
        return self.go_on(stop, deps, **answer)

    def approve(self, stop, **options):
        for request in stop.requests:
            self.guard.runtime.approve(request.id, by="ann", **options)
        return stop

    def next_turn(self):
        return self.turns.pop(0) if self.turns else []

    @property
    def open_requests(self):
        return self.journal.requests

    @property
    def journal(self):
        return self.guard.runtime.get(self.guard.runtime.conversation("t").run)
