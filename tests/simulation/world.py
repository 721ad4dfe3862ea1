"""What has really happened, whatever the journal says."""

from collections import Counter
from dataclasses import dataclass

from simulation.plans import DOCS


@dataclass(eq=False)
class Effect:
    call: int
    tool: str
    arguments: dict
    undone: bool = False


class World:
    def __init__(self):
        self.versions = {f"doc:{name}": "v0" for name in DOCS}
        self.outside_changes = Counter()
        self.is_open = True
        self.effects = []
        self.undos = set()  # the calls of compensators that took effect
        self._writes = 0

    def write(self, resource):
        self._writes += 1
        self.versions[resource] = f"v{self._writes}"

    def change_from_outside(self, resource):
        self.write(resource)
        self.outside_changes[resource] += 1

    def perform(self, intent):
        """Returns the versions that the call changed."""
        before = dict(self.versions)
        if intent.undoes is not None:
            self.undos.add(intent.call)
            for effect in self.standing(intent.tool, intent.arguments):
                effect.undone = effect.call == intent.undoes or intent.tool == "put"
        elif intent.side_effects:
            self.effects.append(Effect(intent.call, intent.tool, intent.arguments))
        for resource in intent.writes or ():
            self.write(resource)
        return {name: [before[name], now] for name, now in self.versions.items() if before[name] != now}

    def standing(self, tool=None, arguments=None):
        left = [effect for effect in self.effects if not effect.undone]
        return [e for e in left if tool in (None, e.tool) and arguments in (None, e.arguments)]

    def happened(self, call):
        return call in self.undos or any(effect.call == call for effect in self.effects)
