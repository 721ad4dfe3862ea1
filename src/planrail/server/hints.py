"""Diagnostics, worded for the service's callers."""

import re
from dataclasses import replace

from planrail.checks.report import Diagnostic

# The check's hints name flags of the command line, which a caller of the service has none of.
_FLAGS = (
    (r"Or load the tool, with --tools or --mcp\.", "Or have the tool added to the service."),
    (r"state it with --fact", "give it as a starting fact"),
    (r"Pass --input .*", "Give it a value."),
    (r"Name a tool, or run with a planner \(--planner\)\.", "Name a tool, or give the step a planner."),
    (r"Set one \(--model\)\.", "Have one configured."),
)


def for_callers(found: Diagnostic) -> Diagnostic:
    hint = found.hint
    for pattern, words in _FLAGS:
        hint = re.sub(pattern, words, hint)
    return replace(found, hint=hint)
