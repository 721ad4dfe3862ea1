"""Everything that the command line prints passes through here, so no control character reaches a terminal raw."""

import contextlib
import json
import os
import re
import sys
import time
from collections.abc import Sequence
from typing import Any, Self, TextIO

from planrail.cli.hints import HINTS
from planrail.errors import PlanrailError, hint_for
from planrail.text import STATE_STYLES, printable, width

Piece = str | tuple[str, str]  # text, or a style and its text

_STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}


class Output:
    def __init__(self, *, as_json: bool) -> None:
        self.as_json = as_json
        self._real_stdout: int | None = None
        self.is_terminal = not as_json and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        self.can_ask = not as_json and sys.stdout.isatty() and sys.stdin is not None and sys.stdin.isatty()
        self._coloured = self.is_terminal and not os.environ.get("NO_COLOR")

    def __enter__(self) -> Self:
        with contextlib.suppress(AttributeError):
            sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        if self.as_json:  # whatever a tool or its child processes print must not spoil the document
            sys.stdout.flush()
            self._real_stdout = os.dup(1)
            os.dup2(2, 1)
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        if self._real_stdout is not None:
            os.dup2(self._real_stdout, 1)
            os.close(self._real_stdout)

    def line(self, *pieces: Piece) -> None:
        _write(sys.stderr if self.as_json else sys.stdout, "".join(map(self._styled, pieces)).rstrip(" "))

    def text(self, piece: str) -> None:
        """Part of a line, or of several. Tabs stay, since code has them."""
        shown = re.sub(r"[^\n\t]+", lambda run: printable(run[0]), piece.replace("\r\n", "\n"))
        _write(sys.stderr if self.as_json else sys.stdout, shown, end="")

    def lines(self, text: str, style: str = "") -> None:
        """For text whose line breaks are our own."""
        for line in text.split("\n"):
            self.line((style, line))

    def table(self, rows: Sequence[Sequence[Piece]], indent: str = "", heading: Sequence[str] = ()) -> None:
        rows = [[("dim", name) for name in heading], *rows] if heading else rows
        widths = [max(width(_text(cell)) for cell in column) for column in zip(*rows, strict=True)]
        for row in rows:
            padded = [(cell, " " * (size - width(_text(cell)) + 2)) for cell, size in zip(row, widths, strict=True)]
            self.line(indent, *(piece for pair in padded for piece in pair))

    def document(self, value: Any, *, always: bool = False) -> None:
        """The command's one JSON document."""
        if self.as_json or always:
            lines = json.dumps(value, ensure_ascii=False, indent=2).split("\n")
            sys.stdout.flush()
            with contextlib.suppress(BrokenPipeError), open(self._real_stdout or 1, "wb", closefd=False) as stream:
                stream.write("".join(f"{printable(line)}\n" for line in lines).encode())

    def error(self, error: PlanrailError) -> None:
        hint = hint_for(error, HINTS)
        first, *rest = (f"{error.message}\n{hint}" if hint else error.message).split("\n")
        for line in (f"error: {first}", *(f"  {line}" for line in rest)):
            _write(sys.stderr, printable(line))
        self.document({"ok": False, "error": {"code": error.code, "message": error.message, "hint": hint}})

    def show_log(self, level: int = 10) -> None:
        import logging

        class Lines(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                for line in self.format(record).split("\n"):
                    _write(sys.stderr, printable(line))

        for name, least in (("planrail", level), ("uvicorn", logging.WARNING)):
            logging.getLogger(name).addHandler(Lines())
            logging.getLogger(name).setLevel(least)
            logging.getLogger(name).propagate = False

    def _styled(self, piece: Piece) -> str:
        style = _STYLES.get(piece[0]) if isinstance(piece, tuple) and self._coloured else None
        return f"\x1b[{style}m{_text(piece)}\x1b[0m" if style else _text(piece)


def _text(piece: Piece) -> str:
    return printable(piece if isinstance(piece, str) else piece[1])


def _write(stream: TextIO, line: str, end: str = "\n") -> None:
    try:
        print(line, end=end, file=stream, flush=True)
    except OSError:  # the reader has gone, as with `| head`; that is no reason to stop a run halfway
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def state_piece(state: str) -> Piece:
    return STATE_STYLES.get(state, "dim"), str(state)


def local_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))
