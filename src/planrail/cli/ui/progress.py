"""Shows a run as it goes: plain lines, and on a terminal a live line below them for what is under way."""

import time
from collections.abc import Iterator
from typing import Any, Self

from planrail.checks.plan import check
from planrail.cli.ui.diagnostics import show_diagnostics
from planrail.cli.ui.output import Output
from planrail.cli.ui.preview import show_preview
from planrail.core import events as e
from planrail.core.log_lines import format_event
from planrail.core.state import RunState
from planrail.plans.definitions import PRINTS
from planrail.policy.budget import Budget
from planrail.policy.rules import Policy
from planrail.runtime.blocking import BlockingRuntime
from planrail.runtime.runtime import coordinator_of
from planrail.text import LEVEL_STYLES, listed, printable
from planrail.tools.context import Principal

_IN_THE_SUMMARY = (e.RunEnded, e.Stopping)
_DIFF_LINES = 20


class Progress:
    def __init__(self, out: Output, runtime: BlockingRuntime, *, planning_only: bool = False) -> None:
        self._out, self._coordinator, self._planning_only = out, coordinator_of(runtime), planning_only
        self._live: Any = None
        self._activity, self._since = "starting", time.monotonic()
        self.run_id: str | None = None

    def __enter__(self) -> Self:
        self._coordinator.context.listener = self._on_turn
        if self._out.is_terminal:
            from rich.console import Console
            from rich.live import Live

            self._live = Live(self, console=Console(soft_wrap=True), transient=True, refresh_per_second=8)
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def __rich_console__(self, console: Any, options: Any) -> Iterator[Any]:
        from rich.text import Text

        seconds = time.monotonic() - self._since
        line = Text(f"{'⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏'[int(seconds * 8) % 10]} {seconds:.0f} s  {self._activity}", style="cyan")
        line.truncate(options.max_width - 1, overflow="ellipsis")
        yield line

    def _on_turn(self, state: RunState, turn: e.Turn) -> None:
        self.run_id = state.id
        for event in turn.events:
            if isinstance(event, e.PlanAccepted) and event.version == 1 and self._coordinator.config.catalog:
                self._preview(state, {**event.header, "steps": event.upsert})
            elif not self._is_left_out(state, event):
                lines = format_event(state, event)
                for level, step, text in lines[:_DIFF_LINES] if isinstance(event, e.CallEnded) else lines:
                    self._out.line(("bold", f"{step}: " if step else ""), (LEVEL_STYLES[level], text))
        running = listed((call.intent.task for call in state.calls.running.values()), 5)
        self._activity = printable(
            f"running {running}" if running else "planning" if state.planning.asked else "waiting"
        )

    def _is_left_out(self, state: RunState, event: e.Event) -> bool:
        if isinstance(event, e.RunStarted | e.RequestOpened):
            return self._planning_only
        if isinstance(event, e.ProposalRefused):
            return state.planning.planner is None
        if isinstance(event, e.TaskEnded) and event.call is None and event.state != "failed":
            return _is_only_for_the_log(state, event)
        return isinstance(event, _IN_THE_SUMMARY)

    def _preview(self, state: RunState, plan: dict[str, Any]) -> None:
        report = check(
            plan,
            self._coordinator.config.catalog,
            inputs={
                **state.objective.inputs,
                **{f"answer {n}": answer["answer"] for n, answer in enumerate(state.objective.answers)},
            },
            facts=state.started.facts or (),
            principal=Principal(**state.started.principal),
            policy=Policy.model_validate(state.setup.get("policy", {})),
            budget=Budget.model_validate({**state.setup.get("budget", {}), **state.raised_limits}),
        )
        self._out.line()
        show_diagnostics(self._out, [found for found in report.diagnostics if found.severity == "warning"])
        show_preview(
            self._out, {"goal": state.objective.goal, **plan}, report, mark_unsourced=state.started.plan is None
        )
        self._out.line()


def _is_only_for_the_log(state: RunState, event: e.TaskEnded) -> bool:
    """Of a compiled plan, progress shows the calls and what it prints, and not each test and assignment."""
    task = state.plan.tasks.get(event.task)
    if task is None or state.plan.source_of(task) is None or event.reused:  # as when a `once` key is taken
        return False
    return event.state != "succeeded" or state.plan.definition_of(task).get("description") != PRINTS
