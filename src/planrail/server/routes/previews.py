"""What a caller can find out before starting a run."""

from typing import Any, Literal

from fastapi import Response
from pydantic import BaseModel, Field

from planrail.checks.counts import Count
from planrail.server.auth.permissions import READ, START
from planrail.server.middleware import json_response
from planrail.server.routes.common import Served, Who, page, router
from planrail.server.schemas import responses
from planrail.server.schemas.requests import Submission

routes = router("runs")

_Object = dict[str, Any]


class Fault(BaseModel):
    line: int | None = Field(description="In `plan_text`, from 1.")
    code: str
    severity: Literal["error", "warning"]
    step: str | None
    message: str
    hint: str


class DeclaredInput(BaseModel):
    name: str
    required: bool
    json_schema: _Object = Field(alias="schema", description="Its default is the configured input, if there is one.")


class Check(BaseModel):
    ok: bool
    faults: list[Fault]
    inputs: list[DeclaredInput] | None = Field(description="Null if the plan cannot be read.")
    replans: bool = Field(description="Whether a planner may change the plan once it runs.")


class Counts(BaseModel):
    """If no step fails. `most` is null where only the run can tell."""

    calls: Count
    approvals: Count
    how_often: list[str | None] = Field(description="For each of the preview's calls. Null is just once.")
    open_steps: list[str] = Field(description="Those that are left to a planner.")
    plan_approval: bool = Field(description="Whether the policy has the plan itself approved first.")


class Preview(responses.Preview):
    counts: Counts | None
    achieve: list[str] = Field(description="The facts that it was checked against, which may be the configured ones.")


@routes.get("/tools", response_model=responses.Page[_Object])
async def list_tools(service: Served, caller: Who) -> Response:
    """The tools that the caller's runs may use."""
    caller.require(READ, START)
    return json_response(page(service.tools(caller), None))


@routes.post("/checks", response_model=Check)
async def check(service: Served, caller: Who, body: Submission) -> Response:
    """Find what would stop this plan from starting, by line. Text that cannot be read is a fault like any other."""
    with service.counted(caller):
        return json_response(await service.submissions.check(caller, body))


@routes.post("/previews", response_model=Preview)
async def preview(service: Served, caller: Who, body: Submission) -> Response:
    """Check a plan, or make one and check it. No tool is called, and nothing is stored."""
    return json_response(await service.preview(caller, body))


@routes.post("/dry-runs", response_model=_Object)
async def dry_run(service: Served, caller: Who, body: Submission) -> Response:
    """Predict each step."""
    return json_response(await service.dry_run(caller, body))
