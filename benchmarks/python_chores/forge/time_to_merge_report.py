import statistics
from datetime import datetime

from forge_tools import github


def time_to_merge_report(max_pages: int = 5) -> dict[str, dict[str, float]]:
    """Report, for each author, how many pull requests were merged and how long they took."""
    hours_by_author: dict[str, list[float]] = {}
    for page in range(1, max_pages + 1):
        pulls = github.list_pulls(state="closed", page=page)
        if not pulls:
            break
        for pull in pulls:
            if pull["merged_at"] is None:
                continue
            took = datetime.fromisoformat(pull["merged_at"]) - datetime.fromisoformat(pull["created_at"])
            hours_by_author.setdefault(pull["user"]["login"], []).append(took.total_seconds() / 3600)
    return {
        author: {"merged": len(hours), "median_hours": round(statistics.median(hours), 1), "slowest_hours": max(hours)}
        for author, hours in sorted(hours_by_author.items())
    }
