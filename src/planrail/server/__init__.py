"""Long-lived hosts of the runtime: the HTTP service with its console, and the MCP server."""
