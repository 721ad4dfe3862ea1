"""The methods of Runtime by which people answer a run. Each is recorded at once, and acts when it is next driven."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from planrail import values
from planrail.checks.plan import ANONYMOUS, parse_facts
from planrail.core import events as e
from planrail.core.admission import admit
from planrail.core.fold import apply
from planrail.core.state import RunState
from planrail.core.view import Run, view
from planrail.errors import InputError, Refused
from planrail.journal.journal import Journal
from planrail.journal.records import History
from planrail.policy.rules import Policy
from planrail.runtime.bundle_router import BundleRouter
from planrail.runtime.fork_guard import ForkGuard
from planrail.runtime.secrets import Secrets
from planrail.tools.context import Principal, named

Who = str | Principal


class Answering:
    _guard: ForkGuard
    _journal: Journal
    _policy: Policy | None
    _secrets: Secrets
    _versions: BundleRouter

    async def approve(self, request_id: str | Sequence[str], *, by: Who, edits: Mapping[str, Any] | None = None) -> Run:
        """Takes one request, or a list of one run's. `edits` replaces arguments of a call, which is checked again."""
        return self._answer(request_id, "approve", by, edits=dict(edits) if edits else None)

    async def reject(self, request_id: str | Sequence[str], *, by: Who, comment: str | None = None) -> Run:
        return self._answer(request_id, "reject", by, comment=comment)

    async def answer(self, request_id: str, text: Any, *, by: Who = ANONYMOUS) -> Run:
        return self._answer(request_id, "answer", by, value=text)

    async def resolve(self, request_id: str, *, happened: bool, result: Any = None, by: Who = ANONYMOUS) -> Run:
        """Settle a call whose outcome is unknown. If it did not happen, it is made again."""
        if result is not None and not happened:
            raise InputError("A call that did not happen has no result.", "Leave the result out.")
        return self._answer(request_id, "happened" if happened else "not_happened", by, value=result)

    async def amend(
        self,
        run_id: str,
        *,
        goal: str | None = None,
        achieve: Iterable[str] | None = None,
        constraint: str | None = None,
        budget: Mapping[str, Any] | None = None,
        by: Who = ANONYMOUS,
    ) -> Run:
        """Replace the goal, add a constraint or change limits. Nothing new starts until the planner has revised."""
        facts = None if achieve is None else [str(fact) for fact in parse_facts(achieve)]
        changes = values.to_json(
            [goal or None, constraint or None, facts, dict(budget) if budget else None], "The amendment"
        )
        if changes == [None] * 4:
            raise InputError(
                "The amendment changes nothing.", "Give a goal, facts to achieve, a constraint or a limit."
            )
        self._secrets.refuse_in(changes, "The amendment")

        def amendment(state: RunState) -> e.Observation:
            in_words = constraint or (goal and not facts)
            has_model = state.setup.get("has_model") or (
                not state.started.bundle and self._versions.configured.has_model
            )
            if in_words and state.planning.planner in ("goal", "auto") and not has_model:
                raise Refused(
                    "With no model, the goal planner cannot read words.", "Give facts to achieve, or a model."
                )
            return e.Amended(self._person(state, by).name, *changes)

        return self._post(run_id, amendment)

    def _answer(self, request_ids: str | Sequence[str], verdict: Any, by: Who, **fields: Any) -> Run:
        fields = values.to_json(fields, "The answer")
        self._secrets.refuse_in(fields, "The answer")
        ids: list[Any] = list(request_ids) if isinstance(request_ids, list | tuple) else [request_ids]
        if len(runs := set(map(run_of, ids))) != 1 or (len(ids) > 1 and fields.get("edits")):
            raise InputError("These requests cannot be answered together.", "Name requests of one run, with no edits.")

        def compose(id: str, state: RunState) -> e.Observation:
            person = self._person(state, by)
            roles, by_name = list(person.roles) or None, isinstance(by, str)
            return e.Answered(id, verdict, person.name, time.time(), roles, by_name=by_name, **fields)

        return self._post(runs.pop(), *(partial(compose, id) for id in ids))

    def _post(self, run_id: str, *composers: Callable[[RunState], e.Observation]) -> Run:
        """All the messages are recorded, or none."""
        self._guard.claim()
        state = RunState()

        def admitted(history: History) -> Iterator[e.Observation]:
            nonlocal state
            state = history.state()
            for compose in composers:
                message = admit(state, compose(state), self._journal.locks.is_held)
                apply(state, message)
                yield message

        self._journal.enqueue_checked(run_id, admitted)
        return view(state)

    def _person(self, state: RunState, who: Who) -> Principal:
        return named((self._policy or Policy.model_validate(state.setup.get("policy", {})))._principal(who))


def run_of(request_id: str) -> str:
    if not isinstance(request_id, str):
        raise InputError(f"A request is named by its id, not by a {type(request_id).__name__}.", "Pass request.id.")
    run_id, dash, _ = request_id.rpartition("-")
    if not dash:
        hint = f"A request's id ends in -1, -2 and so on. If this is a run, see: planrail status {request_id}"
        raise InputError(f'"{request_id}" is not the id of a request.', hint)
    return run_id
