"""What a caller that follows a turn gets: the reply as it is written, the run's events, and then the turn."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from planrail.core import events as e
from planrail.core.chat.progress import chat_of
from planrail.core.chat.view import Turn
from planrail.models.history import words_of
from planrail.runtime.conversations.log import ConversationLog
from planrail.runtime.events import RunEvent, for_callers


@dataclass(frozen=True)
class TextEvent:
    """`text.delta` is the next piece of what the agent says. `text.discarded` takes back its pieces since the last
    event of another type: that reply broke off, and is not used."""

    text: str
    type: Literal["text.delta", "text.discarded"] = "text.delta"


@dataclass(frozen=True)
class TurnEnded:
    """The last event. The turn has ended, or can only wait for a person."""

    turn: Turn
    type: Literal["turn.ended"] = "turn.ended"


TurnEvent = TextEvent | RunEvent | TurnEnded


class TurnFeed:
    """The pieces of a reply are only a preview. Whatever they lack, or get wrong, is put right from the journal."""

    def __init__(self, log: ConversationLog) -> None:
        self._log, self._turns_read = log, len(log.turns)
        self._last_id = sum(len(turn.events) for turn in log.turns)
        self._number = len(chat_of(log.state).turns) if log.exists else 0  # of the turn that it has read up to
        self._pieces: list[tuple[int, str]] = []
        self._decision, self._shown = log.state.planning.asked.turn if log.state.planning.asked else 0, ""

    def add_piece(self, decision: int, text: str) -> None:
        self._pieces.append((decision, text))

    def add_draft(self, decision: int, whole: str) -> None:
        """For a reply that another process is getting."""
        if decision == self._decision and whole.startswith(self._shown) and not self._pieces:
            self.add_piece(decision, whole[len(self._shown) :])

    def read(self, number: int) -> list[TextEvent | RunEvent]:
        """Gives nothing of a turn after that one."""
        found: list[TextEvent | RunEvent] = []
        for turn in self._log.turns[self._turns_read :]:
            self._turns_read += 1
            for event in turn.events:
                self._last_id += 1
                self._number += type(event) is e.ChatTurnStarted
                if self._number > number:
                    return found
                found += self._text_for(event)
                found += filter(None, [for_callers(self._log.state, event, turn.at, self._last_id)])
        return [*found, *self._new_pieces()]

    def _text_for(self, event: e.Event) -> Iterator[TextEvent]:
        if type(event) is e.Decided and event.turn == self._decision:
            yield from self._new_pieces()
            replies = [entry for entry in event.messages or () if entry["role"] == "assistant"]
            yield from self._settle("".join(map(words_of, replies)))
        elif type(event) is e.PlannerAsked or type(event) is e.ChatTurnEnded:
            yield from self._settle("")
            self._decision = event.turn if type(event) is e.PlannerAsked else 0

    def _new_pieces(self) -> Iterator[TextEvent]:
        pieces, self._pieces = self._pieces, [piece for piece in self._pieces if piece[0] > self._decision]
        for decision, text in pieces:
            if decision == self._decision and text:
                self._shown += text
                yield TextEvent(text)

    def _settle(self, words: str) -> Iterator[TextEvent]:
        shown, self._shown = self._shown, ""
        if not words.startswith(shown):
            yield TextEvent(shown, "text.discarded")
            shown = ""
        if rest := words[len(shown) :]:
            yield TextEvent(rest)
