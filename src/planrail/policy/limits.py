"""A cap on how many calls are made, or on the sum of a number in their arguments."""

import contextlib
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from planrail import values
from planrail.documents.shapes import Shape
from planrail.plans.conditions import ConditionError, compile_condition, compile_expression
from planrail.plans.document import Expression, Seconds
from planrail.text import brief
from planrail.tools.context import Principal

_VARIABLES = ("arguments", "principal")


def _compiling(compiler: Any) -> AfterValidator:
    def compiles(text: str) -> str:
        try:
            compiler(text, _VARIABLES)
        except ConditionError as error:
            raise ValueError(f"`{text}` cannot be used: {error}. Write CEL over arguments and principal.") from None
        return text

    return AfterValidator(compiles)


class Limit(Shape):
    """With no `sum`, it counts calls. With no `within`, nothing leaves the total but a call that fails or is undone."""

    tool: str
    when: Annotated[Expression, _compiling(compile_condition)] | None = None
    sum: Annotated[str, _compiling(compile_expression)] | None = None
    max: float = Field(ge=0, allow_inf_nan=False)
    per: Literal["run", "conversation", "principal", "tenant"] = "conversation"
    within: Seconds | None = None
    effect: Literal["deny", "require_approval"] = "deny"
    role: str | None = None
    reason: str | None = None

    @model_validator(mode="after")
    def _role_needs_approval(self) -> Self:
        if self.role and self.effect != "require_approval":
            raise ValueError('"role" says who approves. Use it with effect: require_approval.')
        return self

    def _series(self, run: str, principal: Principal) -> str:
        """Names what is counted, and for whom. It is stored, and survives a change of `max`, `within` or `effect`."""
        counted = [self.tool, self.when, self.sum]
        if self.per in ("run", "conversation"):
            return f"{run}/{values.digest(counted)}"
        return values.digest([*counted, principal.tenant, principal.name if self.per == "principal" else None])

    def _amount(self, variables: Mapping[str, Any]) -> Decimal | None:
        """What a call adds, or None if the limit does not apply to it. Raises ConditionError."""
        if self.when is not None and not compile_condition(self.when, _VARIABLES).holds(variables):
            return None
        if self.sum is None:
            return Decimal(1)
        value = compile_expression(self.sum, _VARIABLES).value(variables)
        with contextlib.suppress(InvalidOperation):
            # A Decimal is stored as text. A negative amount would make room for others.
            if type(value) in (int, float, str) and 0 <= (amount := Decimal(str(value))) < Decimal("1e100"):
                return amount
        raise ConditionError(f"`{self.sum}` gives {brief(value, 40)}, not a number of 0 or more")
