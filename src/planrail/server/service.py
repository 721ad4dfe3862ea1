"""What a caller can do with runs, whichever protocol the call came by. Every way to a run passes through `find`."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from planrail.core.chat.progress import has_work
from planrail.core.config import RunConfig
from planrail.core.state import RunState
from planrail.core.view import plain, view
from planrail.documents.shapes import validated
from planrail.errors import Refused
from planrail.journal.journal import Journal
from planrail.journal.records import History, RunSummary
from planrail.policy.budget import Budget
from planrail.project.server_settings import ServerSettings
from planrail.project.workspace import Workspace
from planrail.runtime.retries import retry_event
from planrail.runtime.run_request import RunRequest
from planrail.runtime.runtime import Runtime, coordinator_of
from planrail.runtime.supervisor import Supervisor
from planrail.server.auth.permissions import CONTROL, READ, SEND, START, Caller
from planrail.server.errors import ApiError, not_found
from planrail.server.schemas.requests import Amendment, OutsideEvent, Submission
from planrail.server.submissions import Submissions

ELSEWHERE = "This run was started with other tools or settings, so it goes on only where it was started."
TURN_ELSEWHERE = "This turn began with another model, tools or settings. Resume it where it began."
FIRST_TOKEN_VARIABLE = "PLANRAIL_TOKEN"
STRONG_TOKEN_LENGTH = 20
_RUN_ID = re.compile(r"[0-9a-f]{1,40}(r[0-9]{1,9})?")


class Service:
    """It keeps going the runs that are marked with `owner`. `defaults` is what the configuration adds to each run."""

    def __init__(self, runtime: Runtime, owner: str, settings: ServerSettings, defaults: RunRequest) -> None:
        self.runtime, self.settings = runtime, settings
        self.coordinator = coordinator_of(runtime)
        self.journal, self.config = self.coordinator.journal, self.coordinator.config
        self.supervisor = Supervisor(self.coordinator, owner, settings.shutdown_seconds)
        self.submissions = Submissions(runtime, defaults, settings.limits.active_runs)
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
            if not has_work(state):
                return None
            is_elsewhere = self.supervisor.is_turn_left_to_others(state)
            return self.supervisor.problem_of(state.id) or (TURN_ELSEWHERE if is_elsewhere else None)
        if state.ended and not state.is_unfinished:
            return None
        return self.supervisor.problem_of(state.id) or (None if self.supervisor.can_drive(state) else ELSEWHERE)

    def tools(self, caller: Caller) -> list[dict[str, Any]]:
        """Those that this caller's runs may use."""
        return self.submissions.tools(caller)

    # Starting

    async def start(self, caller: Caller, given: Submission, key: str | None = None) -> tuple[str, bool]:
        """The run's id, and whether it is new."""
        started = await self.submissions.start_event(caller, given, key)
        if not self.journal.index.run(started.run):
            self._require_room(caller)
        return started.run, await self.supervisor.start(started)

    async def preview(self, caller: Caller, given: Submission) -> dict[str, Any]:
        """Checks a plan, or makes one and checks it. No tool is called, and nothing is stored."""
        with self.counted(caller):
            return await self.submissions.preview(caller, given)

    async def dry_run(self, caller: Caller, given: Submission) -> dict[str, Any]:
        with self.counted(caller):
            return await self.submissions.dry_run(caller, given)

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

    # Steering

    async def cancel(self, caller: Caller, id: str) -> None:
        await self.runtime.cancel(self.find(caller, id, CONTROL).id, by=caller.principal)

    async def resume(self, caller: Caller, id: str) -> None:
        self._require_ours(self.state(self.find(caller, id, CONTROL).id))
        await self.supervisor.wake(id, recheck=True)

    async def rollback(self, caller: Caller, id: str) -> None:
        self._require_ours(self.state(self.find(caller, id, CONTROL, own_will_do=False).id))
        self.coordinator.inbox.request_rollback(id, caller.principal)
        await self.continue_run(id)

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
            await self.continue_run(run)
        return len(runs)

    async def amend(self, caller: Caller, id: str, given: Amendment) -> None:
        """The run keeps its requester's permissions, so only the requester may give it new aims."""
        run = self.find(caller, id, CONTROL)
        if run.requester != caller.principal.name and (given.goal or given.constraint or given.achieve is not None):
            raise ApiError(403, f"Only {run.requester}, who started this run, can change what it is to do.")
        require_no_looser(given.budget or {}, RunConfig(self.state(id)).budget.model_dump())
        await self.runtime.amend(id, **given.model_dump(), by=caller.principal)
        await self.continue_run(id)

    async def continue_run(self, id: str) -> None:
        if self.supervisor.adopt(self.state(id)):
            await self.supervisor.wake(id)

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
