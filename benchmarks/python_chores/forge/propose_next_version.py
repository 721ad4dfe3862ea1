from datetime import datetime

from forge_tools import github, slack


def propose_next_version(current: str, released_at: str) -> str:
    """Work out the next semantic version from the pull requests merged since the last release."""
    since = datetime.fromisoformat(released_at)
    kinds = [
        pull["title"].partition(":")[0]
        for pull in github.list_pulls(state="closed", per_page=100)
        if pull["merged_at"] and datetime.fromisoformat(pull["merged_at"]) > since
    ]
    if not kinds:
        return current

    major, minor, patch = (int(part) for part in current.removeprefix("v").split("."))
    if any(kind.endswith("!") for kind in kinds):
        proposed = f"v{major + 1}.0.0"
    elif any(kind.startswith("feat") for kind in kinds):
        proposed = f"v{major}.{minor + 1}.0"
    else:
        proposed = f"v{major}.{minor}.{patch + 1}"
    slack.post(
        channel="#releases", text=f"{len(kinds)} changes since {current}; the next release should be {proposed}."
    )
    return proposed
