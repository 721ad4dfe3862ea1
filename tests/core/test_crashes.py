"""Restarts a run from every state that a crash could leave: after each commit, each answer and each effect."""

import asyncio
import sqlite3
from contextlib import closing

from support import STORE, history, patch, propose, step

from planrail import Runtime, ToolFailed, tool
from planrail.journal.journal import Journal
from planrail.runtime.replay import replay

STORY = [
    *["book 1", "charge 1", "undo charge 1", "undo book 1"],  # the revision undoes the first try
    *["book 2", "charge 2", "undo charge 2", "undo book 2"],  # and the failure, the second
]


class Planner:
    def next_step(self, context):
        if not context.plan:
            return propose(
                step("book", "book", room="1"),
                step("charge", "charge", room="${book}"),
                step("confirm", "confirm", room="${charge}"),
                on_failure="compensate",
            )
        is_first_try = context.plan.steps[0].arguments["room"] == "1"
        return patch(step("book", "book", room="2")) if is_first_try else {"decision": "give_up"}


class Hotel:
    """Its tools are async, so that nothing is committed while a copy is taken."""

    def __init__(self, ledger=(), approved=(), on_change=lambda: None):
        self.ledger, self.approved, self.on_change = list(ledger), list(approved), on_change

    def record(self, entry):
        assert "charge" not in entry or entry in self.approved or entry == "undo charge 2"
        self.ledger.append(entry)
        self.on_change()

    async def find_booking(self, room):
        return room if f"book {room}" in self.ledger else None

    async def unbook(self, result, room):
        self.record(f"undo book {result}")

    async def uncharge(self, result, room):
        self.record(f"undo charge {result}")

    @tool(risk="medium", reconcile=find_booking, compensate=unbook, writes=["room:{room}"])
    async def book(self, room: str) -> str:
        self.record(f"book {room}")
        return room

    @tool(risk="high", compensate=uncharge, once="charge:{room}")
    async def charge(self, room: str) -> str:
        self.record(f"charge {room}")
        return room

    @tool(risk="low")
    async def confirm(self, room: str) -> None:
        raise ToolFailed(f"room {room} is flooded")

    async def see_through(self, store, run_id=None):
        async with Runtime([self.book, self.charge, self.confirm], store=store, planner=Planner()) as runtime:
            run = await (runtime.resume(run_id) if run_id else runtime.run("Book a room"))
            while run.requests:
                request, room = run.requests[0], run.requests[0].arguments["room"]
                is_undo = request.details.get("undo") or request.message.startswith("Undoing")
                entry = f"{'undo ' if is_undo else ''}{request.tool} {room}"
                if request.kind == "approval":
                    self.approved.append(entry)
                    await runtime.approve(request.id, by="ann")
                else:
                    happened = entry in self.ledger
                    await runtime.resolve(request.id, happened=happened, result=room if happened else None)
                run = await runtime.resume(run.id)
            return run


def test_a_restart_from_any_position_tells_the_same_story(monkeypatch):
    positions = []

    def take_copy():
        name = f"copy-{len(positions)}.db"
        with closing(sqlite3.connect(STORE)) as original, closing(sqlite3.connect(name)) as copy:
            original.backup(copy)
        positions.append((name, list(hotel.ledger), list(hotel.approved)))

    def followed_by_a_copy(method):
        return lambda *args: (method(*args), take_copy())[0]

    hotel = Hotel(on_change=take_copy)
    with monkeypatch.context() as watching:
        for name in ("commit", "enqueue_checked"):
            watching.setattr(Journal, name, followed_by_a_copy(getattr(Journal, name)))
        whole = asyncio.run(hotel.see_through(STORE))
    assert (hotel.ledger, hotel.approved) == (STORY, ["charge 1", "undo charge 1", "charge 2"])
    assert len(positions) > 3 * len(STORY)

    for store, ledger, approved in positions:
        again = Hotel(ledger, approved)
        run = asyncio.run(again.see_through(store, whole.id))
        assert (again.ledger, set(again.approved)) == (STORY, set(hotel.approved)), store
        assert (run.reason, run.plan_version, run.open_risks) == ("step_failed", 2, []), store
        assert replay(history(run.id, store).turns)["identical"]
