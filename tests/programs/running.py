"""Runs a program in CPython, and runs its plan on the pure core with calls that end in a seeded order."""

import ast
import sys
import warnings
from dataclasses import dataclass, field
from random import Random
from types import SimpleNamespace

from planrail import Plan, Principal, ToolFailed
from planrail.core import commands as c
from planrail.core import events as e
from planrail.core.config import KnownTools
from planrail.core.machine import StateMachine
from planrail.errors import class_names, describe
from programs import tools
from programs.tools import CALLS, CATALOG, as_json

_KNOWN = KnownTools([spec.to_dict() for spec in CATALOG.specs.values()], CATALOG.specs)
_MOST_ROUNDS, _LARGEST = 400, 10_000


@dataclass
class Ending:
    reads: list[str]
    writes: list[str]
    result: str | None = None  # as JSON, and None if it failed
    raised: list[str] = field(default_factory=list)  # of a plan, for each step that failed
    detail: str = ""
    refusal: str | None = None
    was_cut_short: bool = False  # a step before the one that failed had not ended, and might have failed first


class TooLarge(BaseException):
    """A program that would not end, or whose values would fill the memory."""


def in_cpython(text, inputs):
    rounds = 0

    def each_round():
        nonlocal rounds
        rounds += 1
        if rounds > _MOST_ROUNDS or any(len(repr(it)) > _LARGEST for it in sys._getframe(1).f_locals.values()):
            rounds = _MOST_ROUNDS + 1
            raise TooLarge
        return True

    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.For | ast.While):
            node.body[:0] = ast.parse("_each_round()").body
        elif isinstance(node, ast.comprehension):
            node.ifs.insert(0, ast.parse("_each_round()", mode="eval").body)
    names = {tool.name: tool for tool in tools.TOOLS} | {"_each_round": each_round, "print": lambda *_: None}
    with warnings.catch_warnings(action="ignore"):
        exec(compile(tree, "program", "exec"), names)
    names["Color"] = tools.Color  # which the program only repeats, since text can import nothing
    names["logging"] = SimpleNamespace(info=names["print"])
    CALLS.clear()
    ending = Ending(CALLS.reads, CALLS.writes)
    try:
        result = names["plan"](**{name: it.copy() if type(it) is list else it for name, it in inputs.items()})
    except Exception as error:
        ending.raised, ending.detail = [type(error).__name__], describe(error)
    else:
        ending.result = as_json(result)
    if rounds > _MOST_ROUNDS:
        raise TooLarge
    return ending


def as_a_plan(plan: Plan, inputs, seed=0, most_turns=100_000):
    CALLS.clear()
    random, machine, now = Random(seed), StateMachine(None, _KNOWN), 0.0
    started = e.RunStarted("run", "", Principal("someone").to_dict(), plan=plan.to_dict(), inputs=inputs)
    observations, running = [started, e.Resumed({"tools": _KNOWN.recorded})], []
    for _ in range(most_turns):
        _, commands = machine.handle(observations, now)
        running += [it for it in commands if type(it) in (c.StartCall, c.Prepare)]
        if machine.state.ended or not (running or machine.busy):
            break
        if running:
            observations = [_carried_out(running.pop(random.randrange(len(running))))]
        else:
            observations, now = [e.Woke()], machine.wake_at
    return _ending(machine.state)


def _carried_out(command):
    if type(command) is c.Prepare:
        return e.Prepared(command.ticket)
    id, tool = command.call.id, CATALOG[command.call.intent.tool]
    try:
        result = tool(**tool._arguments(command.call.intent.arguments))
    except Exception as error:
        outcome = "failed" if isinstance(error, ToolFailed) else "error"
        return e.CallEnded(id, outcome, error=describe(error), raised=class_names(type(error)))
    return e.CallEnded(id, "returned", tool._dump(result))


def _ending(state):
    ending = Ending(CALLS.reads, CALLS.writes, detail=state.stopping.detail if state.stopping else "")
    if refusals := state.planning.refusals:
        fault = next(it for it in refusals[-1]["diagnostics"] if it.get("severity", "error") == "error")
        ending.refusal, ending.detail = f"the check: {fault['code']}", fault["message"]
    elif not state.ended:
        ending.raised = ["no end"]
    elif state.ended.state == "succeeded":
        ending.result = as_json(state.ended.output)
    else:
        tasks = [it for step in state.plan.steps.values() for it in (step, *step.inside())]
        ending.raised = [it.raised[0] for it in tasks if it.state == "failed" and it.raised]
        failed = [it for it in tasks if it.state == "failed" and it.raised]
        before = tasks[: tasks.index(failed[-1])] if failed else tasks
        ending.was_cut_short = any(it.state not in ("succeeded", "failed", "skipped") for it in before)
        ending.raised += [name for name in ending.detail.replace(":", " ").split() if name.isalpha()]
    return ending
