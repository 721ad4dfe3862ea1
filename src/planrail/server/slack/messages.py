"""What Slack shows of a request, and whether that is enough to answer it there."""

import re
from dataclasses import dataclass

from planrail import values
from planrail.core.state import RequestState, RunState
from planrail.journal.records import History
from planrail.journal.slack_messages import Posted
from planrail.redaction import Redactor
from planrail.server.request_records import Outcome, outcome_of
from planrail.server.slack.blocks import Block, buttons, code, expiry, line, quote, rich_text
from planrail.server.slack.sensitivity import Sensitivity
from planrail.text import count, listed, printable, shorten

_MOST_CHARACTERS = 3000  # Slack's limit for a text object. It states none for rich text
_CUT_TO, _LINES_WHEN_CUT = 200, 8
_KINDS = {
    "approval": "Approval",
    "plan_approval": "Plan approval",
    "clarification": "Question",
    "unknown_outcome": "Unknown outcome",
    "review": "Review",
}
_VERDICTS = {
    "approve": "Approved",
    "reject": "Rejected",
    "answer": "Answered",
    "happened": "Resolved as having happened",
    "not_happened": "Resolved as not having happened",
}


@dataclass(frozen=True)
class Message:
    text: str  # for notifications
    blocks: list[Block]
    is_sensitive: bool = False
    is_final: bool = False
    why_not_here: str | None = None  # why only the console can answer it

    @property
    def content(self) -> dict[str, object]:
        return {"text": self.text, "blocks": self.blocks}


def notice(text: str, url: str, *, is_final: bool = False) -> Message:
    """`text` holds nothing that a tool, a model or a user wrote."""
    return Message(text, [rich_text(line(text)), buttons(url)], is_final=is_final)


class RunMessages:
    """The messages for one run's requests, as they should be now."""

    def __init__(self, history: History, state: RunState, console: str, secrets: Redactor, now: float) -> None:
        self._state, self._console, self._secrets, self._now = state, console, secrets, now
        self.sensitivity = Sensitivity(history, state)

    def waiting(self) -> list[RequestState]:
        """Those that wait for a person."""
        return [it for it in self._state.requests.open.values() if it.opened.kind in _KINDS and self._is_live(it)]

    def _is_live(self, request: RequestState) -> bool:
        return request.status == "open" and not request.expired(self._now)

    def overflow(self, number: int) -> Message:
        run = self._state.id
        text = f"Run {run} has {count(number, 'more request')} waiting. The console lists them all."
        text = text if number else f"Run {run} had more requests than were shown here. None of those is waiting now."
        return notice(text, f"{self._console}/#/runs/{run}")

    def of(self, request: RequestState, posted: Posted) -> Message:
        is_sensitive = posted.is_sensitive or self.sensitivity.in_request(request)
        is_withheld, is_live = is_sensitive or posted.is_bare, self._is_live(request)
        content, is_whole = ([], False) if is_withheld else self._content(request)
        why = None if is_whole else "It is not shown whole."
        if is_sensitive:
            why = "Its details are left out, since they may hold sensitive data."
        elif posted.is_bare:
            why = "Its details are left out, since Slack refused them."
        why_not_here = _needs_the_console(request) or why
        outcome, status = outcome_of(self._state, request), self._status(request)
        tells_why = not (is_withheld or self.sensitivity.in_run)

        elements = [line(self._title(request), bold=True), *content, *([line(why, italic=True)] if why else [])]
        if is_live:
            elements += [line(text, bold=True) for text in self._warnings(request, names_steps=not is_withheld)]
            elements += [line(text) for text in self._needs(request, why_not_here)]
        elements += self._history(request, status, outcome, tells_why=tells_why)
        elements.append(line(self._origin(request, names_step=not is_withheld, names_goal=tells_why), italic=True))
        blocks = [rich_text(*elements)]
        if is_live and request.expires_at:
            blocks.append(expiry(request.expires_at))
        answerable = request.id if is_live and not why_not_here else None
        blocks.append(buttons(f"{self._console}/#/requests/{request.id}", answerable))

        tool = request.opened.tool or ""
        about = f" of {tool}" if re.fullmatch(r"[A-Za-z0-9_-]{1,80}", tool) else ""  # a dot could make it a link
        text = f"{_KINDS[request.opened.kind]}{about}, request {request.id}: {status}."
        text += f" Outcome: {outcome.state.replace('_', ' ')}." if outcome else ""
        return Message(text, blocks, is_sensitive, self._is_final(request, outcome), why_not_here)

    def _safe(self, text: str, most: int = _CUT_TO) -> str:
        """The process that wrote the journal may not have known this one's secrets."""
        text = printable(self._secrets.scrub(text))
        return text if len(text) <= most else f"{shorten(text, most)} ({len(text):,} characters in all)"

    def _title(self, request: RequestState) -> str:
        opened = request.opened
        undo = "undo " if (opened.details or {}).get("undo") else ""
        tool = f": {undo}{self._safe(opened.tool)}" if opened.tool else ""
        return f"{_KINDS[opened.kind]}{tool}" + (f" ({opened.risk} risk)" if opened.risk else "")

    def _content(self, request: RequestState) -> tuple[list[Block], bool]:
        """Also whether it is whole."""
        opened, arguments = request.opened, request.arguments or {}
        is_as_asked = request.arguments is opened.arguments  # the summary and the sources are not of an edited call
        sources = (opened.sources or {}) if is_as_asked else {}
        parts = [
            (quote, [opened.summary] if opened.summary and is_as_asked else []),
            (line, [opened.message]),
            (code, [f"{name} = {values.dumps(value)}" for name, value in arguments.items()]),
            (line, [f"{name}: {_from(source)}" for name, source in sources.items()]),
            (line, [f"Changed since the last request: {change}" for change in opened.changes or ()]),
        ]
        texts = [text for _, group in parts for text in group]
        fits = sum(map(len, texts)) <= _MOST_CHARACTERS
        fits = fits and sum(len(printable(text)) + 1 for text in texts) <= _MOST_CHARACTERS
        blocks = []
        for make, group in parts:
            kept = group if fits else group[:_LINES_WHEN_CUT]
            lines = [self._safe(text, _MOST_CHARACTERS if fits else _CUT_TO) for text in kept]
            lines += [f"and {len(group) - len(kept):,} more"] if len(kept) < len(group) else []
            blocks += [make(text)] if (text := "\n".join(lines)) else []
        return blocks, fits and self._secrets.scrub(texts) == texts

    def _warnings(self, request: RequestState, *, names_steps: bool) -> list[str]:
        details, found = request.opened.details or {}, []
        if steps := [step for label, step in self.sensitivity.labels(request) if label == "untrusted"]:
            found.append("It uses untrusted data" + (f", from {self._safe(listed(steps))}." if names_steps else "."))
        if details.get("reversible") is False:
            found.append("It cannot be undone.")
        if details.get("undone_on_failure"):
            found.append("It will be undone if the run fails.")
        return found

    def _needs(self, request: RequestState, why_not_here: str | None) -> list[str]:
        opened, found = request.opened, []
        if opened.roles:
            found.append(f"It needs the role {self._safe(' and '.join(opened.roles))}.")
        if opened.approvers > 1:
            so_far = self._safe(listed(approval["by"] for approval in request.approvals))
            found.append(f"It needs {opened.approvers} approvers. So far: {so_far or 'none'}.")
        if why_not_here:
            return [*found, _needs_the_console(request) or "Answer it in the console."]
        return [*found, "The console also has the results of earlier steps, and lets you edit a call."]

    def _status(self, request: RequestState) -> str:
        if request.status == "open":
            return "waiting" if self._is_live(request) else "expired"
        return "approved" if request.status in ("granted", "used") else request.status

    def _history(self, request: RequestState, status: str, outcome: Outcome | None, *, tells_why: bool) -> list[Block]:
        def reason(text: str | None) -> list[Block]:
            if not text:
                return []
            return [quote(self._safe(text, 500)) if tells_why else line("The console says why.")]

        found = []
        for answer in request.answers[-5:]:
            verdict = "Edited and approved" if answer.edits else _VERDICTS[answer.verdict]
            found += [line(f"{verdict} by {self._safe(answer.by)}.", bold=True), *reason(answer.comment)]
        if status == "expired":
            found.append(line("It has expired, and can no longer be approved.", bold=True))
        elif status in ("void", "withdrawn", "settled"):
            found += [line(f"It is {status}.", bold=True), *reason(request.explained_status.partition(": ")[2])]
        if outcome:
            found += [line(self._safe(outcome.text), bold=True), *reason(outcome.error)]
        return found

    def _origin(self, request: RequestState, *, names_step: bool, names_goal: bool) -> str:
        state, step = self._state, request.opened.task
        text = f"Request {request.id}" + (f", step {self._safe(step)}" if step and names_step else "")
        text += f". Started by {self._safe(state.started.principal['name'])}."
        if goal := state.objective.goal:
            text += f" Goal: {self._safe(goal)}" if names_goal else " The goal is in the console."
        return text

    def _is_final(self, request: RequestState, outcome: Outcome | None) -> bool:
        state = self._state
        if request.status == "open":
            return False
        if outcome.state == "not_made" if outcome else request.status in ("void", "withdrawn", "rejected"):
            return True
        if state.conversation:  # it need never end
            return outcome is None or outcome.state in ("succeeded", "failed", "undone")
        return bool(state.ended) and not state.is_unfinished and not state.requests.open


def _needs_the_console(request: RequestState) -> str | None:
    if request.opened.kind != "approval":
        return "This kind of request is answered in the console."
    if request.opened.risk == "critical":
        return "A critical call is answered in the console, which asks for a recent sign-in."
    return None


def _from(source: str) -> str:
    return source if source.startswith("written") else f"from {source}"
