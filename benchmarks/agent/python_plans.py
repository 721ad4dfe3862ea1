"""Model calls, tokens and approval rounds for one chore: as a plan in Python, and call by call.

The replies are scripted, so this measures the mechanism and not a model.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from planrail import BlockingRuntime, tool
from planrail.models.base import estimate_tokens

GOAL = "Comment on and close each open issue that is older than 30 days and has no label. Then announce the total."
PAGE_SIZE, REMARK = 25, "Closing this as stale."
PLAN = f"""\
from datetime import UTC, datetime, timedelta

def plan():
    issues, page = [], 1
    while page is not None:
        found = list_issues(page=page)
        issues.extend(found.issues)
        page = found.next_page
    cutoff = datetime.now(UTC) - timedelta(days=30)
    stale = [it.number for it in issues if not it.labels and datetime.fromisoformat(it.created) < cutoff]
    for number in stale:
        comment(number=number, text="{REMARK}")
        close_issue(number=number)
    announce(text=f"Closed {{len(stale)}} stale issues.")
    return len(stale)
"""
Calls = list[tuple[str, dict[str, Any]]]


class Issue(BaseModel):
    number: int
    title: str
    created: datetime
    labels: list[str]


class Page(BaseModel):
    issues: list[Issue]
    next_page: int | None


class Tracker:
    """Half its issues are old, and half of those have no label. A closed one keeps its place on its page."""

    def __init__(self, count: int) -> None:
        now = datetime.now(UTC).replace(microsecond=0)
        self.issues = [
            Issue(
                number=n,
                title=f"The export of report {n} drops rows",
                created=now - timedelta(days=90 if n % 2 == 0 else 5),
                labels=[] if n % 4 < 2 else ["bug"],
            )
            for n in range(1, count + 1)
        ]
        self.stale = [it.number for it in self.issues if it.number % 4 == 0]
        self.done: list[tuple[str, Any]] = []

    @tool(risk="low")
    def list_issues(self, page: int = 1) -> Page:
        """List a page of the issues."""
        end = page * PAGE_SIZE
        return Page(issues=self.issues[end - PAGE_SIZE : end], next_page=page + 1 if end < len(self.issues) else None)

    @tool(risk="high")
    def comment(self, number: int, text: str) -> str:
        """Comment on an issue."""
        self.done.append(("comment", number))
        return "ok"

    @tool(risk="high")
    def close_issue(self, number: int) -> str:
        """Close an issue."""
        self.done.append(("close", number))
        return "ok"

    @tool(risk="high")
    def announce(self, text: str) -> str:
        """Post an announcement."""
        self.done.append(("announce", text))
        return "ok"

    @property
    def total(self) -> str:
        return f"Closed {len(self.stale)} stale issues."

    def check(self) -> None:
        wanted = [(action, number) for number in self.stale for action in ("comment", "close")]
        assert sorted(self.done[:-1]) == sorted(wanted) and self.done[-1] == ("announce", self.total), self.done
        assert all(self.done.index(("comment", it)) < self.done.index(("close", it)) for it in self.stale)


def _reads(tracker: Tracker) -> Calls:
    return [("list_issues", {"page": page + 1}) for page in range(-(-len(tracker.issues) // PAGE_SIZE))]


def _actions(numbers: list[int]) -> list[Calls]:
    """Calls in one reply have no order, so the comments are one reply and the closings the next."""
    comments: Calls = [("comment", {"number": number, "text": REMARK}) for number in numbers]
    return [comments, [("close_issue", {"number": number}) for number in numbers]] if numbers else []


def by_page(tracker: Tracker) -> Iterator[Calls]:
    """The next page is read beside this one's comments."""
    first, *later = _reads(tracker)
    yield [first]
    for page in range(len(later) + 1):
        replies = _actions([it for it in tracker.stale if (it - 1) // PAGE_SIZE == page]) or [[]]
        yield from filter(None, [replies[0] + later[page : page + 1], *replies[1:]])
    yield [("announce", {"text": tracker.total})]


def one_at_a_time(tracker: Tracker) -> Iterator[Calls]:
    return ([call] for calls in by_page(tracker) for call in calls)


def all_at_once(tracker: Tracker) -> Iterator[Calls]:
    yield from ([call] for call in _reads(tracker))
    yield from _actions(tracker.stale)
    yield [("announce", {"text": tracker.total})]


def as_a_plan(tracker: Tracker) -> Iterator[Calls]:
    yield [("submit_plan", {"goal": "Close the stale issues", "code": PLAN})]


SCRIPTS = {
    "A plan in Python": as_a_plan,
    "One call a reply": one_at_a_time,
    "Parallel calls, by page": by_page,
    "Parallel calls, after all pages": all_at_once,
}


def tokens_in(messages: list[Any], offer: AgentInfo) -> int:
    """Of the whole request: its instructions, its functions and its history."""
    texts = [offer.instructions or ""]
    texts += [json.dumps([it.name, it.description, it.parameters_json_schema]) for it in offer.function_tools]
    for part in (part for message in messages for part in message.parts):
        texts.append(f"{part.tool_name}{part.args}" if isinstance(part, ToolCallPart) else str(part.content))
    return estimate_tokens("".join(texts))


def measure(script: Any, issues: int, *, in_a_turn: bool) -> dict[str, int]:
    """A round is each time that the work stops for a person, who then answers all that is open."""
    tracker = Tracker(issues)
    replies, counts = script(tracker), dict.fromkeys(("model calls", "tokens sent", "approval rounds", "requests"), 0)

    def respond(messages: list[Any], offer: AgentInfo) -> ModelResponse:
        counts["model calls"] += 1
        counts["tokens sent"] += tokens_in(messages, offer)
        calls = enumerate(next(replies, ()))
        parts = [ToolCallPart(name, json.dumps(given), f"c{counts['model calls']}_{n}") for n, (name, given) in calls]
        return ModelResponse(parts or [TextPart(tracker.total)])

    tools = [tracker.list_issues, tracker.comment, tracker.close_issue, tracker.announce]
    options: dict[str, Any] = {
        "model": FunctionModel(respond),
        "planner": "agent",
        "budget": {"max_decisions": 10 * issues},
        "planning": {"plan_language": "python" if script is as_a_plan else "json"},  # whose prompt is the shorter
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        BlockingRuntime(tools, store=Path(folder, "db"), **options) as runtime,
    ):
        work: Any = runtime.conversation("c").send(GOAL) if in_a_turn else runtime.run(GOAL)
        while work.state == "waiting_human":
            counts["approval rounds"] += 1
            counts["requests"] += len(work.requests)
            for request in work.requests:
                runtime.approve(request.id, by="approver")
            work = runtime.conversation("c").resume() if in_a_turn else runtime.resume(work.id)
    assert work.state == "succeeded", work.detail
    tracker.check()
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--issues", type=int, default=200)
    issues = parser.parse_args().issues
    for host in ("a run", "a turn"):
        for name, script in SCRIPTS.items():
            counts = measure(script, issues, in_a_turn=host == "a turn")
            print(f"{name}, in {host}: {', '.join(f'{count:,} {what}' for what, count in counts.items())}", flush=True)


if __name__ == "__main__":
    main()
