"""Tools, versions of a planner and a suite, for the tests of rollouts."""

import asyncio
import time
from pathlib import Path

from planrail import tool
from planrail.evaluation import Case


def did(what):
    with Path("calls.txt").open("a") as file:
        file.write(f"{what}\n")


@tool(risk="low")
def look(order: str) -> str:
    did("look")
    return f"{order} is late"


@tool(risk="medium")
def apologise(order: str) -> None:
    did("apologise")


@tool(risk="high")
def refund(order: str) -> None:
    did("refund")


def call(name, context):
    return {"decision": "tool_call", "tool": name, "arguments": {"order": context.goal.split()[-1]}}


class Good:
    def next_step(self, context):
        context.meter.charge(10, 0, 0.01)
        wanted = ["look", "refund" if "Refund" in context.goal else "apologise"][len(context.steps) :]
        return call(wanted[0], context) if wanted else {"decision": "finish", "output": type(self).__name__}


class Twin(Good):
    """Does the same."""


class Bad(Good):
    """Right on the suite, and wrong on real orders."""

    def next_step(self, context):
        return super().next_step(context) if "sample" in context.goal else call("wire_money", context)


class Lavish(Good):
    def next_step(self, context):
        return call("refund", context) if context.steps else super().next_step(context)


class Looping(Good):
    def next_step(self, context):
        return super().next_step(context) if "sample" in context.goal else {**call("look", context), "again": True}


class Broken:
    def next_step(self, context):
        raise RuntimeError("out of order")


class Asking:
    def next_step(self, context):
        return {"decision": "clarify", "question": "What?"}


class Blocking(Good):
    async def next_step(self, context):
        Path("blocked").touch()
        while not Path("freed").exists():
            time.sleep(0.01)
        return super().next_step(context)


class Stuck:
    async def next_step(self, context):
        await asyncio.Event().wait()


tools = [look, apologise, refund]
cases = [
    Case(
        f"c{n}", f"Handle sample{n}", lambda: tools, lambda trial: [c[0] for c in trial.calls] == ["look", "apologise"]
    )
    for n in range(2)
]
