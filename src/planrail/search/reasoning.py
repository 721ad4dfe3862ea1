"""Ways to have a model answer a question with more care than one reply."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from planrail.core.planner_api import Meter, OutOfBudget
from planrail.errors import InputError
from planrail.models.base import Model
from planrail.search.budgeted_model import BudgetedModel, json_in, open_model
from planrail.search.estimates import most_calls
from planrail.search.explorer import maybe_await, require_whole
from planrail.search.mcts import lats
from planrail.search.thoughts import ENDING, Thoughts, answer_in
from planrail.search.thoughts_tree import beam, depth_first
from planrail.text import suggest

Critic = Callable[..., Any]  # gives the constraints that are broken, in words: none if all is well

_OPENINGS = {
    "chain_of_thought": "Think step by step. ",
    "plan_and_solve": "First work out what is asked, and write a plan. Then carry it out step by step. ",
    **dict.fromkeys(("self_refine", "evaluator_optimizer", "modulo"), ""),
}
_TREES: dict[str, Any] = {"beam": beam, "depth_first": depth_first, "lats": lats}
METHODS = (*_OPENINGS, *_TREES)
_FAULTS = {
    "type": "object",
    "properties": {"faults": {"type": "array", "items": {"type": "string"}}},
    "required": ["faults"],
}


@dataclass(frozen=True)
class Reasoned:
    """`verified`: critics passed it. `judged`: only a model did. `unchecked`: nothing looked."""

    status: Literal["verified", "judged", "unchecked", "rejected", "out_of_budget"]
    answer: str | None = None
    faults: list[str] = field(default_factory=list)
    reasoning: str = ""  # the last reply, or the search tree
    usage: dict[str, Any] = field(default_factory=dict)


async def objections(critics: Sequence[Critic], *subject: Any) -> list[str]:
    """Runs each critic on `subject`, and returns the constraints that they report as broken."""
    found: list[str] = []
    for critic in critics:
        verdict = await maybe_await(critic(*subject))
        if isinstance(verdict, bool):
            raise InputError(f"A critic gave {verdict}.", "Return the broken constraints as text: none if all is well.")
        found += [verdict] if isinstance(verdict, str) and verdict else map(str, verdict or ())
    return found


def check_method(method: str, critics: Sequence[Critic], judge: Any, options: dict[str, Any]) -> None:
    if method not in METHODS:
        raise InputError(f'There is no method "{method}".', suggest(method, METHODS))
    if not isinstance(critics, list | tuple) or not all(map(callable, critics)):
        raise InputError("critics must be a list of functions.", "Write critics=[function].")
    if method == "modulo" and not critics:
        raise InputError("modulo needs critics.", "Pass critics=[…], each a function of the answer.")
    if method == "evaluator_optimizer" and judge is None:
        raise InputError("evaluator_optimizer needs a judge.", "Pass judge=MODEL, or use self_refine.")
    if method in _TREES:
        most_calls(_TREES[method], **options)
    elif options:
        raise InputError(f"{method} has no option {next(iter(options))}.", "Remove it.")


async def reason(
    question: str,
    model: str | Model,
    method: str = "chain_of_thought",
    *,
    critics: Sequence[Critic] = (),
    judge: str | Model | None = None,
    rounds: int = 3,
    max_tokens: int | None = None,
    **options: Any,
) -> Reasoned:
    """Answers a question by the named method. `rounds` counts drafts, and `options` go to a tree search."""
    require_whole(max_tokens=max_tokens)
    return await reason_within(Meter(max_tokens), question, model, method, critics, judge, rounds, options)


async def reason_within(
    meter: Meter,
    question: str,
    model: str | Model,
    method: str,
    critics: Sequence[Critic],
    judge: str | Model | None,
    rounds: int,
    options: dict[str, Any],
) -> Reasoned:
    check_method(method, critics, judge, options)
    require_whole(rounds=rounds)
    async with contextlib.AsyncExitStack() as stack:
        writer = await stack.enter_async_context(open_model(model, meter))
        judging = await stack.enter_async_context(open_model(judge, meter)) if judge else writer
        if method in _TREES:
            found = await _search_thoughts(question, writer, judging, critics, _TREES[method], options)
        else:
            reviewer = judging if method in ("self_refine", "evaluator_optimizer") else None
            drafts = rounds if reviewer or method == "modulo" else 1
            found = await _draft_and_revise(question, _OPENINGS[method], writer, reviewer, critics, drafts)
    return replace(found, usage=meter.usage)


async def _draft_and_revise(
    question: str,
    opening: str,
    writer: BudgetedModel,
    reviewer: BudgetedModel | None,
    critics: Sequence[Critic],
    rounds: int,
) -> Reasoned:
    """Drafts answers until one has no faults. Critics go first, and a model's review can only add objections."""
    turns = [f"{question}\n\n{opening}{ENDING}"]
    best = Reasoned("rejected")
    try:
        for _ in range(rounds):
            reply = await writer.say(*turns)
            answer = answer_in(reply) or reply.strip() or None
            faults = await objections(critics, answer) if answer else ["there is no answer"]
            draft = Reasoned("rejected", answer, faults, reply)
            if best.answer is None:
                best = draft
            if reviewer and not faults:
                best = draft
                faults += await _review(reviewer, question, reply)
            if not faults:
                return replace(draft, status="verified" if critics else "judged" if reviewer else "unchecked")
            if answer and len(faults) <= len(best.faults):
                best = draft
            listed = "".join(f"- {fault}\n" for fault in faults[:20])
            turns[1:] = [reply or "(no reply)", f"That answer fails:\n{listed}Correct it. {ENDING}"]
    except OutOfBudget:
        return replace(best, status="out_of_budget")
    return best


async def _review(reviewer: BudgetedModel, question: str, reply: str) -> list[str]:
    task = 'List what is wrong with that answer. Reply with JSON: {"faults": ["…"]}, with an empty list if it is right.'
    verdict = json_in(
        await reviewer.say(f"{question}\n\nAn answer:\n{reply}\n\n{task}", schema=_FAULTS), "faults", list
    )
    return list(map(str, verdict["faults"])) if verdict else ["the reviewer gave no verdict"]


async def _search_thoughts(
    question: str,
    writer: BudgetedModel,
    judge: BudgetedModel,
    critics: Sequence[Critic],
    method: Any,
    options: dict[str, Any],
) -> Reasoned:
    async def passes(answer: str) -> bool:
        return not await objections(critics, answer)

    found = await method(Thoughts(question, writer, judge, passes if critics else None), **options)
    statuses: Any = {"solved": "verified" if critics else "judged", "exhausted": "rejected"}
    return Reasoned(statuses.get(found.status, found.status), answer_in(found.state), reasoning=found.draw())
