from collections.abc import Iterator

from forge_tools import github, slack


def open_issues() -> Iterator[dict]:
    page = 1
    while page is not None:
        response = github.list_issues(state="open", page=page)
        yield from response["items"]
        page = response["next_page"]


def roll_over_milestone(current: str, following: str) -> list[int]:
    """Move a milestone's unfinished issues, blockers aside, to the next milestone."""
    moved, staying = [], []
    for issue in open_issues():
        if (issue["milestone"] or {}).get("title") != current:
            continue
        if issue["locked"] or any(label["name"] == "blocker" for label in issue["labels"]):
            owner = issue["assignee"]["login"] if issue["assignee"] else "unassigned"
            staying.append(f"#{issue['number']} ({owner})")
        else:
            github.update_issue(number=issue["number"], milestone=following)
            moved.append(issue["number"])
    slack.post(
        channel="#releases",
        text=f"Moved {len(moved)} issues to {following}. Still in {current}: {', '.join(staying) or 'nothing'}",
    )
    return moved
