"""MCP servers, local and remote, as sources of tools."""

from planrail.tools.adapters.mcp.servers import McpServers, Relay, listing_of, open_servers, relay

__all__ = ["McpServers", "Relay", "listing_of", "open_servers", "relay"]
