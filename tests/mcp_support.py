"""The MCP servers in tests/servers, as the tests start and watch them."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import STORE, plan, step

from planrail import BlockingRuntime, InputError

SERVERS = Path(__file__).parent / "servers"


def local(*args, script="plain.py", **more):
    return {"command": sys.executable, "args": [str(SERVERS / script), *args], **more}


@contextlib.contextmanager
def serving():
    """Gives a function that starts a server over HTTP, and returns its settings and its process."""
    started = []

    def start(script="plain.py", port=0, **env):
        command = [sys.executable, SERVERS / script, "--http", str(port)]
        started.append(process := subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | env))
        process.port = int(process.stdout.readline())
        return {"url": f"http://127.0.0.1:{process.port}/mcp"}, process

    try:
        yield start
    finally:
        for process in started:
            process.kill()
            process.communicate()


def connected(server, **options):
    return BlockingRuntime(store=STORE, mcp={"mcpServers": {"s": server}}, tool_options=options or None)


def called(runtime, tool, /, **arguments):
    return runtime.run(plan=plan(step("a", f"s.{tool}", **arguments))).steps["a"]


def refusal(server):
    with pytest.raises(InputError) as raised, connected(server):
        pass
    assert len(str(raised.value).splitlines()) <= 2
    return str(raised.value)


def noted(word):
    """The process id of each server that has noted this word, once for each time."""
    lines = Path("server.log").read_text(encoding="utf-8").splitlines() if Path("server.log").exists() else []
    return [int(line.split()[0]) for line in lines if line.endswith(f" {word}")]
