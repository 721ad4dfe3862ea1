"""Ordinary chores do as plans what they do in CPython, or are refused with a way to write them."""

import runpy

import pytest
from support import ROOT

chores = runpy.run_path(str(ROOT / "benchmarks" / "python_chores" / "run.py"))
CASES = chores["cases_of"]("first")
REFUSED = {
    "ops/promote_staging": ("promote_staging.py:13", "in a tool"),
    "forge/post_release_notes": ("post_release_notes.py:9", "datetime.now(UTC).date()"),
    "forge/triage_new_issues": ("triage_new_issues.py:10", "items[n % len(items)]"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_chore(name):
    outcome = chores["outcome_of"](name, CASES[name])
    if name in REFUSED:
        assert outcome.startswith("refused") and all(part in outcome for part in REFUSED[name]), outcome
    else:
        assert outcome == "same"
