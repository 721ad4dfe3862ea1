"""The starter projects that `planrail init` writes: their files, and what to type next."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from functools import partial
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

_MODEL = "openai:gpt-6.1-sol"  # as in chat/planrail.yaml
_CHAT = 'planrail chat "Please refund order O-1"'


class Starter(NamedTuple):
    files: dict[str, str]  # each one's text, by name
    commands: list[str]  # to type in this order
    notes: list[str]


def _plan(folder: Path) -> Starter:
    from planrail.plans.document import plan_schema

    files = _read("plan", "tools.py", "planrail.yaml", "publish_page.py", "plan.yaml", "notes.md")
    commands = ["planrail tools", "planrail run --plan publish_page.py", 'planrail run --achieve "published(notes)"']
    note = "The first run follows a plan in Python, and the second has the solver write one. Neither needs a model."
    return Starter({**files, "plan.schema.json": _json(plan_schema())}, commands, [note])


def _chat(folder: Path) -> Starter:
    notes = [f"The chat uses {_MODEL}. Name another model in planrail.yaml, or with --model."]
    if not os.environ.get("OPENAI_API_KEY"):
        notes.append("OPENAI_API_KEY is not set, and that model cannot be used without it.")
    return Starter(_read("chat", "tools.py", "planrail.yaml") | _read(".", "shop.py"), ["planrail tools", _CHAT], notes)


def _guard(extra: str, module: str, real_model: str, folder: Path) -> Starter:
    files = _read(extra, "agent.py") | _read("guard", "approvals.py", "planrail.yaml") | _read(".", "shop.py")
    install = [] if find_spec(module) else [f'pip install "planrail[{extra}]"']
    run = f"{_python()} agent.py"
    note = f"It runs on a scripted stand-in for a model. For a real one, with OPENAI_API_KEY set: {run} {real_model}"
    return Starter(files, [*install, run], [note])


def _mcp(folder: Path) -> Starter:
    # An MCP client starts servers from a folder and a PATH of its own.
    config, server = (os.path.abspath(folder / name) for name in ("planrail.yaml", "server.py"))
    proxy = ["-m", "planrail", "mcp", "--proxy", "--config", config]
    files = _read("mcp", "server.py", "client.py", "planrail.yaml") | _read(".", "shop.py")
    files["servers.json"] = _json({"mcpServers": {"shop": {"command": sys.executable, "args": [server]}}})
    files["client.json"] = _json({"mcpServers": {"planrail": {"command": sys.executable, "args": proxy}}})
    notes = [
        "client.py is a stand-in for an MCP client, with no model. Approve its refund, then run it again.",
        "For a real client, copy the entry in client.json to its settings. Name your own servers in servers.json.",
    ]
    return Starter(files, ["planrail tools", f"{_python()} client.py"], notes)


# Each one's summary, and what makes it for a folder.
STARTERS: dict[str, tuple[str, Callable[[Path], Starter]]] = {
    "plan": ("run a plan written in Python", _plan),
    "chat": ("chat with Planrail's agent", _chat),
    "pydantic-ai": ("guard a Pydantic AI agent", partial(_guard, "pydantic-ai", "pydantic_ai", _MODEL)),
    "langchain": ("guard a LangChain or LangGraph agent", partial(_guard, "langchain", "langchain", _MODEL)),
    "openai-agents": (
        "guard an agent of the OpenAI Agents SDK",
        partial(_guard, "openai-agents", "agents", _MODEL.removeprefix("openai:")),
    ),
    "mcp": ("guard any MCP client, with a proxy", _mcp),
}


def _read(part: str, *names: str) -> dict[str, str]:
    source = resources.files("planrail.cli") / "starter_files" / part
    return {name: (source / f"{name}.txt").read_text(encoding="utf-8") for name in names}


def _json(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"


def _python() -> str:
    """The command for the Python that has Planrail, which with pipx or uv is not the one on the PATH."""
    found = shutil.which("python")
    return "python" if found and Path(found).parent == Path(sys.executable).parent else shlex.quote(sys.executable)
