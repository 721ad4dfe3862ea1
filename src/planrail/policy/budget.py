"""The limits that make every run stop."""

from typing import Literal

from pydantic import Field

from planrail.documents.shapes import Shape


class Budget(Shape):
    """Hard limits, shared by checking, retries and replanning. None means no limit."""

    max_steps: int = Field(default=100_000, ge=0, description="Tool calls, with items, retries and polls.")
    max_decisions: int = Field(default=50, ge=0, description="Times that the planner is asked.")
    max_replans: int = Field(default=3, ge=0, description="Repairs, and revisions after a failure.")
    max_failures: int = Field(default=3, ge=1, description="Failed steps in a row, of one tool.")
    max_candidates: int | None = Field(default=None, ge=1, description="Plans that a planner may propose or try out.")
    max_depth: int = Field(default=5, ge=0, description="Open steps inside open steps.")
    max_parallel: int = Field(default=16, ge=1, description="Calls at once.")
    max_tokens: int | None = Field(default=None, ge=0, description="Model tokens, in and out.")
    max_planning_tokens: int | None = Field(default=None, ge=0, description="Those spent on planning and judging.")
    max_cost: float | None = Field(
        default=None, ge=0, allow_inf_nan=False, description="Tool estimates plus model prices."
    )
    max_seconds: float | None = Field(
        default=None, ge=0, allow_inf_nan=False, description="Time, less waits for people."
    )
    on_exhausted: Literal["fail", "ask"] = "fail"
