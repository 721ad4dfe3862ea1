from itertools import cycle
from typing import Literal

from forge_tools import github
from planrail import ask


def triage_new_issues(rota: list[str]) -> list[dict]:
    """Label unlabelled issues and share them out among the triage rota."""
    assignees = cycle(rota)
    triaged = []
    for issue in github.list_issues(state="open", per_page=100)["items"]:
        if issue["labels"] or issue["locked"]:
            continue
        kind = ask(
            f"What kind of issue is this?\n\nTitle: {issue['title']}\n\n{issue['body'] or '(no description)'}",
            returns=Literal["bug", "enhancement", "question", "docs"],
        )
        changes = {"labels": [kind] if issue["body"] else [kind, "needs-info"]}
        if issue["assignee"] is None:
            changes["assignee"] = next(assignees)
        github.update_issue(number=issue["number"], **changes)
        triaged.append({"number": issue["number"], **changes})
    return triaged
