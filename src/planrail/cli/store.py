"""Opens the store that a command's options name. It imports little, so that commands that only read start quickly."""

import contextlib
import shlex
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from planrail.cli.options import require_at_least
from planrail.errors import InputError
from planrail.journal.db.base import without_password
from planrail.journal.journal import Journal
from planrail.journal.records import History
from planrail.project.discovery import find_store, import_from_beside, read_config
from planrail.tools.context import DEFAULT_TENANT

if TYPE_CHECKING:
    from planrail.core.view import Run
    from planrail.rollout.state import Rollout


def store_of(options: Namespace) -> str:
    return find_store(options.store, options.config)


def store_flag(options: Namespace) -> str:
    """What a printed command must repeat in order to find the same store."""
    if options.store:
        return f" --store {shlex.quote(without_password(options.store))}"
    return f" --config {shlex.quote(options.config)}" if options.config else ""


def open_journal(options: Namespace) -> contextlib.AbstractContextManager[Journal]:
    return contextlib.closing(Journal(find_store(options.store, options.config)))


def read_run(options: Namespace, run: str) -> History:
    with open_journal(options) as journal:
        return journal.read(run)


def tenant_of(options: Namespace, run: "Run") -> str:
    """The store is read only for a run that waits for an event, since no other's report names its tenant."""
    if not any(request.kind == "event" for request in run.requests):
        return DEFAULT_TENANT
    with open_journal(options) as journal:
        return summary.tenant if (summary := journal.index.run(run.id)) else DEFAULT_TENANT


def read_planned_run(options: Namespace, run: str) -> History:
    history = read_run(options, run)
    if getattr(history.turns[0].events[0], "conversation", None) is not None:
        raise InputError(f"Run {run} is a conversation, which has no plan.", f"See its calls with: planrail log {run}")
    return history


@contextlib.contextmanager
def open_rollout(options: Namespace) -> Iterator["Rollout"]:
    from planrail.journal.rollouts import RolloutStore
    from planrail.rollout.state import Rollout

    if config := read_config(options.config):
        import_from_beside(config)
    with open_journal(options) as journal:
        yield Rollout(RolloutStore(journal))


def selected_runs(options: Namespace, journal: Journal) -> dict[str, int]:
    """The runs that the options of `add_run_filter` select, each with the number of its last turn."""
    from planrail.journal import prune

    require_at_least(options, older_than=0)
    for run in options.runs:
        journal.read(run)
    before = None if options.older_than is None else time.time() - options.older_than * 86_400
    return prune.last_turns(journal, before, options.tenant, options.runs)
