"""Puts a diagnostic about a compiled plan at its source line, and in the words of Python."""

import re
from dataclasses import replace

from planrail.checks.report import Diagnostic
from planrail.plans.graph import Graph

# The check's own remedies are for a plan's fields, which the author of a compiled one never sees.
_REMEDIES = (
    (r"Add depends_on: \[[^]]*], so that both.*", "Make this call only where that one is sure to have succeeded."),
    (r"Add depends_on: \[[^]]*](?: to .*)?", "Make the calls in the order that they need."),
    (r"Add a step that calls (.*?) first", r"Call \1 first"),
    (r"A reference alone keeps its type.*", "Give a value that fits, or convert it, as with str() or int()."),
    (r"Or use \$\{.*} whole\.", ""),
    (r"Pick an item: .*", "Go through the list, or pick an item."),
    (r"Refer to it in a step or in output .*", "Use its result, or remove the call."),
)


def at_its_source(diagnostic: Diagnostic, graph: Graph) -> Diagnostic:
    if (line := graph.source_line(diagnostic.step or "")) is None:
        return diagnostic
    hint = diagnostic.hint
    for pattern, remedy in _REMEDIES:
        hint = re.sub(pattern, remedy, hint)
    message = diagnostic.message
    if diagnostic.code == "wrong_type":
        message = re.sub(r"(?s)\$\{.*} (is|has) ", r"it \1 ", message)
    elif diagnostic.code == "unknown_field":
        message = re.sub(r"^\$\{[^}]*}: ", "", message)
    return replace(diagnostic, message=message, hint=hint.strip(), location=line.at, source=line.text)
