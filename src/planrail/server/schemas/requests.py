"""What a request may carry. No field names a file, code to run, a source of tools, a planner, a model or a policy."""

from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, StrictBool, model_validator

from planrail.documents.shapes import Shape

Name = Annotated[str, Field(max_length=200)]
Remark = Annotated[str, Field(max_length=2000)]


class _Body(Shape):
    model_config = ConfigDict(defer_build=False)  # FastAPI warns of one that is built late


class Submission(_Body):
    goal: str | None = Field(default=None, description="The goal in words. With no plan, it needs a model.")
    plan: dict[str, Any] | None = Field(default=None, description="A plan document.")
    plan_text: str | None = Field(default=None, description="In place of `plan`: a plan as Python, YAML or JSON text.")
    inputs: dict[str, Any] = Field(default_factory=dict)
    facts: list[str] = Field(default_factory=list, description="Facts that hold at the start. Needs facts:assert.")
    achieve: list[str] = Field(default_factory=list, description="Facts that must hold at the end.")
    replan: StrictBool = Field(
        default=True, description="If false, the run keeps to its plan: no planner is asked, even after a failure."
    )

    @model_validator(mode="after")
    def _one_plan(self) -> Self:
        if self.plan is not None and self.plan_text is not None:
            raise ValueError('"plan" and "plan_text" do not go together. Remove one.')
        if not self.replan and self.plan is None and self.plan_text is None:
            raise ValueError('"replan": false needs "plan" or "plan_text". Give one.')
        return self


Key = Annotated[str | None, Field(min_length=1, max_length=255)]


class OutsideEvent(_Body):
    name: str = Field(min_length=1, max_length=500)
    data: Any = Field(default=None, description="The result of each step that waits for it.")
    key: Key = Field(default=None, description="Events of one name count once if they share it, or else their data.")


class Call(_Body):
    tool: Name
    arguments: dict[str, Any] = Field(default_factory=dict, description="Literal: ${…} means nothing in them.")
    key: Key = Field(
        default=None, description="The same key, tool and arguments are the same call, which is made once."
    )
    wait: float = Field(default=0, ge=0, le=300, description="Seconds to wait for a person's answer.")


class UserMessage(_Body):
    text: str
    key: Key = Field(default=None, description="A repeat is not recorded again.")


_BASE64 = r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{4}|[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{2}==)$"


class File(_Body):
    media_type: str = Field(pattern=r"^[a-z]+/[a-z0-9.+-]+$", max_length=200)
    data: str = Field(pattern=_BASE64, description="Base64.")


class Resumption(_Body):
    wait: float = Field(default=0, ge=0, le=300, description="Seconds to wait for people's answers.")


class Message(Resumption):
    text: str
    files: list[File] = Field(default_factory=list, max_length=100)
    key: Key = Field(default=None, description="A repeat gets the first one's turn.")


class _Verdict(_Body):
    also: list[Name] = Field(
        default_factory=list, max_length=500, description="More of the run's requests: all or none."
    )


class Approval(_Verdict):
    edits: dict[str, Any] | None = Field(default=None, description="Arguments to replace. The call is checked again.")


class Rejection(_Verdict):
    comment: Remark | None = None


class Answer(_Body):
    answer: Any


class Resolution(_Body):
    happened: StrictBool = Field(description="If not, the call is made again.")
    result: Any = None


class Amendment(_Body):
    goal: str | None = None
    achieve: list[str] | None = None
    constraint: str | None = None
    budget: dict[str, Any] | None = Field(default=None, description="Limits, which can only be lowered.")


class NewToken(_Body):
    name: Name
    permissions: list[Name]
    roles: list[Name] = Field(default_factory=list)
    days: float | None = None
