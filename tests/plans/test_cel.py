"""Expressions: what they can say, where they stop, and that they agree with the CEL library."""

import random
from datetime import UTC, datetime

import pytest

from planrail.plans.cel import evaluation, functions, library, syntax
from planrail.plans.conditions import WHEN, ConditionError, compile_condition, compile_expression

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)
ROWS = [{"n": 2, "at": "2026-02-01T00:00:00+01:00"}, {"n": 0.5, "at": "2026-02-28"}, {"n": 1, "at": "2025-01-01"}]


def value(text, item=ROWS):
    return compile_expression(text, WHEN).json({"item": item, "now": NOW})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("item[0].n * 1.5 + item[1].n - 1", 2.5),
        ("size(item) / 2.0", 1.5),
        ("[7 / 2, -7 / 2, -7 % 2, 5.5 % 2]", [3, -3, -1, 1.5]),
        ("true ? 1 : 2.5", 1),
        ("item[1.0].n", 0.5),
        ("item.map(r, r.n).sort()", [0.5, 1, 2]),
        ("item.sortBy(r, timestamp(r.at)).reverse().slice(0, 10).map(r, r.n)", [0.5, 2, 1]),
        ("[[1, 2], [], [2.0, true, 1]].flatten().distinct()", [1, 2, True]),
        ("item.filter(r, now - timestamp(r.at) > duration('48h')).map(r, r.n)", [2, 1]),
        ("[now + duration('1h'), now - timestamp('2026-03-01')]", ["2026-03-01T13:00:00Z", "43200s"]),
        ("[now.getFullYear(), math.greatest(item.map(r, r.n))]", [2026, 2]),
        ("cel.bind(ns, item.map(r, r.n), {'most': ns[0], 'count': size(ns)})", {"most": 2, "count": 3}),
        ("lists.range(3).map(n, string(n)).join('-')", "0-1-2"),
        ("[dyn(1) == true, 1 in [dyn(true)], 1 == 1.0, [1] == [dyn(1.0)]]", [False, False, True, True]),
    ],
)
def test_values(text, expected):
    assert value(text) == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("1 + 2.5 + nothing", "undeclared reference to 'nothing'"),
        ("item[3]", "no item 3 in a list of 3"),
        ("item[0].m", 'no field "m"'),
        ("item[0].at + 1", r"\+ does not apply to string and int"),
        ("item.sort()", "sorting does not apply"),
        ("1 / (size(item) - 3)", "divides by zero"),
        ("1.0 / 0.0", "not finite"),
        ("duration('30d')", "720h"),
        ("timestamp('2026-01-01T10:00:00')", "with its zone"),
        ("{1: 2}", "key that is not text"),
        ("9223372036854775807 * 4", "64 bits"),
        ("sum([9007199254740992, 1])", "too large"),
    ],
)
def test_errors_name_their_cause(text, said):
    with pytest.raises(ConditionError, match=said):
        value(text)


def test_long_lists_work():
    assert value("item.all(n, n >= 0) && size(item.filter(n, n % 2 == 0)) == 25000", list(range(50_000)))


@pytest.mark.parametrize(
    "text",
    [
        "size(lists.range(9999999))",
        "item.map(a, lists.range(900000)) == [] || true",
        "item.map(a, item)",
        "item.map(a, 'x').join(item.map(b, 'yyyyyyyyyy').join(''))",
    ],
)
def test_work_is_limited(text):
    with pytest.raises(ConditionError, match="2,000,000 operations"):
        value(text, [[]] * 9000 if "join" in text else ["x" * 3200] * 3000)


@pytest.mark.parametrize("odd", [2**64, -(2**63) - 1, "a\0b", {"k\0": 1}])
def test_a_value_that_the_library_cannot_hold_is_compared_truly_and_never_given_to_it(odd):
    rows = [{"n": 2, "odd": odd}, {"n": 3, "odd": [odd]}]
    assert value("item.all(r, r.all(key, r[key] != 'a' && r[key] != 0)) && item[0].odd == item[1].odd[0]", rows)
    with pytest.raises(ConditionError, match="cannot take"):
        value("string(item[0].odd)", rows)


def test_a_macros_variable_hides_one_of_the_plans():
    condition = compile_condition("steps.a.all(item, item > 0) && steps['b-c'][0].exists(now, now)", WHEN)
    assert [str(path) for path in condition.reads] == ["steps.a", "steps.b-c[0]"]


def random_expression(draw, depth, names):
    def part(*more):
        return random_expression(draw, depth - 1, [*names, *more])

    if depth == 0:
        return draw.choice([*names, *names, "0", "1", "-7", "2.5", "0.0", "'a'", "''", "true", "false", "null"])
    return draw.choice(
        [
            lambda: f"({part()} {draw.choice(['+', '-', '*', '/', '%', '<', '>=', '==', '!=', 'in'])} {part()})",
            lambda: f"({part()} {draw.choice(['&&', '||'])} {part()})",
            lambda: f"({part()} ? {part()} : {part()})",
            lambda: f"{draw.choice(['!', '-', 'size', 'string', 'int', 'double', 'type'])}({part()})",
            lambda: f"({part()}).{draw.choice(['all', 'exists', 'exists_one', 'map', 'filter'])}(v, {part('v')})",
            lambda: f"({part()}).map(v, {part('v')}, {part('v')})",
            lambda: f"({part()}).{draw.choice(['contains', 'startsWith', 'split'])}({part()})",
            lambda: draw.choice([f"({part()}).a", f"has(({part()}).a)", f"({part()})[{part()}]"]),
            lambda: draw.choice([f"[{part()}, {part()}]", f"{{'a': {part()}}}"]),
            lambda: random_expression(draw, 0, names),
        ]
    )()


def disagreements(seeds):
    """Where the library has an answer, it is ours. Where it has none, we may have one only for mixed numbers."""
    data = {"xs": [1, 2, -3], "ms": [{"a": 1}, {"a": "b"}, {}], "m": {"a": [True, False]}, "s": "ab", "n": 4}
    environment, answered = library._environment(tuple(data)), 0
    for seed in seeds:
        text = random_expression(draw := random.Random(seed), draw.randint(1, 3), list(data))
        theirs = environment.compile(text, disable_check=True).eval(data=data)
        try:
            ours = evaluation.program_of(syntax.parse(text), frozenset(data))(data, functions.Work())
        except ConditionError as error:
            ours = error
        if theirs.type().name() != "ERROR":
            answered += 1
            if repr(ours) != repr(theirs.plain_value()):
                yield text, ours, theirs.plain_value()
        elif not isinstance(ours, ConditionError) and not ("2.5" in text or "0.0" in text or "double" in text):
            yield text, ours, theirs.plain_value()
    assert answered > len(seeds) / 8


def test_it_agrees_with_the_library():
    assert list(disagreements(range(1500))) == []
