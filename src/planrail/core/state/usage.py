"""What a run has used of its budget, and the record by which loops are found."""

from dataclasses import dataclass, field
from typing import Any

from planrail.core.events import Json


@dataclass(slots=True, eq=False)
class Usage:
    steps: int = 0
    decisions: int = 0
    replans: int = 0
    candidates: int = 0
    models: Json = field(default_factory=dict)  # calls, tokens and cost, as meters report them
    cost: float = 0
    seconds: float = 0
    failures: dict[str, int] = field(default_factory=dict)  # in a row, by tool

    @property
    def tokens(self) -> int:
        return int(self.models.get("input_tokens", 0) + self.models.get("output_tokens", 0))

    def add(self, usage: Json) -> None:
        for name, amount in usage.items():
            self.models[name] = self.models.get(name, 0) + amount
        self.cost += usage.get("cost", 0)

    def include(self, other: "Usage") -> None:
        for name in ("steps", "decisions", "replans", "candidates", "cost", "seconds"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.models = {
            name: self.models.get(name, 0) + other.models.get(name, 0) for name in self.models | other.models
        }

    def by_limit(self) -> dict[str, float]:
        return {
            "max_steps": self.steps,
            "max_decisions": self.decisions,
            "max_replans": self.replans,
            "max_candidates": self.candidates,
            "max_tokens": self.tokens,
            "max_planning_tokens": self.models.get("planning_tokens", 0),
            "max_cost": self.cost,
            "max_seconds": self.seconds,
        }


@dataclass(slots=True, eq=False)
class LoopRecord:
    trail: list[tuple[str, Any]] = field(default_factory=list)  # each call's digest and outcome, in order
    outcomes: dict[str, list[tuple[int, Any]]] = field(default_factory=dict)  # by digest: plan version, outcome
