"""An engine gets runs driven: `LocalEngine` in this process, `TemporalEngine` on Temporal's workers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from planrail.core import events as e
from planrail.core.state import RunState
from planrail.journal.journal import Journal
from planrail.runtime.bundle_router import BundleRouter
from planrail.runtime.configuration import Configuration

Listener = Callable[[RunState, e.Turn], None]


@dataclass
class EngineContext:
    """What the engines of one runtime share."""

    journal: Journal
    config: Configuration
    bundles: BundleRouter
    listener: Listener | None = None  # gets each turn of the runs that are driven or followed here

    def setup(self, bundle: str | None = None) -> e.Json:
        """The tools, policy, budget and planners, as a run with that bundle records them."""
        planners = self.bundles.planners(bundle)
        planners.check_workers(self.config.catalog.specs)
        return {**self.config.tool_setup(), **planners.setup()}


class Continuer(Protocol):
    """Moves a stored run on. It is idle when it has ended, or can only wait. `deps` is for `StepContext.deps`."""

    def check_deps(self, deps: Any) -> None:
        """Raises if the engine could not give `deps` to the tools."""

    async def resume(self, run: str, deps: Any) -> RunState:
        """Continues a stored run, and returns once it is idle. Raises RunBusy if another process drives it."""

    def activate(self, run: str, deps: Any) -> None:
        """Has a stored run continue, and does not wait. Raises RunBusy if another process drives it."""

    async def notify(self, run: str, *, recheck: bool = False) -> bool:
        """Tells the run's driver of new messages, or to check its open requests. False if it needs `activate`."""

    async def consume_inbox(self, run: str, timeout: float) -> RunState:
        """For a message that needs no tools, such as a cancellation. After `timeout`, returns the run as it is."""


class Engine(Continuer, Protocol):
    async def connect(self) -> None:
        """Raises now if the engine could not take a run."""

    async def start(self, started: e.RunStarted, deps: Any) -> None:
        """Returns once the run is on disk. Raises RunBusy if another process has stored a run with its id."""

    async def run(self, started: e.RunStarted, deps: Any) -> RunState:
        """Starts a run, and returns once it is idle."""

    def count_active(self, tenant: str, requester: str) -> int:
        """How many of that requester's runs the engine has under way."""
