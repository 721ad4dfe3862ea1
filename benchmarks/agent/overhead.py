"""What a turn adds to the provider's time, beside Pydantic AI's own agent, and how the store grows."""

import argparse
import asyncio
import contextlib
import json
import multiprocessing
import os
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx2
from pydantic_ai import Agent, Tool

from planrail import Runtime, tool

MODEL = "openai-chat:gpt-4o"
INSTRUCTIONS = "You are a support agent. " * 200
TOOLS = 14


class Provider(BaseHTTPRequestHandler):
    """Answers at once: with a call if the user asks for a look, and otherwise in words."""

    protocol_version = "HTTP/1.1"
    wbufsize = -1
    disable_nagle_algorithm = True
    latest = b""

    def do_POST(self) -> None:
        Provider.latest = body = self.rfile.read(int(self.headers["Content-Length"]))
        messages = json.loads(body)["messages"]
        message: dict[str, Any] = {"role": "assistant", "content": f"Here is answer {len(messages)}. " * 10}
        if messages[-1]["role"] == "user" and "Look" in messages[-1]["content"]:
            function = {"name": "find_0", "arguments": json.dumps({"order": f"O-{len(messages)}"})}
            message = {
                "role": "assistant",
                "tool_calls": [{"id": f"c{len(messages)}", "type": "function", "function": function}],
            }
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        usage = {"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050}
        reply = {
            "id": "r",
            "object": "chat.completion",
            "created": 1,
            "model": "gpt-4o",
            "choices": [choice],
            "usage": usage,
        }
        self._send(json.dumps(reply).encode())

    def do_GET(self) -> None:
        self._send(Provider.latest)

    def _send(self, data: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_: Any) -> None:
        pass


def find(order: str, detail: bool = False) -> dict[str, Any]:
    """Look an order up, with its lines."""
    return {"order": order, "lines": [{"item": f"item {n} of {order}", "cents": 100 * n} for n in range(25)]}


async def timed(work: Callable[[], Awaitable[Any]]) -> float:
    began = time.perf_counter()
    await work()
    return (time.perf_counter() - began) * 1000


async def measure(url: str, runtime: Runtime, messages: int, rounds: int) -> dict[str, float]:
    """Each earlier turn is four messages: the user's, a call, its result of 1 kB, and the reply."""
    agent = Agent(MODEL, instructions=INSTRUCTIONS, tools=[Tool(find, name=f"find_{n}") for n in range(TOOLS)])
    history: list[Any] = []
    for _ in range(messages // 4):
        history = (await agent.run("Look at my order, please.", message_history=history)).all_messages()
    times: dict[str, list[float]] = {"provider": [], "planrail": [], "pydantic_ai": []}
    async with httpx2.AsyncClient(trust_env=False) as client:
        for number in range(rounds):
            chat = await runtime.conversation(f"{messages}-{number}")
            for _ in range(messages // 4):
                assert (await chat.send("Look at my order, please.")).calls
            times["planrail"].append(await timed(lambda chat=chat: chat.send("Thank you.")))
            body = (await client.get(url)).content
            times["provider"].append(await timed(lambda body=body: client.post(url, content=body)))
            times["pydantic_ai"].append(await timed(lambda: agent.run("Thank you.", message_history=history)))
    return {name: statistics.median(values) for name, values in times.items()}


async def stored_bytes(folder: str, tools: list[Any], messages: int) -> int:
    store = f"{folder}/{messages}.db"
    async with Runtime(tools, store=store, model=MODEL, planning={"instructions": INSTRUCTIONS}) as runtime:
        chat = await runtime.conversation("c")
        for _ in range(messages // 4):
            await chat.send("Look at my order, please.")
    with contextlib.closing(sqlite3.connect(store)) as db:
        query = "SELECT (SELECT sum(length(events)) FROM turns) + (SELECT sum(length(value)) FROM blobs)"
        return int(db.execute(query).fetchone()[0])


async def main(url: str, rounds: int) -> None:
    tools = [tool(find, name=f"find_{n}", risk="low") for n in range(TOOLS)]
    with tempfile.TemporaryDirectory(dir=".") as folder:
        print("| Messages | The provider alone, ms | Planrail adds | Pydantic AI's agent adds |\n|--:|--:|--:|--:|")
        async with Runtime(
            tools, store=f"{folder}/runs.db", model=MODEL, planning={"instructions": INSTRUCTIONS}
        ) as runtime:
            for messages, times in ((20, rounds * 4), (200, rounds)):
                took = await measure(url, runtime, messages, times)
                added = [took[name] - took["provider"] for name in ("planrail", "pydantic_ai")]
                print(f"| {messages} | {took['provider']:.1f} | {added[0]:.1f} | {added[1]:.1f} |", flush=True)
        print("\n| Messages | Bytes stored for each |\n|--:|--:|")
        for messages in (100, 1000):
            print(f"| {messages:,} | {await stored_bytes(folder, tools, messages) // messages:,} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    provider = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
    provider.start()
    base = f"http://127.0.0.1:{server.server_port}/v1"
    os.environ |= {"OPENAI_BASE_URL": base, "OPENAI_API_KEY": "none", "PYDANTIC_AI_NO_BANNER": "1"}
    try:
        asyncio.run(main(f"{base}/chat/completions", options.rounds))
    finally:
        provider.terminate()
