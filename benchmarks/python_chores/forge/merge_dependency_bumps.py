import re

from forge_tools import github, slack
from planrail import ToolFailed

BUMP = re.compile(r"Bump (\S+) from (\d+)\.\S+ to (\d+)\.\S+")


def merge_dependency_bumps(channel: str = "#dev") -> list[int]:
    """Merge the bot's green minor and patch bumps, and report the rest."""
    merged, notes = [], []
    for pull in github.list_pulls(state="open", per_page=100):
        match = BUMP.match(pull["title"])
        if pull["user"]["type"] != "Bot" or not match:
            continue
        package, old_major, new_major = match.groups()
        if old_major != new_major:
            notes.append(f"{package}: major version, needs a review")
            continue
        runs = github.list_checks(ref=pull["head"]["sha"])["check_runs"]
        if not all(run["conclusion"] in ("success", "skipped") for run in runs):
            notes.append(f"{package}: checks are not green")
            continue
        try:
            github.merge_pull(number=pull["number"], merge_method="squash")
            merged.append(pull["number"])
        except ToolFailed as exc:
            notes.append(f"{package}: {exc}")
    if merged or notes:
        slack.post(channel=channel, text="\n• ".join([f"Merged {len(merged)} dependency updates."] + notes))
    return merged
