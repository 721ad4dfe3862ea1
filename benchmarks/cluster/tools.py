"""Tools that keep a ledger. Those named `far_…` go through Temporal to any worker; the rest stay on the driver."""

import asyncio
import os
import random
import time
from pathlib import Path

from planrail import tool


def note(*words: object) -> None:
    with open("ledger", "a") as file:
        file.write(" ".join(map(str, (*words, os.getpid(), time.time()))) + "\n")


def find(name: str) -> bool | None:
    return f"did {name} " in Path("ledger").read_text() or None


def act(name: str) -> bool:
    time.sleep(random.uniform(0, 1))
    note("did", name)
    time.sleep(random.uniform(0, 1))
    return True


async def wait(name: str, seconds: float) -> None:
    await asyncio.sleep(seconds)
    note("did", name)


def big(size: int) -> str:
    return random.randbytes(size // 2).hex()


def length(text: str) -> int:
    return len(text)


_near = [
    tool(act, name="reconciled", risk="medium", reconcile=find),
    tool(act, name="blind", risk="medium"),
    tool(act, name="pay", risk="high", once="pay:{name}", reconcile=find),
    tool(wait, risk="medium"),
    tool(big, risk="low"),
    tool(length, risk="low"),
]
tools = [*_near, *(it.with_options(name=f"far_{it.name}", queue="far") for it in _near)]
