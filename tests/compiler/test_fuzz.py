"""A sample of what `benchmarks/python_programs.py --fuzz` tries. Any exception but a refusal fails the test."""

from programs.fuzzing import try_the_compiler, try_the_interpreter


def test_broken_source_is_refused_or_gives_a_plan_that_can_be_checked_and_run():
    assert {try_the_compiler(seed) for seed in range(0, 60, 2)} == {"source refused", "source compiled"}


def test_any_expression_gives_a_value_or_is_refused():
    assert {try_the_interpreter(seed) for seed in range(1, 120, 2)} == {"expression refused", "expression evaluated"}
