"""A question as a search problem: a model proposes the next steps of reasoning, and a model values them."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from planrail.search.budgeted_model import BudgetedModel, fraction, json_in
from planrail.search.explorer import maybe_await

ENDING = 'End with a line "Answer: …".'
_ANSWER = re.compile(r"^[\s*#>]*(?:final )?answer\W{0,3}[:：][\s*]*", re.IGNORECASE | re.MULTILINE)
_GOOD_ENOUGH = 0.8
_STEPS = {
    "type": "object",
    "properties": {"steps": {"type": "array", "items": {"type": "string"}}},
    "required": ["steps"],
}
_SCORE = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}


def answer_in(text: str) -> str | None:
    *before, last = _ANSWER.split(text)
    if not before:
        return None
    return last.strip() or None


class Thoughts:
    """A state is the reasoning so far, a step on each line. Without `check`, a well-valued answer is taken as right."""

    start = ""

    def __init__(
        self, question: str, writer: BudgetedModel, judge: BudgetedModel, check: Callable[[str], Any] | None
    ) -> None:
        self._question = question
        self._writer = writer
        self._judge = judge
        self._check = check
        self._values: dict[str, float] = {}
        self._lessons: list[str] = []

    def _so_far(self, state: str) -> str:
        return f"{self._question}\n\nThe reasoning so far:\n{state or '(none)'}\n\n"

    def key(self, state: str) -> str:
        return state

    async def propose(self, state: str, n: int) -> list[str]:
        if answer_in(state):
            return []
        lessons = "".join(f"Learnt from a failed attempt: {lesson}\n" for lesson in self._lessons[-3:])
        task = f'Give {n} different choices for the one next step. A last step is "Answer: …". Reply with JSON: '
        reply = await self._writer.say(self._so_far(state) + lessons + task + '{"steps": ["…"]}', schema=_STEPS)
        steps = (json_in(reply, "steps", list) or {"steps": []})["steps"]
        return [
            f"{state}\n{' '.join(step.split())}".lstrip() for step in steps if isinstance(step, str) and step.strip()
        ]

    async def evaluate(self, state: str) -> float:
        if self._check and answer_in(state):
            return float(await self.done(state))
        task = 'From 0 to 10, how likely is this to be right and lead to the answer? Reply with JSON: {"score": N}'
        verdict = json_in(await self._judge.say(self._so_far(state) + task, schema=_SCORE), "score", int | float)
        self._values[state] = fraction(verdict and verdict["score"])
        return self._values[state]

    async def done(self, state: str) -> bool:
        if (answer := answer_in(state)) is None:
            return False
        return (
            bool(await maybe_await(self._check(answer))) if self._check else self._values.get(state, 0) >= _GOOD_ENOUGH
        )

    async def reflect(self, path: Sequence[str]) -> None:
        task = "This attempt failed. Say in one sentence what to do differently."
        self._lessons.append(" ".join((await self._judge.say(self._so_far(path[-1]) + task)).split())[:300])
