from collections import defaultdict
from datetime import UTC, datetime

from forge_tools import github, slack


def nudge_reviewers(min_days: int = 2) -> dict[str, int]:
    """Send each reviewer one message listing the pull requests waiting on them."""
    now = datetime.now(UTC)
    waiting = defaultdict(list)
    page = 1
    while pulls := github.list_pulls(state="open", page=page):
        for pull in pulls:
            idle = (now - datetime.fromisoformat(pull["updated_at"])).days
            if pull["draft"] or idle < min_days:
                continue
            for reviewer in pull["requested_reviewers"]:
                waiting[reviewer["login"]].append(f"• <{pull['html_url']}|{pull['title']}> ({idle} days)")
        page += 1

    for login, lines in waiting.items():
        slack.post(channel=f"@{login}", text="Waiting for your review:\n" + "\n".join(lines))
    return {login: len(lines) for login, lines in waiting.items()}
