"""Writes saved plans into the steps that name them, so that a run holds their content and never reads them again."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from planrail import values
from planrail.documents.files import Document, Place
from planrail.errors import InputError
from planrail.plans.document import MAX_STEPS, Plan, all_steps, is_python_file, read_plan
from planrail.text import brief

# Takes a name, and the place of the plan that names it. Gives the plan, or its file, and its place, or else None.
Finder = Callable[[str, str | None], tuple[Any, str] | None]
Compiler = Callable[[str], Document]  # of a Python file, by its path


def _read(path: str | os.PathLike[str], compile: Compiler | None) -> Document:
    return compile(os.fspath(path)) if compile and is_python_file(path) else read_plan(path)


def in_files(name: str, named_in: str | None, compile: Compiler | None = None) -> tuple[Any, str]:
    """A path starts from the folder of the file that names it."""
    path = os.path.join(os.path.dirname(named_in or ""), name)
    return _read(path, compile), path


def with_sub_plans(document: Any, place: str | None = None, find: Finder = in_files) -> Any:
    """The document may be malformed: the check reports that, and any name that `find` does not know."""
    if isinstance(document, Plan):
        if not any(isinstance(step.plan, str) for step in all_steps(document.steps)):
            return document
        document = document.to_dict()
    return _Inliner(find).holder(document, [place] if place else [], (), 0)


def read_with_sub_plans(path: str | os.PathLike[str], compile: Compiler | None = None) -> Document:
    file, inliner = _read(path, compile), _Inliner(partial(in_files, compile=compile))
    return replace(file, value=inliner.holder(file.value, [file.name], (), 0), included=inliner.files)


class _Inliner:
    def __init__(self, find: Finder) -> None:
        self._find, self._steps_added = find, 0
        self.files: dict[Place, Document] = {}

    def holder(self, holder: Any, trail: list[str], at: Place, depth: int) -> Any:
        """Of a plan, or of a step with a body."""
        if not (isinstance(holder, dict) and isinstance(steps := holder.get("steps"), list)):
            return holder
        if depth * 3 > values.MAX_DEPTH:
            raise InputError(f"The plan's steps are nested more than {depth - 1} deep.", "Flatten some.")
        return {
            **holder,
            "steps": [self._step(step, trail, (*at, "steps", n), depth + 1) for n, step in enumerate(steps)],
        }

    def _step(self, step: Any, trail: list[str], at: Place, depth: int) -> Any:
        if not isinstance(step, dict) or (plan := step.get("plan")) is None:
            return self.holder(step, trail, at, depth)
        if isinstance(plan, str):
            try:
                found = self._find(plan, trail[-1] if trail else None)
            except InputError as error:
                where = f" of {trail[-1]}" if trail else ""
                raise InputError(f"In step {brief(step.get('id'))}{where}: {error.message}", error.hint) from None
            if found is None:
                return step
            plan, place = found
            if isinstance(plan, Document):
                self.files[(*at, "plan")], plan = plan, plan.value
            if os.path.realpath(place) in map(os.path.realpath, trail):
                raise InputError(f"A plan includes itself: {' -> '.join([*trail, place])}.", "Use repeat for a loop.")
            trail = [*trail, place]
        self._steps_added += len(plan["steps"]) if isinstance(plan, dict) and isinstance(plan.get("steps"), list) else 0
        if self._steps_added > MAX_STEPS:
            raise InputError(f"The sub-plans have more than {MAX_STEPS:,} steps in all.", "Use for_each.")
        return {**step, "plan": self.holder(plan, trail, (*at, "plan"), depth)}
