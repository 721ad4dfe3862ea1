"""Taint tracking: labels on results, and the calls that they make need an approval."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # reading a run merges labels, and needs no schemas
    from planrail.tools.spec import ToolSpec

Label = tuple[str, str]  # "untrusted" or "sensitive", and the step whose result first carried it


def label_concerns(spec: "ToolSpec", labels: Iterable[Label]) -> list[str]:
    return [
        f'it {"uses" if label == "untrusted" else "sends out"} {label} data from "{origin}"'
        for label, origin in labels
        if (spec.has_side_effects if label == "untrusted" else spec.outbound)
    ]


def result_labels(spec: "ToolSpec", step: str, inherited: list[Label]) -> list[Label]:
    if not (spec.untrusted or spec.sensitive):
        return inherited
    return merge_labels(inherited, [(label, step) for label in ("untrusted", "sensitive") if getattr(spec, label)])


def merge_labels(*groups: Iterable[Label]) -> list[Label]:
    """Keeps the first few origins of each label: enough to show an approver, and bounded on a long chain."""
    origins: dict[str, dict[str, None]] = {}
    for group in groups:
        for label, origin in group:
            if len(origins.setdefault(label, {})) < 5:
                origins[label][origin] = None
    return [(label, origin) for label, steps in origins.items() for origin in steps]
