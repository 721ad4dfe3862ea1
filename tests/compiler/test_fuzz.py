"""A sample of what `benchmarks/python_programs.py --fuzz` tries. Any exception but a refusal fails the test."""

import pytest
from programs.fuzzing import try_the_compiler, try_the_interpreter

from planrail.plans.conditions import NEXT, ConditionError, compile_expression


def test_broken_source_is_refused_or_gives_a_plan_that_can_be_checked_and_run():
    assert {try_the_compiler(seed) for seed in range(0, 60, 2)} == {"source refused", "source compiled"}


def test_any_expression_gives_a_value_or_is_refused():
    assert {try_the_interpreter(seed) for seed in range(1, 120, 2)} == {"expression refused", "expression evaluated"}


def test_the_names_of_an_exception_are_paid_for():
    with pytest.raises(ConditionError, match="operations"):
        compile_expression("py: exception((((0,) * 999,) * 999,) * 999)", NEXT).json({})
