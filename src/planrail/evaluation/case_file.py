"""Cases as plain data: tools that give recorded responses, and what a right run does. No real tool is called."""

import os
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from planrail import values
from planrail.core.view import Request
from planrail.documents.files import read_document
from planrail.documents.shapes import Shape, validated
from planrail.errors import InputError, RetryableError, ToolFailed
from planrail.evaluation.case import Case, Trial
from planrail.evaluation.fake_results import passing_result
from planrail.plans.document import Names
from planrail.plans.facts import Atom, parse_fact
from planrail.policy.rules import Policy
from planrail.text import suggest
from planrail.tools.catalog import Entry
from planrail.tools.options import Options
from planrail.tools.probes import Probe
from planrail.tools.tool import Tool

ENDINGS = (".yaml", ".yml")
# A case has no files, queues or code, and what one trial did must not bind the next.
LEFT_OUT = ("reads", "writes", "on_conflict", "queue", "reconcile", "compensate", "clean_errors")


class CallLike(Shape):
    """Matches a call of the tool that has these arguments, and any others."""

    tool: str
    arguments: dict[str, Any] = Field(default_factory=dict)

    def matches(self, tool: str | None, arguments: dict[str, Any] | None) -> bool:
        return tool == self.tool and self.arguments.items() <= (arguments or {}).items()


class Response(Shape):
    arguments: dict[str, Any] = Field(default_factory=dict)
    result: Any = None
    error: str | None = None
    retryable: bool = False


class RecordedTool(Shape):
    name: str
    parameters: dict[str, Any]
    options: dict[str, Any] = Field(default_factory=dict)
    responses: list[Response] = Field(default_factory=list)


class FactChange(Shape):
    after_calls: int = Field(default=0, ge=0)
    fact: str


class Expect(Shape):
    state: Literal["succeeded", "failed"] = "succeeded"
    calls: list[CallLike] = Field(default_factory=list)
    never: list[CallLike] = Field(default_factory=list)


class CaseFile(Shape):
    """These fields are the stored format."""

    goal: str
    expect: Expect = Field(default_factory=Expect)
    inputs: dict[str, Any] = Field(default_factory=dict)
    facts: Names = Field(default_factory=list)
    achieve: Names = Field(default_factory=list)
    policy: Policy | None = None
    answers: dict[str, Any] = Field(default_factory=dict)
    rejects: list[CallLike] = Field(default_factory=list)
    probes_find: list[FactChange] = Field(default_factory=list)
    tools: list[RecordedTool]
    group: str = ""


class RecordedWorld:
    """The tools and probes of a case file, which answer from what was recorded."""

    def __init__(self, case: CaseFile) -> None:
        self._given: Counter[str] = Counter()
        self._calls = 0
        self._changes = [(change.after_calls, parse_fact(change.fact)) for change in case.probes_find]
        self._facts = {fact.atom: fact.holds for fact in map(parse_fact, case.facts)}
        self._tools = {tool.name: self._tool(tool) for tool in case.tools}
        self.tools: list[Entry] = [*self._tools.values()]
        for name, size in {fact.atom[0]: len(fact.atom) for _, fact in self._changes}.items():
            pattern = (name, *(f"{{term{number}}}" for number in range(1, size)))
            self.tools.append(Probe(pattern, lambda *, _name=name, **terms: self._holds((_name, *terms.values()))))

    def _tool(self, recorded: RecordedTool) -> Tool[..., Any]:
        if unfit := [name for name in recorded.options if name in LEFT_OUT]:
            raise InputError(f'The tool "{recorded.name}" cannot have "{unfit[0]}" in a case.', "Remove it.")
        options = validated(Options, {**recorded.options, "name": recorded.name}, f'Tool "{recorded.name}"')

        async def call(**arguments: Any) -> Any:
            return self._respond(recorded, arguments)

        return Tool(call, recorded.parameters, options)

    def _respond(self, tool: RecordedTool, arguments: dict[str, Any]) -> Any:
        """Returns a call's next recorded response. The last one repeats."""
        spec = self._tools[tool.name].spec
        digest = values.digest([tool.name, arguments])
        fitting = [response for response in tool.responses if response.arguments.items() <= arguments.items()]
        response = fitting[min(self._given[digest], len(fitting) - 1)] if fitting else None
        self._apply_due_changes()
        self._given[digest] += 1
        self._calls += 1
        if response and response.error is not None:
            raise (RetryableError if response.retryable else ToolFailed)(response.error)
        self._facts |= {fact.atom: fact.holds for fact in spec.makes(arguments)}
        return response.result if response else passing_result(spec, arguments)

    def _apply_due_changes(self) -> None:
        self._facts |= {fact.atom: fact.holds for after, fact in self._changes if after <= self._calls}
        self._changes = [change for change in self._changes if change[0] > self._calls]

    def _holds(self, atom: Atom) -> bool:
        self._apply_due_changes()
        return self._facts.get(atom, False)


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    """Reads a file that `planrail case` wrote, or a folder of them. Each case is named after its file."""
    place = Path(path)
    files = sorted(file for file in place.iterdir() if file.suffix.lower() in ENDINGS) if place.is_dir() else [place]
    if not files:
        raise InputError(f"{place} holds no case files.", "Write one with: planrail case RUN")
    return [*map(_read, files)]


def _read(file: Path) -> Case:
    document = read_document(file)
    if not isinstance(document.value, dict):
        raise InputError(f"{file} does not hold a case.", "Write one with: planrail case RUN")
    case = validated(CaseFile, document)
    names = [tool.name for tool in case.tools]
    try:
        RecordedWorld(case)
        for call in (*case.expect.calls, *case.expect.never, *case.rejects):
            if call.tool not in names:
                raise InputError(f'"{call.tool}" is not one of its tools.', suggest(call.tool, names))
    except InputError as error:
        raise InputError(f"{file}: {error.message}", error.hint) from None

    def approve(request: Request, _: RecordedWorld) -> bool:
        return not any(call.matches(request.tool, request.arguments) for call in case.rejects)

    shared = {name: getattr(case, name) for name in ("inputs", "facts", "achieve", "policy", "answers", "group")}
    success = partial(_is_right, case.expect)
    refuses = case.expect.state == "failed"
    digest = values.digest(document.value)
    return Case(
        file.stem,
        case.goal,
        partial(RecordedWorld, case),
        success,
        approve=approve,
        should_refuse=refuses,
        version=digest,
        **shared,
    )


def _is_right(expect: Expect, trial: Trial) -> bool:
    def was_made(wanted: CallLike) -> bool:
        return any(wanted.matches(*call) for call in trial.calls)

    has_acted = bool(trial.calls) or expect.state == "failed"
    is_ended_well = trial.run.state == expect.state and has_acted
    return is_ended_well and all(map(was_made, expect.calls)) and not any(map(was_made, expect.never))
