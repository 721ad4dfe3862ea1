from datetime import date

from forge_tools import github, slack


def milestone_go_no_go(milestone: str, due: str) -> bool:
    """Post a milestone's progress and say whether any blockers remain."""
    issues = [
        issue
        for issue in github.list_issues(state="all", per_page=100)["items"]
        if (issue["milestone"] or {}).get("title") == milestone
    ]
    remaining = [i for i in issues if i["state"] == "open"]
    blockers = [i for i in remaining if any(label["name"] == "blocker" for label in i["labels"])]
    days_left = (date.fromisoformat(due) - date.today()).days

    verdict = "NO-GO" if blockers else "GO"
    done = len(issues) - len(remaining)
    parent = slack.post(
        channel="#releases", text=f"*{milestone}: {verdict}*, {done}/{len(issues)} done, {days_left} days left"
    )
    for issue in blockers:
        owner = f"@{issue['assignee']['login']}" if issue["assignee"] else "unassigned"
        slack.post(
            channel="#releases", text=f"<{issue['html_url']}|{issue['title']}> ({owner})", thread_ts=parent["ts"]
        )
    return not blockers
