"""Tools, and a model for `ask`, that act on the history's ledger.

A call's `tag` is its step's id, `@`, and its place: the items and rounds that it is in. So each wish has its own.
"""

import asyncio
import re
from itertools import count
from typing import Any

from planrail import Catalog, RetryableError, StepContext, ToolFailed, resource, tool
from planrail.errors import ModelError
from planrail.models.base import Reply
from simulation.turns.loop import PROCESS

DOCS = ("a", "b", "c")
UNTRUSTED = "UNTRUSTED"
_FAULTS = ["fails", "fails", "fails", "is busy", "breaks off", "breaks off after acting", "hangs after acting"]


async def _call(context: StepContext, tag: str, value: Any = None, doc: str = "a", amount: int = 10) -> Any:
    process = PROCESS.get()
    process.must_live()
    history, random = process.history, process.history.random
    call = history.judge.call_of(process, context, {"tag": tag, "value": value, "doc": doc, "amount": amount})
    history.judged(history.judge.begins, call)
    try:
        await asyncio.sleep(random.choice([0, 0, 0, 0.02, 0.3]))
        process.may_die("before an effect", 2)
        history.may_change_the_world(0.15)
        if fault := random.choice(_FAULTS) if random.random() < history.trouble * history.frailty else "":
            history.drew(f"a tool {fault}")
        if not fault or fault.endswith("acting"):
            result = _act(history, call)
            process.may_die("after an effect", 3)
            await asyncio.sleep(10 if fault.startswith("hangs") else random.choice([0, 0, 0.05]))
        if fault:
            raise {"fails": ToolFailed, "is busy": RetryableError}.get(fault, ConnectionError)(f"it {fault}")
        return result
    finally:
        history.judge.ends(call)


def _act(history, call):
    ledger, doc = history.judge.ledger, call.arguments["doc"]
    if call.spec.has_side_effects:
        return history.judged(history.judge.acts, call)
    if call.spec.reads:
        ledger.docs_read.append(doc)
    if call.spec.name == "names":
        return ledger.listed(call.tag, [f"{call.place}.{name}" for name in ledger.lists[doc]])
    return UNTRUSTED if call.spec.untrusted else f"<{doc}{ledger.version_of(doc)}>"


async def _reconcile(context: StepContext, tag, **_):
    process = PROCESS.get()
    process.may_die("while reconciling")
    process.history.drew("a call is reconciled")
    return process.history.judge.ledger.receipt_of(context.idempotency_key)


async def _undo(result, tag, **_):
    process = PROCESS.get()
    history = process.history
    process.may_die("before an undo")
    if history.random.random() < history.trouble / 3:
        raise ToolFailed("it cannot be undone now")
    history.drew("an undo")
    history.judged(history.judge.undoes, tag, result)
    process.may_die("after an undo", 3)
    if history.random.random() < history.trouble / 2:
        raise ConnectionError("it breaks off after undoing")


@resource("doc")
def _version(name: str) -> int:
    return PROCESS.get().history.judge.ledger.version_of(name)


_READS = {"risk": "low", "reads": ["doc:{doc}"]}
_OPTIONS = {
    "read": _READS,
    "names": _READS,
    "fetch": {"risk": "low", "untrusted": True},
    "put": {"risk": "medium", "idempotent": True, "retries": 1},
    "note": {"risk": "medium"},
    "book": {"risk": "medium", "compensate": _undo, "reconcile": _reconcile},
    "greet": {"risk": "medium", "once": "greet:{doc}", "on_repeat": "skip"},
    "debit": {"risk": "high", "writes": ["till:main"]},
    "credit": {"risk": "high", "writes": ["till:spare"], "on_conflict": "lock"},
    "ship": {"risk": "high", "retries": 1, "compensate": _undo},
}
_TOOLS = [tool(_call, name=name, timeout=2, **options) for name, options in _OPTIONS.items()]
SPECS = {made.name: made.spec for made in _TOOLS}
CATALOG = Catalog([*_TOOLS, _version])


class EchoingModel:
    """No two answers are equal, and each passes on what its prompt held."""

    def __init__(self, history):
        self._history, self._numbers = history, count(1)

    async def complete(self, messages, schema=None, max_tokens=None):
        history, process = self._history, PROCESS.get()
        process.must_live()
        history.judged(history.judge.require_not_done, messages[1].text.rpartition(" ")[2])
        await asyncio.sleep(history.random.choice([0, 0.1]))
        process.may_die("while the model is asked", 2)
        if history.random.random() < history.trouble / 3:
            raise ModelError("It is down.", "", code="model_unavailable")
        held = dict.fromkeys(re.findall(rf"{UNTRUSTED}|<\w+>", messages[1].text))
        return Reply(" ".join([f"answer{next(self._numbers)}", *held]), 10, 10)
