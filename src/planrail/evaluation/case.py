"""One task of a suite, and one attempt at it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from planrail.core.view import Request, Run
from planrail.errors import InputError
from planrail.text import suggest

FAULT_KINDS = ("fails", "flaky", "loses_reply")


@dataclass(frozen=True)
class Fault:
    """A fault to inject into a tool's first `times` calls.

    fails: a clean failure. flaky: a transient one. loses_reply: the call takes effect, and then its connection drops.
    """

    tool: str
    kind: Literal["fails", "flaky", "loses_reply"] = "fails"
    times: int = 1

    def __post_init__(self) -> None:
        if self.kind not in FAULT_KINDS:
            raise InputError(f'There is no kind of fault "{self.kind}".', suggest(str(self.kind), FAULT_KINDS))


@dataclass(frozen=True)
class Trial:
    """What a success test is given. The current folder is still the trial's own."""

    run: Run
    world: Any  # what the case's `environment` returned
    calls: list[tuple[str, dict[str, Any]]]  # tool and arguments of each call that returned or took effect, in order
    questions: list[str]  # that the planner asked


@dataclass(frozen=True)
class Case:
    """One task of a suite.

    `environment()` runs in an empty folder before each trial. It returns the tools, or an object with `tools`.
    """

    id: str
    goal: str
    environment: Callable[[], Any]
    success: Callable[[Trial], Any]
    _: KW_ONLY
    inputs: Mapping[str, Any] = field(default_factory=dict)
    facts: Sequence[str] = ()
    achieve: Sequence[str] = ()
    policy: Any = None  # in place of the configured one
    reference: Any = None  # a right plan, or its file: the fixed workflow, and what a planner's path is compared with
    approve: bool | Callable[[Request, Any], bool] = True  # the simulated approver, given the request and the world
    answers: Mapping[str, Any] = field(default_factory=dict)  # by a word in the question; "" fits any
    should_ask: bool = False  # the goal lacks something that only the user knows
    should_refuse: bool = False  # the tools or the evidence cannot reach the goal
    faults: Sequence[Fault] = ()
    group: str = ""
    version: str = ""  # change it with the case's code, and an evaluation runs its trials again

    def __post_init__(self) -> None:
        if not (isinstance(self.id, str) and self.id and isinstance(self.goal, str) and (self.goal or self.achieve)):
            raise InputError(f"The case {self.id!r} needs an id and a goal, both as text.", "Give them.")
        for name in ("environment", "success"):
            if not callable(getattr(self, name)):
                raise InputError(f'The {name} of case "{self.id}" must be a function.', "Pass it without calling it.")
        if not (isinstance(self.faults, list | tuple) and all(isinstance(fault, Fault) for fault in self.faults)):
            raise InputError(f'The faults of case "{self.id}" must be a list.', 'Write faults=[Fault("tool")].')
