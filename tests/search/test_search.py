"""The search and reasoning library. Scripted replies test mechanics only."""

import asyncio
import itertools

import pytest
from support import Host, step

from planrail import InputError
from planrail.search import beam, depth_first, graph_of_thoughts, lats, most_calls, reason, reasoning_tool, say_can
from planrail.testing import ScriptedModel

methods = pytest.mark.parametrize("method", [beam, depth_first, lats])


class Word:
    """Spells a word. The valuer is fond of "a", so a greedy search goes wrong."""

    start = ""

    def __init__(self, word="bab"):
        self.word, self.valued, self.failures = word, [], []

    def propose(self, state, n):
        return [state + letter for letter in "abc"]

    async def evaluate(self, state):
        self.valued.append(state)
        return {"a": 0.9, "b": 0.5, "c": 0.1}[state[-1]]

    def done(self, state):
        return state == self.word

    def reflect(self, path):
        self.failures.append(path[-1])


def found(method, problem, **options):
    return asyncio.run(method(problem, **{"depth": 3, **options}))


@methods
def test_a_search_recovers_from_a_misleading_value_and_stops_at_once(method):
    result = found(method, problem := Word())
    assert (result.status, [node.state for node in result.best.path]) == ("solved", ["", "b", "ba", "bab"])
    assert ("bab" in problem.valued, bool(problem.failures)) == (False, method is lats)


@methods
def test_out_of_budget_it_gives_the_best_so_far_and_never_overspends(method):
    result = found(method, Word(), max_calls=3)
    assert (result.status, result.state, result.calls) == ("out_of_budget", "a", 3)


@methods
def test_the_estimate_bounds_a_search_that_finds_nothing(method):
    result, most = found(method, Word("x")), most_calls(method, depth=3)
    assert (result.status, most / 2 < result.calls <= most) == ("exhausted", True)


def test_time_and_rollouts_are_budgets_too():
    (stuck := Word()).evaluate = lambda _: asyncio.Event().wait()
    assert (found(beam, stuck, seconds=0.01).limit, found(lats, Word(), rollouts=1).limit) == ("seconds", "rollouts")


def test_a_narrow_beam_misses_and_a_floor_and_a_filter_prune():
    assert found(beam, Word(), width=1).status == "exhausted"
    assert found(depth_first, Word("ca"), floor=0.3).status == "exhausted"
    (problem := Word("x")).admit = lambda state: "a" not in state
    found(beam, problem)
    assert problem.valued and "a" not in "".join(problem.valued)


def test_equal_states_are_valued_once():
    (problem := Word("x")).key = lambda state: "".join(sorted(state))
    found(depth_first, problem)
    assert len(problem.valued) == 3 + 6 + 10


def test_a_tree_is_drawn_with_its_path_marked_and_its_text_kept_as_text():
    result = found(beam, Word("b"))
    assert result.draw() == "* start\n├─ a\n├─ * b\n└─ c"
    result.best.state = '"]<b>\x1b'
    assert ("<b>" in result.draw("mermaid"), "\x1b" in result.draw()) == (False, False)


class Sorting:
    start = (2, 1, 2, 1, 2, 1, 2, 1)

    def __init__(self):
        self.proposed = []

    def split(self, state):
        return [state[: len(state) // 2], state[len(state) // 2 :]] if len(state) > 2 else []

    def propose(self, state, n):
        self.proposed.append(state)
        return [state, state[::-1]]

    def merge(self, whole, parts, n):
        return [parts[0] + parts[1]]

    def refine(self, state, n):
        return [tuple(sorted(state))]

    def evaluate(self, state):
        return -sum(a > b for a, b in itertools.pairwise(state))

    def done(self, state):
        return self.evaluate(state) == 0


def test_a_graph_solves_equal_parts_once_then_merges_and_refines():
    result = found(graph_of_thoughts, problem := Sorting())
    assert (result.status, result.state, problem.proposed) == ("solved", (1, 1, 1, 1, 2, 2, 2, 2), [(2, 1)])
    cut_short = found(graph_of_thoughts, Sorting(), max_calls=8)
    assert (cut_short.status, len(cut_short.state)) == ("out_of_budget", 8)


def test_say_can_multiplies_and_spares_the_model_for_what_cannot_be_done():
    say, can = {"a": 0.9, "b": 0.6}, {"a": 0.5, "b": 1, "c": 0}
    assert asyncio.run(say_can("abc", say.__getitem__, can.__getitem__)) == [(0.6, "b"), (0.45, "a")]


def reasoned(method, *replies, **options):
    model = ScriptedModel(*replies)
    return asyncio.run(reason("What is 6 times 7?", model, method, **options)), model.requests


def is_even(answer):
    return [] if int(answer) % 2 == 0 else ["it must be even"]


@pytest.mark.parametrize("method", ["chain_of_thought", "plan_and_solve"])
def test_one_pass_is_unchecked(method):
    result, _ = reasoned(method, "Six sevens.\n**Answer:** 42")
    assert (result.status, result.answer, result.usage["model_calls"]) == ("unchecked", "42", 1)


def test_modulo_returns_the_broken_constraints_until_they_hold():
    result, requests = reasoned("modulo", "Answer: 41", "Answer: 42", critics=[is_even])
    assert (result.status, result.answer, "it must be even" in requests[1][-1].text) == ("verified", "42", True)
    result, _ = reasoned("modulo", "Answer: 41", "Answer: 43", critics=[is_even], rounds=2)
    assert (result.status, result.faults) == ("rejected", ["it must be even"])


def test_self_refine_reviews_itself_and_an_optimizer_hears_another_judge():
    replies = "Answer: 40", {"faults": ["Too low."]}, "Answer: 42", {"faults": []}
    assert reasoned("self_refine", *replies)[0].status == "judged"
    result, requests = reasoned("evaluator_optimizer", *replies[::2], judge=ScriptedModel(*replies[1::2]))
    assert (result.answer, len(requests), result.usage["model_calls"]) == ("42", 2, 4)


def test_out_of_tokens_it_gives_the_last_draft():
    result, _ = reasoned("self_refine", "Answer: 40", max_tokens=30)
    assert (result.status, result.answer) == ("out_of_budget", "40")


@pytest.mark.parametrize("method", ["beam", "depth_first", "lats"])
def test_a_tree_of_a_models_thoughts(method):
    replies = {"steps": ["Multiply."]}, {"score": 9}, {"steps": ["Answer: 41", "Answer: 42"]}
    result, _ = reasoned(method, *replies, critics=[is_even])
    assert (result.status, result.answer, "* Answer: 42" in result.reasoning) == ("verified", "42", True)


@pytest.mark.parametrize(
    ("method", "options", "expected"),
    [("bean", {}, 'Did you mean "beam"'), ("modulo", {}, "needs critics"), ("beam", {"widht": 1}, "widht")],
)
def test_a_wrong_option_is_named(method, options, expected):
    with pytest.raises(InputError, match=expected):
        reasoning_tool(ScriptedModel(), method, **options)


def test_as_a_tool_it_spends_the_runs_own_budget():
    tools = [reasoning_tool(ScriptedModel("Answer: 42", "Answer: 43"))]
    steps = step("a", "reason", question="6 times 7?"), step("b", "reason", question="And ${a.answer} + 1?")
    run = Host(tools, budget={"max_tokens": 25}).steps(*steps, output=["${a.answer}", "${b.status}"])
    assert (run.output, run.usage["model_calls"]) == (["42", "out_of_budget"], 1)
