"""Asks a tool's `reconcile` whether a call took effect, once the call itself has stopped."""

from typing import Any

from planrail.core.commands import Resolve, call_lock
from planrail.core.events import Reconciled
from planrail.core.state import Call
from planrail.errors import InputError
from planrail.runtime.local import threads, tool_executor
from planrail.runtime.local.tool_executor import ToolExecutor, require_declared_paths
from planrail.tools.context import Happened
from planrail.tools.tool import Tool


async def reconcile(executor: ToolExecutor, call: Call, ticket: str | None = None) -> Reconciled:
    return await still_running(executor, call, ticket) or await look_for(executor, call)


async def still_running(executor: ToolExecutor, call: Call, ticket: str | None = None) -> Reconciled | None:
    world, ticket = executor.world, ticket or f"reconcile {call.id}"
    try:
        is_held = await world.locks.take(ticket, [call_lock(world.run, call.intent.digest)], tool_executor.GRACE)
    finally:
        world.locks.free_soon(ticket)
    return Reconciled(call.id, error="the call may still be running") if is_held else None


async def _generates_values(executor: ToolExecutor, tool: Tool[..., Any], call: Call) -> bool:
    first, second = [await executor.resolve(Resolve(0, tool.name, call.intent.arguments)) for _ in range(2)]
    return first != second


async def look_for(executor: ToolExecutor, call: Call) -> Reconciled:
    world = executor.world
    try:
        tool = world.catalog[call.intent.tool]
        if tool._reconcile is None:
            raise InputError("the tool no longer has one")
        require_declared_paths(tool, call)
        arguments = tool._arguments(call.intent.arguments, call.intent.resolved)
        function = tool._reconcile.bind(arguments, executor.context_of(call))
        found = await threads.call(function, max(tool.spec.timeout, 30), is_async=tool._reconcile.is_async)
        if found is None:
            if tool._resolves and not call.intent.resolved and await _generates_values(executor, tool, call):
                raise InputError("the values that were generated for the call are not in its journal")
            return Reconciled(call.id, False)
        if found is False and tool.spec.gives.types != {"boolean"}:
            raise InputError("it returned False; return None for a call that did not happen")
        return Reconciled(
            call.id, True, world.secrets.scrub(tool._dump(found.result if isinstance(found, Happened) else found))
        )
    except Exception as error:
        return Reconciled(call.id, error=world.redacted_error(error).rstrip("."))
