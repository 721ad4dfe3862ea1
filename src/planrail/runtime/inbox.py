"""Puts people's answers and orders in a run's inbox. Each is recorded at once, and acts when the run is next driven."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from planrail import values
from planrail.checks.plan import parse_facts
from planrail.core import events as e
from planrail.core.admission import admit
from planrail.core.execution.compensation import can_undo
from planrail.core.execution.waits import MAX_EVENT_NAME
from planrail.core.state import RunState
from planrail.core.turn import TurnContext
from planrail.core.view import Run
from planrail.errors import InputError, Refused
from planrail.journal.records import retry_id
from planrail.runtime.configuration import Who
from planrail.runtime.conversations.engine import ConversationEngine
from planrail.runtime.engine import EngineContext
from planrail.runtime.run_cache import RunCache

_MAX_EVENT_BYTES = 2**20


class InboxWriter:
    def __init__(self, context: EngineContext, cache: RunCache, conversations: ConversationEngine) -> None:
        self._journal, self._config, self._bundles = context.journal, context.config, context.bundles
        self._cache, self._conversations = cache, conversations

    def answer(self, request_ids: str | Sequence[str], verdict: Any, by: Who, **fields: Any) -> Run:
        fields = values.to_json(fields, "The answer")
        self._config.secrets.refuse_in(fields, "The answer")
        ids: list[Any] = list(request_ids) if isinstance(request_ids, list | tuple) else [request_ids]
        if len(runs := set(map(run_of, ids))) != 1 or (len(ids) > 1 and fields.get("edits")):
            raise InputError("These requests cannot be answered together.", "Name requests of one run, with no edits.")

        def compose(id: str, state: RunState) -> e.Observation:
            person = self._config.person(state, by)
            roles, by_name = list(person.roles) or None, isinstance(by, str)
            return e.Answered(id, verdict, person.name, time.time(), roles, by_name=by_name, **fields)

        return self._post(runs.pop(), *(partial(compose, id) for id in ids))

    def amend(
        self,
        run: str,
        by: Who,
        *,
        goal: str | None,
        achieve: Iterable[str] | None,
        constraint: str | None,
        budget: Mapping[str, Any] | None,
    ) -> Run:
        facts = None if achieve is None else [str(fact) for fact in parse_facts(achieve)]
        limits = dict(budget) if budget else None
        changes = values.to_json([goal or None, constraint or None, facts, limits], "The amendment")
        if all(change is None for change in changes):
            raise InputError(
                "The amendment changes nothing.", "Give a goal, facts to achieve, a constraint or a limit."
            )
        self._config.secrets.refuse_in(changes, "The amendment")

        def compose(state: RunState) -> e.Observation:
            in_words = constraint or (goal and not facts)
            has_model = state.setup.get("has_model") or (
                not state.started.bundle and self._bundles.configured.has_model
            )
            if in_words and state.planning.planner in ("goal", "auto") and not has_model:
                raise Refused(
                    "With no model, the goal planner cannot read words.", "Give facts to achieve, or a model."
                )
            return e.Amended(self._config.person(state, by).name, *changes)

        return self._post(run, compose)

    def lift(self, request_id: str, by: Who) -> Run:
        def compose(state: RunState) -> e.Observation:
            person = self._config.person(state, by)
            return e.RejectionLifted(request_id, person.name, list(person.roles) or None)

        return self._post(run_of(request_id), compose)

    def request_cancellation(self, run: str, by: Who) -> None:
        self._post(run, lambda state: e.CancelRequested(self._config.person(state, by).name))

    def request_retry(self, run: str, by: Who) -> None:
        self._post(run, lambda state: e.RetryRequested(self._config.person(state, by).name, retry_id(run)))

    def signal(self, name: str, data: Any, key: str | None, by: Who) -> list[str]:
        if not (isinstance(name, str) and 0 < len(name) <= MAX_EVENT_NAME):
            raise InputError(
                f"An event's name is text of 1 to {MAX_EVENT_NAME} characters.", 'Give one such as "ci:abc".'
            )
        name, data, key = values.to_json([name, data, key], "The event")
        self._config.secrets.refuse_in([name, data], "The event")
        if len(values.dumps(data).encode()) > _MAX_EVENT_BYTES:
            raise InputError("An event's data is at most 1 MB.", "Send an id, and let a step fetch the rest.")
        sender = self._config.requester(by)
        return self._journal.signal(sender.tenant, name, data, key, sender.name)

    def request_rollback(self, run: str, by: Who) -> None:
        def compose(state: RunState) -> e.Observation:
            person = self._config.person(state, by)
            if state.conversation:  # its calls are held up while a rollback lasts, so start none that cannot go on
                context = TurnContext(state)
                calls = [call.id for call in state.calls.possibly_in_effect() if can_undo(context, call)]
                self._conversations.require_tools_to_undo(state, calls)
            rights = list(person.roles) or None, list(person.permissions) or None
            return e.RollbackRequested(person.name, *rights, by_name=isinstance(by, str))

        self._post(run, compose)

    def _post(self, run: str, *composers: Callable[[RunState], e.Observation]) -> Run:
        """All the messages are recorded, or none."""
        if self._conversations.owns(run):  # it has no driver to wait for
            self._conversations.post(run, composers)
            return self._cache.get(run).snapshot()
        snapshots: list[Run] = []  # the run after each message

        def admitted() -> Iterator[e.Observation]:
            folded = self._cache.get(run)
            for compose in composers:
                yield admit(folded.state, compose(folded.state), self._journal.locks.is_held)
                folded = self._cache.get(run)
                snapshots.append(folded.snapshot())

        try:
            self._journal.enqueue_checked(run, admitted)
        except BaseException:
            if snapshots:  # the cache has read messages that were then rolled back
                self._cache.forget(run)
            raise
        return snapshots[-1]


def run_of(request_id: str) -> str:
    if not isinstance(request_id, str):
        raise InputError(f"A request is named by its id, not by a {type(request_id).__name__}.", "Pass request.id.")
    run, dash, _ = request_id.rpartition("-")
    if not dash:
        raise InputError(
            f'"{request_id}" is not the id of a request.',
            "A request's id ends in -1, -2 and so on.",
            code="not_a_request",
            run=request_id,
        )
    return run
