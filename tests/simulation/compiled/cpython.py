"""Runs a history's source in CPython, where each call has the outcome that it has had in the run."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from planrail import RetryableError, ToolFailed, plan_options
from simulation.steps.ledger import content
from simulation.steps.tools import SPECS

_ERRORS = {it.__name__: it for it in (ToolFailed, RetryableError, ConnectionError, TimeoutError)}


class _NoOutcome(BaseException):
    """The source has come to a call that has yet to end."""


@dataclass
class Execution:
    end: str = "returned"  # or "raised", or "waits"
    output: Any = None
    waits_for: dict | None = None  # a call's arguments
    effects: list = field(default_factory=list)  # the tag and result of each that succeeded
    caught: int = 0


def _tag_of(task):
    if task.call:
        arguments = task.call.intent.arguments
        return arguments.get("tag") or arguments["prompt"].rpartition(" ")[2]
    return task.request and (task.request.opened.details or {}).get("event")


def execute(source, state, rejected):
    ends = ("succeeded", "failed", *["compensated"] * bool(state.ended))
    ended = {_tag_of(it): it for it in state.plan.tasks.values() if it.state in ends}
    done = Execution()

    def outcome(arguments, is_effect=False):
        if done.end == "waits":  # in a `finally`
            raise _NoOutcome
        if (task := ended.get(arguments["tag"])) and task.state != "failed" and not task.failure:
            done.effects += [(arguments["tag"], task.result)] * is_effect
            return task.result
        if task or content(arguments) in rejected:
            done.caught += 1
            name = task and (task.raised[0] if task.raised else task.failure == "timeout" and "TimeoutError")
            raise _ERRORS.get(name or "ToolFailed", RuntimeError)("it failed")
        done.end, done.waits_for = "waits", arguments
        raise _NoOutcome

    def call(spec, tag, value=None, doc="a"):
        return outcome({"tag": tag, "value": value, "doc": doc}, spec.has_side_effects)

    names = {name: partial(call, spec) for name, spec in SPECS.items()} | {
        "ask": lambda prompt: outcome({"tag": prompt.rpartition(" ")[2]}),
        "wait": lambda *_, event=None, timeout=None: event and outcome({"tag": event}),
        "ToolFailed": ToolFailed,
        "plan_options": plan_options,
    }
    exec(source, names)
    try:
        done.output = names[state.plan.header["goal"]]()
    except _NoOutcome:
        pass
    except Exception:
        done.end = "raised" if done.end != "waits" else done.end
    return done
