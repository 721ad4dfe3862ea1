"""What a Python expression has of `itertools`, `textwrap` and `fnmatch`. Each takes the work that is left first."""

import fnmatch
import itertools
import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from planrail.plans.cel.functions import Work
from planrail.plans.python import patterns
from planrail.plans.python.operations import CHARACTERS_FOR_ONE, iterate, weigh


def _tuples(work: Work, found: Iterator[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    for each in found:
        work.spend(1 + len(each) // 10)
        yield each


def _arrangements(arrange: Any, work: Work, items: Any, /, r: Any = None) -> Iterator[Any]:
    work.spend(abs(r) if isinstance(r, int) else 0)
    return _tuples(work, arrange(iterate(work, items), r))


def _product(work: Work, /, *sources: Any, repeat: Any = 1) -> Iterator[Any]:
    work.spend(abs(repeat) * (1 + len(sources)) if isinstance(repeat, int) else 0)
    return _tuples(work, itertools.product(*(iterate(work, it) for it in sources), repeat=repeat))


def _chain(work: Work, sources: Any, /) -> Iterator[Any]:
    return (item for source in iterate(work, sources) for item in iterate(work, source))


def _groups(work: Work, items: Any, /, key: Callable[[Any], Any] | None = None) -> Iterator[Any]:
    """Each group is still an iterator, which is used up once the next one is taken."""
    return itertools.groupby(iterate(work, items), lambda item: weigh(work, key(item) if key else item))


def _indent(work: Work, text: Any, prefix: Any) -> str:
    if isinstance(text, str) and isinstance(prefix, str):
        work.spend((len(text) + len(text.splitlines()) * (10 + len(prefix))) // CHARACTERS_FOR_ONE)
    return textwrap.indent(text, prefix)


def _shorten(work: Work, text: Any, width: Any, *, placeholder: Any = " [...]") -> str:
    size = len(text) if isinstance(text, str) else 0
    work.spend(size + size * size // 10_000)  # its pattern can go over a long word again and again
    return textwrap.shorten(text, width, placeholder=placeholder)


def _fits(work: Work, name: Any, glob: Any, /) -> bool:
    work.spend(len(glob) ** 2 // CHARACTERS_FOR_ONE)
    return patterns.apply("match", work, fnmatch.translate(glob), name) is not None


LAZY: dict[str, Callable[..., Any]] = {
    "itertools.combinations": partial(_arrangements, itertools.combinations),
    "itertools.permutations": partial(_arrangements, itertools.permutations),
    "itertools.product": _product,
    "itertools.pairwise": lambda work, items, /: itertools.pairwise(iterate(work, items)),
    "itertools.chain": lambda work, /, *sources: _chain(work, sources),
    "itertools.from_iterable": _chain,
    "itertools.groupby": _groups,
}
OF_TEXT: dict[str, Callable[..., Any]] = {
    "textwrap.indent": _indent,
    "textwrap.shorten": _shorten,
    "fnmatch.fnmatch": _fits,
    "fnmatch.fnmatchcase": _fits,
}
