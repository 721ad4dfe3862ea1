"""Times Planrail's workloads with one fast path switched off, and prints the seconds as JSON.

python fast_paths.py "sync chain"
"""

import sys

import measure

from planrail.runtime.local.driver import Driver
from planrail.runtime.local.inflight import InflightCalls


def without_the_sync_chain() -> None:
    Driver._may_lend = lambda self: False


def without_the_late_watcher() -> None:
    plain_attempt = InflightCalls.plain_attempt

    def only_for_the_sync_chain(self, command, *, only_sync=False):
        return plain_attempt(self, command, only_sync=True) if only_sync else None

    InflightCalls.plain_attempt = only_for_the_sync_chain


SWITCHES = {"nothing": lambda: None, "sync chain": without_the_sync_chain, "late watcher": without_the_late_watcher}

if __name__ == "__main__":
    SWITCHES[sys.argv[1]]()
    sys.argv[1:] = ["with_planrail.Engine", "chain", "reads", "parallel", "runs"]
    measure.main()
