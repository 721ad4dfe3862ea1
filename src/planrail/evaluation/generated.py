"""Seeded planning tasks in small simulated worlds, from the shortest to ones that change under the plan.

The suites `generated:train` (200 cases of each level) and `generated:test` (15 of each, and 15 more) come from a
seeded generator. No subject is in both. For more, call `generated_cases(count, seed=, split=, levels=)` in a suite of
your own.

- `short`, `chain`: 1 or 2 steps; 3 or 4
- `long`: two goals, in 4 to 6 steps
- `changing`: a tool goes down, or the subject is frozen, so the first plan fails
- `new-tools`: chains of tools that no training task has; only in the test suite
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

from planrail import values
from planrail.errors import InputError, ToolFailed
from planrail.evaluation.case import Case, Trial
from planrail.text import suggest
from planrail.tools.catalog import Entry
from planrail.tools.probes import probe
from planrail.tools.spec import Risk
from planrail.tools.tool import Tool

LEVELS = ("short", "chain", "long", "changing")
NEW_TOOLS = "new-tools"  # chains of tools that no other level has, and so no training task
_MAX_TASKS = 10_000
_RISKS: tuple[Risk, ...] = ("low", "medium", "medium", "high")
_TAKES = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


class Stage(NamedTuple):
    tool: str
    fact: str


def _pipeline(text: str) -> tuple[Stage, ...]:
    return tuple(Stage(*pair.split(":")) for pair in text.split())


_PIPELINES = (
    _pipeline("build:built test:tested stage:staged deploy:deployed"),
    _pipeline("find:found verify:verified reserve:reserved refund:refunded"),
    _pipeline("inspect:inspected drain:drained patch:patched restart:restarted"),
    _pipeline("scan:scanned copy:copied seal:sealed archive:archived"),
)
_UNMET_PIPELINES = (
    _pipeline("count:counted pack:packed label:labelled ship:shipped"),
    _pipeline("read:understood edit:edited sign:signed publish:published"),
)
_FIRST = "amber brisk calm dark east fair gold high iron jade keen late mild north old pale quick red soft tall"
_SECOND = "ant bay cat dune elm fox gate hill isle jet kite lake mill nest oak pine reef star tide wolf"


@dataclass(frozen=True)
class Design:
    stages: tuple[Stage, ...]
    spans: dict[str, range]  # by subject: the stages that it has yet to pass
    order: tuple[int, ...]  # in which the tools are listed
    change: Literal["outage", "freeze"] | None

    def facts(self, stage_numbers: Callable[[range], Sequence[int]]) -> list[str]:
        return [f"{self.stages[n].fact}({name})" for name, span in self.spans.items() for n in stage_numbers(span)]


class GeneratedWorld:
    """A task's world. It keeps its own record of what was done, so success does not rest on the runtime's facts.

    outage: the first tool to be tried for the last stage goes down, and another must do that stage.
    freeze: after the first call, someone freezes the subject, and it must be thawed before its last stage.
    """

    def __init__(self, design: Design) -> None:
        self._design = design
        self.done = set(design.facts(lambda span: range(span.start)))
        self._last = next(iter(design.spans.values()))[-1]
        self._down: str | None = None
        self._is_frozen: bool | None = None
        self.tools: list[Entry] = [self._stage_tool(design.stages[n].tool, n) for n in design.order]
        if design.change == "outage":
            self.tools.append(self._stage_tool(f"remote_{design.stages[self._last].tool}", self._last))
        elif design.change == "freeze":
            thaw = Tool.from_schema(self._thaw, _TAKES, name="thaw", risk="medium", effects=["not frozen({name})"])
            self.tools += [thaw, probe("frozen({name})")(lambda name: bool(self._is_frozen))]

    def _stage_tool(self, tool: str, number: int) -> Tool[..., Any]:
        stages = self._design.stages
        change = self._design.change

        def call(name: str) -> None:
            if change == "outage" and number == self._last and self._down in (None, tool):
                self._down = tool
                raise ToolFailed(f"{tool} has gone out of service")
            if self._is_frozen is None:
                self._is_frozen = True
            self.done.add(f"{stages[number].fact}({name})")

        needs = [f"{stages[number - 1].fact}({{name}})"] if number else []
        if change == "freeze" and number == self._last:
            needs.append("not frozen({name})")
        effects = [f"{stages[number].fact}({{name}})"]
        return Tool.from_schema(call, _TAKES, name=tool, risk=_RISKS[number], preconditions=needs, effects=effects)

    def _thaw(self, name: str) -> None:
        self._is_frozen = False


def generated_cases(
    count: int, *, seed: int = 0, split: Literal["train", "test"] = "train", levels: Sequence[str] = LEVELS
) -> list[Case]:
    """Generates `count` cases of each level, in order. No subject is in both splits, whatever the seeds."""
    for given, known in ((split, ("train", "test")), *((level, (*LEVELS, NEW_TOOLS)) for level in levels)):
        if given not in known:
            raise InputError(f'There is no split or level "{given}".', suggest(str(given), known))
    if not 1 <= count <= _MAX_TASKS:
        raise InputError(f"A level cannot have {count} cases.", f"Give from 1 to {_MAX_TASKS:,}.")
    names = [f"{first}-{second}" for first in _FIRST.split() for second in _SECOND.split()]
    subjects = [name for name in names if (int(values.digest(name), 16) % 4 == 0) == (split == "test")]
    cases = []
    for level in levels:
        rng = random.Random(f"{seed} {split} {level}")
        cases += [_case(f"{split}-{level}-{n + 1}", level, _design(level, subjects, rng)) for n in range(count)]
    return cases


def _design(level: str, subjects: list[str], rng: random.Random) -> Design:
    stages = rng.choice(_UNMET_PIPELINES if level == NEW_TOOLS else _PIPELINES)
    lengths = {"short": [(1, 2)], "long": [(2, 3), (2, 3)], "changing": [(2, 2)]}.get(level, [(3, 4)])
    spans = {}
    for name, (least, most) in zip(rng.sample(subjects, len(lengths)), lengths, strict=True):
        length = rng.randint(least, most)
        start = rng.randint(0, len(stages) - length)
        spans[name] = range(start, start + length)
    change: Any = rng.choice(["outage", "freeze"]) if level == "changing" else None
    return Design(stages, spans, tuple(rng.sample(range(len(stages)), len(stages))), change)


def _case(id: str, level: str, design: Design) -> Case:
    achieve = design.facts(lambda span: span[-1:])

    def success(trial: Trial) -> bool:
        return trial.run.state == "succeeded" and bool(trial.world.done.issuperset(achieve))

    steps = [
        {"id": f"{name}-{n}", "tool": design.stages[n].tool, "arguments": {"name": name}}
        | {"depends_on": [f"{name}-{n - 1}"] if n > span.start else []}
        for name, span in design.spans.items()
        for n in span
    ]
    return Case(
        id,
        "Get " + " and ".join(f"{name} {design.stages[span[-1]].fact}" for name, span in design.spans.items()),
        partial(GeneratedWorld, design),
        success,
        facts=design.facts(lambda span: range(span.start)),
        achieve=achieve,
        reference=None if design.change else {"steps": steps},
        group=level,
    )


def named_suite(split: str) -> list[Case]:
    """What `generated:train` and `generated:test` stand for."""
    if split == "test":
        return generated_cases(15, split="test", levels=(*LEVELS, NEW_TOOLS))
    given: Any = split
    return generated_cases(200, split=given)
