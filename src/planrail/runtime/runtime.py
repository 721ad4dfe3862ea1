"""Runtime: the Python interface to runs."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from planrail.checks.plan import ANONYMOUS, PlanSource
from planrail.core.planner_api import Meter, Planner
from planrail.core.view import Run, view
from planrail.errors import InputError, RunBusy
from planrail.journal.db.base import DEFAULT_STORE
from planrail.journal.journal import Journal
from planrail.journal.memories import Memories, Memory
from planrail.journal.records import RunSummary
from planrail.models.base import Model
from planrail.policy.budget import Budget
from planrail.policy.rules import Policy
from planrail.runtime.bundle_router import BundleRouter
from planrail.runtime.configuration import Configuration, McpSource, Who
from planrail.runtime.conversations.conversation import Conversation
from planrail.runtime.coordinator import Coordinator
from planrail.runtime.handle import RunHandle
from planrail.runtime.output_types import OutputType, output_type_of
from planrail.runtime.planner_set import PlannerSet
from planrail.runtime.replay import replay
from planrail.runtime.retries import retry_event
from planrail.runtime.run_request import RunRequest
from planrail.tools.catalog import Catalog, Entry

if TYPE_CHECKING:
    from planrail.runtime.blocking import BlockingRuntime
    from planrail.search.dry_run import DryRun

_CANCEL_TIMEOUT = 15


class Runtime:
    """Runs plans against a catalog of tools, and keeps their journal. Use it with `async with`.

    `budget` and `policy` apply to the runs that it starts or resumes. Without them, a resumed run keeps its own.
    With `temporal`, the address of a Temporal server, workers drive the runs, and it follows them.
    Given no planner, model, settings for them or `bundle`, it plans with whatever bundle is rolled out in the store.
    """

    def __init__(
        self,
        tools: Catalog | Iterable[Entry] = (),
        *,
        store: str | os.PathLike[str] = DEFAULT_STORE,
        planner: str | Planner | None = None,
        model: str | Mapping[str, Any] | Model | None = None,
        budget: Budget | Mapping[str, Any] | None = None,
        policy: Policy | Mapping[str, Any] | None = None,
        mcp: McpSource | Sequence[McpSource] = (),
        tool_options: Mapping[str, Mapping[str, Any]] | None = None,
        secrets: Iterable[str] | Mapping[str, str] = (),
        planners: Mapping[str, Planner | Mapping[str, Any]] | None = None,
        planning: Mapping[str, Any] | None = None,
        temporal: str | None = None,
        bundle: str | None = None,
    ) -> None:
        if bundle is not None and (planner or model):
            raise InputError("A bundle brings its own planner and model.", "Name a bundle, or name those.")
        config = Configuration(tools, mcp, tool_options, policy, budget, secrets)

        def make_router(journal: Journal) -> BundleRouter:
            configured = PlannerSet(
                planner,
                planners or {},
                model,
                planning,
                config.secrets,
                Memories(journal),
                catalog=lambda: config.catalog,
            )
            follows_rollout = not (planner or model or planners or planning)
            return BundleRouter(journal, configured, config.secrets, bundle, follows_rollout=follows_rollout)

        self._coordinator = Coordinator(config, store, temporal, make_router)

    async def __aenter__(self) -> Self:
        await self._coordinator.open()
        return self

    async def __aexit__(self, raised: object = None, *_: object) -> None:
        await self._coordinator.close(wait_for_shadows=not raised)

    def _claimed(self) -> Coordinator:
        """The coordinator, once it is sure that this process may use it."""
        self._coordinator.fork_guard.claim()
        return self._coordinator

    @property
    def catalog(self) -> Catalog:
        return self._coordinator.config.catalog

    # Starting

    async def run(
        self,
        goal: str | None = None,
        *,
        plan: PlanSource | None = None,
        inputs: Mapping[str, Any] | None = None,
        facts: Iterable[str] = (),
        achieve: Iterable[str] = (),
        principal: Who = ANONYMOUS,
        key: str | None = None,
        deps: Any = None,
        output_type: Any = None,
    ) -> Run:
        """Start a run. Returns when it has ended, or can only wait for a person.

        A repeat with the same `key` and principal gets the first run, and starts none.
        Tools and hooks get `deps` as `StepContext.deps`. It is never stored.
        With an `output_type`, the run succeeds only with an output that fits it, and `output` is of that type.
        """
        coordinator, output = self._claimed(), output_type_of(output_type)
        request = RunRequest(
            goal=goal, plan=plan, inputs=inputs, facts=facts, achieve=achieve, principal=principal, key=_checked(key)
        )
        drive = coordinator.engine.run if key is None else coordinator.run_with_key
        started = replace(coordinator.start_event(request), output_schema=output.schema if output else None)
        return _typed(view(await drive(started, deps)), output)

    async def start(
        self,
        goal: str | None = None,
        *,
        plan: PlanSource | None = None,
        inputs: Mapping[str, Any] | None = None,
        facts: Iterable[str] = (),
        achieve: Iterable[str] = (),
        principal: Who = ANONYMOUS,
        key: str | None = None,
        deps: Any = None,
    ) -> RunHandle:
        """As `run`, but returns as soon as the run is on disk. The run goes on while the runtime is open."""
        coordinator = self._claimed()
        request = RunRequest(
            goal=goal, plan=plan, inputs=inputs, facts=facts, achieve=achieve, principal=principal, key=_checked(key)
        )
        started = coordinator.start_event(request)
        if not await coordinator.start(started, deps) and coordinator.journal.index.has_work(started.run):
            with contextlib.suppress(RunBusy):  # the process that started it is still driving it
                coordinator.next_engine(started.run).activate(started.run, deps)
        return RunHandle(started.run, coordinator, deps, self.cancel)

    async def plan(
        self,
        goal: str | None = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        facts: Iterable[str] = (),
        achieve: Iterable[str] = (),
        principal: Who = ANONYMOUS,
    ) -> Run:
        """Plan and check, calling no tool and storing nothing. If the result has succeeded, its `plan` is the plan."""
        coordinator = self._claimed()
        request = RunRequest(goal=goal, inputs=inputs, facts=facts, achieve=achieve, principal=principal)
        return view(await coordinator.local.plan(coordinator.start_event(request)))

    async def dry_run(
        self,
        goal: str | None = None,
        *,
        plan: PlanSource | None = None,
        inputs: Mapping[str, Any] | None = None,
        facts: Iterable[str] = (),
        achieve: Iterable[str] = (),
        principal: Who = ANONYMOUS,
    ) -> "DryRun":
        """Plan and check, then predict each step. It stores nothing, and calls no tool unless a simulator does."""
        from planrail.search.dry_run import predict

        coordinator = self._claimed()
        request = RunRequest(goal=goal, plan=plan, inputs=inputs, facts=facts, achieve=achieve, principal=principal)
        state = await coordinator.local.plan(coordinator.start_event(request))
        budget, catalog = coordinator.config.budget or Budget(), self.catalog
        tokens = budget.max_tokens and budget.max_tokens - state.usage.tokens
        meter = Meter(tokens, budget.max_cost and budget.max_cost - state.usage.cost)
        simulator = coordinator.bundles.planners(state.started.bundle).simulator(catalog.specs.values(), meter)
        return await predict(state, catalog.specs, catalog._probes.keys(), simulator)

    async def conversation(self, id: str, *, principal: Who | None = None, deps: Any = None) -> Conversation:
        """A series of calls and messages. The same id gives the same one, in any process.

        It belongs to the principal that begins it, and ids are per tenant.
        """
        return Conversation(self._claimed().conversations, id, principal, deps)

    # Continuing, stopping and undoing

    async def resume(self, run_id: str, *, deps: Any = None, output_type: Any = None) -> Run:
        """Continue a run. `deps` is never stored, so give it again. Raises RunBusy if another process is driving it."""
        output = output_type_of(output_type)
        return _typed(view(await self._claimed().next_engine(run_id).resume(run_id, deps)), output)

    async def cancel(self, run_id: str, *, by: Who = ANONYMOUS) -> Run:
        """Stop a run, wherever it is being driven. What it has done stays done: see `rollback`.

        Raises Refused, with the code `run_ended`, if it has already ended. One that ends by itself while the
        cancellation is on its way is returned as it ended, so look at `reason`.
        """
        coordinator = self._claimed()
        coordinator.inbox.request_cancellation(run_id, by)
        return view(await coordinator.current_engine(run_id).consume_inbox(run_id, _CANCEL_TIMEOUT))

    async def rollback(self, run_id: str, *, by: Who = ANONYMOUS, deps: Any = None) -> Run:
        """Undo what an ended run or a conversation did, latest first. `open_risks` lists what could not be undone."""
        coordinator = self._claimed()
        coordinator.next_engine(run_id).check_deps(deps)
        coordinator.inbox.request_rollback(run_id, by)
        return await self.resume(run_id, deps=deps)

    async def retry(self, run_id: str, *, by: Who = ANONYMOUS, deps: Any = None) -> Run:
        """Start a run that takes over what a failed one did, and does the rest. A repeat gets that same run."""
        coordinator = self._claimed()
        return view(await coordinator.run_with_key(await retry_event(coordinator, run_id, by, deps), deps))

    # Answering

    async def signal(self, name: str, data: Any = None, *, key: str | None = None, by: Who = ANONYMOUS) -> list[str]:
        """Give an event to each open run that waits for it, or comes to. Returns the ids of those that wait now.

        Events of one name count once if they have the same `key` or, with none, the same data.
        """
        coordinator = self._claimed()
        for run in (runs := coordinator.inbox.signal(name, data, _checked(key), by)):
            await coordinator.current_engine(run).notify(run)
        return runs

    async def approve(self, request_id: str | Sequence[str], *, by: Who, edits: Mapping[str, Any] | None = None) -> Run:
        """Takes one request, or a list of one run's. `edits` replaces arguments of a call, which is checked again."""
        return self._claimed().inbox.answer(request_id, "approve", by, edits=dict(edits) if edits else None)

    async def reject(self, request_id: str | Sequence[str], *, by: Who, comment: str | None = None) -> Run:
        return self._claimed().inbox.answer(request_id, "reject", by, comment=comment)

    async def answer(self, request_id: str, text: Any, *, by: Who = ANONYMOUS) -> Run:
        return self._claimed().inbox.answer(request_id, "answer", by, value=text)

    async def resolve(self, request_id: str, *, happened: bool, result: Any = None, by: Who = ANONYMOUS) -> Run:
        """Settle a call whose outcome is unknown. If it did not happen, it is made again."""
        if result is not None and not happened:
            raise InputError("A call that did not happen has no result.", "Leave the result out.")
        return self._claimed().inbox.answer(request_id, "happened" if happened else "not_happened", by, value=result)

    async def lift(self, request_id: str, *, by: Who) -> Run:
        """Take back a rejection in a conversation. If the call is asked for again, so is its approval."""
        return self._claimed().inbox.lift(request_id, by)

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
        return self._claimed().inbox.amend(run_id, by, goal=goal, achieve=achieve, constraint=constraint, budget=budget)

    # Reading

    async def get(self, run_id: str) -> Run:
        return self._claimed().cache.get(run_id).snapshot()

    async def runs(self, limit: int | None = None) -> list[RunSummary]:
        """The runs in the store, newest first."""
        return self._claimed().journal.runs(limit)

    async def replay(self, run_id: str) -> dict[str, Any]:
        """Check that the journal gives the same decisions again, calling no tool or model. See `identical`."""
        return replay(self._claimed().journal.read(run_id).turns)

    async def memories(self) -> list[Memory]:
        """The lessons and verified plans that earlier runs left, newest first."""
        return self._claimed().memories.newest()

    async def forget(self, memory_id: str | Sequence[str]) -> None:
        self._claimed().memories.forget([memory_id] if isinstance(memory_id, str) else memory_id)


def coordinator_of(runtime: "Runtime | BlockingRuntime") -> Coordinator:
    """For Planrail's own hosts, which need more of a runtime than it promises to programs."""
    return runtime._coordinator


def _typed(run: Run, output: OutputType | None) -> Run:
    return replace(run, output=output.built(run.output, run.id)) if output and run.state == "succeeded" else run


def _checked(key: str | None) -> str | None:
    if key is not None and not (isinstance(key, str) and key):
        raise InputError(f"A key is text that is not empty, not {key!r}.", "Give one such as nightly-2026-12-29.")
    return key
