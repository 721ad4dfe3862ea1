"""Ranks texts by the words that they share with a query (BM25), to keep a prompt to the tools that matter."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from planrail.core.planner_api import PlannerContext
from planrail.plans.facts import parse_fact
from planrail.tools.spec import ToolSpec
from planrail.tools.suppliers import sources_of

_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_IDEOGRAPHS}]+|[^\W\d_{_IDEOGRAPHS}]+")
_COMMON = frozenset(
    re.findall(
        r"\w+",
        "a about all also an and any are as at be by can could do does for from give given have how i if in is it its "
        "me my of on or our please so that the their them then there these this to using want was we what when which "
        "who will with would you your",
    )
)
_STEM = 5  # enough for "calculate" to meet "calculation", with no stemmer for each language


def words(text: str) -> list[str]:
    found = []
    for word in _WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()):
        if re.match(f"[{_IDEOGRAPHS}]", word):  # these scripts have no spaces, so pairs stand in for words
            found += [word[i : i + 2] for i in range(max(len(word) - 1, 1))]
        elif len(word) > 1 and word not in _COMMON:
            found.append(word.removesuffix("s")[:_STEM])
    return found


def scores(query: str, texts: Sequence[str]) -> list[float]:
    """Scores each text against the query with BM25."""
    counts = [Counter(words(text)) for text in texts]
    average = sum(count.total() for count in counts) / max(len(counts), 1) or 1
    wanted = sorted(set(words(query)))
    having = {word: sum(word in count for count in counts) for word in wanted}
    weight = {word: math.log(1 + (len(counts) - having[word] + 0.5) / (having[word] + 0.5)) for word in wanted}
    return [
        sum(
            weight[word] * count[word] * 2.2 / (count[word] + 0.3 + 0.9 * count.total() / average)
            for word in wanted
            if word in count
        )
        for count in counts
    ]


def ranked(query: str, specs: Sequence[ToolSpec]) -> list[ToolSpec]:
    """Sorts the tools by their relevance to the query, the likeliest first."""
    found = scores(query, [_text(spec) for spec in specs])
    return [specs[index] for index in sorted(range(len(specs)), key=lambda index: -found[index])]


def sounds_like_an_action(query: str, specs: Sequence[ToolSpec]) -> bool:
    """Whether a tool with side effects matches the query at least half as well as the best tool does."""
    found = scores(query, [_text(spec) for spec in specs])
    return any(spec.has_side_effects and 2 * score >= max(found) > 0 for spec, score in zip(specs, found, strict=True))


def _text(spec: ToolSpec) -> str:
    fields = [f"{name} {field.get('description') or ''}" for name, field in spec.takes.fields.items()]
    return " ".join([spec.name, spec.name, spec.description, *fields, *spec.effects])


def relevant_tools(context: PlannerContext, most: int) -> tuple[ToolSpec, ...]:
    """Selects the tools in use, then the likeliest with their suppliers. Catalog order keeps the prompt stable."""
    if len(context.tools) <= most:
        return context.tools
    failures = [context.steps[id].error or "" for id in context.failed_steps]
    answers = [str(answer) for _, answer in context.answers]
    query = " ".join([context.goal, *context.achieve, *context.constraints, *answers, *failures])
    chosen = dict.fromkeys(_recently_used(context, most // 2))
    for rank, spec in enumerate(ranked(query, context.tools)):
        if len(chosen) >= most:
            break
        behind = _suppliers(spec, context.tools) if rank < most // 4 + 1 else []
        chosen |= dict.fromkeys([spec.name, *behind])
    kept = set(list(chosen)[:most])
    return tuple(spec for spec in context.tools if spec.name in kept)


def _recently_used(context: PlannerContext, most: int) -> list[str]:
    """Names the tools of the latest steps. Steps may be built on demand, so no more are read than it takes."""
    available = {spec.name for spec in context.tools}
    used: list[str] = []
    for id in reversed(list(context.steps)):
        if len(used) >= most:
            break
        tool = context.steps[id].tool
        if tool is not None and tool in available and tool not in used:
            used.append(tool)
    return used


def _suppliers(spec: ToolSpec, specs: Sequence[ToolSpec]) -> list[str]:
    """Names the tools that give this tool's parameters and preconditions, and theirs in turn."""
    found = [spec]
    for consumer in found:
        needs = {parse_fact(text).atom[0] for text in consumer.preconditions}
        direct = [o for o in specs if needs and any(parse_fact(effect).atom[0] in needs for effect in o.effects)]
        for name in consumer.takes.required:
            sources = sources_of(consumer, name, specs)
            if len(sources) == 1:
                direct.append(sources[0].spec)
        found += [other for other in direct if all(other is not seen for seen in found)]
    return [other.name for other in found[1:]]
