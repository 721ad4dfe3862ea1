"""What a caller can do with runs, whichever protocol the call came by. Every way to a run passes through `find`."""

import asyncio
import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from planrail import values
from planrail.checks.plan import check
from planrail.checks.report import Report
from planrail.core.config import DEFAULT_POLICY, RunConfig
from planrail.core.events import RunStarted
from planrail.core.state import RunState
from planrail.core.view import plain, view
from planrail.documents.files import Document, parse_document
from planrail.documents.shapes import validated
from planrail.errors import InputError, Refused
from planrail.journal.records import History, RunSummary
from planrail.plans.document import Plan
from planrail.plans.graph import Graph
from planrail.policy.budget import Budget
from planrail.policy.rules import judge
from planrail.project.server_settings import ServerSettings
from planrail.runtime.supervisor import Supervisor
from planrail.server.auth.permissions import ASSERT, CONTROL, READ, START, Caller
from planrail.server.errors import ApiError, not_found
from planrail.server.overview import drawn
from planrail.server.schemas.requests import Amendment, Submission

ELSEWHERE = "This run was started with other tools or settings, so it goes on only where it was started."
_RUNS_KEPT = 8  # folded, since a page asks for one run again and again
_RUN_ID = re.compile(r"[0-9a-f]{1,40}")


class Service:
    """`configured` holds the inputs and facts that every run starts with, and what to achieve if nothing is asked."""

    def __init__(self, keeper: Supervisor, settings: ServerSettings, configured: Mapping[str, Any]) -> None:
        self.keeper, self.runtime, self.journal, self.settings = keeper, keeper.runtime, keeper.journal, settings
        self._configured = configured
        self._folded = lru_cache(_RUNS_KEPT)(self._fold)

    def find(self, caller: Caller, id: str, permission: str = READ, *, own_will_do: bool = True) -> RunSummary:
        """Another tenant's run is not there at all. For some things, having started the run is enough."""
        caller.require(permission, *([START] if own_will_do else []))
        run = self.journal.index.run(id) if _RUN_ID.fullmatch(id) else None
        if run is None or run.tenant != caller.tenant:
            raise not_found("run", id)
        if run.requester != caller.principal.name:
            caller.require(permission)
        return run

    def history(self, caller: Caller, id: str) -> History:
        return self.read(self.find(caller, id).id)[0]

    def read(self, id: str) -> tuple[History, RunState]:
        """They are shared, and only to be read."""
        return self._folded(id, self.journal.index.mark(id))

    def _fold(self, id: str, _mark: object) -> tuple[History, RunState]:
        return (history := self.journal.read(id)), history.state()

    def state(self, id: str) -> RunState:
        return self.read(id)[1]

    def shown(self, id: str, own: Callable[[Any], Any] = lambda value: value) -> dict[str, Any]:
        return plain(view(state := self.state(id)), own) | {"problem": self.problem(state)}

    def problem(self, state: RunState) -> str | None:
        """Why the service is not carrying a run on."""
        if state.ended and not state.is_unfinished:
            return None
        return self.keeper.problem_of(state.id) or (None if self.keeper.can_drive(state) else ELSEWHERE)

    def tools(self, caller: Caller) -> list[dict[str, Any]]:
        """Those that this caller's runs may use."""
        policy, specs = self.runtime._policy or DEFAULT_POLICY, self.runtime.catalog.specs.values()
        judged = [(spec, judge(policy, spec, caller.principal, {})) for spec in specs]
        return [{"risk": s.risk, **s.to_dict(), "approvers": v.approvers} for s, v in judged if not v.denied]

    # Starting

    async def start(self, caller: Caller, given: Submission, key: str | None = None) -> tuple[str, bool]:
        """The run's id, and whether it is new. A key decides the id, so the run and its key are stored as one."""
        started = self._opening(caller, given)
        request = values.digest(given.model_dump(exclude_defaults=True))
        if key is not None:
            origin = {**(started.origin or {}), "request": request}
            started = replace(started, run=values.digest([*caller.key, key])[:16], origin=origin)
        if not self.journal.index.run(started.run):
            self._require_room(caller)
        is_new = await self.keeper.start(started)
        if not is_new and (self.state(started.run).started.origin or {}).get("request") != request:
            raise ApiError(
                422, "This idempotency key was used for another request.", "Use a new key.", code="key_reused"
            )
        return started.run, is_new

    def _opening(self, caller: Caller, given: Submission) -> RunStarted:
        file = _plan_of(given)
        started = self.runtime._opening(given.goal, file.value if file else None, **self._situation(caller, given))
        started = replace(started, by_name=caller.by_name)
        # As on the command line: a given plan is run as it stands, unless the host was told to use a planner.
        return replace(started, planner=None) if file and not (started.origin or {}).get("planner") else started

    def _situation(self, caller: Caller, given: Submission) -> dict[str, Any]:
        caller.require(START)
        if given.facts:
            caller.require(ASSERT)
        configured, has_aim = self._configured, given.achieve or given.goal or given.plan or given.plan_text
        return {
            "inputs": {**configured.get("inputs", {}), **given.inputs},
            "facts": [*configured.get("facts", ()), *given.facts],
            "achieve": given.achieve if has_aim else configured.get("achieve", ()),
            "principal": caller.principal,
        }

    def _require_room(self, caller: Caller) -> None:
        if self.keeper.is_closing:
            raise ApiError(503, "The service is shutting down.", "Try again.")
        if self.keeper.under_way(caller.key) >= (most := self.settings.limits.active_runs):
            raise ApiError(429, f"{most:,} of your runs are under way already.", "Try again when some have ended.")

    @contextlib.contextmanager
    def _counted(self, caller: Caller) -> Iterator[None]:
        self._require_room(caller)
        self.keeper.active[caller.key] += 1
        try:
            yield
        finally:
            self.keeper.active[caller.key] -= 1

    async def preview(self, caller: Caller, given: Submission) -> dict[str, Any]:
        """Checks a plan, or makes one and checks it. No tool is called, and nothing is stored."""
        runtime, situation, file = self.runtime, self._situation(caller, given), _plan_of(given)
        with self._counted(caller):
            if file is None:
                run = view(await runtime._planned(self._opening(caller, given)))
                if run.plan is None:
                    detail = run.requests[0].message if run.requests else run.detail
                    return Report(run.diagnostics).to_dict() | {
                        "ok": False,
                        "detail": detail,
                        "plan": None,
                        "graph": None,
                    }
                file = Document("plan", "", {**run.plan, "goal": run.goal})
            limits: dict[str, Any] = {"policy": runtime._policy, "budget": runtime._budget}
            source = file if file.text else file.value
            report = await asyncio.to_thread(check, source, runtime.catalog, **situation, **limits)
        graph = drawn(Graph(Plan.model_validate(file.value)), runtime.catalog.specs) if report.ok else None
        return report.to_dict() | {"detail": None, "plan": file.value, "graph": graph}

    async def dry_run(self, caller: Caller, given: Submission) -> dict[str, Any]:
        situation, file = self._situation(caller, given), _plan_of(given)
        with self._counted(caller):
            return (await self.runtime.dry_run(given.goal, plan=file.value if file else None, **situation)).to_dict()

    # Steering

    async def cancel(self, caller: Caller, id: str) -> dict[str, Any]:
        await self.runtime.cancel(self.find(caller, id, CONTROL).id, by=caller.principal)
        return self.shown(id)

    async def resume(self, caller: Caller, id: str) -> dict[str, Any]:
        self._require_ours(self.state(self.find(caller, id, CONTROL).id))
        await self.keeper.recheck(id)
        return self.shown(id)

    async def rollback(self, caller: Caller, id: str) -> dict[str, Any]:
        self._require_ours(self.state(self.find(caller, id, CONTROL, own_will_do=False).id))
        self.runtime._order_rollback(id, caller.principal)
        return await self.carry_on(id)

    async def amend(self, caller: Caller, id: str, given: Amendment) -> dict[str, Any]:
        """The run keeps its requester's permissions, so only the requester may give it new aims."""
        run = self.find(caller, id, CONTROL)
        if run.requester != caller.principal.name and (given.goal or given.constraint or given.achieve is not None):
            raise ApiError(403, f"Only {run.requester}, who started this run, can change what it is to do.")
        require_no_looser(given.budget or {}, RunConfig(self.state(id)).budget.model_dump())
        await self.runtime.amend(id, **given.model_dump(), by=caller.principal)
        return await self.carry_on(id)

    async def carry_on(self, id: str) -> dict[str, Any]:
        if self.keeper.adopt(self.state(id)):
            await self.keeper.wake(id)
        return self.shown(id)

    def _require_ours(self, state: RunState) -> None:
        if not self.keeper.adopt(state):
            raise Refused(ELSEWHERE)


def require_no_looser(changes: Mapping[str, Any], most: Mapping[str, Any]) -> None:
    budget = validated(Budget, changes, "The budget")
    for name in changes:
        wanted, allowed = getattr(budget, name), most.get(name, -1)
        if name == "on_exhausted":
            is_looser = wanted != "fail"
        else:
            is_looser = allowed is not None and (wanted is None or wanted > allowed)
        if is_looser:
            raise ApiError(403, f"That would loosen {name}, which no request can do.", "Change the configuration.")


def _plan_of(given: Submission) -> Document | None:
    if given.plan_text is None:
        return None if given.plan is None else Document("plan", "", given.plan)
    file = parse_document(given.plan_text, "plan")
    if not isinstance(file.value, dict):
        raise InputError("The text does not hold a plan.", 'A plan is a mapping with "goal" and a list of "steps".')
    return replace(file, value=values.to_json(file.value, "The plan"))
