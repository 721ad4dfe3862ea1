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


def _is_in_share(share: float, *key: str) -> bool:
    """Whether a key's hash falls in a percentage. A key that is in one share is in every larger one."""
    return int(values.digest(key)[:8], 16) / 16**8 * 100 < share


class Canary(Shape):
    bundle: str
    share: float = Field(default=10, gt=0, le=100)
    by: Literal["agent", "tenant"] = "agent"
    limits: Limits = Field(default_factory=Limits)
    since: float

    def takes(self, who: Principal) -> bool:
        return _is_in_share(self.share, self.bundle, who.tenant, who.name if self.by == "agent" else "")


class Shadow(Shape):
    """A bundle that decides beside the live planner. The limits are the candidate's own, for each run."""

    bundle: str
    share: float = Field(default=100, gt=0, le=100)
    max_tokens: int = Field(default=50_000, ge=0)
    max_cost: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    max_seconds: float = Field(default=60, gt=0, le=86_400)

    def takes(self, run: str) -> bool:
        return _is_in_share(self.share, self.bundle, run)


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
    """The moves of a rollout. Each reads the latest state, and appends a new one, in one transaction."""

    def __init__(self, releases: RolloutStore) -> None:
        self.releases = releases

    def history(self, most: int) -> list[RolloutState]:
        return [RolloutState.model_validate(record) for record in self.releases.history(most)]

    def now(self) -> RolloutState | None:
        return next(iter(self.history(1)), None)

    def _move(self, by: str, decide: Callable[[RolloutState], tuple[str, Json] | None]) -> None:
        def record() -> Json | None:
            state = self.now() or RolloutState()
            decided = decide(state)
            if not decided:
                return None
            move, changes = decided
            return state.model_copy(update={**changes, "move": move, "by": by, "at": time.time()}).model_dump()

        self.releases.change(record)

    def shadow(self, name: str, by: str, **settings: Any) -> None:
        Bundle.load(self.releases, name).arguments()
        shadow = validated(Shadow, {"bundle": name, **settings}, "The shadow")
        self._move(by, lambda _: (f"{name} shadows {shadow.share:g}% of runs", {"shadow": shadow}))

    def stop_shadow(self, by: str) -> None:
        def decide(state: RolloutState) -> tuple[str, Json]:
            if not state.shadow:
                raise Refused("No bundle is in shadow.", "To end a canary: planrail rollout rollback BUNDLE")
            return f"{state.shadow.bundle} left shadow", {"shadow": None}

        self._move(by, decide)

    def canary(self, name: str, by: str, settings: Json, limits: Json) -> None:
        """Makes a bundle the canary. If it is already, only the given settings change, and its runs so far are kept."""
        bundle = Bundle.load(self.releases, name)

        def decide(state: RolloutState) -> tuple[str, Json]:
            self._require_ready(bundle, state)
            old: Json = (
                state.canary.model_dump() if state.canary else {"bundle": name, "since": time.time(), "limits": {}}
            )
            new = validated(Canary, {**old, **settings, "limits": {**old["limits"], **limits}}, "The canary")
            return f"{name} is the canary for {new.share:g}% of {new.by}s", {"canary": new}

        self._move(by, decide)

    def promote(self, name: str, by: str) -> None:
        bundle = Bundle.load(self.releases, name)

        def decide(state: RolloutState) -> tuple[str, Json]:
            self._require_ready(bundle, state)
            over = dict.fromkeys(state.roles(name))
            return f"{name} is live", {"live": name, "earlier": [*state.earlier, *filter(None, [state.live])], **over}

        self._move(by, decide)

    def roll_back(self, name: str, by: str, *, force: bool = False) -> None:
        """Withdraws a bundle, by name, since a canary may just have been rolled back automatically.

        No run, tool or policy is touched.
        """

        def decide(state: RolloutState) -> tuple[str, Json]:
            if state.canary and state.canary.bundle == name:
                return _without_canary(state, state.canary, "")
            if state.live != name:
                problem = (
                    "has been rolled back already" if name in state.rolled_back else "is neither live nor the canary"
                )
                raise Refused(f'"{name}" {problem}.', "See: planrail rollout status")
            earlier = state.earlier[:-1]
            live = state.earlier[-1] if state.earlier else None
            if live and not force and (fault := Bundle.load(self.releases, live).fault()):
                hint = "Put that right. If it loads where the runs are planned, pass --force."
                raise Refused(f'"{live}" would be live again, and cannot be loaded. {fault}', hint)
            changes = {"live": live, "earlier": earlier, "rolled_back": {**state.rolled_back, name: time.time()}}
            return f"{name} was rolled back to {live or 'the configured planner'}", changes

        self._move(by, decide)

    def count(self, bundle: str, outcome: Json, began: float, turn: int = 0) -> str | None:
        """Adds an ended run. If that takes the canary past a limit, rolls it back and returns why."""
        moves: list[str] = []

        def decide(state: RolloutState) -> tuple[str, Json] | None:
            self.releases.note(bundle, "outcome", outcome, began, outcome["run"], turn)
            canary = state.canary
            if not canary or canary.bundle != bundle:
                return None
            why = breach(self.releases.findings(bundle, "outcome", canary.since, WINDOW), canary.limits)
            if not why:
                return None
            move, changes = _without_canary(state, canary, f": {why}")
            moves.append(move)
            return move, changes

        self._move("planrail", decide)
        return moves[0] if moves else None

    def _require_ready(self, bundle: Bundle, state: RolloutState) -> None:
        name = bundle.name
        hint = f"Evaluate it: planrail bundle evaluate {bundle.name}"
        if state.live == name:
            raise Refused(f'"{name}" is live already.')
        if state.canary and state.canary.bundle != name:
            raise Refused(f'"{state.canary.bundle}" is the canary.', "Promote it, or roll it back, first.")
        found = next(iter(self.releases.findings(name, "evaluation", most=1)), None)
        if found is None:
            raise Refused(f'"{name}" has not been evaluated.', hint)
        if not found["passed"]:
            raise Refused(f'"{name}" did not pass its evaluation: {found["why"]}.', "Fix it, and make a new bundle.")
        if found["at"] < state.rolled_back.get(name, 0):
            raise Refused(f'"{name}" has been rolled back since it was evaluated.', hint)
        if state.live and found["baseline"] != state.live:
            raise Refused(f'"{name}" has not been evaluated against "{state.live}", which is live.', hint)
        bundle.arguments()


def _without_canary(state: RolloutState, canary: Canary, why: str) -> tuple[str, Json]:
    changes = {"canary": None, "rolled_back": {**state.rolled_back, canary.bundle: time.time()}}
    return f"the canary {canary.bundle} was rolled back{why}", changes
