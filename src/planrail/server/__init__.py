"""Long-lived hosts of the runtime: the HTTP service with its console, and the MCP server."""

import os
from typing import TYPE_CHECKING

from planrail.errors import InputError, require

if TYPE_CHECKING:  # commands that only manage tokens import this package too
    from fastapi import FastAPI

    from planrail.project.project import Project

__all__ = ["create_app"]


def create_app(project: "Project") -> "FastAPI":
    """The HTTP API and the console, as an ASGI app to serve, or to mount under a prefix in another.

    It starts with its lifespan or, where it gets none, with its first request.
    """
    for module in ("fastapi", "jwt"):
        require(module, "server")
    from planrail.project.project import Project, workspace_of
    from planrail.runtime.supervisor import SERVICE
    from planrail.server.app import build_app
    from planrail.server.service import FIRST_TOKEN_VARIABLE, STRONG_TOKEN_LENGTH, Service

    if not isinstance(project, Project):
        raise InputError(f"create_app takes a Project, not a {type(project).__name__}.", "Pass Project.load(path).")
    first_token = os.environ.get(FIRST_TOKEN_VARIABLE, "").strip()
    if first_token and len(first_token) < STRONG_TOKEN_LENGTH:  # the app cannot tell that only loopback reaches it
        raise InputError("PLANRAIL_TOKEN is too short to face a network.", "Make one with: openssl rand -hex 32")
    workspace, store = workspace_of(project)
    return build_app(Service.for_workspace(workspace, store, SERVICE), first_token)
