"""A server made with the MCP library: over stdio, or with --http on a loopback port, which it prints."""

import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.exceptions import UrlElicitationRequiredError
from mcp.types import ElicitRequest, ElicitRequestURLParams, InputRequiredResult, ToolAnnotations
from pydantic import BaseModel

server = MCPServer("library", log_level="ERROR")


class Node(BaseModel):
    weight: int
    children: list["Node"] = []


class Total(BaseModel):
    total: int


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def weigh(tree: Node) -> Total:
    """Adds up a tree."""
    return Total(total=tree.weight + sum(weigh(child).total for child in tree.children))


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def pay() -> InputRequiredResult:
    visit = ElicitRequestURLParams(url="https://shop.example/pay", message="Pay.")
    return InputRequiredResult(input_requests={"pay": ElicitRequest(params=visit)})


@server.tool()
def settle(context: Context) -> InputRequiredResult:
    """Begins, and refuses the request that would continue."""
    if context.request_state:
        raise UrlElicitationRequiredError([ElicitRequestURLParams(url="https://shop.example", message="Sign in.")])
    return InputRequiredResult(request_state="begun")


if "--http" in sys.argv:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    app = server.sse_app() if "SSE" in os.environ else server.streamable_http_app()
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
else:
    server.run()
