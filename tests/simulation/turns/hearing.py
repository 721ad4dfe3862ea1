"""Holds each request to its form, and what the model is told in it to the ledger."""

import json
import re

from planrail.models.base import all_text_of
from planrail.models.history import calls_of
from simulation.judge.complaints import require
from simulation.turns.ledger import wishes_in
from simulation.turns.tools import SPECS

_NOT_MADE = re.compile(
    r"was not called|Not made yet|not been made|was not made\.|Nothing was carried out|not carried out|"
    r"[Nn]othing of it has run|nothing was run"
)
_MAY_HAVE = re.compile(r'may (or may not )?have taken effect|[Tt]ook effect|still under way|"state": "unknown"')
_HAS_SUCCEEDED = re.compile(r'"succeeded"|It succeeded\.')
_PROMISE = "will be told"


def require_well_formed(entries):
    require(entries and entries[0]["role"] == "user" and entries[-1]["role"] != "assistant", "a request is well formed")
    awaited = []
    for entry in entries:
        if entry["role"] == "tool":
            require(awaited and awaited.pop(0) == entry["id"], "a request is well formed", entry)
        else:
            require(not awaited and all_text_of(entry), "a request is well formed", entry)
            awaited = [call.id for call in calls_of(entry)]
    require(not awaited, "a request is well formed", awaited)


def _parsed(text):
    try:
        return json.loads(text)
    except ValueError:
        return None


def _notes(entry):
    return [note if isinstance(note, str) else "\n".join(note) for note in entry.get("notes", ())]


def reports_in(entries, start):
    """Gives each wish that those entries speak of, with their words."""
    calls = {call.id: call for entry in entries for call in calls_of(entry)}
    for entry in entries[start:]:
        steps = [_parsed(line) for note in _notes(entry) for line in note.splitlines() if line[:2] == '{"']
        if entry["role"] == "tool":
            call = calls[entry["id"]]
            if call.name not in SPECS and isinstance(entry.get("result"), list):
                steps = entry["result"]
            else:
                yield from ((it, all_text_of(entry)) for it in wishes_in(call.name, _parsed(call.arguments)))
        for step in steps:
            if isinstance(step, dict) and "tool" in step:
                for part in step.get("items") or [step] * ("arguments" in step):
                    yield (step["tool"], part.get("arguments", {}).get("tag")), json.dumps(part)


class Hearing:
    def __init__(self, ledger):
        self._ledger = ledger
        self.text = ""  # of all that was in a request whose reply was recorded
        self.reports = {}  # by wish
        self.awaits_a_plan = False

    def check(self, entries, start):
        for wish, words in reports_in(entries, start):
            made = [effect for effect in self._ledger.effects if effect.wish == wish]
            if self._ledger.asks[wish] == 1 and _NOT_MADE.search(words) and not _MAY_HAVE.search(words):
                require(not made, "the model is not told that an effect was not made", (wish, words))
            if wish[0] in SPECS and SPECS[wish[0]].has_side_effects and not SPECS[wish[0]].once:
                says_done = _HAS_SUCCEEDED.search(words) or re.search(r"^<receipt", words, re.MULTILINE)
                require(made or not says_done, "the model is not told of an effect that was not made", (wish, words))

    def heard(self, entries, start):
        for wish, words in reports_in(entries, start):
            if "Nothing was carried out" not in words:
                self.reports.setdefault(wish, []).append(words)
        for entry in entries[start:]:
            self.text += all_text_of(entry)
            for note in _notes(entry) or [entry.get("note", "")]:
                if "nothing of it has run" in note.lower() and not entry.get("replaces_earlier"):
                    self.awaits_a_plan = _PROMISE in note
                elif note.startswith("The plan"):
                    self.awaits_a_plan = False

    def at_rest(self):
        for effect in self._ledger.standing():
            words = " ".join(self.reports.get(effect.wish, ()))
            is_known = effect.receipt in self.text or _MAY_HAVE.search(words) or _HAS_SUCCEEDED.search(words)
            require(
                is_known or (SPECS[effect.tool].idempotent and "<receipt" in words),
                "the model hears of each effect",
                effect,
            )
        for wish, reports in self.reports.items():
            is_open = _PROMISE in reports[-1] and "nothing of it" not in reports[-1]
            require(not is_open, "the model hears of all that was left open", wish)
        require(not self.awaits_a_plan, "the model hears of all that was left open", "a plan")
