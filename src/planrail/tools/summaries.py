"""The option `describe`: one sentence that tells an approver what a call does."""

import re
from collections.abc import Mapping
from typing import Any

from planrail.plans.facts import fill_placeholders
from planrail.text import printable, shorten

_PLACEHOLDER = re.compile(r"\{[^{}]*\}")
_LONGEST_VALUE, _LONGEST = 120, 500


def summary_from(template: str, arguments: Mapping[str, Any]) -> str:
    """Each value is cut by itself, so that a long one cannot push the rest of the sentence out of sight."""
    return as_summary(
        _PLACEHOLDER.sub(lambda found: shorten(fill_placeholders(found[0], arguments), _LONGEST_VALUE), template)
    )


def as_summary(text: str) -> str:
    return shorten(printable(text), _LONGEST)
