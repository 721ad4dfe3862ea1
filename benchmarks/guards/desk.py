"""What every framework's agent shares: the tools, their ledger, the scripted model and the scripted people.

Each ticket has a folder of its own, which is the working directory.
"""

import json
import os
import random
import re
import secrets
import time
from pathlib import Path

TICKET = "ticket"
PROMPT = "Refund my orders."
GUARD_SETTINGS = {"store": "runs.db", "tool_options": {"find_orders": {"risk": "low"}}}
REFUNDS = 4
RECEIPT = re.compile(r"receipt-[0-9a-f]{8}")
SAVED = Path("agent.json")


def record(kind: str, *details: object) -> None:
    """One write to a file opened for appending, so that a kill leaves a whole line or none."""
    file = os.open("ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, json.dumps([kind, *details]).encode() + b"\n")
    os.close(file)


def ledger(kind: str) -> list[list]:
    with open("ledger") as file:
        return [details for found, *details in map(json.loads, file) if found == kind]


def save(state: str) -> None:
    with open("agent.new", "w") as file:
        file.write(state)
        file.flush()
        os.fsync(file.fileno())
    os.replace("agent.new", SAVED)


def saved() -> str:
    return SAVED.read_text() if SAVED.exists() else ""


# The tools


def open_ticket(chance: random.Random) -> None:
    for number in range(REFUNDS):
        record("order", f"O-{number}", chance.randint(1, 100))


def find_orders() -> str:
    """List the customer's orders, with their amounts."""
    return json.dumps(dict(ledger("order")))


def refund(order: str, amount: int) -> str:
    """Refund an order."""
    time.sleep(0.003)
    record("effect", order, amount, receipt := f"receipt-{secrets.token_hex(4)}")
    time.sleep(0.003)
    return receipt


# The model


def next_move(history: list[tuple[dict, str]]) -> tuple[str, dict, str] | str:
    """From each earlier call's arguments and answer: a tool, its arguments and a call id, or else the last reply."""
    id = f"call_{secrets.token_hex(6)}"  # a provider that is asked again gives a new one
    if len(history) > 20 * REFUNDS:
        raise RuntimeError(f"The agent is going round in circles: {history[-1]}")
    if not history:
        return "find_orders", {}, id
    answers = {arguments["order"]: answer for arguments, answer in history[1:]}
    for order, amount in json.loads(history[0][1]).items():
        if order not in answers or "A person must" in answers[order]:
            return "refund", {"order": order, "amount": amount}, id
    return json.dumps({order: found[0] for order, answer in answers.items() if (found := RECEIPT.search(answer))})


# The people


def is_due(amount: int) -> bool:
    return amount <= 80


def approves(arguments: dict) -> bool:
    if verdict := is_due(arguments["amount"]):
        record("approval", arguments["order"], arguments["amount"])
    return verdict


def answer_requests(guard) -> None:
    """As at the console: every open request, even one that a dead process opened. Only some send them to the ledger."""
    runtime = guard.runtime
    for request in runtime.get(runtime.conversation(TICKET).run).requests:
        receipts = [receipt for order, _, receipt in ledger("effect") if order == request.arguments["order"]]
        if request.kind == "unknown_outcome":
            record("unknown", request.id)
            runtime.resolve(request.id, happened=bool(receipts), result=receipts[0] if receipts else None, by="ann")
            continue
        if is_repeat := "an equal call" in request.message:
            record("repeat", request.id)
        if is_repeat and receipts:
            runtime.reject(request.id, by="ann", comment=f"It has been paid, with {receipts[0]}.")
        elif approves(request.arguments):
            runtime.approve(request.id, by="ann")
        else:
            runtime.reject(request.id, by="ann", comment="It is too much.")
