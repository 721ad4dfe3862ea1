"""The three kinds of problem, as data. Times and amounts are whole numbers, in any one unit."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from planrail.documents.files import read_document
from planrail.documents.shapes import Shape, validated
from planrail.errors import InputError
from planrail.plans.document import Json, Name, Names
from planrail.text import suggest

Amount = Annotated[int, Field(ge=0, le=10**10, strict=True)]


def _time(value: Any) -> Any:
    """Reads a time of day as minutes after midnight: "9:30" is 570."""
    hours, colon, minutes = value.partition(":") if isinstance(value, str) else ("", "", "")
    if colon and hours.isdecimal() and minutes.isdecimal() and len(minutes) == 2 and int(minutes) < 60:
        return int(hours) * 60 + int(minutes)
    if isinstance(value, str):
        raise ValueError(f'"{value}" is not a time. Write a whole number, or "14:30" for minutes after midnight.')
    return value


def _in_order(span: Any) -> Any:
    if isinstance(span, list | tuple) and len(span) == 2:
        first, last = map(_time, span)
        if type(first) is type(last) is int and first > last:
            raise ValueError(f"The span {list(span)} ends before it begins. Write [from, to].")
    return span


Time = Annotated[Amount, BeforeValidator(_time, json_schema_input_type=int | str)]
Span = Annotated[tuple[Time, Time], BeforeValidator(_in_order)]


class Call(Shape):
    """What the `constraints` planner calls for an entry."""

    tool: str
    arguments: dict[str, Json] = Field(default_factory=dict)


class ProblemEntry(Shape):
    id: Name
    optional: bool = False
    value: Amount = 1  # of an optional entry: as much value as can be is taken in
    call: Call | None = None


def _require_known(names: Iterable[str], known: Iterable[str], kind: str) -> None:
    choices = dict.fromkeys(known)
    for name in names:
        if name not in choices:
            raise ValueError(f'There is no {kind} "{name}". {suggest(name, choices, "Or add it.")}')


def _require_distinct(ids: Iterable[str]) -> None:
    for id, times in Counter(ids).items():
        if times > 1:
            raise ValueError(f'The id "{id}" is used {times} times. Give each its own.')


class Resource(Shape):
    capacity: Amount = 1
    busy: list[Span] = Field(default_factory=list)


class Job(ProblemEntry):
    duration: Amount
    windows: list[Span] = Field(default_factory=list)  # it lies wholly within one
    after: Names = Field(default_factory=list)
    uses: Annotated[
        dict[Name, Amount],
        BeforeValidator(
            lambda v: dict.fromkeys(map(str, v), 1) if isinstance(v, list) else v,
            json_schema_input_type=dict[str, int] | list[str],
        ),
    ] = Field(default_factory=dict)


class Schedule(Shape):
    kind: Literal["schedule"]
    tasks: list[Job] = Field(min_length=1, max_length=5000)
    resources: dict[Name, Resource] = Field(default_factory=dict)
    deadline: Time | None = None

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        ids = [task.id for task in self.tasks]
        _require_distinct(ids)
        _require_known((id for task in self.tasks for id in task.after), ids, "task")
        _require_known((name for task in self.tasks for name in task.uses), self.resources, "resource")
        return self

    @property
    def entries(self) -> list[Job]:
        return self.tasks


class Item(ProblemEntry):
    size: Amount = 1
    allowed: Names | None = None
    costs: dict[Name, Amount] = Field(default_factory=dict)  # by slot


class Slot(Shape):
    capacity: Amount | None = 1
    at_least: Amount = 0


class Assignment(Shape):
    kind: Literal["assignment"]
    items: list[Item] = Field(min_length=1, max_length=5000)
    slots: dict[Name, Slot] = Field(min_length=1, max_length=1000)
    apart: list[Names] = Field(default_factory=list)
    together: list[Names] = Field(default_factory=list)

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        ids = [item.id for item in self.items]
        _require_distinct(ids)
        _require_known((id for group in (*self.apart, *self.together) for id in group), ids, "item")
        _require_known((name for i in self.items for name in (*(i.allowed or ()), *i.costs)), self.slots, "slot")
        return self

    @property
    def entries(self) -> list[Item]:
        return self.items


class Stop(ProblemEntry):
    place: Name | None = None  # by default, its id
    duration: Amount = 0
    windows: list[Span] = Field(default_factory=list)
    covers: list[Span] = Field(default_factory=list)  # the visit spans each of these
    after: Names = Field(default_factory=list)

    @property
    def where(self) -> str:
        return self.place or self.id


class Routing(Shape):
    kind: Literal["routing"]
    stops: list[Stop] = Field(min_length=1, max_length=300)
    travel: dict[Name, dict[Name, Amount]]  # from, then to. No entry, no way
    start: Name | None = None  # by default, the route begins at its first stop
    end: Name | None = None
    start_time: Time = 0
    deadline: Time | None = None
    may_wait: bool = True

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        ids = [stop.id for stop in self.stops]
        _require_distinct(ids)
        _require_known((id for stop in self.stops for id in stop.after), ids, "stop")
        places = {*filter(None, (self.start, self.end)), *(stop.where for stop in self.stops)}
        if len(places) > 1:
            linked = [*self.travel, *(place for onward in self.travel.values() for place in onward)]
            _require_known(sorted(places), linked, "travel to or from")
        return self

    @property
    def entries(self) -> list[Stop]:
        return self.stops

    def trip(self, origin: str | None, target: str | None) -> int | None:
        """Returns the travel time between two places, or None if there is no direct way."""
        return 0 if origin is None or target is None or origin == target else self.travel.get(origin, {}).get(target)


ConstraintProblem = Schedule | Assignment | Routing
ProblemSource = ConstraintProblem | Mapping[str, Any] | str | os.PathLike[str]
KINDS: dict[str, type[ConstraintProblem]] = {"schedule": Schedule, "assignment": Assignment, "routing": Routing}


def read_problem(given: ProblemSource) -> ConstraintProblem:
    if isinstance(given, ConstraintProblem):
        return given
    file = read_document(given) if isinstance(given, str | os.PathLike) else None
    document = file.value if file else given
    kind = document.get("kind") if isinstance(document, Mapping) else None
    if not isinstance(kind, str) or kind not in KINDS:
        where = file.where(["kind"]) if file else "The problem"
        raise InputError(f'{where}: "kind" must say which kind of problem this is.', suggest(str(kind), KINDS))
    problem: ConstraintProblem = validated(KINDS[kind], file or dict(document), "The problem")  # type: ignore[arg-type]
    return problem
