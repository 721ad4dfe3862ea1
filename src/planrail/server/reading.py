"""Replies that are built from a whole run, which may be large."""

from collections.abc import Callable
from typing import TypeVar

from starlette.responses import Response

from planrail.core.state import RunState
from planrail.journal.records import History
from planrail.server.middleware import json_response
from planrail.server.service import Service

T = TypeVar("T")


async def read_run(service: Service, run: str, build: Callable[[History, RunState], T]) -> T:
    """`build` only reads what it is given, and may be called in another thread."""
    return build(*service.read(run))


async def run_response(service: Service, run: str, build: Callable[[History, RunState], object]) -> Response:
    return json_response(await read_run(service, run, build))
