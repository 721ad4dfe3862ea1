"""Gives each run its bundle's planners, and tells the store's rollout how runs went."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Literal, NamedTuple

from planrail.core.events import Json, RunStarted
from planrail.core.planner_api import Meter
from planrail.core.state import RunState
from planrail.core.state.chat import ChatTurn
from planrail.errors import InputError, PlanrailError, describe
from planrail.journal.journal import Journal
from planrail.journal.memories import Memories
from planrail.journal.rollouts import RolloutStore
from planrail.rollout.bundle import Bundle
from planrail.rollout.health import outcome_of, outcome_of_turn
from planrail.rollout.state import CONFIGURED, Rollout, Shadow
from planrail.runtime.local import threads
from planrail.runtime.planner_set import PlannerSet
from planrail.runtime.secrets import Secrets
from planrail.text import printable
from planrail.tools.context import Principal

_SHADOWS_AT_ONCE, _MAX_SHADOWS = 4, 200  # past that, a run goes without one
_GRACE_SECONDS = 10  # for loading and checking. Then a planner that blocks is left behind

logger = logging.getLogger("planrail")


class _Subject(NamedTuple):
    """A run, or one turn of a conversation."""

    run: str
    bundle: str | None
    began: float
    turn: int = 0
    decisions_before: int = 0


class BundleRouter:
    def __init__(
        self, journal: Journal, configured: PlannerSet, secrets: Secrets, pinned: str | None, *, follows_rollout: bool
    ) -> None:
        self.configured, self._pinned, self.follows_rollout = configured, pinned, follows_rollout
        self._journal, self._secrets, self._rollout = journal, secrets, Rollout(RolloutStore(journal))
        self._loaded: dict[str, PlannerSet] = {}
        self._shadows: dict[asyncio.Task[None], str] = {}
        self._shadow_slots = asyncio.Semaphore(_SHADOWS_AT_ONCE)

    def planners(self, bundle: str | None) -> PlannerSet:
        if bundle is None:
            return self.configured
        if bundle not in self._loaded:
            self._loaded[bundle] = self._load(bundle)
        return self._loaded[bundle]

    def _load(self, bundle: str) -> PlannerSet:
        given = Bundle.load(self._rollout.releases, bundle).arguments()
        own = (given["planner"], given["planners"], given["model"], given["planning"])
        return PlannerSet(*own, self._secrets, Memories(self._journal), bundle)

    def for_new_run(self, who: Principal, *, has_plan: bool) -> tuple[str | None, Literal["live", "canary"] | None]:
        if (
            self._pinned is not None
            or has_plan
            or not (self.follows_rollout and (rollout_state := self._rollout.now()))
        ):
            return self._pinned, None
        if rollout_state.canary and rollout_state.canary.takes(who):
            try:
                self.planners(rollout_state.canary.bundle)
                return rollout_state.canary.bundle, "canary"
            except InputError as error:
                logger.warning(printable(f"The canary is passed over. {self._secrets.scrub(describe(error))}"))
        return rollout_state.live, "live"

    @property
    def has_model(self) -> bool:
        """Whether a new run could be given a goal in words."""
        rollout_state = self._rollout.now() if self.follows_rollout else None
        with contextlib.suppress(InputError):
            return self.planners(self._pinned or (rollout_state.live if rollout_state else None)).has_model
        return False

    def remembers(self, started: RunStarted) -> bool:
        planners = self._loaded.get(started.bundle) if started.bundle else self.configured
        return planners is not None and planners.remembers(started.planner)

    def record_outcome(self, state: RunState, *, has_just_ended: bool) -> None:
        """Called once a driver has released the run. A failure here does not fail the run."""
        if not state.started.track or state.started.plan_only or (state.paused and not state.ended):
            return
        subject = _Subject(state.id, state.started.bundle, state.created)
        self._record(subject, lambda: outcome_of(state, self._journal.read(state.id).turns) if has_just_ended else None)

    def record_turn(self, state: RunState, turn: ChatTurn) -> None:
        """Each turn of a conversation counts as a run does."""
        if turn.started.track and (turn.ended or turn.waits_for):
            subject = _Subject(state.id, turn.started.bundle, turn.at, turn.number, turn.decisions_before)
            self._record(subject, lambda: outcome_of_turn(state, turn))

    def _record(self, subject: _Subject, outcome: Callable[[], Json | None]) -> None:
        try:
            found = outcome()
            if found and (
                change := self._rollout.count(subject.bundle or CONFIGURED, found, subject.began, subject.turn)
            ):
                logger.warning(printable(f"{change[0].upper()}{change[1:]}."))
            shadow = (rollout_state := self._rollout.now()) and rollout_state.shadow
        except PlanrailError as error:
            logger.warning(printable(f"Run {subject.run} is not counted in the rollout. {describe(error)}"))
            return
        is_due = shadow and shadow.bundle != subject.bundle and shadow.takes(subject.run)
        if shadow and is_due and len(self._shadows) < _MAX_SHADOWS:
            before = [task for task, run in self._shadows.items() if run == subject.run]
            self._shadows[task := asyncio.create_task(self._shadow(shadow, subject, before))] = subject.run
            task.add_done_callback(self._shadows.pop)

    async def _shadow(self, shadow: Shadow, subject: _Subject, before: list[asyncio.Task[None]]) -> None:
        await asyncio.gather(*before, return_exceptions=True)
        try:
            async with self._shadow_slots, asyncio.timeout(shadow.max_seconds + _GRACE_SECONDS):
                await threads.on_a_loop_of_its_own(lambda: self._record_shadow_decisions(shadow, subject))
        except Exception as error:
            problem = self._secrets.scrub(describe(error))
            logger.warning(printable(f'The shadow "{shadow.bundle}" skipped run {subject.run}. {problem}'))

    async def _record_shadow_decisions(self, shadow: Shadow, subject: _Subject) -> None:
        from planrail.runtime.shadow import shadow_decisions

        releases = self._rollout.releases
        given = [
            it for it in releases.opinions_of(shadow.bundle, subject.run) if it["decision"] > subject.decisions_before
        ]

        def left(name: str, limit: float) -> float:
            return float(limit - sum(decision["candidate"][name] for decision in given))

        def allowance() -> tuple[Meter, float]:
            cost = None if shadow.max_cost is None else left("cost", shadow.max_cost)
            return Meter(int(left("tokens", shadow.max_tokens)), cost), left("seconds", shadow.max_seconds)

        if given and given[-1]["candidate"]["verdict"] == "out_of_budget":
            return
        turns, after = (
            self._journal.read(subject.run).turns,
            given[-1]["decision"] if given else subject.decisions_before,
        )
        planners = self._load(shadow.bundle)  # afresh, since a model's connections belong to one loop
        try:
            async for decision in shadow_decisions(turns, planners, allowance, {}, after):
                given.append(decision := {"run": subject.run, "against": subject.bundle, **decision})
                releases.note(shadow.bundle, "opinion", decision, subject.began, subject.run, decision["decision"])
                if decision["candidate"]["verdict"] == "out_of_budget":
                    return
        finally:
            await planners.close()

    def stop_shadows(self) -> None:
        for task in self._shadows:
            task.cancel()

    async def close(self) -> None:
        """A running shadow gets the rest of its time."""
        await asyncio.gather(*self._shadows, return_exceptions=True)
        self._shadow_slots = asyncio.Semaphore(_SHADOWS_AT_ONCE)  # a runtime may be opened again, on another loop
        for planners in (self.configured, *self._loaded.values()):
            await planners.close()
