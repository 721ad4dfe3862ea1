"""A sample of what benchmarks/python_programs.py compares. To see a seed's program, give it `--show SEED`."""

from collections import Counter

import pytest
from programs import comparing
from programs.comparing import compare
from programs.drawing import program_of
from programs.shrinking import shrunk

PROGRAM = """
def plan(int0: int, ints0: list[int], str0: str):
    found = count(1)
    save(1)
    count(2)
    return found * 0
"""


def test_drawn_programs_do_what_cpython_does():
    verdicts = {seed: compare(program_of(seed), seed=seed) for seed in range(40)}
    assert {seed: it for seed, it in verdicts.items() if it.kind == "disagreed"} == {}
    kinds = Counter(it.kind for it in verdicts.values())
    assert kinds["returned"] > 20 and kinds["raised"] > 1


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("save(1)", "save(True)", "the writes"),
        ("* 0", "* 0.0 + 0", "the result"),
        ("save(1)\n    count(2)", "count(2)\n    save(1)", "the reads"),
        ("* 0", "// 0", "only the plan fails"),
    ],
)
def test_the_comparison_sees_a_plan_that_does_something_else(monkeypatch, old, new, reason):
    compiled = comparing.Plan.from_python
    monkeypatch.setattr(comparing.Plan, "from_python", lambda text, tools: compiled(text.replace(old, new), tools))
    assert compare(PROGRAM)[:2] == ("disagreed", reason)


def test_a_program_shrinks_to_what_matters():
    assert shrunk(PROGRAM, lambda text: "count(2)" in text).splitlines()[1:] == ["    count(2)"]
