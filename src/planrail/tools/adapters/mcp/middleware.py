"""Sees each request and its raw result, before the SDK does."""

from collections.abc import Callable
from typing import Any

from planrail.errors import describe


class Middleware:
    def __init__(self, leave_out: Callable[[str, str], None]) -> None:
        self._leave_out = leave_out

    async def __call__(self, message: Any, call_next: Any) -> Any:
        try:
            result = await call_next(message)
        except Exception as error:
            if message.method == "tools/call" and (message.params or {}).get("requestState") is not None:
                # The server had begun the call, so a refusal of this request does not mean that nothing happened.
                raise ConnectionError(f"the call was begun, and could not be continued: {describe(error)}") from None
            raise
        if message.method == "tools/list" and isinstance(result.get("tools"), list):
            version = message.context.protocol_version
            return result | {"tools": [tool for tool in result["tools"] if self._can_call(tool, result, version)]}
        return result

    def _can_call(self, tool: Any, page: dict[str, Any], version: str) -> bool:
        """The SDK would refuse a whole listing for one malformed tool, and drops some others without a reason."""
        from mcp.shared.inbound import find_invalid_x_mcp_header
        from mcp_types.methods import validate_server_result
        from mcp_types.version import MODERN_PROTOCOL_VERSIONS
        from pydantic import ValidationError

        try:
            validate_server_result("tools/list", version, page | {"tools": [tool]})
        except ValidationError as error:
            faults = [fault for fault in error.errors() if fault["loc"][:1] == ("tools",)]
            if not faults:
                return True  # the fault is the page's, and the SDK will report it
            why = f"Its listing is not valid MCP, at {'.'.join(map(str, faults[0]['loc'][2:]))}: {faults[0]['msg']}."
        else:
            if (tool.get("execution") or {}).get("taskSupport") == "required":
                why = "It runs only as a task, and Planrail does not start MCP tasks."
            elif version in MODERN_PROTOCOL_VERSIONS and (fault := find_invalid_x_mcp_header(tool["inputSchema"])):
                why = f"Its x-mcp-header is not valid: {fault}."
            else:
                return True
        self._leave_out(str(tool.get("name") if isinstance(tool, dict) else "?"), why)
        return False
