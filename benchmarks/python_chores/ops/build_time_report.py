import statistics
from itertools import groupby
from operator import attrgetter

from ops_tools import list_builds


def build_time_report(limit: int = 100) -> str:
    """Tabulate pass rate and median build time per service, in Markdown."""
    finished = sorted((b for b in list_builds(limit=limit) if b.status != "running"), key=attrgetter("service"))
    rows = ["| Service | Builds | Pass rate | Median |", "|---|---|---|---|"]
    for service, group in groupby(finished, key=attrgetter("service")):
        builds = list(group)
        pass_rate = sum(b.status == "passed" for b in builds) / len(builds)
        minutes, seconds = divmod(round(statistics.median(b.duration_s for b in builds)), 60)
        rows.append(f"| {service} | {len(builds)} | {pass_rate:.0%} | {minutes}m{seconds:02d}s |")
    return "\n".join(rows)
