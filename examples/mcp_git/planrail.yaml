mcp: [mcp.json]
tool_options:
  git.git_status: {reads: ["git:{repo_path}"]}
  git.git_diff_staged: {reads: ["git:{repo_path}"]}
  git.git_add: {risk: medium, idempotent: true, writes: ["git:{repo_path}"]}
  git.git_commit: {writes: ["git:{repo_path}"]}
policy:
  rules:
    - {tool: git.git_reset, effect: deny}
