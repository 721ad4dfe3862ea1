"""Feeds a run's recorded observations to a new core, calling no tool or model, and compares its conclusions."""

from typing import Any

from planrail import values
from planrail.core.events import Observation, Turn, encode
from planrail.core.machine import StateMachine


def replay(turns: list[Turn]) -> dict[str, Any]:
    machine = StateMachine()
    for number, turn in enumerate(turns):
        again, _ = machine.handle([event for event in turn.events if isinstance(event, Observation)], turn.at)
        recorded, replayed = [encode(event) for event in turn.events], [encode(event) for event in again.events]
        if values.digest(recorded) != values.digest(replayed):
            return {
                "identical": False,
                "turns": len(turns),
                "differs_at": number,
                "recorded": recorded,
                "replayed": replayed,
            }
    return {"identical": True, "turns": len(turns)}
