"""A server made with the MCP library: over stdio, or with --http on a loopback port, which it prints."""

import socket
import sys

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations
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


if "--http" in sys.argv:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
else:
    server.run()
