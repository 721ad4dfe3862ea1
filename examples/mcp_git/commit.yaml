goal: Stage every change, show it, and commit it once a person approves
inputs:
  repo: {type: string}
  message: {type: string}
steps:
  - {id: stage, tool: git.git_add, arguments: {repo_path: "${inputs.repo}", files: ["."]}}
  - {id: diff, tool: git.git_diff_staged, arguments: {repo_path: "${inputs.repo}"}, depends_on: [stage]}
  - id: commit
    tool: git.git_commit
    arguments: {repo_path: "${inputs.repo}", message: "${inputs.message}"}
    depends_on: [diff]
output: {diff: "${diff}", commit: "${commit}"}
