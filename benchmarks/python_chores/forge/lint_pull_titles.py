import re

from forge_tools import github
from planrail import ask


def lint_pull_titles() -> dict[int, str]:
    """Suggest a Conventional Commits title on pull requests that lack one."""
    suggestions = {}
    for pull in github.list_pulls(per_page=100):
        if pull["user"]["type"] == "Bot":
            continue
        if re.match(r"(feat|fix|docs|chore|refactor|test)(\([\w-]+\))?!?: \S", pull["title"]):
            continue
        files = ", ".join(f["filename"] for f in github.list_pull_files(number=pull["number"])[:20])
        title = ask(f"Rewrite {pull['title']!r} as a Conventional Commits title. Title only. Files changed: {files}")
        title = title.strip().strip('`"')
        github.create_comment(number=pull["number"], body=f"Please use a conventional title, such as `{title}`.")
        suggestions[pull["number"]] = title
    return suggestions
