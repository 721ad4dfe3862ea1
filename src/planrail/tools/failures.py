"""A failure that another program reports, which does not say whether that program acted first."""

from collections.abc import Sequence
from typing import Any

from planrail.errors import ToolFailed


class ReportedFailure(ToolFailed):
    """The call has ended and has failed. Nothing took effect only if the tool is declared with `clean_errors: true`."""

    _attachments: Sequence[Any] = ()


class FailedAfterActing(ReportedFailure):
    """The other side ran the tool and then refused its result, so no declaration makes this clean."""
