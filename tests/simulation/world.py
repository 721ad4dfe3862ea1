"""What has really happened, whatever the journals say."""

from dataclasses import dataclass, field

from planrail.core.events import CallStarted
from simulation.tools import DOCS, SENSITIVE, UNTRUSTED, exactly, once_key


@dataclass(eq=False)
class Effect:
    """What one call may bring about. An idempotent call that broke off shares it with its retries."""

    run: str
    attempts: list[CallStarted] = field(default_factory=list)
    happened_at: int | None = None
    made_by: CallStarted | None = None  # the attempt that brought it about
    is_in_effect: bool = False
    text_before: str | None = None

    @property
    def intent(self):
        return self.attempts[0]


@dataclass
class Write:
    resource: str
    run: str | None = None  # None: it came from outside
    intent: CallStarted | None = None


@dataclass
class Look:
    """The world as it was when a call was prepared."""

    time: int
    is_open: bool
    standing_of: dict[str, str]


class World:
    def __init__(self):
        self.is_open = True
        self.writes = []  # their count is the world's time
        self.versions = {f"doc:{name}": "v0" for name in DOCS}
        self.lists = {name: ["x", "y"] for name in DOCS}
        self.texts = dict.fromkeys(DOCS, "original")
        self.standing_of = dict.fromkeys(DOCS, "good")  # what the rules' checks look at
        self.effects = []
        self.effect_of = {}  # by run and call
        self.performed = set()  # by run and call, undos included
        self._unanswered = {}  # by run and exact call: the effect that a retry would share

    @property
    def time(self):
        return len(self.writes)

    def standing(self, run=None):
        return [effect for effect in self.effects if effect.is_in_effect and run in (None, effect.run)]

    def has_happened(self, run, call):
        """As whoever looks would find it. They cannot tell an idempotent call's attempts apart."""
        effect = self.effect_of.get((run, call))
        return effect.is_in_effect if effect and effect.intent.idempotent else (run, call) in self.performed

    def _write(self, write):
        self.writes.append(write)
        before, self.versions[write.resource] = self.versions[write.resource], f"v{self.time}"
        return [before, self.versions[write.resource]]

    def change_from_outside(self, random):
        if random.random() < 0.1:
            self.is_open = not self.is_open
            return f"open is {self.is_open}"
        doc = random.choice([*DOCS, "a"])
        self._write(Write(f"doc:{doc}"))
        self.lists[doc] = random.sample("xyz", random.randint(1, 3))
        return f"doc:{doc} is changed, and lists {self.lists[doc]}"

    def change_standing(self, random):
        doc, standing = random.choice(DOCS), random.choice(["good"] * 4 + ["watched"] * 3 + ["frozen", "unreadable"])
        self.standing_of = self.standing_of | {doc: standing}
        return f"doc:{doc} is {standing}"

    def look(self):
        return Look(self.time, self.is_open, self.standing_of)

    def begin(self, run, intent):
        key = run, exactly(intent)
        effect = self._unanswered.get(key)
        if effect is None or self._was_overwritten(effect):
            self.effects.append(effect := Effect(run))
        effect.attempts.append(intent)
        self.effect_of[run, intent.call] = effect
        if intent.idempotent:
            self._unanswered[key] = effect

    def _was_overwritten(self, effect):
        """After another text has been put, putting this one again is a change of its own."""
        if effect.intent.tool != "put" or not effect.is_in_effect:
            return False
        later = [other for other in self.standing(effect.run) if other.happened_at > effect.happened_at]
        return any(other.intent.tool == "put" and other.intent.writes == effect.intent.writes for other in later)

    def answered(self, run, intent):
        key = run, exactly(intent)
        if self._unanswered.get(key) is self.effect_of.get((run, intent.call)):
            self._unanswered.pop(key, None)

    def perform(self, run, intent):
        """Returns the call's result, and the versions that it changed."""
        arguments, doc = intent.arguments, intent.arguments["doc"]
        if not intent.side_effects:
            results = {"read": self.versions[f"doc:{doc}"], "list": list(self.lists[doc])}
            results |= {"fetch": UNTRUSTED, "peek": SENSITIVE, "look": arguments["value"] or "fine"}
            return results[intent.tool], {}
        self.performed.add((run, intent.call))
        effect = self.effect_of[run, intent.call]
        changes = {name: self._write(Write(name, run, intent)) for name in intent.writes or ()}
        if not effect.is_in_effect:
            effect.is_in_effect, effect.happened_at, effect.text_before = True, self.time, self.texts[doc]
            effect.made_by = intent
        if intent.tool != "put":
            return "fine", changes
        self.texts[doc] = arguments["tag"]
        return effect.text_before, changes

    def undo(self, run, call, intent=None):
        """With no `intent`, a person does it by hand. Returns the versions that it changed."""
        effect = self.effect_of[run, call]
        original = effect.intent
        if intent:
            self.performed.add((run, intent.call))
        if original.tool == "put" and effect.is_in_effect:
            self.texts[original.arguments["doc"]] = effect.text_before
        effect.is_in_effect = False
        self.answered(run, original)
        if original.idempotent and once_key(original):  # the service knows one effect under its key, from any run
            for other in self.standing():
                if exactly(other.intent) == exactly(original):
                    other.is_in_effect = False
        return {name: self._write(Write(name, intent and run, intent)) for name in original.writes or ()}
