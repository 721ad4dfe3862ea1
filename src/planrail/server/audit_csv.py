"""The audit as CSV that a spreadsheet opens as it is meant."""

import csv
import io
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from planrail import values
from planrail.server.audit_rows import Row

COLUMNS = (
    "time", "person", "verdict", "comment", "edits", "was", "answer", "kind", "tool", "arguments", "calls", "summary",
    "message", "risk", "outcome", "outcome_text", "error", "requester", "goal", "run", "conversation", "step",
    "request", "replaced_by",
)  # fmt: skip
_JSON = ("edits", "was", "answer", "arguments", "calls")
# A formula, also in full-width signs; a number or date, as an id may look;
# and the apostrophe itself, so that a program can take one off again.
_NOT_TAKEN_AS_TEXT = re.compile(r"[\t\r\n']|[\s\0]*[-=+@\uff0d\uff1d\uff0b\uff20]|\s*[.$]?\d[\d\s.,:/%eE+-]*\Z")


def _line(cells: Iterable[str]) -> bytes:
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerow(cells)
    return text.getvalue().encode(errors="replace")


HEADING = "\ufeff".encode() + _line(COLUMNS)  # without that mark, Excel does not read the file as UTF-8


def csv_line(row: Row) -> bytes:
    outcome = row["outcome"] or {}
    cells = row | {name: values.dumps(row[name]) for name in _JSON if row[name] is not None}
    cells |= {"outcome": outcome.get("state"), "outcome_text": outcome.get("text"), "error": outcome.get("error")}
    cells["time"] = datetime.fromtimestamp(row["at"], UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    cells |= {"person": row["by"], "tool": ", ".join(row["tools"])}
    return _line(_as_text(cells[name]) for name in COLUMNS)


def _as_text(cell: Any) -> str:
    return "" if cell is None else f"'{cell}" if _NOT_TAKEN_AS_TEXT.match(cell) else str(cell)
