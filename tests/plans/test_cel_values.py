"""Values that CEL cannot hold break only the conditions that read them."""

import pytest

from planrail.plans.conditions import WHEN, ConditionError, compile_condition

UNFIT = [2**64, -(2**63) - 1, "a\0b", {"k\0": 1}]


def holds(text, odd):
    rows = [{"kind": "x", "n": 2, "odd": odd}, {"kind": "y", "n": 3, "odd": [odd]}]
    result = {"ok": True, "odd": odd, "rows": rows, "pair": [1, odd], "other": {"kind": "x", "n": 2, "odd": 2**80}}
    return compile_condition(text, WHEN).holds({"steps": {"a": result}, "inputs": {"field": "odd"}})


@pytest.mark.parametrize("odd", UNFIT)
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("steps.a.ok", True),
        ("has(steps.a.missing)", False),
        ("steps.a.pair[0] == 1 && steps.a['rows'][1].n == 3", True),
        ("size(steps.a.rows) == 2 && size(steps.a.rows[0]) == 3", True),
        ("sum(steps.a.rows.filter(r, r.kind in ['x']).map(r, r.n)) == 2.0", True),
        ("steps.a.rows[0] in steps.a.rows", True),
        ("steps.a.rows[0] == steps.a.other", False),
    ],
)
def test_one_that_is_not_read_does_no_harm(text, expected, odd):
    assert holds(text, odd) is expected


@pytest.mark.parametrize("odd", UNFIT)
@pytest.mark.parametrize(
    "text",
    [
        "steps.a.odd == 'a'",
        "steps.a.odd != 0",
        "steps.a.pair.exists(p, p == 'a')",
        "steps.a.rows.exists(r, r.odd == 'a')",
        "steps.a.rows.exists(r, r['\\x6fdd'] == 'a')",
        "steps.a.rows[0][inputs.field] == 'a'",
        "steps.a.rows.all(r, r.all(key, r[key] != 'a'))",
    ],
)
def test_one_that_is_read_is_an_error_that_says_where(text, odd):
    with pytest.raises(ConditionError, match=r"steps\.a\.\S+ holds .*, which CEL cannot hold"):
        holds(text, odd)


def test_a_sum_is_never_rounded_into_a_wrong_answer():
    with pytest.raises(ConditionError, match="too large"):
        compile_condition("sum(inputs.x) > 9007199254740992.0", WHEN).holds({"inputs": {"x": [2**53, 1]}})
