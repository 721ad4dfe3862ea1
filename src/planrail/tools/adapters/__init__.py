"""Sources of tools: Python files, MCP servers, programs and OpenAPI documents."""
