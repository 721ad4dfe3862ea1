"""The versions of resources that steps have read, and how the run itself has changed them."""

from dataclasses import dataclass, field
from typing import Any

from planrail.core.state.request import RequestState
from planrail.tools.resources import PathIndex


@dataclass(slots=True, eq=False)
class StaleResult:
    """A result that went stale after a planner had seen it."""

    versions: range  # of the plan, written while it stood
    result: Any


@dataclass(slots=True, eq=False)
class WriteChain:
    """The versions that a resource has passed through by the run's own writes, with no other change between them."""

    latest: str
    replaced_by: dict[str, int] = field(default_factory=dict)  # for each earlier version, a call's id

    def leads(self, seen: str | None, now: str | None, first_call: int) -> bool:
        """Whether calls from `first_call` on account for the whole change from one version to the other."""
        return now == self.latest and self.replaced_by.get(seen or "", -1) >= first_call


@dataclass(slots=True, eq=False)
class Resources:
    readers: dict[str, dict[str, set[str]]] = field(default_factory=dict)  # resource, version seen, steps
    read_paths: PathIndex | None = None  # of the resources that steps have read, or that approvals rest on
    own_writes: dict[str, WriteChain] = field(default_factory=dict)  # by resource
    approved_writes: dict[str, WriteChain] = field(default_factory=dict)
    stale_results: dict[str, list[StaleResult]] = field(default_factory=dict)  # by step
    refreshes: int = 0  # times that stale work has been redone since a person last answered
    refreshes_inside: dict[str, int] = field(default_factory=dict)  # the same, by the task whose body it was in

    def changed_since(self, request: RequestState, versions: dict[str, str]) -> list[str]:
        """What a request rests on that has changed, other than by the run's own approved writes."""
        seen, changed = request.opened.versions or {}, []
        for name in {**seen, **versions}:
            chain, before, now = self.approved_writes.get(name), seen.get(name), versions.get(name)
            if before != now and not (chain and chain.leads(before, now, request.calls_before)):
                changed.append(name)
        return changed
