from fnmatch import fnmatch

from forge_tools import github


def label_pulls_by_path(rules: dict[str, list[str]]) -> dict[int, list[str]]:
    """Add area labels to open pull requests according to the paths they touch."""
    added = {}
    page = 1
    while pulls := github.list_pulls(page=page, per_page=50):
        for pull in pulls:
            paths = [f["filename"] for f in github.list_pull_files(number=pull["number"])]
            current = {label["name"] for label in pull["labels"]}
            wanted = {label for label, globs in rules.items() if any(fnmatch(p, g) for p in paths for g in globs)}
            if wanted - current:
                github.update_issue(number=pull["number"], labels=sorted(current | wanted))
                added[pull["number"]] = sorted(wanted - current)
        page += 1
    return added
