"""Fault injection: makes a case's tools fail as its faults say."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from planrail.errors import InputError, RetryableError, ToolFailed
from planrail.evaluation.case import Fault
from planrail.text import suggest
from planrail.tools.catalog import Catalog
from planrail.tools.tool import Tool

MESSAGES = {
    "fails": "the service refused the call",
    "flaky": "the service is busy; try again",
    "loses_reply": "the connection dropped before the reply came",
}


class Injector:
    def __init__(self, faults: Sequence[Fault]) -> None:
        self._due = [fault for fault in faults for _ in range(min(fault.times, 10_000))]
        self.fired: list[Fault] = []
        self.lost: dict[str, Any] = {}  # by tool: the result that its last dropped reply held

    def inject(self, catalog: Catalog) -> Catalog:
        names = {fault.tool for fault in self._due}
        for name in names - catalog.specs.keys():
            raise InputError(f'A fault names "{name}", which is not a tool.', suggest(name, catalog.specs))
        return Catalog(self._with_faults(e) if isinstance(e, Tool) and e.name in names else e for e in catalog.entries)

    def _with_faults(self, tool: Tool[..., Any]) -> Tool[..., Any]:
        function = tool._handler.function

        @functools.wraps(function)
        def plain(**arguments: Any) -> Any:
            return self._before(tool)(function(**arguments))

        @functools.wraps(function)
        async def awaited(**arguments: Any) -> Any:
            after = self._before(tool)
            result = function(**arguments)
            return after(await result if inspect.isawaitable(result) else result)

        return Tool(awaited if tool._handler.is_async else plain, tool.spec.parameters, tool._options, tool._signature)

    def _before(self, tool: Tool[..., Any]) -> Callable[[Any], Any]:
        """Raises a fault that is due before the call, or returns what to do with the call's result."""
        fault = next((fault for fault in self._due if fault.tool == tool.name), None)
        if fault is None:
            return lambda result: result
        self._due.remove(fault)
        self.fired.append(fault)
        if fault.kind != "loses_reply":
            raise (ToolFailed if fault.kind == "fails" else RetryableError)(MESSAGES[fault.kind])

        def lose(result: Any) -> None:
            self.lost[tool.name] = tool._dump(result)
            raise ConnectionError(MESSAGES["loses_reply"])

        return lose
