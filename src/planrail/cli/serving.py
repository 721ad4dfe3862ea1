"""Runs the HTTP service for a command, until a signal comes."""

import asyncio
import logging
import os
from argparse import Namespace
from typing import Any

from planrail.cli.store import store_flag, store_of
from planrail.cli.ui.output import Output
from planrail.cli.workspace import load_workspace
from planrail.errors import InputError, require
from planrail.project.addresses import LOOPBACK
from planrail.runtime.daemon import exported_spans
from planrail.runtime.supervisor import SERVICE
from planrail.server.service import FIRST_TOKEN_VARIABLE, STRONG_TOKEN_LENGTH, Service


def require_server_extra() -> None:
    for module in ("fastapi", "httptools", "jwt", "opentelemetry.sdk", "uvicorn"):
        require(module, "server")


def serve_http(options: Namespace, out: Output, extension: Any = None, mcp_path: str | None = None) -> int:
    """`extension` is as for `server.main.serve`."""
    from planrail.server.main import listen, serve

    first_token = os.environ.pop(FIRST_TOKEN_VARIABLE, "").strip()  # so that no tool's program inherits it
    is_local = options.host in LOOPBACK
    if first_token and len(first_token) < STRONG_TOKEN_LENGTH and not is_local:
        raise InputError("PLANRAIL_TOKEN is too short to face a network.", "Make one with: openssl rand -hex 32")
    if not options.debug:
        out.show_log(logging.WARNING)
    service = Service.for_workspace(load_workspace(options), store_of(options), SERVICE)

    def ready() -> None:
        host, port = listener.getsockname()[:2]
        out.line("Planrail is at ", ("bold", url := f"http://{f'[{host}]' if ':' in host else host}:{port}"))
        if mcp_path:
            out.line("MCP clients connect to ", ("bold", url + mcp_path), ", with a token that has runs:start.")
        if not is_local:
            out.line(("yellow", "It speaks plain HTTP. Put a proxy with TLS in front of it."))
        if not (first_token or service.settings.jwt or service.settings.oidc or service.journal.tokens.named()):
            out.line("Nobody can sign in yet. In another terminal:")
            out.line(("cyan", f"  planrail token create NAME --permission admin{store_flag(options)}"))
        out.document({"url": url})

    with listen(options.host, options.port) as listener, exported_spans():
        asyncio.run(serve(service, listener, first_token, ready, extension))
    return 0
