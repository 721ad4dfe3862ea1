"""A web chat for the shop's customers. A refund waits for the staff, in Planrail's console at /staff/.

    python web_chat.py --model openai:gpt-6.1-sol

Nobody signs in here, so any visitor can ask about any order. In a real shop, give the customer to the tools as `deps`.
"""

import argparse
import contextlib
import hashlib
import json
import os
import re
import secrets
import socket
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import Body, Cookie, FastAPI
from fastapi.responses import FileResponse, StreamingResponse

from planrail import Conversation, PlanrailError, Project, TextEvent, Turn, TurnEnded
from planrail.server import create_app

HERE = Path(__file__).parent
SECRET = "^[0-9a-f]{32}$"
Visitor = Annotated[str, Cookie(pattern=SECRET)]


def build(project: Project) -> FastAPI:
    runtime, staff = project.runtime(), create_app(project)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with runtime, staff.router.lifespan_context(staff):
            yield

    app = FastAPI(lifespan=lifespan, docs_url=None, redoc_url=None)
    app.mount("/staff", staff)

    async def conversation_of(visitor: str) -> Conversation:
        id = hashlib.sha256(visitor.encode()).hexdigest()[:24]  # the staff see the id, so it is not the cookie itself
        return await runtime.conversation(f"web-{id}", principal="web-chat")

    @app.get("/")
    async def page(visitor: Annotated[str, Cookie()] = "") -> FileResponse:
        response = FileResponse(HERE / "web_chat.html")
        if not re.match(SECRET, visitor):
            response.set_cookie("visitor", secrets.token_hex(16), httponly=True, samesite="strict")
        return response

    @app.get("/history")
    async def history(visitor: Visitor) -> list[dict[str, object]]:
        turns = await (await conversation_of(visitor)).turns()
        return [for_the_customer(turn) for turn in turns]

    @app.post("/messages")
    async def messages(
        visitor: Visitor, text: Annotated[str | None, Body(embed=True, max_length=4000)] = None
    ) -> StreamingResponse:
        """With no text, it waits for the staff's answer."""
        return StreamingResponse(lines(await conversation_of(visitor), text), media_type="application/x-ndjson")

    return app


def for_the_customer(turn: Turn) -> dict[str, object]:
    """The agent's words and how the turn stands. Calls and their results stay with the staff."""
    shown = {name: getattr(turn, name) for name in ("number", "text", "reply", "state", "reason")}
    return shown | {"waits": bool(turn.requests)}


async def lines(chat: Conversation, text: str | None) -> AsyncIterator[str]:
    try:
        async for event in chat.stream(text, wait=20 if text is None else 0):
            if isinstance(event, TextEvent):
                shown: dict[str, object] = {"type": event.type, "text": event.text}
            elif isinstance(event, TurnEnded):
                shown = {"type": event.type} | for_the_customer(event.turn)
            else:
                shown = {"type": "progress"}
            yield json.dumps(shown) + "\n"
    except PlanrailError:
        yield json.dumps({"type": "turn.ended", "state": "failed"}) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", required=True)
    parser.add_argument("--port", type=int, default=0)
    options = parser.parse_args()
    token = os.environ.setdefault("PLANRAIL_TOKEN", secrets.token_hex(32))
    app = build(Project.load(HERE / "planrail.yaml", model=options.model))
    listening = socket.create_server(("127.0.0.1", options.port))
    address = f"http://127.0.0.1:{listening.getsockname()[1]}"
    print(f"Customers: {address}/\nStaff: {address}/staff/ with the token {token}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)).run([listening])
