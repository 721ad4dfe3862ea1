"""The programs' tools. A result depends on the arguments and on the writes so far, so a read out of order shows."""

import enum
import json
import zlib
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from planrail import Catalog, ToolFailed, tool


def as_json(value):
    """Text, which tells 1 from 1.0 and from True, and shows the order of keys."""
    return json.dumps(to_jsonable_python(value))


class Color(enum.Enum):
    RED = "red"
    GREEN = "green"
    BLUE = "blue"


class Item(BaseModel):
    number: int
    title: str
    weight: float
    tags: list[str]
    sizes: list[int]
    owner: str | None
    done: bool
    due: datetime
    price: Decimal
    color: Color


class Page(BaseModel):
    entries: list[Item]
    after: int | None


class Calls:
    def __init__(self):
        self.reads, self.writes = [], []

    def clear(self):
        self.reads, self.writes = [], []

    def read(self, *call):
        """Returns the number that the result is made from."""
        self.reads.append(f"{as_json(call)} after {len(self.writes)}")
        return zlib.crc32(self.reads[-1].encode())

    def write(self, *call):
        self.writes.append(as_json(call))
        return zlib.crc32(f"{self.writes[-1]} {len(self.writes)}".encode())


CALLS = Calls()
_TEXTS = ["", "a", "Ann Lee", " pad ", "x,y,z", "42", "-7", "Éclair", "${item}", "b-2"]


def _text(n):
    return _TEXTS[n % len(_TEXTS)]


def _numbers(n):
    return [(n >> 3 * place + 2) % 9 - 2 for place in range(n % 5)]


def _item(n):
    return Item(
        number=n % 11 - 2,
        title=_text(n // 3),
        weight=(n % 13 - 4) / 2,
        tags=[_text(it) for it in _numbers(n // 7)],
        sizes=_numbers(n // 11),
        owner=_text(n // 5) if n % 3 else None,
        done=n % 7 < 3,
        due=datetime(2030, 1, 1, tzinfo=UTC) + timedelta(hours=n % 2000),
        price=Decimal(n % 2000).scaleb(-2),
        color=list(Color)[n // 13 % 3],
    )


reading, writing = tool(risk="low", idempotent=True), tool(risk="medium")


@reading
def count(n: int, extra: int = 0) -> int:
    """A number."""
    return CALLS.read("count", n, extra) % 9 - 2


@reading
def label(n: int) -> str:
    """Some text."""
    return _text(CALLS.read("label", n))


@reading
def numbers(n: int) -> list[int]:
    """Up to four numbers."""
    return _numbers(CALLS.read("numbers", n))


@reading
def exists(text: str) -> bool:
    """Yes or no."""
    return CALLS.read("exists", text) % 2 == 0


@reading
def find(n: int) -> int | None:
    """A number, or none."""
    return found % 5 if (found := CALLS.read("find", n)) % 3 else None


@reading
def stock(n: int) -> dict[str, int]:
    """A dict with keys of its own."""
    return {_text(it): it for it in _numbers(CALLS.read("stock", n))}


@reading
def details(n: int) -> dict[str, Any]:
    """A dict of no declared shape."""
    found = CALLS.read("details", n)
    return {"id": found % 7, "name": _text(found // 7), "parts": _numbers(found // 70)}


@reading
def fetch(n: int) -> Item:
    """A record."""
    return _item(CALLS.read("fetch", n))


@reading
def search(page: int) -> Page:
    """A page of records."""
    found = CALLS.read("search", page)
    return Page(entries=[_item(found // (n + 2)) for n in range(found % 4)], after=page + 1 if page < 2 else None)


@reading
def risky(n: int) -> int:
    """A number, or one of several errors."""
    found = CALLS.read("risky", n) % 10
    if found < 3:
        raise [ToolFailed(f"there is no {n}"), KeyError(n), ValueError(f"bad: {n}.")][found]
    return found


@writing
def save(value: Any) -> int:
    """Stores any value."""
    return CALLS.write("save", value) % 7 - 1


@writing
def send(text: str, urgent: bool = False) -> str:
    """Sends some text."""
    return _text(CALLS.write("send", text, urgent))


@writing
def charge(amount: Decimal, when: datetime, color: Color) -> Item:
    """Takes values that JSON lacks."""
    return _item(CALLS.write("charge", amount, when, color))


@writing
def keep(item: Item) -> None:
    """Takes a record."""
    CALLS.write("keep", item)


@writing
def reserve(n: int) -> int:
    """Fails cleanly at times."""
    if (found := CALLS.write("reserve", n) % 10) < 3:
        raise ToolFailed(f"{n} is taken")
    return found


TOOLS = [count, label, numbers, exists, find, stock, details, fetch, search, risky, save, send, charge, keep, reserve]
CATALOG = Catalog(TOOLS)
