"""What the check finds, as data."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from planrail.text import printable


@dataclass(frozen=True)
class Diagnostic:
    code: str
    message: str
    hint: str
    step: str | None = None
    severity: Literal["error", "warning"] = "error"
    path: tuple[str | int, ...] = ()  # the place in the plan document
    location: str | None = None  # file and line, where the plan came from a file
    source: str | None = field(default=None, kw_only=True)  # that line, if the plan was compiled from Python

    def __str__(self) -> str:
        place = ", ".join(filter(None, [self.location, self.step and f'step "{self.step}"']))
        lines = [f"{self.severity}[{self.code}] {place}".strip(), f"  {self.message}", f"  {self.hint}"]
        if self.source:
            lines.insert(1, f"  | {self.source}")
        return "\n".join(printable(line) for line in lines if line.strip())

    def to_dict(self) -> dict[str, Any]:
        return {name: it for name, it in asdict(self).items() if it or name != "source"} | {"path": list(self.path)}

    @classmethod
    def _from_dict(cls, data: dict[str, Any]) -> "Diagnostic":
        return cls(**{**data, "path": tuple(data["path"])})


@dataclass(frozen=True)
class CallPreview:
    """One call as far as it is known before the run. Values still to come are written as references."""

    step: str
    tool: str
    arguments: dict[str, Any]
    known: bool  # whether every argument has its value
    risk: str
    reads: list[str]
    writes: list[str]
    approvers: int
    roles: list[str]
    reason: str  # why it needs approval, or why not
    undecided: list[str]  # policy rules that wait for real values
    reversible: bool
    sensitive: bool
    unsourced: list[str]  # arguments whose literal value is in neither the goal nor the inputs
    repeats: str | None = field(default=None, kw_only=True)  # how often, if it stands for a number that is not known
    source: str | None = field(default=None, kw_only=True)  # its line, in a plan compiled from Python


@dataclass(frozen=True)
class Estimate:
    calls: int = 0  # if no step is skipped or retried; a list of unknown length counts as one item
    cost: float = 0
    seconds: float = 0
    width: int = 0
    critical_path: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Report:
    diagnostics: list[Diagnostic]
    calls: list[CallPreview] = field(default_factory=list)
    estimate: Estimate = field(default_factory=Estimate)

    @property
    def ok(self) -> bool:
        return not self.errors

    @property
    def errors(self) -> list[Diagnostic]:
        return [diagnostic for diagnostic in self.diagnostics if diagnostic.severity == "error"]

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics)) or "The plan is valid."

    def to_dict(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "diagnostics": [diagnostic.to_dict() for diagnostic in self.diagnostics],
            "calls": [asdict(call) for call in self.calls],
            "estimate": asdict(self.estimate),
        }
