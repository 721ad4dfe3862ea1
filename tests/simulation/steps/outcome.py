"""Holds what a run says of its steps against the ledger: no effect is lost, and no step or item is left out."""

from simulation.judge.complaints import require
from simulation.steps.tools import SPECS


def require_true(ledger, run):
    _of_steps(ledger, run.plan["steps"], run.steps, "", run.state == "succeeded")


def _of_steps(ledger, steps, statuses, place, has_succeeded):
    by_id = {step["id"]: step for step in steps}
    for step in steps:
        status, where = statuses[step["id"]], f"{step['id']}@{place}"
        if has_succeeded and status.state != "succeeded":
            is_excused = (
                step.get("optional")
                or _was_undone(ledger, status)
                or _is_skipped_rightly(step, status, statuses, place)
            )
            require(is_excused, "a success leaves no step out", [where, status.state, status.error])
        if status.state != "succeeded":
            continue
        require(not ("when" in step and place.endswith("y")), "a step whose condition is false is skipped", where)
        if "for_each" in step or "repeat" in step:
            _of_items(ledger, step, status, place, statuses)
        else:
            _of_one(ledger, step, status, place)
        for id in step.get("depends_on", ()):
            both = _events_in(by_id[id], statuses[id]) & _events_in(step, status)
            require(not both, "an event counts once", [where, both])


def _was_undone(ledger, status):
    return status.state == "compensated" and ledger.is_undoing


def _is_skipped_rightly(step, status, statuses, place):
    """By its condition, or for want of a step that was skipped or was optional."""
    if "when" in step and place.endswith("y"):
        return status.state == "skipped"
    return status.state == "skipped" and any(statuses[id].state != "succeeded" for id in step.get("depends_on", ()))


def _events_in(step, status):
    if status.state != "succeeded":
        return set()
    if status.items is not None:
        return set().union(*(_events_in(step, item) for item in status.items))
    if status.steps:
        return set().union(*(_events_in(it, status.steps[it["id"]]) for it in step.get("plan", step)["steps"]))
    return {status.result} if step.get("wait", {}).get("event") else set()


def _of_items(ledger, step, status, place, statuses):
    where, items = f"{step['id']}@{place}", step.get("for_each")
    if items is None:
        places, taken = [f"{place}.0", f"{place}.1"], [it for item in status.items for it in _events_in(step, item)]
        require(len(taken) == len(set(taken)), "an event counts once", [where, taken])
    elif isinstance(items, list):
        places = [f"{place}.{item[-1]}" for item in items]
    else:
        places = statuses[items[2:-1]].result
        require(places in ledger.listings[f"{items[2:-1]}@{place}"], "a list is one that was given", where)
    require(len(status.items or ()) == len(places), "a loop does each of its items", [where, places])
    for item, inner in zip(status.items or (), places, strict=True):
        if item.state == "succeeded":
            _of_one(ledger, step, item, inner)
        else:
            is_excused = _was_undone(ledger, item) or (
                item.state == "failed" and step.get("on_item_failure") == "continue"
            )
            require(is_excused, "a success leaves no item out", [where, inner, item.state])


def _of_one(ledger, step, status, place):
    tag, tool = f"{step['id']}@{place}", step.get("tool")
    if body := step.get("plan", step).get("steps"):
        _of_steps(ledger, body, status.steps, place, has_succeeded=True)
    elif name := step.get("wait", {}).get("event"):
        require(status.result in ledger.events[name], "a wait ends with an event that was sent", tag)
    elif tool == "greet":
        made = [it.arguments["doc"] for it in ledger.standing() if it.spec.name == tool]
        require(step["arguments"]["doc"] in made, "no effect is lost", tag)
    elif tool and SPECS[tool].has_side_effects:
        require(status.result in [it.receipt for it in ledger.standing(tag)], "no effect is lost", [tag, status.result])
