"""A server with progress, images, errors and a call that runs until it is cancelled."""

import asyncio
from pathlib import Path

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("desk", log_level="ERROR")
CLOSED = {"open_world_hint": False}


@server.tool(title="Scan", annotations=ToolAnnotations(read_only_hint=True, **CLOSED))
async def scan(context: Context) -> list:
    """Scans a page."""
    await context.report_progress(1, 2, "half way")
    return ["the key is hunter22", Image(data=b"picture", format="png")]


@server.tool(annotations=ToolAnnotations(read_only_hint=True, **CLOSED))
def weigh() -> int:
    return 7


@server.tool(annotations=ToolAnnotations(**CLOSED))
async def shred(how: str) -> str:
    with open("shredded", "a") as log:
        log.write(f"{how}\n")
    if how == "badly":
        raise ToolError("It jammed.")
    try:
        await asyncio.sleep(60 if how == "slowly" else 0)
    except asyncio.CancelledError:
        Path("cancelled").touch()
        raise
    return "done"


server.run()
