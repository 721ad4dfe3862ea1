"""Makes the event that starts a retry, once the failed run has been marked as taken over."""

from dataclasses import replace
from typing import Any

from planrail.core import events as e
from planrail.core.admission import admit
from planrail.core.fold import fold
from planrail.core.machine import StateMachine
from planrail.errors import RunBusy
from planrail.journal.records import History, retry_id
from planrail.runtime.configuration import Who
from planrail.runtime.coordinator import Coordinator

_SECONDS_TO_TAKE_OVER = 15


async def retry_event(coordinator: Coordinator, run: str, by: Who, deps: Any) -> e.RunStarted:
    """After a crash in between, or in a race, it gives the same run again."""
    journal = coordinator.journal
    history = journal.read(run)
    if not (state := history.state()).retried_as:
        admit(state, e.RetryRequested("", ""), journal.locks.is_held)
        (engine := coordinator.next_engine(run)).check_deps(deps)
        if engine is coordinator.local:  # what is missing is refused before the failed run is given up
            machine = StateMachine()
            machine.handle([_start_of(history)], state.updated)
            coordinator.local.changed_setup(machine.state, History([], []))
        coordinator.inbox.request_retry(run, by)
    if journal.inbox(run):
        await coordinator.current_engine(run).consume_inbox(run, _SECONDS_TO_TAKE_OVER)
    if not fold((history := journal.read(run)).turns).retried_as:
        if coordinator.temporal.owns(run):
            raise RunBusy(f"No worker has taken up run {run} yet.", "Start one, and retry it again.")
        raise RunBusy(f"Another process is driving run {run}.", "Retry it again in a moment.")
    return _start_of(history)


def _start_of(history: History) -> e.RunStarted:
    first = history.turns[0].events[0]
    assert isinstance(first, e.RunStarted)
    own = [
        [turn.at, [e.encode(replace(it, inherited=None) if isinstance(it, e.RunStarted) else it) for it in turn.events]]
        for turn in history.turns
    ]
    origin = first.origin and {name: value for name, value in first.origin.items() if name not in ("host", "request")}
    inherited = [*(first.inherited or ()), *own]
    return replace(
        first, run=retry_id(first.run), retries=first.run, inherited=inherited, origin=origin, asks_ahead=True
    )
