"""Replies that are built from a whole run, which may be large. Other callers do not wait for them."""

from collections.abc import Callable
from typing import TypeVar
from weakref import WeakKeyDictionary

from starlette.responses import Response

from planrail.core.state import RunState
from planrail.core.view import plain, view
from planrail.journal.records import History
from planrail.runtime.run_cache import FoldedRun
from planrail.server.large_json import large_json_response
from planrail.server.middleware import json_response
from planrail.server.run_log import RunLog
from planrail.server.run_readers import RunReader, RunReaders
from planrail.server.service import Service

T = TypeVar("T")

_readers: WeakKeyDictionary[Service, RunReaders] = WeakKeyDictionary()


def reader_of(service: Service, run: str) -> RunReader:
    if service not in _readers:
        _readers[service] = RunReaders(service.journal)
    return _readers[service].of(run)


async def read_run(service: Service, run: str, build: Callable[[History, RunState], T]) -> T:
    """`build` only reads what it is given, and may be called in another thread.

    Both stand still until it returns, and no longer. Events and users' values never change, so it may return those.
    It must not call `service.state` or the like, which belong to the event loop.
    """
    return await reader_of(service, run).read(lambda folded: build(folded.history, folded.state))


async def run_response(
    service: Service,
    run: str,
    build: Callable[[History, RunState], object],
    status: int = 200,
    headers: dict[str, str] | None = None,
) -> Response:
    reader = reader_of(service, run)
    return await reader.read(lambda it: _responder(reader)(build(it.history, it.state), status, headers))


async def log_response(service: Service, run: str, build: Callable[[RunLog], object]) -> Response:
    reader = reader_of(service, run)
    return await reader.read_log(lambda log: _responder(reader)(build(log)))


def _responder(reader: RunReader) -> Callable[..., Response]:
    return large_json_response if reader.is_large else json_response


async def warm(service: Service, run: str) -> None:
    """Call it before `service.state(run)`, an answer or a cancellation, which then read only what is new."""
    reader, cache = reader_of(service, run), service.coordinator.cache

    def copy(folded: FoldedRun) -> FoldedRun | None:
        if not reader.is_large or ((kept := cache.peek(run)) and kept.size >= folded.size):
            return None
        return FoldedRun(History([*folded.history.turns], [*folded.history.inbox]))

    if fresh := await reader.read(copy):
        cache.keep(run, fresh)


async def shown_response(
    service: Service, run: str, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    """The reply with the run itself."""

    def build(_: History, state: RunState) -> object:
        return plain(view(state), lambda value: value) | {"problem": service.problem(state)}

    return await run_response(service, run, build, status, headers)
