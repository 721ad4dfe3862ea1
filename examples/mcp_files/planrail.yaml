mcp: [mcp.json]
tool_options:
  files.read_text_file: {reads: ["file:{path}"]}
  files.write_file: {writes: ["file:{path}"]}
