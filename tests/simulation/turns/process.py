"""A runtime that can be killed at any commit, effect or reply. Its store lets the judge see each commit."""

import asyncio
import contextlib
import contextvars

from planrail import Runtime
from planrail.errors import InputError, Refused, RunBusy
from planrail.runtime.runtime import coordinator_of
from simulation.turns.loop import PROCESS, Killed

_ORDINARY = ("run_ended", "no_turn")


class Process:
    def __init__(self, history, name):
        self.history, self.name, self.is_dead, self.tasks = history, name, False, {}
        self.runtime = Runtime(history.catalog, store=history.path, model=history.model, **history.settings)
        journal = coordinator_of(self.runtime).journal
        self._db, self._uncommitted = journal._db, []
        self._transaction, self._write = self._db._transaction, journal._write
        self._db._transaction, journal._write = self._mortal_transaction, self._watched_write

    def _watched_write(self, db, batches, *rest):
        self._uncommitted += [(batch.run, turn) for batch in batches for turn in batch.turns]
        self._write(db, batches, *rest)

    @contextlib.contextmanager
    def _mortal_transaction(self, *given, **options):
        self.must_live()
        self._uncommitted = []
        with self._transaction(*given, **options) as db:
            yield db
            if self._uncommitted:
                self.may_die("before a commit")
        for run, turn in self._uncommitted:
            self.history.note(self.name, turn)
            self.history.committed(run, turn)
        if self._uncommitted:
            self.may_die("after a commit")

    def must_live(self):
        if self.is_dead:
            raise Killed

    def may_die(self, when, weight=1):
        self.must_live()
        if self.history.random.random() < self.history.mortality * weight:
            self.history.drew(f"a crash {when}")
            self.kill(when)
            raise Killed

    def kill(self, when=""):
        self.history.note(self.name, f"is killed {when}")
        self.is_dead = True
        self._db._process_locks.release()
        self._db._process_locks.hold = lambda _: None
        for task in self.tasks:
            task.cancel()

    def close(self):
        self._db.disconnect()

    def start(self, work):
        """`work` takes the runtime. The task gives what that does, or None if it was refused or killed."""

        async def do():
            try:
                return await work(self.runtime)
            except (Refused, RunBusy) as error:
                self.history.note(self.name, f"is refused: {error.message}")
            except InputError as error:
                if error.code not in _ORDINARY:
                    self.history.on_error(error)
            except BaseException as error:
                if not self.is_dead:
                    self.history.on_error(error)

        context = contextvars.copy_context()
        context.run(PROCESS.set, self)
        return context.run(asyncio.create_task, do())
