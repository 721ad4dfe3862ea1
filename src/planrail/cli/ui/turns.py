"""Shows a turn as it goes: the agent's words as they come, and what is really done in lines of their own."""

from collections.abc import Iterable, Iterator

from planrail.cli.ui.output import Output
from planrail.core.chat.view import Turn
from planrail.runtime.chat.events import TextEvent, TurnEnded, TurnEvent
from planrail.text import LEVEL_STYLES

_SHOWN = ("step.started", "step.ended", "plan.accepted", "plan.refused", "request.answered", "request.closed")


def show_turn(out: Output, events: Iterable[TurnEvent]) -> Turn:
    is_in_a_line = has_spoken = False
    for event in _ending_the_line_if_cut(out, events):
        if isinstance(event, TextEvent) and event.type == "text.delta":
            out.text(event.text)
            is_in_a_line, has_spoken = not event.text.endswith("\n"), True
            continue
        if is_in_a_line:
            out.line()
            is_in_a_line = False
        if isinstance(event, TurnEnded):
            _show_ending(out, event.turn, has_spoken)
            return event.turn
        if isinstance(event, TextEvent):
            out.line(("yellow", "  That reply broke off, and is not used."))
        elif event.type in _SHOWN:
            for line in event.lines:
                out.line(("dim", f"  {event.step}: " if event.step else "  "), (LEVEL_STYLES[event.level], line))
    raise AssertionError("a turn's events end with the turn")


def _ending_the_line_if_cut(out: Output, events: Iterable[TurnEvent]) -> Iterator[TurnEvent]:
    try:
        yield from events
    except KeyboardInterrupt:
        out.line()
        raise


def _show_ending(out: Output, turn: Turn, has_spoken: bool) -> None:
    if turn.reply and not has_spoken:
        out.text(turn.reply.rstrip("\n") + "\n")
    if turn.state == "failed":
        out.line(("red", f"The turn failed ({turn.reason}): {turn.detail}"))
