"""Which bundle is live, which is on trial, and the moves between them."""

import time
from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field

from planrail import values
from planrail.documents.shapes import Shape, validated
from planrail.errors import Refused
from planrail.journal.rollouts import WINDOW, Json, RolloutStore
from planrail.rollout.bundle import Bundle
from planrail.rollout.health import Limits, breach
from planrail.tools.context import Principal

CONFIGURED = ""  # stands for the planner of the configuration, where no bundle is live


def _is_within(share: float, *key: str) -> bool:
    """Stable, and whoever is within a share is within every larger one."""
    return int(values.digest(key)[:8], 16) / 16**8 * 100 < share


class Canary(Shape):
    bundle: str
    share: float = Field(default=10, gt=0, le=100)
    by: Literal["agent", "tenant"] = "agent"
    limits: Limits = Field(default_factory=Limits)
    since: float

    def takes(self, who: Principal) -> bool:
        return _is_within(self.share, self.bundle, who.tenant, who.name if self.by == "agent" else "")


class Shadow(Shape):
    """The budget is the candidate's own, for each run."""

    bundle: str
    share: float = Field(default=100, gt=0, le=100)
    max_tokens: int = Field(default=50_000, ge=0)
    max_cost: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    max_seconds: float = Field(default=60, gt=0, le=86_400)

    def takes(self, run: str) -> bool:
        return _is_within(self.share, self.bundle, run)


class RolloutState(Shape):
    """The rollout after one move. These fields are the stored format."""

    live: str | None = None
    earlier: list[str] = Field(default_factory=list)  # were live before it, the latest last
    canary: Canary | None = None
    shadow: Shadow | None = None
    rolled_back: dict[str, float] = Field(default_factory=dict)  # when, by bundle
    move: str = ""
    by: str = ""
    at: float = 0

    def roles(self, bundle: str) -> list[str]:
        held = {
            "live": self.live,
            "canary": self.canary and self.canary.bundle,
            "shadow": self.shadow and self.shadow.bundle,
        }
        return [role for role, name in held.items() if name == bundle]


class Rollout:
    def __init__(self, releases: RolloutStore) -> None:
        self.releases = releases

    def history(self, most: int) -> list[RolloutState]:
        return [RolloutState.model_validate(record) for record in self.releases.history(most)]

    def now(self) -> RolloutState | None:
        return next(iter(self.history(1)), None)

    def _move(self, by: str, decide: Callable[[RolloutState], tuple[str, Json] | None]) -> None:
        def record() -> Json | None:
            if not (decided := decide(stand := self.now() or RolloutState())):
                return None
            return stand.model_copy(update={**decided[1], "move": decided[0], "by": by, "at": time.time()}).model_dump()

        self.releases.change(record)

    def shadow(self, name: str, by: str, **settings: Any) -> None:
        Bundle.load(self.releases, name).arguments()
        shadow = validated(Shadow, {"bundle": name, **settings}, "The shadow")
        self._move(by, lambda _: (f"{name} shadows {shadow.share:g}% of runs", {"shadow": shadow}))

    def stop_shadow(self, by: str) -> None:
        def decide(stand: RolloutState) -> tuple[str, Json]:
            if not stand.shadow:
                raise Refused("No bundle is in shadow.", "To end a canary: planrail rollout rollback BUNDLE")
            return f"{stand.shadow.bundle} left shadow", {"shadow": None}

        self._move(by, decide)

    def canary(self, name: str, by: str, settings: Json, limits: Json) -> None:
        """Said again of the same bundle, it changes only what is given, and keeps its runs so far."""
        bundle = Bundle.load(self.releases, name)

        def decide(stand: RolloutState) -> tuple[str, Json]:
            self._require_it_ready(bundle, stand)
            old: Json = (
                stand.canary.model_dump() if stand.canary else {"bundle": name, "since": time.time(), "limits": {}}
            )
            new = validated(Canary, {**old, **settings, "limits": {**old["limits"], **limits}}, "The canary")
            return f"{name} is the canary for {new.share:g}% of {new.by}s", {"canary": new}

        self._move(by, decide)

    def promote(self, name: str, by: str) -> None:
        bundle = Bundle.load(self.releases, name)

        def decide(stand: RolloutState) -> tuple[str, Json]:
            self._require_it_ready(bundle, stand)
            over = dict.fromkeys(stand.roles(name))
            return f"{name} is live", {"live": name, "earlier": [*stand.earlier, *filter(None, [stand.live])], **over}

        self._move(by, decide)

    def roll_back(self, name: str, by: str, *, force: bool = False) -> None:
        """It is named, since a canary may have just been rolled back by itself. No run, tool or policy is touched."""

        def decide(stand: RolloutState) -> tuple[str, Json]:
            if stand.canary and stand.canary.bundle == name:
                return _without_canary(stand, stand.canary, "")
            if stand.live != name:
                said = "has been rolled back already" if name in stand.rolled_back else "is neither live nor the canary"
                raise Refused(f'"{name}" {said}.', "See: planrail rollout status")
            earlier, live = stand.earlier[:-1], stand.earlier[-1] if stand.earlier else None
            if live and not force and (fault := Bundle.load(self.releases, live).fault()):
                hint = "Put that right. If it loads where the runs are planned, pass --force."
                raise Refused(f'"{live}" would be live again, and cannot be loaded. {fault}', hint)
            changes = {"live": live, "earlier": earlier, "rolled_back": {**stand.rolled_back, name: time.time()}}
            return f"{name} was rolled back to {live or 'the configured planner'}", changes

        self._move(by, decide)

    def count(self, bundle: str, outcome: Json, began: float) -> str | None:
        """Adds an ended run. If that takes the canary past a limit, it is rolled back, and this says why."""
        said: list[str] = []

        def decide(stand: RolloutState) -> tuple[str, Json] | None:
            self.releases.note(bundle, "outcome", outcome, began, outcome["run"])
            if not (canary := stand.canary) or canary.bundle != bundle:
                return None
            if not (why := breach(self.releases.findings(bundle, "outcome", canary.since, WINDOW), canary.limits)):
                return None
            said.append((decided := _without_canary(stand, canary, f": {why}"))[0])
            return decided

        self._move("planrail", decide)
        return said[0] if said else None

    def _require_it_ready(self, bundle: Bundle, stand: RolloutState) -> None:
        name, hint = bundle.name, f"Evaluate it: planrail bundle evaluate {bundle.name}"
        if stand.live == name:
            raise Refused(f'"{name}" is live already.')
        if stand.canary and stand.canary.bundle != name:
            raise Refused(f'"{stand.canary.bundle}" is the canary.', "Promote it, or roll it back, first.")
        found = next(iter(self.releases.findings(name, "evaluation", most=1)), None)
        if found is None:
            raise Refused(f'"{name}" has not been evaluated.', hint)
        if not found["passed"]:
            raise Refused(f'"{name}" did not pass its evaluation: {found["why"]}.', "Mend it, and make a new bundle.")
        if found["at"] < stand.rolled_back.get(name, 0):
            raise Refused(f'"{name}" has been rolled back since it was evaluated.', hint)
        if stand.live and found["baseline"] != stand.live:
            raise Refused(f'"{name}" has not been evaluated against "{stand.live}", which is live.', hint)
        bundle.arguments()


def _without_canary(stand: RolloutState, canary: Canary, why: str) -> tuple[str, Json]:
    changes = {"canary": None, "rolled_back": {**stand.rolled_back, canary.bundle: time.time()}}
    return f"the canary {canary.bundle} was rolled back{why}", changes
