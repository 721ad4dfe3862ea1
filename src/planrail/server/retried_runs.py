"""A retry takes over a run's calls, so it is the retry that knows whether one has since been settled or undone."""

from dataclasses import asdict
from typing import Any

from planrail.core.state import RunState
from planrail.journal.records import History, retry_id
from planrail.server.reading import read_run
from planrail.server.request_records import outcome_of
from planrail.server.service import Service

_MAY_CHANGE = ("succeeded", "failed", "unknown")


async def outcomes_after_retries(service: Service, run: str, requests: list[str]) -> dict[str, Any]:
    """By request. It is empty if the run has not been retried."""
    latest = run
    while service.journal.index.run(retry_id(latest)):
        latest = retry_id(latest)

    def build(_: History, state: RunState) -> dict[str, Any]:
        made = [it for it in map(state.requests.all.get, requests) if it and it.opened.topic == "call" and it.calls]
        return {it.id: asdict(outcome) for it in made if (outcome := outcome_of(state, it))}

    return {} if latest == run else await read_run(service, latest, build)


def with_later_outcome(shown: dict[str, Any], request: str | None, later: dict[str, Any]) -> dict[str, Any]:
    is_open_to_change = shown["outcome"] and shown["outcome"]["state"] in _MAY_CHANGE
    return shown | {"outcome": later[request]} if request and request in later and is_open_to_change else shown
