"""What all the runs of a history share, besides the world: clocks, locks and `once` keys."""

import json

from planrail.core import events as e


class Clock:
    def __init__(self):
        self.elapsed = 0.0  # timers go by this, which never runs backwards
        self.offset = 100_000.0

    @property
    def now(self):
        return self.offset + self.elapsed


class Store:
    def __init__(self):
        self.once = {}
        self.locks = {}  # by run and holder

    def is_locked(self, name):
        return any(name in held for held in self.locks.values())

    def mark_once(self, run, mark):
        record = mark.over(self.once.get(mark.key), run)
        self.once[mark.key] = json.loads(json.dumps(record))


class Disk:
    """One run's journal. It is kept as text, so that a restart shares nothing with the driver before it."""

    def __init__(self):
        self._texts = []

    def append(self, turn):
        self._texts.append(json.dumps([turn.at, [e.encode(event) for event in turn.events]]))

    def turns(self):
        return [e.Turn(at, [e.decode(event) for event in events]) for at, events in map(json.loads, self._texts)]
