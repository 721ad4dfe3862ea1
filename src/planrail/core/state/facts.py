"""The facts that hold, and which task reported each, so that a task's can be withdrawn."""

from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass, field

from planrail.core.state.task import Task
from planrail.plans.facts import Atom


@dataclass(slots=True, eq=False)
class Facts:
    """A source is a task, or None for the caller or a probe. The latest report of an atom decides it."""

    true: set[Atom] = field(default_factory=set)
    sources: dict[Atom, Task | None] = field(default_factory=dict)
    _reports: dict[Atom, OrderedDict[Task | None, bool]] = field(default_factory=dict)
    _reported_by: dict[Task, set[Atom]] = field(default_factory=dict)

    def report(self, source: Task | None, atom: Atom, holds: bool) -> None:
        reports = self._reports.setdefault(atom, OrderedDict())
        reports[source] = holds
        reports.move_to_end(source)
        if source:
            self._reported_by.setdefault(source, set()).add(atom)
        self._set(atom, source, holds)

    def withdraw(self, tasks: Collection[Task]) -> None:
        for task in tasks:
            for atom in self._reported_by.pop(task, ()):
                reports = self._reports[atom]
                del reports[task]
                if reports:
                    self._set(atom, *next(reversed(reports.items())))
                else:
                    self.true.discard(atom)
                    del self.sources[atom]

    def true_without(self, tasks: Collection[Task]) -> set[Atom]:
        """What would hold if these tasks' reports were withdrawn."""
        affected = {atom for task in tasks for atom in self._reported_by.get(task, ())}
        true = self.true - affected
        for atom in affected:
            remaining = (holds for source, holds in reversed(self._reports[atom].items()) if source not in tasks)
            if next(remaining, False):
                true.add(atom)
        return true

    def _set(self, atom: Atom, source: Task | None, holds: bool) -> None:
        self.sources[atom] = source
        if holds:
            self.true.add(atom)
        else:
            self.true.discard(atom)
