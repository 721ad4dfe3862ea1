"""Where a store's rollout is: what is live and on trial, how their runs went, and the last moves."""

from dataclasses import dataclass
from typing import Any

from planrail.journal.rollouts import WINDOW
from planrail.rollout.bundle import Bundle
from planrail.rollout.health import summed
from planrail.rollout.state import CONFIGURED, Rollout, RolloutState

_MOVES_SHOWN = 10


@dataclass(frozen=True)
class RolloutStatus:
    state: RolloutState
    health: dict[str, dict[str, Any]]  # by track: "live", and "canary" if there is one
    faults: list[str]  # why one of those bundles cannot be loaded here
    moves: list[RolloutState]  # newest first

    def to_dict(self) -> dict[str, Any]:
        history = [{"move": move.move, "by": move.by, "at": move.at} for move in self.moves]
        return self.state.model_dump() | {"health": self.health, "faults": self.faults, "history": history}


def rollout_status(rollout: Rollout) -> RolloutStatus:
    releases, moves = rollout.releases, rollout.history(_MOVES_SHOWN)
    state = moves[0] if moves else RolloutState()
    tracks = {"live": (state.live or CONFIGURED, 0.0)}
    if state.canary:
        tracks["canary"] = (state.canary.bundle, state.canary.since)
    health = {
        track: summed(releases.findings(bundle, "outcome", since, WINDOW)) for track, (bundle, since) in tracks.items()
    }
    faults = [fault for name, _ in tracks.values() if name and (fault := Bundle.load(releases, name).fault())]
    return RolloutStatus(state, health, faults, moves)
