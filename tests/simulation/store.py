"""What all the runs of a history share, besides the world: clocks, locks, `once` keys and totals."""

import json
import sqlite3
from contextlib import nullcontext

from planrail.core import events as e
from planrail.core.commands import total_key
from planrail.journal import totals


class Clock:
    def __init__(self):
        self.elapsed = 0.0  # timers go by this, which never runs backwards
        self.offset = 100_000.0

    @property
    def now(self):
        return self.offset + self.elapsed


class Totals:
    """The product's own, in a database that is made when it is first needed."""

    def __init__(self):
        self._db = None

    def transaction(self, synced=False):
        if self._db is None:
            self._db = sqlite3.connect(":memory:")
            self._db.execute("CREATE TABLE totals (series TEXT PRIMARY KEY, sums TEXT)")
            self._db.execute("CREATE TABLE total_entries (series TEXT, run TEXT, call INTEGER, at REAL, amount TEXT)")
        return nullcontext(self._db)

    def hold_locks(self):
        pass

    def read(self, wanted, now):
        return {total_key(*each): totals.read_total(self, *each, now) for each in wanted} or None

    def count(self, run, command):
        with self.transaction() as db:
            totals.count(self, db, run, command)

    def close(self):
        if self._db:
            self._db.close()


class Store:
    def __init__(self):
        self.once, self.totals = {}, Totals()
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

    def turns(self, first=0):
        stored = map(json.loads, self._texts[first:])
        return [e.Turn(at, [e.decode(event) for event in events]) for at, events in stored]
