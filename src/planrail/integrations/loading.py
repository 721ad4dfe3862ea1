"""Makes a catalog's tool of another framework's, for plans and for `conversation.call`."""

from collections.abc import Awaitable, Callable
from typing import Any

from planrail.errors import ToolFailed, describe
from planrail.integrations.signals import Signal
from planrail.tools.agent_tools import Definition
from planrail.tools.context import StepContext
from planrail.tools.failures import ReportedFailure
from planrail.tools.foreign import Validated, Validator, validate_as_recorded
from planrail.tools.tool import Tool


def catalog_tool(
    definition: Definition,
    validator: Validator | None,
    run: Callable[[Validated, StepContext], Awaitable[Any]],
    signal: Callable[[BaseException], Signal | None],
    returns: dict[str, Any] | None = None,
) -> Tool[..., Any]:
    async def call(_planrail_context: StepContext, **arguments: Any) -> Any:
        given = Validated(arguments, arguments, arguments)
        if validator:
            requested = _planrail_context._requested
            given = validate_as_recorded(validator, arguments if requested is None else requested, arguments)
        try:
            return await run(given, _planrail_context)
        except Exception as error:
            if (kind := signal(error)) is None:
                raise
            raise (ReportedFailure if kind == "reported" else ToolFailed)(describe(error)) from error

    call._planrail_validator = validator  # type: ignore[attr-defined]
    options: Any = {"returns": returns} if returns else {}
    return Tool.from_schema(
        call, definition.schema, name=definition.name, description=definition.description, **options
    )
