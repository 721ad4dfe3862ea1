import re

from forge_tools import github
from planrail import ToolFailed

CLOSES = re.compile(r"\b(?:fix(?:es|ed)?|close[sd]?|resolve[sd]?)\s+#(\d+)", re.IGNORECASE)


def close_fixed_issues() -> dict:
    """Close the open issues that a merged pull request says it fixes."""
    open_issues = {issue["number"] for issue in github.list_issues(per_page=100)["items"]}
    closed, failed = [], {}
    for pull in github.list_pulls(state="closed", per_page=100):
        if not pull["merged_at"]:
            continue
        for number in map(int, CLOSES.findall(pull["body"] or "")):
            if number not in open_issues:
                continue
            try:
                github.create_comment(number=number, body=f"Fixed by #{pull['number']}.")
                github.update_issue(number=number, state="closed")
            except ToolFailed as exc:
                failed[number] = str(exc)
            else:
                closed.append(number)
                open_issues.discard(number)
    return {"closed": closed, "failed": failed}
