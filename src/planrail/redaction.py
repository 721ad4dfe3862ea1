"""Finds secrets in text, however they have been quoted or wrapped, and puts marks in their place.

A mark says enough to give the exact text back to someone who has the secret. Saved files hold marks, so their forms
and the order of `_spellings` are a stored format:

    [secret:NAME]                  the value
    [secret:NAME:url], […:json]    the value, percent-encoded in full or as in a JSON string
    [secret:NAME:2-1:0.5*3]        the value without its first 2 and its last 1 characters, and how each symbol and each
                                   run of white space in it was written
"""

import itertools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import quote

SHORTEST = 6  # anything shorter would be found inside ordinary words
SHORTEST_PART = 12  # of one line of a secret, or of what is left of one that was cut short

_UNIT = re.compile(r"[A-Za-z0-9]+|[ \t\r\n]+|(.)\1*", re.DOTALL)  # a word, white space, or a run of one symbol
_WHITE = " \t\r\n"
_GAP = r"[ \t\r\n]|\\{1,4}[nrt]|%(?:25)?(?:0[9aAdD]|20|5[cC][nrt])"
_LINE = re.compile(r"(?:\s|\\n)*+((?:(?!\\n)[^\r\n])*+)")  # in a variable or in JSON, a key's lines end in "\n" as text
_PEM_BOUNDARY = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]+-----")
_ELLIPSIS = re.compile(r"…|\.\.\.")
_MARK = re.compile(r"\[secret:([^\n]{0,300}?)(?::(\d{1,9})-(\d{1,9})(?::([0-9a-fx.*]+))?)?\]")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;"}

SecretSpan = tuple[int, int, str]  # where a secret starts and ends in a text, and its mark


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


@lru_cache(maxsize=1024)
def _spellings(symbol: str) -> tuple[str, ...]:
    """The ways to write a character other than an ASCII letter or digit. Add new ones only at the end."""
    wide = symbol.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    percent = "".join(f"%{byte:02X}" for byte in _utf8(symbol))
    in_json = json.dumps(symbol)[1:-1]
    escapes = [
        f"\\{symbol}",
        in_json,
        ascii(symbol)[1:-1],
        repr(_utf8(symbol))[2:-1],
        "".join(f"\\u{half}" for half in wide),
        "".join(f"\\u{half.upper()}" for half in wide),
    ]
    return (
        *(symbol, percent, percent.lower(), quote(percent), quote(percent.lower()), quote(_utf8(in_json), safe="")),
        *escapes,
        *(escape.replace("\\", "\\\\") for escape in escapes),  # quoted twice
        f"\\\\\\{symbol}",
        *(_ENTITIES.get(symbol, symbol), f"&#{ord(symbol)};", f"&#x{ord(symbol):x};", f"&#x{ord(symbol):X};"),
        "'\"'\"'" if symbol == "'" else symbol,  # in a shell command
        symbol * 2 if symbol in "'\"" else symbol,  # in SQL, CSV or YAML
    )


def _is_word(unit: str) -> bool:
    return unit.isascii() and unit.isalnum()


@dataclass
class _Part:
    """A substring of a secret. No encoding that is recognised changes a letter or a digit."""

    name: str
    value: str
    start: int
    end: int

    @cached_property
    def units(self) -> list[str]:
        return [unit[0] for unit in _UNIT.finditer(self.value[self.start : self.end])]

    @cached_property
    def longest_word(self) -> str:
        return max(filter(_is_word, self.units), key=len, default="")

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Matches the part in any known spelling. Every repetition is bounded, so a search takes linear time."""
        pieces = []
        for unit in self.units:
            if _is_word(unit):
                pieces.append(unit)
            elif unit[0] in _WHITE:
                plus = r"|\+" if " " in unit else ""
                pieces.append(f"((?:{_GAP}{plus}){{1,{len(unit) + 200}}})")
            else:
                forms = sorted(dict.fromkeys(_spellings(unit[0])), key=len, reverse=True)
                pieces.append(f"({'|'.join(re.escape(form * len(unit)) for form in forms)})")
        return re.compile("".join(pieces))

    def mark(self, written: tuple[str, ...] = ()) -> str:
        """Returns the mark for this part. `written` has the text of each unit that is not a word."""
        codes = []
        for unit, text in zip((unit for unit in self.units if not _is_word(unit)), written, strict=False):
            if text == unit:
                codes.append("0")
            elif unit[0] in _WHITE:
                codes.append(f"x{text.encode().hex()}")
            else:
                codes.append(str(_spellings(unit[0]).index(text[: len(text) // len(unit)])))
        runs = [(code, len(list(same))) for code, same in itertools.groupby(codes)]
        recipe = ".".join(code if times == 1 else f"{code}*{times}" for code, times in runs)
        place = f"{self.name}:{self.start}-{len(self.value) - self.end}"
        return f"[secret:{place}:{recipe}]" if set(codes) - {"0"} else f"[secret:{place}]"

    def written_as(self, recipe: str) -> str:
        runs = (run.partition("*") for run in recipe.split(".") if run)
        codes = (code for code, _, times in runs for _ in range(int(times or 1)))
        pieces = []
        for unit in self.units:
            code = "0" if _is_word(unit) else next(codes, "0")
            if code == "0":
                pieces.append(unit)
            elif code.startswith("x"):
                pieces.append(bytes.fromhex(code[1:]).decode())
            else:
                pieces.append(_spellings(unit[0])[int(code)] * len(unit))
        return "".join(pieces)


def _parts_of(name: str, value: str) -> Iterator[_Part]:
    """Yields the value without surrounding white space, and each of its lines that is long enough to identify it."""
    start = len(value) - len(value.lstrip())
    end = len(value.rstrip())
    if end - start < SHORTEST:
        start = 0
        end = len(value)
    yield _Part(name, value, start, end)
    for line in _LINE.finditer(value):
        text = line[1].rstrip()
        if SHORTEST_PART <= len(text) < end - start and not _PEM_BOUNDARY.fullmatch(text):
            yield _Part(name, value, line.start(1), line.start(1) + len(text))


class Redactor:
    def __init__(self, secrets: Mapping[str, str] | None = None) -> None:
        self._values: dict[str, str] = {}
        self._parts: list[_Part] = []
        self._marks: dict[str, str] = {}  # by the text, for the forms that have a short mark
        self._forms: dict[str, str] = {}  # the reverse
        self.hide(secrets or {})

    def hide(self, more: Mapping[str, str]) -> None:
        for name, value in more.items():
            while self._values.get(name, value) != value:  # a mark must stand for one value
                name += "+"
            if len(value) < SHORTEST or name in self._values:
                continue
            if value not in self._values.values():
                self._parts = [*self._parts, *_parts_of(name, value)]
            self._values[name] = value
            for how, form in (("", value), (":url", quote(_utf8(value), safe="")), (":json", json.dumps(value)[1:-1])):
                self._forms[f"[secret:{name}{how}]"] = form
                self._marks.setdefault(form, f"[secret:{name}{how}]")

    def scrub(self, value: Any) -> Any:
        """Returns text, or plain JSON, with a mark in the place of each secret."""
        if not self._parts:
            return value
        if isinstance(value, str):
            return self._scrub_text(value) if len(value) >= SHORTEST else value
        if isinstance(value, dict):
            return {self.scrub(key): self.scrub(item) for key, item in value.items()}
        return [self.scrub(item) for item in value] if isinstance(value, list) else value

    def name_in(self, value: Any) -> str | None:
        """The name of a secret that this text or JSON holds, whole or by the line."""
        if isinstance(value, str):
            found = (part for part in self._parts if part.longest_word in value and part.pattern.search(value))
            return next((part.name for part in found), None)
        if self._parts and isinstance(value, dict | list):
            items = [*value, *value.values()] if isinstance(value, dict) else value
            return next((name for name in map(self.name_in, items) if name is not None), None)
        return None

    def restore(self, text: str) -> str:
        """Turns marks back into secrets, only to put back a saved file. A tool's arguments are never restored."""
        pieces = []
        done = 0
        start = text.find("[secret:")
        while start >= 0:
            if (mark := _MARK.match(text, start)) and (original := self._original(mark)) is not None:
                pieces += [text[done:start], original]
                done = mark.end()
            start = text.find("[secret:", max(start + 1, done))
        return "".join([*pieces, text[done:]])

    def _original(self, mark: re.Match[str]) -> str | None:
        if mark[0] in self._forms or mark[2] is None or mark[1] not in self._values:
            return self._forms.get(mark[0])
        value = self._values[mark[1]]
        try:
            return _Part(mark[1], value, int(mark[2]), len(value) - int(mark[3])).written_as(mark[4] or "")
        except (ValueError, IndexError):  # it only looks like a mark
            return None

    def _scrub_text(self, text: str) -> str:
        spans: list[SecretSpan] = []
        for part in self._parts:
            if part.longest_word in text:
                spans += self._occurrences(part, text)
        if "…" in text or "..." in text:
            spans += self._remnants(text)
        if not spans:
            return text
        pieces = []
        done = 0
        for start, end, mark in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= done:
                pieces += [text[done:start], mark]
                done = end
        return "".join([*pieces, text[done:]])

    def _occurrences(self, part: _Part, text: str) -> Iterator[SecretSpan]:
        for found in part.pattern.finditer(text):
            start = found.start() - part.start  # the pattern leaves out white space at the secret's ends
            if start >= 0 and text.startswith(part.value, start):
                yield start, start + len(part.value), self._marks[part.value]
            yield found.start(), found.end(), self._marks.get(found[0]) or part.mark(found.groups())

    def _remnants(self, text: str) -> Iterator[SecretSpan]:
        """Finds the start of a secret before an ellipsis, or its end after one, as shortening a message leaves them."""
        for dots in _ELLIPSIS.finditer(text):
            cut, resumed = dots.span()
            before = text[max(cut - SHORTEST_PART, 0) : cut]
            after = text[resumed : resumed + SHORTEST_PART]
            if not any(before in value or after in value for value in self._values.values()):
                continue
            for part in self._parts:
                name = part.name
                value = part.value
                at = value.rfind(before, part.start, part.end) if len(before) == SHORTEST_PART else -1
                head = value[part.start : at + SHORTEST_PART]
                if at >= 0 and text.endswith(head, 0, cut):
                    yield cut - len(head), cut, _Part(name, value, part.start, at + SHORTEST_PART).mark()
                at = value.find(after, part.start, part.end) if len(after) == SHORTEST_PART else -1
                tail = value[at : part.end]
                if at >= 0 and text.startswith(tail, resumed):
                    yield resumed, resumed + len(tail), _Part(name, value, at, part.end).mark()


def without_scheme(credential: str) -> str:
    return re.sub(r"(?i)^(bearer|basic|token) +", "", credential)
