from forge_tools import github, slack
from planrail import wait


def merge_when_green(number: int, timeout: int = 1800) -> bool:
    """Merge a pull request as soon as its checks have passed."""
    pull = github.get_pull(number=number)
    sha = pull["head"]["sha"]
    runs = github.list_checks(ref=sha)["check_runs"]
    failed = [run["name"] for run in runs if run["conclusion"] == "failure"]
    if not failed and any(run["status"] != "completed" for run in runs):
        try:
            failed = wait(event=f"ci:{sha}", timeout=timeout).get("failed", [])
        except TimeoutError:
            github.create_comment(number=number, body=f"Gave up waiting for CI after {timeout // 60} minutes.")
            return False
    if failed:
        github.create_comment(number=number, body=f"Not merging, these checks failed: {', '.join(failed)}")
        return False
    if github.get_pull(number=number)["head"]["sha"] != sha:
        github.create_comment(number=number, body="Not merging: there are new commits.")
        return False

    result = github.merge_pull(number=number, merge_method="squash")
    slack.post(channel="#dev", text=f"Merged #{number} {pull['title']} as {result['sha'][:8]}")
    return True
