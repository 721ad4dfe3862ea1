import itertools

from forge_tools import github


def warn_overlapping_pulls() -> list[tuple[int, int]]:
    """Comment on open pull requests that change the same files as an older one."""
    files = {
        pull["number"]: {f["filename"] for f in github.list_pull_files(number=pull["number"])}
        for pull in github.list_pulls(per_page=100)
        if not pull["draft"]
    }
    overlaps = []
    for older, newer in itertools.combinations(sorted(files), 2):
        shared = files[older] & files[newer]
        if shared:
            listing = ", ".join(f"`{name}`" for name in sorted(shared))
            github.create_comment(number=newer, body=f"This may conflict with #{older}, which also changes {listing}.")
            overlaps.append((older, newer))
    return overlaps
