from contextlib import suppress

from forge_tools import github, slack
from planrail import ToolFailed


def report_red_pulls(channel: str = "#dev") -> dict[str, list[int]]:
    """Group open pull requests by the check they fail, and tell the channel and the authors."""
    failing: dict[str, list[int]] = {}
    for pull in github.list_pulls(per_page=100):
        for run in github.list_checks(ref=pull["head"]["sha"])["check_runs"]:
            if run["conclusion"] != "failure":
                continue
            failing.setdefault(run["name"], []).append(pull["number"])
            if pull["user"]["type"] == "User":
                with suppress(ToolFailed):  # not every author is on Slack
                    slack.post(channel=f"@{pull['user']['login']}", text=f"{run['name']} fails on {pull['html_url']}")

    for check, numbers in failing.items():
        slack.post(channel=channel, text=f"`{check}` is failing on " + ", ".join(f"#{n}" for n in numbers))
    return failing
