"""An expression written `py: …` reaches only plain values, changes none of the run's, and always ends."""

import pytest

from planrail.plans.conditions import WHEN, ConditionError, compile_expression
from planrail.plans.python.failures import Raised
from planrail.plans.references import MissingValue, build, parse


def value_of(text, **steps):
    return compile_expression(f"py: {text}", WHEN).json({"steps": steps})


@pytest.mark.parametrize(
    "value",
    ["(1, [2.0, {3}])", "{1: 'a', (2, 3): None}", "Decimal('1.50')", "float('inf')", "{'$python': 1}", "Counter('aab')",
     "[date(2025, 1, 2), None, timedelta(hours=-1)]", "datetime(2025, 1, 2, 3, tzinfo=UTC)", "range(1, 9, 2)"],
)  # fmt: skip
def test_a_value_is_the_same_after_it_is_stored(value):
    assert value_of("repr(load(steps.a))", a=value_of(f"dump({value})")) == value_of(f"repr({value})")


@pytest.mark.parametrize(
    "text",
    ["''.__class__", "steps.a.append(1)", "steps.a[0]['k'] = 1", "x = steps.a\nx += [1]", "list(steps.a)[0].clear()",
     "'{0.__class__}'.format(1)", "(x for x in []).gi_frame", "open('f')", "steps", "str(x for x in [])", "import os",
     "datetime(2025, 1, 1).timestamp()", "statistics.median([steps.a]).append(1)", "f'{date(2025, 1, 1):%s}'",
     "as_json(typed(steps.a, 'opaque')).append(2)", "as_json(typed(lambda: 1, 'opaque'))", "{(1, 2): 3}"],
)  # fmt: skip
def test_what_is_not_a_plain_value_or_not_its_own_is_refused(text):
    given = [{}]
    with pytest.raises(ConditionError) as refused:
        value_of(text, a=given)
    assert not isinstance(refused.value, Raised) and given == [{}]


@pytest.mark.parametrize(
    "text",
    ["9 ** 9 ** 9", "'a' * 10 ** 12", "f'{1:>999999999}'", "sum(range(10 ** 12))", "int(Decimal('1e999999'))",
     "x = []\nfor _ in range(80):\n    x = [x, x]\nx == x + []", "def f():\n    return f()\nf()",
     "re.compile('(a{999}){999}')", "'a'.ljust(10 ** 12)", "round(1, -10 ** 9)",
     "re.compile('(' * 24 + 'a' + ')+' * 24)", "re.compile('(?:a{0000000001000}){0000000001000}')",
     "Decimal('0.' + '7' * 10 ** 6)", "typed(['1e3000000'], ['list', 'decimal'])",
     "x = (1,)\nfor _ in range(40):\n    x = (x, x)\njson.dumps(1, indent=x)"],
)  # fmt: skip
def test_too_much_work_is_refused_and_cannot_be_caught(text):
    caught = "try:\n" + "".join(f"    {line}\n" for line in text.split("\n")) + "except:\n    pass\n1"
    with pytest.raises(ConditionError) as refused:
        value_of(caught)
    assert not isinstance(refused.value, Raised)


def test_a_set_has_one_order_in_every_process():
    assert value_of("[list({'b', 'c', 'a'}), str({'y', 'x'})]") == [["a", "b", "c"], "{'x', 'y'}"]


def test_a_match_can_be_kept_for_a_later_step():
    match = value_of(r"dump(re.search(r'(?P<n>\d+)(x)?', 'ab 12'))")
    assert value_of("m = load(steps.m)\n[m['n'], m.group(2), list(m.span())]", m=match) == ["12", None, [3, 5]]


def test_an_error_can_always_be_stored():
    with pytest.raises(Raised) as raised:
        value_of("raise exception('ValueError', chr(55296) * 9999)")
    assert len(str(raised.value).encode()) < 30_000


def test_the_expressions_of_one_template_share_one_limit():
    one = "${py: len(list(range(1_100_000)))}"
    assert build(parse([one]), None) == [1_100_000]
    with pytest.raises(MissingValue, match="operations"):
        build(parse([one, one]), None)
