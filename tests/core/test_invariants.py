"""The check that follows every test would notice a broken state, and the tables cover all that they index."""

from typing import get_args

from support import history, step

from planrail.core import answers
from planrail.core import events as e
from planrail.core.fold import apply
from planrail.core.invariants import violations
from planrail.core.topics import TOPICS


def test_a_step_that_runs_again_after_it_has_ended_is_reported(host):
    state = history(host.steps(step("a", "echo")).id).state()
    assert violations(state) == []
    apply(state, e.CallStarted(1, "a", "echo", {}, "digest"))
    assert violations(state) == [
        "no such transition, of a task: succeeded -> running",
        'the run has succeeded, and step "a" has not ended',
    ]


def test_an_index_that_has_lost_a_request_is_reported(host):
    run = host.steps(step("a", "refund", amount=1))
    state = history(run.id).state()
    state.requests.open.clear()
    assert f"request {run.id}-1 is open, and an index of open requests disagrees" in violations(state)


def test_every_topic_has_its_rules_and_its_reactions():
    assert set(get_args(e.Topic)) == TOPICS.keys() == answers._REACTIONS.keys()
