from datetime import UTC, datetime, timedelta

from forge_tools import github
from planrail import ToolFailed

EXEMPT_LABELS = {"pinned", "security"}


def close_stale_issues(days: int = 90) -> dict[str, list[int]]:
    """Close issues that nobody has touched for a long time."""
    cutoff = datetime.now(UTC) - timedelta(days=days)
    issues = []
    page = 1
    while page:
        response = github.list_issues(state="open", page=page)
        issues.extend(response["items"])
        page = response["next_page"]

    closed, failed = [], []
    for issue in issues:
        labels = {label["name"] for label in issue["labels"]}
        if labels & EXEMPT_LABELS or datetime.fromisoformat(issue["updated_at"]) > cutoff:
            continue
        try:
            github.create_comment(number=issue["number"], body=f"Closing after {days} days without activity.")
            github.update_issue(number=issue["number"], state="closed")
        except ToolFailed:
            failed.append(issue["number"])
        else:
            closed.append(issue["number"])
    return {"closed": closed, "failed": failed}
