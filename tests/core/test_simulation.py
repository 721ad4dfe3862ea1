"""A sample of the seeded histories in tests/simulation. benchmarks/histories.py searches many more, and shows one."""

from collections import Counter

import pytest
from simulation.history import History

from planrail.core import durability
from planrail.core.events import CallStarted, Turn
from planrail.core.execution import approvals, staleness

SAMPLE = 500
FEATURES = [
    "items come from a read",
    "items are listed again",
    "an approver edits",
    "arguments are resolved",
    "a once key, on a retry",
    "several runs",
    "a shared resource",
    "an idempotent call breaks off",
    "a call fails in doubt",
    "a straggler ends",
    "a straggler ends during an undo",
    "an equal call is made on purpose",
    "a person says redo",
    "a resume changes tool versions",
    "a resume changes rules",
    "a resume changes approval_ttl",
    "a resume changes approve_plans",
    "a resume changes roles",
    "a resume changes permissions",
    "a running total",
    "a limit counts a call",
    "a call goes over a limit",
    "a check holds a call",
    "a planner declares an input",
    "a planner changes on_failure",
    "a labelled error",
    "planner copies labelled text",
    "a typed answer",
    "a revision retries",
    "a revision redefines",
    "a revision removes",
    "a step is renamed",
    "an undo for a failure",
    "an undo for a revision",
    "an undo for a rollback",
    "a text is restored",
    "an approval outlives the run's own write",
    "a restart",
    "a replay",
    "the clock is set back",
]


@pytest.fixture(scope="module")
def sample():
    """By seed: the complaint, and the features."""
    return [(history.complaint, history.features) for history in map(History, range(SAMPLE))]


def test_no_history_breaks_a_rule(sample):
    assert {seed: complaint.rule for seed, (complaint, _) in enumerate(sample) if complaint} == {}


# Rare histories, each of which needs a safeguard that the sample does not reach.
@pytest.mark.parametrize("seed", [23709, 30706, 41163, 87019, 24731, 46059, 81155, 18080])
def test_a_rare_history_breaks_no_rule(seed):
    assert History(seed).complaint is None


def test_the_sample_draws_every_feature_and_draws_them_together(sample):
    drawn = Counter(name for _, features in sample for name in features)
    assert [name for name in FEATURES if drawn[name] < 2] == []
    assert sum(len(features.intersection(FEATURES)) >= 8 for _, features in sample) >= SAMPLE / 10


def test_a_seed_gives_the_same_history_each_time():
    first, second = list(History(7).lines()), list(History(7).lines())
    assert first == second != list(History(8).lines())


def commit_all_but_intents(turn, state, must_commit=durability.must_commit):
    return must_commit(Turn(turn.at, [event for event in turn.events if not isinstance(event, CallStarted)]), state)


def grant_whatever_is_open(turn, call, *more, approval_for=approvals.approval_for):
    return approval_for(turn, call, *more) or call.task.request.id


@pytest.mark.parametrize(
    ("module", "name", "broken", "rule"),
    [
        (approvals, "approval_for", grant_whatever_is_open, "a risky call is approved"),
        (staleness, "redo_stale_work", lambda *_: False, "no effect rests on stale work"),
        (durability, "must_commit", commit_all_but_intents, "the intent is on disk first"),
    ],
    ids=["the gate", "the staleness probe", "the intent record"],
)
def test_the_search_finds_a_safeguard_that_is_broken(monkeypatch, driven_states, module, name, broken, rule):
    monkeypatch.setattr(module, name, broken)
    assert any(history.complaint and history.complaint.rule == rule for history in map(History, range(SAMPLE)))
    driven_states.clear()  # the broken core need not keep its invariants
