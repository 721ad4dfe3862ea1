"""The replies, for the OpenAPI document."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from planrail.checks.report import CallPreview, Diagnostic, Estimate
from planrail.core import view
from planrail.core.chat.view import Turn
from planrail.server.request_records import OutcomeState

T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: int | None


@dataclass(frozen=True)
class Run(view.Run):
    problem: str | None


class ConversationSummary(BaseModel):
    id: str
    run: str
    state: str
    created: float
    requester: str
    watch_only: bool


@dataclass(frozen=True)
class ConversationCall(view.StepStatus):
    step: str


class Conversation(ConversationSummary):
    calls: list[ConversationCall]
    turns: list[Turn]
    requests: list[view.Request]
    facts: list[str]
    open_risks: list[str]


class Preview(BaseModel):
    ok: bool
    detail: str | None
    plan: dict[str, Any] | None
    diagnostics: list[Diagnostic]
    calls: list[CallPreview]
    estimate: Estimate


class Delivery(BaseModel):
    waiting: int  # the runs that were waiting for the event. Its sender may have no right to their ids


class Event(BaseModel):
    id: int
    at: float
    type: str
    step: str | None
    state: str | None
    request: str | None
    lines: list[str]


class OpenRequest(BaseModel):
    id: str
    run: str
    goal: str
    requester: str
    kind: str
    step: str | None
    tool: str | None
    risk: str | None
    message: str
    roles: list[str]
    approvers: int
    approved_by: list[str]
    created: float
    expires_at: float | None
    summary: str | None = None
    arguments: dict[str, str] | None = None  # the first few, as JSON that may be cut


class Inbox(Page[OpenRequest]):
    total: int
    counts: dict[str, dict[str, int]] | None = None


class AnswerResult(BaseModel):
    id: str
    error: dict[str, str] | None


class GivenAnswer(BaseModel):
    by: str
    verdict: str
    at: float
    comment: str | None
    edits: dict[str, Any] | None
    was: dict[str, Any] | None  # what the edits replaced
    answer: Any


class Outcome(BaseModel):
    state: OutcomeState
    text: str
    error: str | None
    request: str | None


class Evidence(BaseModel):
    step: str
    tool: str | None
    state: str
    arguments: dict[str, Any] | None
    result: Any
    error: str | None
    criteria: list[str]
    labels: list[str]


@dataclass(frozen=True)
class RequestDetail(view.Request):
    status: str
    replaced_by: str | None
    run: str
    goal: str
    requester: str
    created: float
    description: str | None
    version: str | None
    evidence: list[Evidence]
    more_evidence: int
    answers: list[GivenAnswer]
    outcome: Outcome | None
    run_label: str
    run_detail: str | None
    problem: str | None


class Identity(BaseModel):
    name: str
    tenant: str
    roles: list[str]
    permissions: list[str]


class Token(Identity):
    id: str
    created: float
    created_by: str | None
    expires: float | None


class IssuedToken(Token):
    token: str


class Session(BaseModel):
    token: str
    expires: float
