"""The MCP servers in tests/servers, as the tests start and watch them."""

import sys
from pathlib import Path

SERVERS = Path(__file__).parent / "servers"


def local(*args, script="plain.py", **more):
    return {"command": sys.executable, "args": [str(SERVERS / script), *args], **more}


def noted(word):
    """The process id of each server that has noted this word, once for each time."""
    lines = Path("server.log").read_text(encoding="utf-8").splitlines() if Path("server.log").exists() else []
    return [int(line.split()[0]) for line in lines if line.endswith(f" {word}")]
