"""Finds again the tools and settings of a run that an earlier command or a program started."""

import contextlib
import os
from collections.abc import Iterator

from planrail.core.events import ChatTurnStarted, RunStarted
from planrail.errors import InputError
from planrail.journal.index import WORKERS
from planrail.journal.journal import Journal
from planrail.project.workspace import Overrides, Workspace
from planrail.runtime.blocking import BlockingRuntime, as_blocking


class StoredRun:
    def __init__(self, id: str, store: str, overrides: Overrides) -> None:
        self.id, self._store = id, store
        with contextlib.closing(Journal(store)) as journal:
            turns = journal.read(id).turns
            started = turns[0].events[0]
            has_deps = any(type(it) is ChatTurnStarted and it.has_deps for turn in turns for it in turn.events)
            self._is_with_workers = journal.index.host_of(id) == WORKERS
        assert isinstance(started, RunStarted)
        if started.bundle and (overrides.model or overrides.planner):
            message = f'Run {id} keeps its bundle, "{started.bundle}".'
            raise InputError(message, "Name no model and no planner.", code="run_keeps_bundle")
        self.is_conversation = started.conversation is not None
        self.is_a_projects_chat = self.is_conversation and started.origin is not None and not has_deps
        origin = None if self._is_with_workers else started.origin  # that folder may be on another machine
        self._workspace, self._is_by_program = Workspace(overrides, origin), origin is None

    @property
    def has_its_folder(self) -> bool:
        return os.path.isdir(self._workspace.origin["folder"])

    def runtime_without_tools(self) -> BlockingRuntime:
        """It can record an answer, or follow workers."""
        return as_blocking(self._workspace.runtime(self._store, with_tools=False, keep_settings=self._is_by_program))

    @contextlib.contextmanager
    def runtime(self) -> Iterator[BlockingRuntime]:
        """One that can resume the run. Meanwhile the process works in the run's folder."""
        workspace = self._workspace
        is_an_agents = not (workspace.has_tools or self.is_a_projects_chat)
        if self._is_with_workers or (is_an_agents if self.is_conversation else workspace.temporal):
            with self.runtime_without_tools() as runtime:
                yield runtime
            return
        if self._is_by_program and not workspace.has_tools:
            message = f"Run {self.id} was started by a program, which has its tools."
            raise InputError(message, "Resume it there.", code="run_of_a_program")
        folder = workspace.origin["folder"]
        if not self.has_its_folder:
            raise InputError(
                f"Run {self.id} works in {folder}, which is gone.", "Put the folder back, or cancel the run."
            )
        with (
            contextlib.chdir(folder),
            as_blocking(workspace.runtime(self._store, keep_settings=self._is_by_program)) as runtime,
        ):
            yield runtime
