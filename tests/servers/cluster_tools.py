"""Tools for workers. Each call leaves a line in a ledger, and waits at a gate if the test has shut one."""

import os
import time
from pathlib import Path

from planrail import StepContext, tool


def note(what, name):
    with open("ledger", "a") as file:
        file.write(f"{what} {name} {os.getpid()}\n")


def find(name):
    note("looked", name)
    return os.getpid() if f"did {name} " in Path("ledger").read_text() else None


def act(name: str, context: StepContext) -> int:
    note("began", name)
    while Path(f"gate-{name}").exists():
        if context.cancelled:
            note("cancelled", name)
            raise InterruptedError
        time.sleep(0.01)
    note("did", name)
    return os.getpid()


def ready() -> bool:
    return Path("ready").exists()


def big(size: int) -> str:
    return "private " * (size // 8)


def length(text: str) -> int:
    return len(text)


hooks = {
    "reconcile": find,
    "compensate": lambda result, name: note("undid", name),
    "version": os.getenv("VERSION", "1"),
}
tools = [
    tool(act, name="here", risk="medium", **hooks),
    tool(act, name="there", risk="medium", queue="far", **hooks),
    tool(act, name="gated", risk="high", **hooks),
    tool(act, name="locked", risk="medium", queue="far", writes=["table:t"]),
    tool(act, name="single", risk="medium", once="single:{name}"),
    tool(act, name="reading", risk="high", queue="far", reads=["file:source"]),
    tool(ready, risk="low"),
    tool(big, risk="low", queue="far"),
    tool(length, risk="low", queue="far"),
]
