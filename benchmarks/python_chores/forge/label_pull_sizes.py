from forge_tools import github


def size_label(lines: int) -> str:
    if lines < 50:
        return "size/S"
    if lines < 400:
        return "size/M"
    return "size/L"


def label_pull_sizes() -> dict[int, str]:
    """Give each open pull request a size label, not counting lock files."""
    relabelled = {}
    for pull in github.list_pulls(state="open", per_page=100):
        files = github.list_pull_files(number=pull["number"])
        label = size_label(sum(f["additions"] + f["deletions"] for f in files if not f["filename"].endswith(".lock")))
        current = [existing["name"] for existing in pull["labels"]]
        if label not in current:
            kept = [name for name in current if not name.startswith("size/")]
            github.update_issue(number=pull["number"], labels=kept + [label])
            relabelled[pull["number"]] = label
    return relabelled
