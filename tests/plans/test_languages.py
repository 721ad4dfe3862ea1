"""References, conditions and facts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from planrail import InputError
from planrail.plans.conditions import RULE, WHEN, ConditionError, compile_condition
from planrail.plans.facts import Fact, parse_fact
from planrail.plans.references import BadReference, escape, fill, parse

RESULTS = {"a": {"files": [{"name": "x"}], "n": 2.0, "odd key": True, "evil": "${a.n}"}, "数据-1": [1, 2]}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("${a.files[0].name}", "x"),
        ("${数据-1}", [1, 2]),
        ("${ 数据-1[-1] }", 2),
        ('${a["odd key"]}', True),
        ("n=${a.n}, ${数据-1}!", "n=2, [1,2]!"),
        ("$${a.n} costs $5 {x}", "${a.n} costs $5 {x}"),
        ("${a.evil}", "${a.n}"),
        ({"deep": ["${a.n}"]}, {"deep": [2.0]}),
    ],
)
def test_references(template, expected):
    assert fill(parse(template), lambda found: found.paths[0].follow(RESULTS[found.paths[0].root])) == expected


@pytest.mark.parametrize("text", ["${a.n + 1}", "${}", "${a", "${a..b}", "${a[x]}", "${f(a)}", "${a ??}"])
def test_a_reference_is_never_an_expression(text):
    with pytest.raises(BadReference):
        parse(text)


@given(st.text("${}a.", max_size=10))
def test_escaped_text_stays_literal(text):
    assert parse(escape(text)) == text


@given(st.lists(st.text(' ,()"a\\\n好${}', max_size=5), max_size=3), st.booleans())
def test_a_fact_reads_back_from_its_text(terms, holds):
    fact = Fact(("p", *terms), holds)
    assert parse_fact(str(fact)) == fact


def test_facts_ignore_spacing_and_full_width_punctuation():
    assert parse_fact(" on( a ,b ) ") == parse_fact("on（a，b）") == Fact(("on", "a", "b"))


@pytest.mark.parametrize("text", ["", "on(a", "on(a,)", "two words", "f(g(a))"])
def test_a_malformed_fact_is_refused(text):
    with pytest.raises(InputError, match="is not a fact"):
        parse_fact(text)


def test_a_condition_knows_which_steps_it_reads():
    condition = compile_condition("steps.a.n > 1 && steps['b-c'].size() > 0 && 'steps.z' != states.d // steps.y", WHEN)
    assert (condition.names("steps"), condition.names("states")) == (["a", "b-c"], ["d"])


@pytest.mark.parametrize(
    ("text", "inputs", "expected"),
    [
        ("inputs.x > 5", {"x": 5.5}, True),
        ("inputs.x * 1.5 > 5", {"x": 2.0}, False),
        ("inputs.x == 5", {"x": "5"}, True),
        ("inputs.x == '5'", {"x": "5"}, True),
        ("!inputs.x", {"x": "false"}, True),
        ("inputs.x == 1", {"x": 1, "unread": "\0"}, True),
        ("inputs.x == 'ok'", {"x": "ok\0no"}, False),
        ("inputs.x > 1", {"x": 2**70}, True),
        ("sum(inputs.x) > 3", {"x": [1, 2.5]}, True),
    ],
)
def test_conditions(text, inputs, expected):
    assert compile_condition(text, RULE).holds({"inputs": inputs}) is expected


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("inputs.y", 1),
        ("inputs.x", 1),
        ("inputs.x > 5", "many"),
        ("inputs.x.matches('^ok$')", "ok\0no"),
        ("int(inputs.x) > 1", 2**70),
    ],
)
def test_an_error_is_never_an_answer(text, value):
    with pytest.raises(ConditionError):
        compile_condition(text, WHEN).holds({"inputs": {"x": value}})
