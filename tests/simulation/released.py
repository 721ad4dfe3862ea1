"""What the first release's core lacks. The same search runs on it, to show that the search finds its faults."""

from typing import get_args

from planrail.core import commands, events
from planrail.core.execution import call_results

CAN_RESOLVE = hasattr(commands, "Resolve")
CAN_FAIL_IN_DOUBT = "failed_in_doubt" in get_args(events.Outcome)
BY_NAME = {"by_name": True} if hasattr(events.Answered, "by_name") else {}  # a person's rights come from `people`
call_lock = getattr(commands, "call_lock", None) or call_results.call_lock


def once_record(mark, held, run):
    return mark.over(held, run) if hasattr(mark, "over") else mark.record


def waits_briefly(prepare):
    return getattr(prepare, "lock_wait", 600) < 600
