"""HTTP's Retry-After header."""

import contextlib
import email.utils
import time
from collections.abc import Mapping

LONGEST_WAIT = 24 * 3600


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds to wait, from seconds or a date. A date is by the server's clock, which may not agree with ours."""
    given = headers.get("retry-after", "").strip()
    if given.replace(".", "", 1).isdecimal():
        return min(float(given), LONGEST_WAIT)
    if (then := _timestamp(given)) is None:
        return None
    return min(max(0, then - (_timestamp(headers.get("date", "")) or time.time())), LONGEST_WAIT)


def _timestamp(date: str) -> float | None:
    with contextlib.suppress(OverflowError, ValueError):
        if parsed := email.utils.parsedate_tz(date):
            return email.utils.mktime_tz(parsed)
    return None
