"""Drives the core with random plans, faults, crashes, revisions, answers and outside changes.

The judge checks the rules after every turn. For a longer search: RULES_EXAMPLES=20000 pytest tests/test_rules.py
"""

import os
from random import Random

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from simulation.shell import Shell

from planrail.core import approvals, durability, staleness
from planrail.core.events import CallStarted, Turn

EXAMPLES = int(os.environ.get("RULES_EXAMPLES", 250))
chance = st.binary(min_size=8, max_size=8).map(Random)


class Runs(RuleBasedStateMachine):
    shell = None

    @initialize(random=chance, trouble=st.sampled_from([0.05, 0.15, 0.35]))
    def start(self, random, trouble):
        self.random, self.trouble = random, trouble
        self.shell = Shell(random)

    @rule(rounds=st.integers(1, 4), together=st.sampled_from([1, 3]))
    def work(self, rounds, together):
        self.shell.resume()
        for _ in range(rounds):
            self.shell.finish_jobs(self.random, self.trouble, together)

    @rule(random=chance)
    def answer(self, random):
        self.shell.answer(random, self.trouble)

    @rule(random=chance)
    def answer_and_go_on(self, random):
        self.shell.answer(random, self.trouble)
        self.shell.tick()
        self.work(2, 1)

    @rule(random=chance)
    def change_the_world(self, random):
        self.shell.change_world(random)

    @rule(random=chance)
    def crash(self, random):
        self.shell.crash(random)

    @rule(seconds=st.sampled_from([0.05, 1, 1, 600]))
    def wait(self, seconds):
        self.shell.finish_straggler()
        self.shell.wait(seconds)
        self.shell.tick()

    @rule(random=chance)
    def step_in(self, random):
        shell = self.shell
        random.choices([lambda: shell.amend(random), shell.interrupt, shell.roll_back, shell.cancel], [5, 5, 9, 1])[0]()

    def teardown(self):
        if self.shell:
            assert self.shell.settle(self.random), "every run stops"
            self.shell.judge.at_rest()


def search(examples, **more):
    options = settings(max_examples=examples, stateful_step_count=40, report_multiple_bugs=False, **more)
    run_state_machine_as_test(Runs, settings=options)


def test_no_history_breaks_a_rule():
    search(EXAMPLES)


def commit_all_but_intents(turn, state, must_commit=durability.must_commit):
    return must_commit(Turn(turn.at, [event for event in turn.events if not isinstance(event, CallStarted)]), state)


def grant_whatever_is_open(work, task, *call, clearance=approvals.clearance):
    return clearance(work, task, *call) or task.request.id


@pytest.mark.parametrize(
    ("module", "name", "broken", "complaint"),
    [
        (approvals, "clearance", grant_whatever_is_open, "live approvals of exactly that call"),
        (staleness, "redo_stale_work", lambda *_: False, "no effect rests on stale work"),
        (durability, "must_commit", commit_all_but_intents, "the intent is on disk first"),
    ],
    ids=["the gate", "the staleness probe", "the intent record"],
)
def test_the_search_finds_a_safeguard_that_is_broken(monkeypatch, module, name, broken, complaint):
    monkeypatch.setattr(module, name, broken)
    monkeypatch.setattr(Runs, "teardown", lambda self: None)  # its complaint would hide the first
    with pytest.raises(AssertionError, match=complaint):
        search(10 * EXAMPLES, phases=[Phase.generate])
