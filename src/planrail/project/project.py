"""Project: planrail.yaml for programs."""

import os
from collections.abc import Iterable
from typing import Self

from planrail.errors import InputError
from planrail.project.discovery import find_store
from planrail.project.workspace import Overrides, Workspace
from planrail.runtime.runtime import Runtime, coordinator_of

_Path = str | os.PathLike[str]


class Project:
    """Tools, policy, model and store, as the command line reads them. Make one with `Project.load`."""

    def __init__(self, workspace: Workspace, store: str) -> None:
        self._workspace, self._store = workspace, store

    @classmethod
    def load(
        cls,
        path: _Path | None = None,
        *,
        tools: _Path | Iterable[_Path] = (),
        mcp: _Path | Iterable[_Path] = (),
        model: str | None = None,
        planner: str | None = None,
        bundle: str | None = None,
        store: _Path | None = None,
        temporal: str | None = None,
    ) -> Self:
        """Read a configuration: by default planrail.yaml in the current folder, if there is one.

        The other arguments are the command line's options of the same names. `tools` and `mcp` name files to add to
        the configured ones, and the rest replace what is configured.
        """
        config = None if path is None else os.fspath(path)
        for name, value in (("model", model), ("planner", planner)):
            if not isinstance(value, str | None):
                raise InputError(f"A project's {name} is a name, not an object.", "Give an object to Runtime itself.")
        overrides = Overrides(
            config=config,
            tools=_files(tools, "tools"),
            mcp=_files(mcp, "mcp"),
            model=model,
            planner=planner,
            bundle=bundle,
            temporal=temporal,
        )
        named = None if store is None else os.fspath(store)
        return cls(Workspace(overrides), named if named == ":memory:" else find_store(named, config))

    def runtime(self) -> Runtime:
        """A new runtime, to use with `async with`. Its runs start with the configured inputs and facts."""
        runtime = self._workspace.runtime(self._store)
        coordinator_of(runtime).defaults = self._workspace.defaults()
        return runtime


def workspace_of(project: Project) -> tuple[Workspace, str]:
    """For Planrail's own hosts: all that a project holds, and its store."""
    return project._workspace, project._store


def _files(given: _Path | Iterable[_Path], name: str) -> list[str]:
    paths = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(f"A project's {name} are named by their files.", "Give objects to Runtime itself.")
    return [os.fspath(path) for path in paths]
