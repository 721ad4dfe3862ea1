"""Kills the agent at random moments of a conversation, resumes it, and audits a ledger that is kept outside it.

python benchmarks/agent/kills.py [--kills 300] [--seed 0]

The model is a script behind OpenAI's protocol, in a process of its own. It never retries a call, so whatever is made
good after a kill is the runtime's doing. The seed decides the amounts and the delays, but not where a delay ends.
"""

import argparse
import asyncio
import contextlib
import gc
import json
import os
import random
import re
import secrets
import select
import signal
import statistics
import sys
import tempfile
import time
import traceback
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from planrail import Runtime, tool
from planrail.core import events
from planrail.journal.journal import Journal

MESSAGES = ["Refund the first two orders.", "Now the next two.", "And the last."]
ORDERS = 5
RECEIPT, MARK = re.compile(r"receipt-[0-9a-f]{8}"), re.compile(r"reply-[0-9a-f]{8}")
PATIENCE = 60  # seconds
ASKED_AGAIN = "finished replies asked for again"
FAULTS = [
    "messages lost",
    "messages given to the model twice",
    "effects repeated",
    "effects lost",
    "effects that the model never heard of",
    "unapproved effects",
    f"{ASKED_AGAIN}: the journal had them",
]
ROWS = [
    "kills",
    "kills during the model's reply",
    "kills during a tool",
    "kills between those",
    "messages",
    "replies",
    "effects",
    *FAULTS,
    f"{ASKED_AGAIN}: the kill came before the journal had them",
    "unfinished replies asked for again",
    "unknown outcomes that the tool reconciled",
    "unknown outcomes sent to a person",
]


class Ticket:
    """One conversation, with its store and its ledger. Its name is also the key that it gives the provider."""

    def __init__(self, name: str) -> None:
        self.name, self.store = name, f"{name}.db"

    def record(self, kind: str, *details: object) -> None:
        """One write to a file opened for appending, so that a kill leaves a whole line or none."""
        file = os.open(f"{self.name}.ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(file, json.dumps([kind, *details]).encode() + b"\n")
        os.close(file)

    def lines(self) -> list[list]:
        return [*map(json.loads, Path(f"{self.name}.ledger").read_text().splitlines())]

    def ledger(self, kind: str) -> list[list]:
        return [details for found, *details in self.lines() if found == kind]

    def receipt(self, name: str, order: str) -> str | None:
        return next((receipt for *call, _, receipt in self.ledger("effect") if call == [name, order]), None)


# The model


def script(amounts: dict[str, int]) -> list[list[tuple[str, dict]]]:
    """The calls of each reply. One with none ends a turn."""

    def call(name: str, number: int) -> tuple[str, dict]:
        return name, {"order": f"O-{number}", "amount": amounts[f"O-{number}"]}

    steps = [
        {"id": f"s{place}", "tool": name, "arguments": arguments, "depends_on": [f"s{place - 1}"] if place else []}
        for place, (name, arguments) in enumerate([call("refund", 2), call("refund", 3), call("note", 3)])
    ]
    first = [[("find_orders", {})], [call("refund", 0), call("refund", 1), call("note", 1)], []]
    return [*first, [("submit_plan", {"goal": "Refund two", "steps": steps})], [], [call("refund", 4)], []]


def due(amounts: dict[str, int]) -> set[tuple[str, str]]:
    """The effects that the script and the approver come to. A plan is approved or rejected whole."""
    alone = {("refund", order) for order in ("O-0", "O-1", "O-4") if is_fair(amounts[order])}
    plan = {("refund", "O-2"), ("refund", "O-3"), ("note", "O-3")}
    return alone | {("note", "O-1")} | (plan if all(is_fair(amounts[order]) for _, order in plan) else set())


class Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError, json.JSONDecodeError):  # its caller was killed
            super().handle()

    def do_POST(self) -> None:
        ticket = Ticket(self.headers["Authorization"].removeprefix("Bearer "))
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        place = sum(message["role"] == "assistant" for message in request["messages"])
        mark, text = f"reply-{secrets.token_hex(4)}", json.dumps(request["messages"])
        ticket.record("request", mark, place, [text.count(it) for it in MESSAGES], RECEIPT.findall(text))
        calls = [
            {
                "index": n,
                "id": f"{mark}-{n}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(it)},
            }
            for n, (name, it) in enumerate(script(dict(ticket.ledger("order")))[place])
        ]
        pieces = self._pieces(mark, calls, streams=bool(request.get("stream")))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
        self.send_header("Content-Length", str(sum(map(len, pieces))))
        self.end_headers()
        for number, piece in enumerate(pieces, 1):
            time.sleep(0.04 / len(pieces))
            if number == len(pieces):
                ticket.record("finished", mark)
            self.wfile.write(piece)

    def _pieces(self, mark: str, calls: list[dict], *, streams: bool) -> list[bytes]:
        head = {"id": "r", "created": 1, "model": "gpt-4o"}
        usage = {"usage": {"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050}}
        ending = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
        words = {"role": "assistant", "content": mark}
        if not streams:
            choice = ending | {"message": words | ({"tool_calls": calls} if calls else {})}
            return [json.dumps(head | usage | {"object": "chat.completion", "choices": [choice]}).encode()]
        head["object"] = "chat.completion.chunk"
        deltas = [words, *({"tool_calls": [call]} for call in calls)]
        chunks = [head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        last = head | usage | {"choices": [ending | {"delta": {}}]}
        pieces = [f"data: {json.dumps(chunk)}\n\n".encode() for chunk in (*chunks, last)]
        return [*pieces[:-1], pieces[-1] + b"data: [DONE]\n\n"]

    def log_message(self, *_: object) -> None:
        pass


# The application, its tools and its people


def tools_for(ticket: Ticket) -> list:
    async def act(name: str, order: str, amount: int) -> str:
        ticket.record("tool began")
        await asyncio.sleep(0.025)
        ticket.record("effect", name, order, amount, receipt := f"receipt-{secrets.token_hex(4)}")
        await asyncio.sleep(0.025)
        ticket.record("tool ended")
        return receipt

    async def find_note(order: str, amount: int) -> str | None:
        ticket.record("reconciled")
        return ticket.receipt("note", order)

    @tool(risk="low")
    async def find_orders() -> dict[str, int]:
        return dict(ticket.ledger("order"))

    @tool(risk="high")
    async def refund(order: str, amount: int) -> str:
        return await act("refund", order, amount)

    @tool(risk="medium", reconcile=find_note)
    async def note(order: str, amount: int) -> str:
        return await act("note", order, amount)

    return [find_orders, refund, note]


def is_fair(amount: int) -> bool:
    return amount <= 85


async def answer(ticket: Ticket, runtime: Runtime, request) -> None:
    """The approver goes by the amounts alone, and so would let a repeat through."""
    if request.kind == "unknown_outcome":
        ticket.record("unknown", request.id)
        receipt = ticket.receipt(request.tool, request.arguments["order"])
        await runtime.resolve(request.id, happened=bool(receipt), result=receipt, by="ann")
        return
    is_a_plan = request.kind == "plan_approval"
    shown = [call["arguments"] for call in request.details["calls"]] if is_a_plan else [request.arguments]
    if all(is_fair(arguments["amount"]) for arguments in shown):
        for arguments in shown:
            ticket.record("approval", arguments["order"], arguments["amount"])
        await runtime.approve(request.id, by="ann")
    else:
        await runtime.reject(request.id, by="ann")


def is_accepted(ticket: Ticket, number: int) -> bool:
    """Whether the caller or the provider has had a sign of that message. It is then never sent again."""
    return [number] in ticket.ledger("started") or any(counts[number] for *_, counts, _ in ticket.ledger("request"))


async def converse(ticket: Ticket, begin, end) -> None:
    os.environ["OPENAI_API_KEY"] = ticket.name
    async with Runtime(tools_for(ticket), store=ticket.store, model="openai-chat:gpt-4o") as runtime:
        await runtime.runs()  # opens the store, which is start-up and not work
        chat = await runtime.conversation("c")
        begin()
        for number, text in [*enumerate(MESSAGES)][len(ticket.ledger("answer")) :]:
            if is_accepted(ticket, number):
                turn = await chat.resume()
            elif number == 1:
                turn = await chat.send(text, key=text)
            else:
                async for event in chat.stream(text, key=text):
                    if event.type == "turn.started":
                        ticket.record("started", number)
                turn = event.turn
            while turn.state == "waiting_human":
                for request in turn.requests:
                    await answer(ticket, runtime, request)
                turn = await chat.resume()
            ticket.record("answer", turn.text, turn.state)
        end()


# Killing and auditing


def fork(work) -> int:
    sys.stdout.flush()
    if child := os.fork():
        return child
    try:
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def kill(child: int) -> None:
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)


def is_over(ticket: Ticket) -> bool:
    return len(ticket.ledger("answer")) == len(MESSAGES)


def live_in_a_child(ticket: Ticket, kill_after: float | None) -> float:
    """Returns how long it worked. The clock starts when the child says that it has started up."""
    heard, told = os.pipe()
    ticket.record("life")
    child = fork(lambda: asyncio.run(converse(ticket, lambda: os.write(told, b"."), lambda: os._exit(0))))
    os.close(told)
    has_begun = select.select([heard], [], [], PATIENCE)[0] and os.read(heard, 1)
    began = time.perf_counter()
    has_ended = has_begun and select.select([heard], [], [], PATIENCE if kill_after is None else kill_after)[0]
    worked = time.perf_counter() - began
    os.kill(child, signal.SIGKILL)
    ticket.record("kill")
    os.waitpid(child, 0)
    os.close(heard)
    if not is_over(ticket) and (has_ended or not has_begun or kill_after is None):
        raise RuntimeError(f"The agent failed or hung by itself. The ledger ends: {ticket.lines()[-5:]}")
    return worked


def latest_life(ticket: Ticket) -> list[list]:
    lines = ticket.lines()
    start = max(place for place, line in enumerate(lines) if line == ["life"])
    return lines[start : lines.index(["kill"], start)]


def moment_of(life: list[list]) -> str:
    kinds = Counter(kind for kind, *_ in life)
    if kinds["tool began"] > kinds["tool ended"]:
        return "during a tool"
    marks = [line[1] for line in life if line[0] == "request"]
    return "during the model's reply" if marks and ["finished", marks[-1]] not in life else "between those"


def recorded_replies(ticket: Ticket) -> set[str]:
    with contextlib.closing(Journal(ticket.store)) as journal:
        turns = journal.read(journal.runs()[0].id).turns
    decided = [events.encode(event) for turn in turns for event in turn.events if type(event) is events.Decided]
    return set(MARK.findall(json.dumps(decided)))


def audit_replies(ticket: Ticket) -> Counter:
    """The history only grows, so a request is known by how many replies it holds."""
    recorded, counts = recorded_replies(ticket), Counter()
    latest, open_marks, finished = {}, set(), set()
    for kind, *details in ticket.lines():
        if kind == "kill":  # the provider may yet finish a reply for a caller that is dead
            open_marks.clear()
        elif kind == "finished" and details[0] in open_marks:
            finished.add(details[0])
        elif kind == "request":
            mark, place = details[:2]
            if (earlier := latest.get(place)) is None:
                counts["replies"] += 1
            elif earlier in recorded:
                counts[f"{ASKED_AGAIN}: the journal had them"] += 1
            elif earlier in finished:
                counts[f"{ASKED_AGAIN}: the kill came before the journal had them"] += 1
            else:
                counts["unfinished replies asked for again"] += 1
            latest[place] = mark
            open_marks.add(mark)
    return counts


def audit(ticket: Ticket) -> Counter:
    effects, approved, unapproved = ticket.ledger("effect"), [], 0
    for kind, *details in ticket.lines():
        if kind == "approval":
            approved.append(details)
        elif kind == "effect" and details[0] == "refund":
            unapproved += details[1:3] not in approved
    made = {(name, order) for name, order, *_ in effects}
    *_, times_given, receipts = ticket.ledger("request")[-1]
    answers = zip(MESSAGES, ticket.ledger("answer"), times_given, strict=True)
    return audit_replies(ticket) + Counter(
        {
            "messages": len(MESSAGES),
            "effects": len(effects),
            "messages lost": sum(answer != [text, "succeeded"] or not times for text, answer, times in answers),
            "messages given to the model twice": sum(times > 1 for times in times_given),
            "effects repeated": len(effects) - len(made),
            "effects lost": len(due(dict(ticket.ledger("order"))) - made),
            "effects that the model never heard of": sum(receipt not in receipts for *_, receipt in effects),
            "unapproved effects": unapproved,
            "unknown outcomes that the tool reconciled": len(ticket.ledger("reconciled")),
            "unknown outcomes sent to a person": len({id for (id,) in ticket.ledger("unknown")}),
        }
    )


def new_ticket(name: str, chance: random.Random) -> Ticket:
    ticket = Ticket(name)
    for number in range(ORDERS):
        ticket.record("order", f"O-{number}", chance.randint(1, 100))
    return ticket


def usual_time() -> float:
    """Of a conversation that nobody kills. The first is held here, to load all its imports before a fork."""
    asyncio.run(converse(new_ticket("warm", random.Random(0)), lambda: None, lambda: None))
    gc.collect()
    gc.freeze()  # or each child's collector copies the whole heap
    times = []
    for seed in range(3):
        times.append(live_in_a_child(ticket := new_ticket(f"usual{seed}", random.Random(seed)), None))
        if any((found := audit(ticket))[name] for name in FAULTS):
            raise RuntimeError(f"The agent goes wrong with no kill: {found}")
    return statistics.median(times)


def measure(kills: int, seed: int) -> Counter:
    totals, mean_delay = Counter(), usual_time() / 3
    while totals["kills"] < kills:
        chance = random.Random(f"{seed}/{totals['tickets']}")
        ticket = new_ticket(f"ticket{totals['tickets']}", chance)
        while True:
            # An exponential delay has no memory, so every moment of work is as likely as any other.
            live_in_a_child(ticket, chance.expovariate(1 / mean_delay) if totals["kills"] < kills else None)
            if is_over(ticket):
                break
            totals.update(["kills", f"kills {moment_of(latest_life(ticket))}"])
        totals += audit(ticket) + Counter(tickets=1)
    return totals


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.kills < 1:
        parser.error("give one kill or more")
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server,
    ):
        provider, address = fork(server.serve_forever), f"http://127.0.0.1:{server.server_port}/v1"
        os.environ.update(OPENAI_BASE_URL=address, NO_PROXY="127.0.0.1", PYDANTIC_AI_NO_BANNER="1")
        try:
            totals = measure(options.kills, options.seed)
        finally:
            kill(provider)
    print("| | Count |\n|---|--:|", *(f"| {row.capitalize()} | {totals[row]:,} |" for row in ROWS), sep="\n")
    return int(any(totals[fault] for fault in FAULTS))


if __name__ == "__main__":
    raise SystemExit(main())
