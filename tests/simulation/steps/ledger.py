"""What has really happened, and what people have said, whatever the journals say."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from simulation.steps.tools import DOCS


@dataclass(eq=False)
class Call:
    process: Any
    spec: Any
    arguments: dict
    key: str  # for idempotency
    effects_before: int  # how many there had been when its intent was stored
    receipt: str | None = None
    is_undone: bool = False

    @property
    def tag(self):
        return self.arguments["tag"]

    @property
    def step(self):
        return self.tag.partition("@")[0]

    @property
    def place(self):
        return self.tag.partition("@")[2]


def content(arguments):
    return repr([arguments["tag"], arguments.get("value"), arguments.get("doc"), arguments.get("amount", 10)])


class Ledger:
    def __init__(self):
        self.lists = {doc: ["x", "y"] for doc in DOCS}
        self.changes = defaultdict(list)  # by doc: when
        self.listings = defaultdict(list)  # by tag: each list that it was given
        self.effects, self.docs_read = [], []
        self.is_undoing = self.was_given_up = False  # in the latest run
        self.events = defaultdict(list)  # by name: the data of each
        self.approvals, self.rejections = Counter(), set()  # by content, in the latest run
        self.kept, self.to_redo = set(), set()  # the tags of calls that a review showed

    def version_of(self, doc):
        return len(self.changes[doc])

    def listed(self, tag, items):
        self.listings[tag].append(items)
        return items

    def standing(self, tag=None):
        return [call for call in self.effects if not call.is_undone and tag in (None, call.tag)]

    def receipt_of(self, key):
        return next((call.receipt for call in self.standing() if call.key == key), None)
