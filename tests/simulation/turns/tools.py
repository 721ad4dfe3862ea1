"""Tools of every kind, which act on the history's ledger. `tag` tells one wish from another."""

import asyncio
from typing import Any

from planrail import Catalog, RetryableError, StepContext, ToolFailed, resource, tool
from simulation.turns.loop import PROCESS

DOCS = ("a", "b")
FORBIDDEN, UNTRUSTED = "forbidden", "UNTRUSTED"
LARGEST_RESULT = 400


async def _call(context: StepContext, tag: str = "", value: Any = None, doc: str = "a", amount: int = 10) -> Any:
    process = PROCESS.get()
    history, random, spec = process.history, process.history.random, SPECS[context.tool]
    await asyncio.sleep(random.choice([0, 0, 0, 0.02, 0.3]))
    process.may_die("before an effect", 2)
    fault = random.choice(["fails", "is busy", "breaks off", "breaks off after acting", "hangs after acting"])
    fault = fault if random.random() < history.trouble * 0.7 else ""
    if fault:
        history.drew(f"a tool {fault}")
    if not fault or fault.endswith("acting"):
        result = _act(history, context, spec, {"tag": tag, "value": value, "doc": doc, "amount": amount})
        process.may_die("after an effect", 3)
        await asyncio.sleep(10 if fault.startswith("hangs") else random.choice([0, 0, 0.05]))
    if fault:
        raise {"fails": ToolFailed, "is busy": RetryableError}.get(fault, ConnectionError)(f"it {fault}")
    return result


def _act(history, context, spec, arguments):
    if spec.has_side_effects:
        if spec.writes:
            history.versions[arguments["doc"]] += 1
        return history.judged(history.judge.acts, context.step, spec.name, arguments)
    if spec.name == "status":
        return history.random.choice(["busy", "ready"])
    if spec.name == "list":
        return {"text": "long " * 100, "tags": [f"{arguments['tag']}.{number}" for number in range(2)]}
    return UNTRUSTED if spec.untrusted else f"text of {arguments['doc']}"


async def _reconcile(context: StepContext, **arguments):
    process = PROCESS.get()
    process.may_die("while reconciling")
    process.history.drew("a call is reconciled")
    if process.history.random.random() < process.history.trouble / 2:
        raise ConnectionError("it cannot tell")
    return process.history.judge.ledger.receipt_of(context.step)


async def _undo(result, context: StepContext, tag, **arguments):
    process = PROCESS.get()
    process.may_die("before an undo")
    process.history.drew("an undo")
    process.history.judge.ledger.undo(context.tool, tag, result)
    process.may_die("after an undo")


@resource("doc")
def _version(name: str) -> int:
    return PROCESS.get().history.versions[name]


_READS = {"risk": "low", "reads": ["doc:{doc}"]}
_HOOKS = {"compensate": _undo, "reconcile": _reconcile}
_OPTIONS = {
    "read": _READS,
    "list": {"risk": "low"},
    "status": {"risk": "low", "retries": 1},
    "fetch": {"risk": "low", "untrusted": True},
    "verify": _READS | {"effects": ["sound({doc})"]},
    "put": {"risk": "medium", "idempotent": True, "retries": 1, "writes": ["doc:{doc}"]},
    "pay": {"risk": "medium", "once": "pay:{doc}", "retries": 1},
    "book": {"risk": "medium", **_HOOKS},
    "debit": {"risk": "medium", "writes": ["doc:{doc}"]},
    "send": {"risk": "high", "outbound": True},
    "ship": {"risk": "high", "retries": 1, **_HOOKS},
    "publish": {"risk": "high", "preconditions": ["sound({doc})"], "effects": ["published({doc}, {tag})"]},
}
_TOOLS = [tool(_call, name=name, timeout=2, **options) for name, options in _OPTIONS.items()]
SPECS = {made.name: made.spec for made in _TOOLS}
CATALOG = Catalog([*_TOOLS, _version])
