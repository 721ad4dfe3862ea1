from collections import Counter

from ops_tools import list_builds


def find_flaky_tests(limit: int = 50, top: int = 5) -> list[tuple[str, int]]:
    """Rank the tests that failed on a version which also has a passing build."""
    builds = list_builds(limit=limit)
    passed = {(b.service, b.version) for b in builds if b.status == "passed"}
    flakes = Counter(
        f"{b.service}::{test}"
        for b in builds
        if b.status == "failed" and (b.service, b.version) in passed
        for test in b.failed_tests
    )
    return flakes.most_common(top)
