"""What a caller can do with runs, whichever protocol the call came by. Every way to a run passes through `find`."""

import asyncio
import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

from planrail import values
from planrail.checks.plan import check
from planrail.checks.report import Report
from planrail.compiler.plan_files import is_python
from planrail.core.chat.progress import has_work
from planrail.core.config import DEFAULT_POLICY, RunConfig
from planrail.core.events import RunStarted
from planrail.core.state import RunState
from planrail.core.view import plain, view
from planrail.documents.files import Document, parse_document
from planrail.documents.shapes import validated
from planrail.errors import InputError, Refused
from planrail.journal.journal import Journal
from planrail.journal.records import History, RunSummary
from planrail.plans.document import Plan
from planrail.plans.graph import Graph
from planrail.plans.sub_plans import with_sub_plans
from planrail.policy.budget import Budget
from planrail.policy.verdicts import as_enforced, judge
from planrail.project.server_settings import ServerSettings
from planrail.project.workspace import Workspace
from planrail.runtime.retries import retry_event
from planrail.runtime.run_request import RunRequest
from planrail.runtime.runtime import Runtime, coordinator_of
from planrail.runtime.supervisor import Supervisor
from planrail.server.auth.permissions import ASSERT, CONTROL, READ, SEND, START, Caller
from planrail.server.errors import ApiError, not_found
from planrail.server.overview import drawn
from planrail.server.schemas.requests import Amendment, OutsideEvent, Submission
from planrail.text import brief, suggest
from planrail.tools.catalog import Catalog

ELSEWHERE = "This run was started with other tools or settings, so it goes on only where it was started."
FIRST_TOKEN_VARIABLE = "PLANRAIL_TOKEN"
STRONG_TOKEN_LENGTH = 20
_RUN_ID = re.compile(r"[0-9a-f]{1,40}(r[0-9]{1,9})?")


class Service:
    """It keeps going the runs that are marked with `owner`. `defaults` is what the configuration adds to each run."""

    def __init__(self, runtime: Runtime, owner: str, settings: ServerSettings, defaults: RunRequest) -> None:
        self.runtime, self.settings, self._defaults = runtime, settings, defaults
        self.coordinator = coordinator_of(runtime)
        self.journal, self.config = self.coordinator.journal, self.coordinator.config
        self.supervisor = Supervisor(self.coordinator, owner, settings.shutdown_seconds)
        self._previews: Counter[tuple[str, str]] = Counter()  # under way, by tenant and requester

    @classmethod
    def for_workspace(cls, workspace: Workspace, store: str, owner: str) -> Self:
        """With no tools it can only show conversations, and take answers to them."""
        config = workspace.config
        if not (
            config.server or config.tool_options or config.policy or workspace.has_tools or _has_conversations(store)
        ):
            workspace.require_tools()
        defaults = workspace.defaults()
        return cls(workspace.runtime(store), owner, workspace.server_settings, defaults)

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
        """Both are shared, and move on whenever the run is read again. Only read them."""
        folded = self.coordinator.cache.get(id)
        return folded.history, folded.state

    def state(self, id: str) -> RunState:
        return self.read(id)[1]

    def shown(self, id: str, own: Callable[[Any], Any] = lambda value: value) -> dict[str, Any]:
        return plain(view(state := self.state(id)), own) | {"problem": self.problem(state)}

    def problem(self, state: RunState) -> str | None:
        """Why the service is not continuing a run."""
        if state.conversation:
            return self.supervisor.problem_of(state.id) if has_work(state) else None
        if state.ended and not state.is_unfinished:
            return None
        return self.supervisor.problem_of(state.id) or (None if self.supervisor.can_drive(state) else ELSEWHERE)

    def tools(self, caller: Caller) -> list[dict[str, Any]]:
        """Those that this caller's runs may use."""
        policy, specs = self.config.policy or DEFAULT_POLICY, self.runtime.catalog.specs.values()
        judged = [(spec, as_enforced(policy, judge(policy, spec, caller.principal, {}))) for spec in specs]
        return [{"risk": s.risk, **s.to_dict(), "approvers": v.approvers} for s, v in judged if not v.denied]

    def _callable_by(self, caller: Caller) -> Catalog:
        return Catalog(self.runtime.catalog[tool["name"]] for tool in self.tools(caller))

    # Starting

    async def start(self, caller: Caller, given: Submission, key: str | None = None) -> tuple[str, bool]:
        """The run's id, and whether it is new."""
        started = self._start_event(caller, given, key)
        if not self.journal.index.run(started.run):
            self._require_room(caller)
        return started.run, await self.supervisor.start(started)

    def _start_event(self, caller: Caller, given: Submission, key: str | None = None) -> RunStarted:
        file = self._plan_of(caller, given)
        request = RunRequest(
            goal=given.goal, plan=file.value if file else None, key=key, **self._situation(caller, given)
        )
        started = replace(self.coordinator.start_event(request), by_name=caller.by_name)
        if key is not None:
            started.origin = {
                **(started.origin or {}),
                "request": values.digest(given.model_dump(exclude_defaults=True)),
            }
        return started

    def _plan_of(self, caller: Caller, given: Submission) -> Document | None:
        """A step may name a plan that the configuration has saved, and no other file."""

        def find(name: str, _: str | None) -> tuple[Any, str]:
            planners = self.coordinator.bundles.configured
            if found := planners.find_saved_plan(name):
                return found
            hint = suggest(
                name, planners.saved_names, "Add it to planning.plans, or write the plan itself in the step."
            )
            raise InputError(f"There is no saved plan {brief(name)}.", hint)

        file = _document_of(given, lambda: self._callable_by(caller))
        return file and replace(file, value=with_sub_plans(file.value, find=find))

    def _situation(self, caller: Caller, given: Submission) -> dict[str, Any]:
        caller.require(START)
        if given.facts:
            caller.require(ASSERT)
        defaults, has_own_goal = self._defaults, given.achieve or given.goal or given.plan or given.plan_text
        return {
            "inputs": {**(defaults.inputs or {}), **given.inputs},
            "facts": [*defaults.facts, *given.facts],
            "achieve": given.achieve if has_own_goal else defaults.achieve,
            "principal": caller.principal,
        }

    def _require_room(self, caller: Caller) -> None:
        if self.supervisor.is_closing:
            raise ApiError(503, "The service is shutting down.", "Try again.")
        under_way = self._previews[caller.key] + self.coordinator.engine.count_active(*caller.key)
        under_way += self.coordinator.conversations.chat.count_unfollowed(*caller.key)
        if under_way >= (most := self.settings.limits.active_runs):
            raise ApiError(429, f"{most:,} of your runs are under way already.", "Try again when some have ended.")

    @contextlib.contextmanager
    def counted(self, caller: Caller) -> Iterator[None]:
        self._require_room(caller)
        self._previews[caller.key] += 1
        try:
            yield
        finally:
            self._previews[caller.key] -= 1

    async def preview(self, caller: Caller, given: Submission) -> dict[str, Any]:
        """Checks a plan, or makes one and checks it. No tool is called, and nothing is stored."""
        runtime, situation, file = self.runtime, self._situation(caller, given), self._plan_of(caller, given)
        with self.counted(caller):
            if file is None:
                run = view(await self.coordinator.local.plan(self._start_event(caller, given)))
                if run.plan is None:
                    detail = run.requests[0].message if run.requests else run.detail
                    return Report(run.diagnostics).to_dict() | {
                        "ok": False,
                        "detail": detail,
                        "plan": None,
                        "graph": None,
                    }
                file = Document("plan", "", {**run.plan, "goal": run.goal})
            limits: dict[str, Any] = {"policy": self.config.policy, "budget": self.config.budget}
            source = file if file.text else file.value
            report = await asyncio.to_thread(check, source, runtime.catalog, **situation, **limits)
        graph = drawn(Graph(Plan.model_validate(file.value)), runtime.catalog.specs) if report.ok else None
        return report.to_dict() | {"detail": None, "plan": file.value, "graph": graph}

    async def dry_run(self, caller: Caller, given: Submission) -> dict[str, Any]:
        situation, file = self._situation(caller, given), self._plan_of(caller, given)
        with self.counted(caller):
            return (await self.runtime.dry_run(given.goal, plan=file.value if file else None, **situation)).to_dict()

    # Steering

    async def cancel(self, caller: Caller, id: str) -> dict[str, Any]:
        await self.runtime.cancel(self.find(caller, id, CONTROL).id, by=caller.principal)
        return self.shown(id)

    async def resume(self, caller: Caller, id: str) -> dict[str, Any]:
        self._require_ours(self.state(self.find(caller, id, CONTROL).id))
        await self.supervisor.wake(id, recheck=True)
        return self.shown(id)

    async def rollback(self, caller: Caller, id: str) -> dict[str, Any]:
        self._require_ours(self.state(self.find(caller, id, CONTROL, own_will_do=False).id))
        self.coordinator.inbox.request_rollback(id, caller.principal)
        return await self.continue_run(id)

    async def retry(self, caller: Caller, id: str) -> tuple[str, bool]:
        """The retry's id, and whether it is new. Like a resumed run, it keeps its requester's permissions."""
        self._require_ours(state := self.state(self.find(caller, id, CONTROL).id))
        if not state.retried_as:
            self._require_room(caller)
        started = await retry_event(self.coordinator, id, caller.principal, None)
        return started.run, await self.supervisor.start(started)

    async def signal(self, caller: Caller, given: OutsideEvent) -> int:
        caller.require(SEND)
        for run in (runs := await self.runtime.signal(given.name, given.data, key=given.key, by=caller.principal)):
            if self.supervisor.adopt(self.state(run)):
                await self.supervisor.wake(run)
        return len(runs)

    async def amend(self, caller: Caller, id: str, given: Amendment) -> dict[str, Any]:
        """The run keeps its requester's permissions, so only the requester may give it new aims."""
        run = self.find(caller, id, CONTROL)
        if run.requester != caller.principal.name and (given.goal or given.constraint or given.achieve is not None):
            raise ApiError(403, f"Only {run.requester}, who started this run, can change what it is to do.")
        require_no_looser(given.budget or {}, RunConfig(self.state(id)).budget.model_dump())
        await self.runtime.amend(id, **given.model_dump(), by=caller.principal)
        return await self.continue_run(id)

    async def continue_run(self, id: str) -> dict[str, Any]:
        if self.supervisor.adopt(self.state(id)):
            await self.supervisor.wake(id)
        return self.shown(id)

    def _require_ours(self, state: RunState) -> None:
        if not self.supervisor.adopt(state):
            raise Refused(ELSEWHERE)


def _has_conversations(store: str) -> bool:
    with contextlib.closing(Journal(store)) as journal:
        return journal.exists and journal.index.has_conversations()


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


def _document_of(given: Submission, catalog: Callable[[], Catalog]) -> Document | None:
    if given.plan_text is None:
        return None if given.plan is None else Document("plan", "", given.plan)
    if is_python(given.plan_text):
        from planrail.compiler.loading import compile_text, tools_of

        return Document("plan", "", compile_text(given.plan_text, tools_of(catalog())))
    file = parse_document(given.plan_text, "plan")
    if not isinstance(file.value, dict) or not file.value.keys() & Plan.model_fields.keys():
        hint = 'A plan is a Python function, or a mapping with "goal" and a list of "steps".'
        raise InputError("The text does not hold a plan.", hint)
    return replace(file, value=values.to_json(file.value, "The plan"))
