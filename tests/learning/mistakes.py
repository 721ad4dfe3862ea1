"""Faults that a model makes, to put into a generated case's reference plan."""

import copy


def _misspelt(step, steps):
    step["tool"] += step["tool"][-1]


def _wrong_value(step, steps):
    step["arguments"] = dict.fromkeys(step["arguments"], f"no-{step['id']}")


def _wrong_name(step, steps):
    step["arguments"] = {"subject": step["arguments"]["name"]}


def _bad_field(step, steps):
    step["retries"] = "often"


def _unknown_step(step, steps):
    step["after"] = ["nothing"]


def _cycle(step, steps):
    step["follows"] = [step["id"]]


def _unordered(step, steps):
    step["depends_on"] = []


def _left_out(step, steps):
    steps.remove(step)
    for other in steps:
        if step["id"] in other["depends_on"]:
            other["depends_on"] = step["depends_on"]


FAULTS = (_misspelt, _wrong_value, _wrong_name, _bad_field, _unknown_step, _cycle, _unordered, _left_out)


def some_faults(case, count, rng):
    steps = case.reference["steps"]
    possible = [(fault, it["id"]) for fault in FAULTS for it in steps if it["depends_on"] or fault is not _unordered]
    return rng.sample(possible, count)


def with_faults(case, faults):
    steps = copy.deepcopy(case.reference["steps"])
    by_id = {step["id"]: step for step in steps}
    for fault, id in sorted(faults, key=lambda it: FAULTS.index(it[0])):
        fault(by_id[id], steps)
    return steps
