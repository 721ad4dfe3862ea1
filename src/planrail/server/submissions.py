"""Turns what a caller submits into the start of a run, a check, a preview or a dry run. Nothing here is stored."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, TypeVar

from planrail import values
from planrail.checks.counts import CallCounts
from planrail.checks.plan import check_with
from planrail.checks.report import Report
from planrail.core.config import DEFAULT_POLICY
from planrail.core.events import RunStarted
from planrail.core.view import view
from planrail.documents.files import Document
from planrail.errors import InputError
from planrail.futures import run_in_daemon_thread
from planrail.plans.document import Plan
from planrail.plans.graph import Graph
from planrail.plans.sub_plans import with_sub_plans
from planrail.policy.verdicts import as_enforced, judge
from planrail.runtime.run_request import RunRequest
from planrail.runtime.runtime import Runtime, coordinator_of
from planrail.server.auth.permissions import ASSERT, START, Caller
from planrail.server.errors import ApiError
from planrail.server.hints import for_callers
from planrail.server.overview import drawn
from planrail.server.plan_text import NAME, line_of, read_plan_text, unreadable
from planrail.server.schemas.requests import Submission
from planrail.text import brief, suggest
from planrail.tools.catalog import Catalog

T = TypeVar("T")


class _InTurn:
    """Does slow work off the event loop, one job at a time for each caller, so that none can crowd out the others."""

    def __init__(self, most_waiting: int) -> None:
        self._most_waiting = most_waiting
        self._locks: dict[tuple[str, str], asyncio.Lock] = {}
        self._waiting: Counter[tuple[str, str]] = Counter()

    async def do(self, caller: Caller, work: Callable[[], T]) -> T:
        if self._waiting[key := caller.key] >= self._most_waiting:
            raise ApiError(429, f"{self._most_waiting:,} of your plans are being read already.", "Try again shortly.")
        self._waiting[key] += 1
        try:
            async with self._locks.setdefault(key, asyncio.Lock()):
                return await run_in_daemon_thread(work, "planrail-submission")
        finally:
            self._waiting[key] -= 1
            if not self._waiting[key]:
                del self._waiting[key], self._locks[key]


class Submissions:
    """`defaults` is what the configuration adds to each run."""

    def __init__(self, runtime: Runtime, defaults: RunRequest, most_waiting: int) -> None:
        self._runtime, self._defaults, self._coordinator = runtime, defaults, coordinator_of(runtime)
        self._config, self._in_turn = self._coordinator.config, _InTurn(most_waiting)

    def tools(self, caller: Caller) -> list[dict[str, Any]]:
        policy, specs = self._config.policy or DEFAULT_POLICY, self._runtime.catalog.specs.values()
        judged = [(spec, as_enforced(policy, judge(policy, spec, caller.principal, {}))) for spec in specs]
        return [{"risk": s.risk, **s.to_dict(), "approvers": v.approvers} for s, v in judged if not v.denied]

    async def start_event(self, caller: Caller, given: Submission, key: str | None = None) -> RunStarted:
        started = self._start_of(caller, given, self._situation(caller, given), await self._plan_of(caller, given), key)
        if key is not None:
            digest = values.digest(given.model_dump(exclude_defaults=True))
            started.origin = {**(started.origin or {}), "request": digest}
        return started

    async def check(self, caller: Caller, given: Submission) -> dict[str, Any]:
        """As the run's own check would, but no planner or model is asked."""
        situation = self._situation(caller, given)
        written = None
        try:
            written = await self._as_written(caller, given)
            file = written and self._with_saved_plans(written)
        except InputError as error:
            fault = unreadable(error, given.plan_text or "", written)
            return {"ok": False, "faults": [fault], "inputs": None, "replans": False}
        if file is None:
            raise InputError("There is no plan to check.", 'Give "plan" or "plan_text".')
        started = self._start_of(caller, given, situation, file)
        has_planner = started.planner is not None
        has_model = self._coordinator.bundles.planners(started.bundle).has_model

        def checked() -> dict[str, Any]:
            report = self._report(file, situation, about_to_run=True, has_planner=has_planner, has_model=has_model)
            faults = [
                {"line": line_of(file, it.path, it.step), "code": it.code, "severity": it.severity, "step": it.step}
                | {"message": it.message, "hint": it.hint}
                for it in report.diagnostics
            ]
            return {"ok": report.ok, "faults": faults, "inputs": self._inputs_of(file.value), "replans": has_planner}

        return await self._in_turn.do(caller, checked)

    async def preview(self, caller: Caller, given: Submission) -> dict[str, Any]:
        situation, file = self._situation(caller, given), await self._plan_of(caller, given)
        nothing = {"detail": None, "plan": None, "graph": None, "counts": None, "achieve": list(situation["achieve"])}
        if file is None:
            run = view(await self._coordinator.local.plan(self._start_of(caller, given, situation, None)))
            if run.plan is None:
                detail = run.requests[0].message if run.requests else run.detail
                refused = Report([for_callers(it) for it in run.diagnostics])
                return refused.to_dict() | nothing | {"ok": False, "detail": detail}
            file = Document(NAME, "", {**run.plan, "goal": run.goal})
        return nothing | await self._in_turn.do(caller, lambda: self._preview_of(file, situation))

    async def dry_run(self, caller: Caller, given: Submission) -> dict[str, Any]:
        situation, file = self._situation(caller, given), await self._plan_of(caller, given)
        return (await self._runtime.dry_run(given.goal, plan=file.value if file else None, **situation)).to_dict()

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

    def _start_of(
        self,
        caller: Caller,
        given: Submission,
        situation: dict[str, Any],
        file: Document | None,
        key: str | None = None,
    ) -> RunStarted:
        plan = file.value if file else None
        request = RunRequest(goal=given.goal, plan=plan, key=key, replan=given.replan, **situation)
        return replace(self._coordinator.start_event(request), by_name=caller.by_name)

    async def _plan_of(self, caller: Caller, given: Submission) -> Document | None:
        file = await self._as_written(caller, given)
        return file and self._with_saved_plans(file)

    async def _as_written(self, caller: Caller, given: Submission) -> Document | None:
        if (text := given.plan_text) is None:
            return None if given.plan is None else Document(NAME, "", given.plan)
        catalog = Catalog(self._runtime.catalog[tool["name"]] for tool in self.tools(caller))
        return await self._in_turn.do(caller, lambda: read_plan_text(text, catalog))

    def _with_saved_plans(self, file: Document) -> Document:
        return replace(file, value=with_sub_plans(file.value, find=self._saved_plan))

    def _saved_plan(self, name: str, _: str | None) -> tuple[Any, str]:
        """A step may name a plan that the configuration has saved, and no other file."""
        planners = self._coordinator.bundles.configured
        if found := planners.find_saved_plan(name):
            return found
        hint = suggest(name, planners.saved_names, "Add it to planning.plans, or write the plan itself in the step.")
        raise InputError(f"There is no saved plan {brief(name)}.", hint)

    def _report(self, file: Document, situation: dict[str, Any], **about_the_run: Any) -> Report:
        limits: dict[str, Any] = {"policy": self._config.policy, "budget": self._config.budget}
        source = file if file.text else file.value
        report = check_with(source, self._runtime.catalog, **situation, **limits, **about_the_run)
        return replace(report, diagnostics=[for_callers(it) for it in report.diagnostics])

    def _preview_of(self, file: Document, situation: dict[str, Any]) -> dict[str, Any]:
        report = self._report(file, situation)
        shown = report.to_dict() | {"plan": file.value}
        if report.ok:
            graph = Graph(Plan.model_validate(file.value))
            counts = CallCounts(graph, report.calls)
            shown["graph"] = drawn(graph, self._runtime.catalog.specs)
            shown["counts"] = {
                "calls": asdict(counts.calls),
                "approvals": asdict(counts.approvals),
                "how_often": [it.words for it in counts.each],
                "open_steps": counts.open_steps,
                "plan_approval": (self._config.policy or DEFAULT_POLICY).approve_plans,
            }
        return shown

    def _inputs_of(self, plan: dict[str, Any]) -> list[dict[str, Any]]:
        """The plan may be malformed."""
        declared, configured, inputs = plan.get("inputs"), self._defaults.inputs or {}, []
        for name, given in declared.items() if isinstance(declared, dict) else ():
            schema = given if isinstance(given, dict) else {}
            schema = schema | {"default": configured[name]} if name in configured else schema
            inputs.append({"name": name, "required": "default" not in schema, "schema": schema})
        return inputs
