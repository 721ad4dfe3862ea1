"""Runtime: the Python interface to runs."""

import asyncio
import contextlib
import os
import secrets as random_ids
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from planrail import tracing, values
from planrail.checks.plan import ANONYMOUS, PlanSource, parse_facts, starting_atoms
from planrail.core import events as e
from planrail.core.commands import AskPlanner
from planrail.core.config import DEFAULT_POLICY
from planrail.core.planner_api import Meter, Planner, as_document
from planrail.core.state import ENDED, RunState
from planrail.core.view import Run, status_of, view
from planrail.documents.shapes import validated
from planrail.errors import InputError, RunBusy
from planrail.journal.db.base import DEFAULT_STORE
from planrail.journal.journal import Journal
from planrail.journal.memories import Memories, Memory
from planrail.journal.records import History, RunSummary
from planrail.models.base import Model
from planrail.planners.builtin.routing import SOLVE_IT, states_a_problem
from planrail.planners.memory import memories_of
from planrail.plans.document import read_plan
from planrail.policy.budget import Budget
from planrail.policy.rules import Policy
from planrail.runtime.answers import Answering, Who
from planrail.runtime.bundle_router import BundleRouter
from planrail.runtime.fork_guard import ForkGuard
from planrail.runtime.local.driver import Driver, Listener
from planrail.runtime.local.group_commit import GroupCommitter
from planrail.runtime.local.probes import World
from planrail.runtime.planner_set import PlannerSet
from planrail.runtime.secrets import Secrets
from planrail.runtime.temporal.client import Handover
from planrail.text import listed
from planrail.tools.catalog import Catalog, Entry
from planrail.tools.context import named

if TYPE_CHECKING:
    from planrail.runtime.temporal.remote_calls import Dispatcher
    from planrail.search.dry_run import DryRun

McpSource = str | os.PathLike[str] | Mapping[str, Any]
_CANCEL_PATIENCE = 15


class Runtime(Answering):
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
        self._budget = validated(Budget, budget, "The budget") if isinstance(budget, Mapping) else budget
        self._policy = validated(Policy, policy, "The policy") if isinstance(policy, Mapping) else policy
        self._secrets = Secrets(secrets)
        self._mcp = list(mcp) if isinstance(mcp, list | tuple) else [] if mcp is None else [mcp]
        self._own_tools, self._tool_options = Catalog(tools), tool_options or {}
        self._secrets.hide(self._own_tools._secrets)
        self._catalog = None if self._mcp else self._own_tools.with_options(self._tool_options)
        self._stack = contextlib.AsyncExitStack()
        self._guard = ForkGuard()
        if store == ":memory:":
            self._guard.claim()
            store = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="planrail-"))
        self._committer = GroupCommitter(Journal(store))
        self._journal = self._committer.journal
        self._handover = Handover(self._journal, temporal)
        self._dispatcher: Dispatcher | None = None  # a worker's
        self._memories = Memories(self._journal)
        configured = PlannerSet(planner, planners or {}, model, planning, self._secrets, self._memories)
        self._versions = BundleRouter(self._journal, configured, self._secrets, bundle)
        self._versions.follows_rollout = not (planner or model or planners or planning)
        self._driving: dict[str, tuple[Driver, asyncio.Task[RunState]]] = {}
        self._current_setup: e.Json | None = None
        # For the command line: what to tell of each turn, and how to find these tools again.
        self._listener: Listener | None = None
        self._origin: e.Json | None = None

    async def __aenter__(self) -> Self:
        self._guard.claim()
        if self._catalog is None:
            from planrail.tools.adapters.mcp import open_servers

            try:
                tools, hidden = await open_servers(self._mcp, self._stack)
                self._secrets.hide(hidden)
                self._catalog = Catalog([*self._own_tools.entries, *tools]).with_options(self._tool_options)
            except BaseException:
                await self._stack.aclose()
                raise
        return self

    async def __aexit__(self, raised: object = None, *_: object) -> None:
        if self._guard.is_inherited:
            return
        for driver, _task in self._driving.values():
            driver.interrupt()
        await asyncio.gather(*(task for _driver, task in self._driving.values()), return_exceptions=True)
        if raised:
            self._versions.stop_shadows()
        await self._versions.close()
        self._journal.close()
        await self._stack.aclose()
        self._guard.release()
        self._catalog = None if self._mcp else self._catalog

    @property
    def catalog(self) -> Catalog:
        if self._catalog is None:
            raise InputError("The MCP servers are not running.", "Use the runtime inside `async with`.")
        return self._catalog

    # Driving

    async def run(
        self,
        goal: str | None = None,
        *,
        plan: PlanSource | None = None,
        inputs: Mapping[str, Any] | None = None,
        facts: Iterable[str] = (),
        achieve: Iterable[str] = (),
        principal: Who = ANONYMOUS,
    ) -> Run:
        """Start a run. Returns when it has ended, or can only wait for a person."""
        started = self._opening(goal, plan, inputs, facts, achieve, principal)
        if self._handover.address is None:
            return await self._start(started, self._committer)
        await self._handover.submit(started, self._setup(started.bundle))
        return view(await self._handover.follow(started.run, self._listener, 0))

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
        return view(await self._planned(self._opening(goal, None, inputs, facts, achieve, principal)))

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

        state = await self._planned(self._opening(goal, plan, inputs, facts, achieve, principal))
        budget, catalog = self._budget or Budget(), self.catalog
        tokens = budget.max_tokens and budget.max_tokens - state.usage.tokens
        meter = Meter(tokens, budget.max_cost and budget.max_cost - state.usage.cost)
        simulator = self._versions.planners(state.started.bundle).simulator(catalog.specs.values(), meter)
        return await predict(state, catalog.specs, catalog._probes.keys(), simulator)

    async def _planned(self, started: e.RunStarted) -> RunState:
        with tempfile.TemporaryDirectory(prefix="planrail-") as folder, contextlib.closing(Journal(folder)) as journal:
            await self._start(replace(started, plan_only=True), GroupCommitter(journal))
            return journal.read(started.run).state()

    def _opening(
        self,
        goal: str | None,
        plan: PlanSource | None,
        inputs: Mapping[str, Any] | None,
        facts: Iterable[str],
        achieve: Iterable[str],
        principal: Who,
    ) -> e.RunStarted:
        self._guard.claim()
        if goal is not None and not isinstance(goal, str):
            raise InputError(f"The goal must be text, not {type(goal).__name__}.", "Pass a plan as plan=….")
        starting, wanted = [str(fact) for fact in parse_facts(facts)], [str(fact) for fact in parse_facts(achieve)]
        starting_atoms(starting)
        goal = (goal or "").strip() or ("" if plan is not None else ", ".join(wanted))
        if not goal and plan is None and states_a_problem(inputs or {}):
            goal = SOLVE_IT
        if not goal and plan is None:
            raise InputError("There is nothing to do.", "Give a goal in words, facts to achieve, or a plan.")
        document = read_plan(plan).value if isinstance(plan, str | os.PathLike) else as_document(plan)
        given = {"goal": goal, "plan": document, "inputs": dict(inputs or {}) or None, "facts": starting or None}
        for name, value in given.items():
            given[name] = values.to_json(value, f"The run's {name}")
            self._secrets.refuse_in(given[name], f"The run's {name}")
        who = named((self._policy or DEFAULT_POLICY)._principal(principal))
        bundle, track = self._versions.for_new_run(who, has_plan=plan is not None)
        return e.RunStarted(
            run=random_ids.token_hex(6),
            principal=who.to_dict(),
            achieve=wanted or None,
            bundle=bundle,
            track=track,
            planner=self._versions.planners(bundle).for_new_run(
                has_plan=plan is not None, has_facts=bool(wanted) or states_a_problem(inputs or {})
            ),
            origin=self._origin,
            by_name=isinstance(principal, str),
            **given,
        )

    async def _start(self, started: e.RunStarted, committer: GroupCommitter) -> Run:
        self._launch_new(started, committer)
        return await self._outcome(started.run)

    def _launch_new(self, started: e.RunStarted, committer: GroupCommitter) -> None:
        driver = self._driver(started.run, History([], []), committer)
        self._launch(started.run, driver, [started, e.Resumed(self._setup(started.bundle))])

    async def resume(self, run_id: str) -> Run:
        """Carry a run on. Raises RunBusy if another process is driving it."""
        self._guard.claim()
        handover = self._handover
        if not (handover.address or handover.has(run_id)):
            return await self._resume(run_id, with_tools=True)
        heard = len(self._journal.read(run_id).turns)
        if not handover.has(run_id):
            await handover.adopt(run_id)
        await handover.recheck(run_id)
        return view(await handover.follow(run_id, self._listener, heard))

    async def _resume(self, run_id: str, *, with_tools: bool) -> Run:
        while run_id in self._driving:  # it may be just leaving, too late to see the newest answer
            await asyncio.wait([self._driving[run_id][1]])
        ended = self._launch_stored(run_id, lambda *_: with_tools)
        return view(ended) if ended else await self._outcome(run_id)

    def _launch_stored(
        self, run_id: str, vet: Callable[[RunState, History], bool] = lambda *_: True, *, slept: bool = False
    ) -> RunState | None:
        """`vet` says whether to drive it with the tools. If there is nothing left to do, the state comes back."""
        history = self._journal.claim(run_id, as_worker=self._dispatcher is not None)
        try:
            driver = self._driver(run_id, history, self._committer)
            with_tools = vet(state := driver.machine.state, history)
            if state.ended and not (
                history.inbox or state.calls.running or (with_tools and (state.calls.unknown or state.undo.queue))
            ):
                self._journal.release(run_id)
                return state
            setup = self._changed_setup(state, history) if with_tools else None
        except BaseException:
            self._journal.release(run_id)
            raise
        self._launch(run_id, driver, [e.Resumed(setup or None, slept)])
        return None

    def _changed_setup(self, state: RunState, history: History) -> e.Json:
        """Refuses, with nothing recorded, where carrying on would fail the run for want of a tool or a planner."""
        if missing := sorted(tools_needed(state, history) - self.catalog.specs.keys()):
            raise InputError(
                f"Run {state.id} needs tools that are not loaded: {listed(missing)}.", "Load them, then resume it."
            )
        if not (state.ended or state.stopping):
            at_work = [
                own.planners[-1]
                for id, own in state.planning.delegations.items()
                if state.plan.steps[id].state not in ENDED
            ]
            for name in (state.planning.planner, *at_work):
                self._versions.planners(state.started.bundle).require(name)
        elif state.started.bundle:  # undoing must not depend on a planner's code
            return {name: value for name, value in self._tool_setup().items() if state.setup.get(name) != value}
        now = self._setup(state.started.bundle)
        return {name: value for name, value in now.items() if state.setup.get(name) != value}

    def _setup(self, bundle: str | None = None) -> e.Json:
        planners = self._versions.planners(bundle)
        planners.check_workers(self.catalog.specs)
        return {**self._tool_setup(), **planners.setup()}

    def _tool_setup(self) -> e.Json:
        if self._current_setup is None:
            catalog, rules = self.catalog, (self._policy or DEFAULT_POLICY).rules
            if self._policy:
                self._policy._idle_rules(catalog.specs)
            setup = {
                "tools": [spec.to_dict() for spec in catalog.specs.values()],
                "schemes": sorted(catalog._resources),
                "probes": sorted(catalog._probes),
                "resolving": catalog._resolving,
                "bound": catalog._bound_for([(rule.tool, rule.when) for rule in rules]) or None,
                "policy": self._policy and self._policy.model_dump(exclude_defaults=True),
                "budget": self._budget and self._budget.model_dump(),
            }
            self._secrets.refuse_in(setup["tools"], "A tool's description or default")
            self._secrets.refuse_in(setup["bound"], "A bound value that a rule or criterion reads")
            self._current_setup = {name: value for name, value in setup.items() if value is not None}
        return {**self._current_setup, "folder": os.getcwd()}

    def _driver(self, run_id: str, history: History, committer: GroupCommitter) -> Driver:
        world = World(run_id, self._catalog or self._own_tools, committer.journal, self._secrets)

        async def ask(command: AskPlanner) -> e.Decided:
            return await self._versions.planners(self._driving[run_id][0].machine.state.started.bundle).ask(command)

        return Driver(history, world, committer, ask, self._listener, self._dispatcher)

    def _launch(self, run_id: str, driver: Driver, opening: list[e.Observation]) -> None:
        task = asyncio.create_task(self._drive(driver, opening))
        self._driving[run_id] = (driver, task)
        task.add_done_callback(lambda _: self._driving.pop(run_id))

    async def _drive(self, driver: Driver, opening: list[e.Observation]) -> RunState:
        is_news = not driver.machine.state.ended
        started = opening[0] if isinstance(opening[0], e.RunStarted) else driver.machine.state.started
        with tracing.run_span(started.run, started.planner) as span:
            state = await driver.drive(opening)
            span.set({"planrail.run.state": status_of(state).value})
            span.fail(state.ended and state.stopping and state.stopping.reason)
        has_just_ended = is_news and state.ended is not None and not started.plan_only
        if has_just_ended and self._versions.remembers(started):
            self._memories.add(memories_of(state, self._journal.read(state.id).turns))
        if is_news:
            self._versions.record_outcome(state, has_just_ended=has_just_ended)
        return state

    async def _outcome(self, run_id: str) -> Run:
        driver, task = self._driving[run_id]
        try:
            return view(await asyncio.shield(task))
        except asyncio.CancelledError:
            driver.interrupt()  # as on Ctrl-C: record how each call in flight ended, and leave the run resumable
            await asyncio.wait([task])
            raise

    async def cancel(self, run_id: str, *, by: Who = ANONYMOUS) -> Run:
        """Stop a run, wherever it is being driven. What it has done stays done: see `rollback`."""
        self._post(run_id, lambda state: e.CancelRequested(self._person(state, by).name))
        if self._handover.has(run_id):
            await self._handover.nudge(run_id)
            return view(await self._handover.follow(run_id, None, None, _CANCEL_PATIENCE))
        deadline = time.monotonic() + _CANCEL_PATIENCE
        while True:
            try:
                return await self._resume(run_id, with_tools=False)
            except RunBusy:
                if time.monotonic() > deadline:
                    return await self.get(run_id)
                await asyncio.sleep(0.05)

    async def rollback(self, run_id: str, *, by: Who = ANONYMOUS) -> Run:
        """Undo what an ended run did, latest first. `open_risks` lists what could not be undone."""
        self._order_rollback(run_id, by)
        return await self.resume(run_id)

    def _order_rollback(self, run_id: str, by: Who) -> None:
        def order(state: RunState) -> e.Observation:
            person = self._person(state, by)
            rights = list(person.roles) or None, list(person.permissions) or None
            return e.RollbackRequested(person.name, *rights, by_name=isinstance(by, str))

        self._post(run_id, order)

    # Looking

    async def get(self, run_id: str) -> Run:
        self._guard.claim()
        return view(self._journal.read(run_id).state())

    async def runs(self, limit: int | None = None) -> list[RunSummary]:
        """The runs in the store, newest first."""
        self._guard.claim()
        return self._journal.runs(limit)

    async def memories(self) -> list[Memory]:
        """The lessons and verified plans that earlier runs left, newest first."""
        self._guard.claim()
        return self._memories.newest()

    async def forget(self, memory_id: str | Sequence[str]) -> None:
        self._guard.claim()
        self._memories.forget([memory_id] if isinstance(memory_id, str) else memory_id)


def tools_needed(state: RunState, history: History) -> set[str]:
    needed = {
        state.plan.definitions[id].get("tool") for id, step in state.plan.steps.items() if step.state not in ENDED
    }
    needed |= {call.intent.tool for call in (*state.calls.running.values(), *state.calls.unknown.values())}
    if state.undo.queue or any(isinstance(message, e.RollbackRequested) for _, message in history.inbox):
        needed |= {call.intent.tool for call in state.calls.possibly_in_effect()}
    if not (state.plan.version or state.ended) and isinstance(given := state.started.plan, dict):
        steps = given["steps"] if isinstance(given.get("steps"), list) else []
        known = {spec["name"] for spec in state.setup.get("tools", ())}
        needed |= {tool for step in steps if isinstance(step, dict) and (tool := str(step.get("tool"))) in known}
    return {name for name in needed if name}
