"""libyaml's events for YAML 1.2 text. It scans as 1.1, so what differs is first put in a form that it reads rightly.

The 1.2 libraries give finished values, with no lines, and lose the spelling of a key such as 1.10.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import yaml

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
# Text to 1.2 and syntax to libyaml. They pass through it as private-use characters.
_HIDDEN = dict(zip("\x85\u2028\u2029?:", map(chr, range(0x10FFF0, 0x10FFF5)), strict=True))
_SHOWN = {ord(hidden): character for character, hidden in _HIDDEN.items()}
OLD_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
_LEADING_QUESTION_MARK = re.compile(r"\?(?<=[\s\[{,:]\?)(?=[^ \t\r\n,\[\]{}])")
_LEADING_COLON = re.compile(r"""([\[{,]\s*|:\s+|["']:):(?=[^ \t\r\n,\[\]{}])""")
_BLOCK_WITH_TAB = re.compile(r"[|>][-+]?(?: +#[^\n]{0,1000}| *)\n(?: *\n)*( +)\t")


def events(text: str) -> Iterator[Any]:
    """Lines are those of the text. Pass each scalar's value through `restored`."""
    text = OLD_LINE_BREAK.sub(lambda found: _HIDDEN[found[0]], text)
    text = _LEADING_QUESTION_MARK.sub(_HIDDEN["?"], text)
    text = _LEADING_COLON.sub(rf"\1{_HIDDEN[':']}", text)
    if text.endswith((" ", "\t")) and text.rstrip(" \t").endswith("\n"):
        text += "\n"  # a last line of spaces is a line of its block
    found: Iterator[Any] = yaml.parse(_with_stated_indentation(text) if "\t" in text else text, Loader=_LOADER)
    return found


def restored(text: str) -> str:
    return text if text.isascii() else text.translate(_SHOWN)


def _with_stated_indentation(text: str) -> str:
    """libyaml cannot work out the indentation of a block that starts with a tab, but takes it as a digit: |2."""
    blocks, line, counted = {}, 0, 0
    for found in _BLOCK_WITH_TAB.finditer(text):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        blocks[line] = found
    if not blocks:
        return text
    pieces, copied, columns = [], 0, [0]
    # A scan without those tabs shows which matches start a block, and how far its parent is indented.
    with contextlib.suppress(yaml.YAMLError):
        for token in yaml.scan(_BLOCK_WITH_TAB.sub(lambda found: f"{found[0][:-1]}x", text), Loader=_LOADER):
            if isinstance(token, yaml.BlockMappingStartToken | yaml.BlockSequenceStartToken):
                columns.append(token.start_mark.column)
            elif isinstance(token, yaml.BlockEndToken):
                columns.pop()
            elif getattr(token, "style", None) in ("|", ">") and (block := blocks.get(token.start_mark.line)):
                column = block.start() - text.rfind("\n", 0, block.start()) - 1
                if column == token.start_mark.column and 1 <= (indentation := len(block[1]) - columns[-1]) <= 9:
                    pieces += [text[copied : block.start() + 1], str(indentation)]
                    copied = block.start() + 1
    return "".join([*pieces, text[copied:]])
