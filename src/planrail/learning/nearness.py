"""How near the calls that a plan writes down are to those of a right plan.

Only what is right earns anything. Diagnostics are not counted, so leaving out a step or hiding a fault earns nothing.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from planrail.learning.written_calls import MAX_READ, WrittenCall
from planrail.plans.references import is_known
from planrail.text import misspelling_of
from planrail.tools.spec import ToolSpec

_FOR_THE_TOOL = 0.4  # of a call's credit; the rest is for its arguments
_PER_FLAW = 0.75
_IF_SKIPPABLE = 0.25
_FOR_ORDER = 1.5  # the most that a call's place in the order is worth, where the call itself is worth 1
_PAIRINGS, _CHOICES = 32, 6  # how widely to search for the best pairing


def nearness(written: Sequence[WrittenCall], right: Sequence[WrittenCall], specs: Mapping[str, ToolSpec]) -> float:
    """From 0 to 1."""
    if not (0 < len(written) <= MAX_READ and right):
        return 0
    pairs = [(a, b) for b, call in enumerate(right) for a in range(b) if call.after >> a & 1]
    per_pair = _FOR_ORDER / max(Counter(number for pair in pairs for number in pair).values(), default=1)
    credits = _credits(written, right, specs)
    # Each pairing has its credit, and for each right call so far the number of a written one, or None.
    pairings: list[tuple[float, tuple[int | None, ...]]] = [(0, ())]
    for b, own in enumerate(credits):
        earlier = [a for a in range(b) if right[b].after >> a & 1]
        longer: list[tuple[float, tuple[int | None, ...]]] = []
        for total, chosen in pairings:
            longer.append((total, (*chosen, None)))
            taken = set(chosen)
            for n in [n for n in own if n not in taken][:_CHOICES]:
                kept = [credits[a][m] for a in earlier if (m := chosen[a]) is not None and written[n].after >> m & 1]
                longer.append((total + own[n] + per_pair * sum(min(it, own[n]) for it in kept), (*chosen, n)))
        pairings = sorted(longer, key=lambda pairing: -pairing[0])[:_PAIRINGS]
    # Squared, since twice as many guesses hit twice as many calls, and four times as many pairs.
    return pairings[0][0] / (len(right) + per_pair * len(pairs)) * min(len(right) / len(written), 1) ** 2


def _credits(
    written: Sequence[WrittenCall], right: Sequence[WrittenCall], specs: Mapping[str, ToolSpec]
) -> list[dict[int, float]]:
    """For each right call, what each written call would earn in its place, best first."""
    meant = {name: name if name in specs else misspelling_of(name, specs) or name for name in {c.tool for c in written}}
    found: list[dict[int, float]] = [{} for _ in right]
    seen = Counter[str]()
    for n, call in enumerate(written):
        tool = meant[call.tool]
        fits = {b: _agreement(call, it) for b, it in enumerate(right) if _does_the_same(tool, it.tool, specs)}
        seen[mark := repr([tool, sorted(call.arguments.items())])] += 1
        if seen[mark] > max(list(fits.values()).count(1), 1):  # a copy earns nothing
            continue
        for b, agreement in fits.items():
            credit = (_FOR_THE_TOOL + (1 - _FOR_THE_TOOL) * agreement) * _PER_FLAW ** (call.flaws + (tool != call.tool))
            found[b][n] = credit * (_IF_SKIPPABLE if call.may_be_skipped and not right[b].may_be_skipped else 1)
    return [dict(sorted(own.items(), key=lambda item: -item[1])) for own in found]


def _does_the_same(tool: str, other: str, specs: Mapping[str, ToolSpec]) -> bool:
    effects = [set(specs[name].effects) if name in specs else set() for name in (tool, other)]
    return tool == other or bool(effects[0] and effects[0] == effects[1])


def _agreement(call: WrittenCall, right: WrittenCall) -> float:
    """An argument earns a third for its name, and the rest for its value."""
    given, wanted = call.arguments, right.arguments
    thirds = sum(3 if _is_alike(given[name], wanted[name]) else 1 for name in given.keys() & wanted.keys())
    return thirds / (3 * len(given | wanted)) if given or wanted else 1


def _is_alike(value: Any, wanted: Any) -> bool:
    """Where a result is wanted, any will do: that it is the right step's shows in the order."""
    return value == wanted if is_known(wanted) else not is_known(value)
