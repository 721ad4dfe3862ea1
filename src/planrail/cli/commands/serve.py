"""`planrail serve`: serves the HTTP API and the console."""

import asyncio
import logging
import os
from argparse import ArgumentParser, Namespace

from planrail.cli import options as shared
from planrail.cli.store import store_flag, store_of
from planrail.cli.ui.output import Output
from planrail.cli.workspace import load_workspace
from planrail.errors import InputError, require
from planrail.project.server_settings import LOOPBACK
from planrail.runtime.daemon import exported_spans
from planrail.runtime.supervisor import SERVICE
from planrail.server.service import FIRST_TOKEN_VARIABLE, STRONG_TOKEN_LENGTH, Service


def add_options(parser: ArgumentParser) -> None:
    shared.add_tools(parser)
    shared.add_planner(parser)
    shared.add_temporal(parser)
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="default: 8000; 0 takes any free one")
    parser.add_argument("--host", default="127.0.0.1", metavar="ADDRESS", help="default: 127.0.0.1")


def handle(options: Namespace, out: Output) -> int:
    for module in ("fastapi", "httptools", "jwt", "opentelemetry.sdk", "uvicorn"):
        require(module, "server")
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
        if not is_local:
            out.line(("yellow", "It speaks plain HTTP. Put a proxy with TLS in front of it."))
        if not (first_token or service.settings.jwt or service.journal.tokens.named()):
            out.line("Nobody can sign in yet. In another terminal:")
            out.line(("cyan", f"  planrail token create NAME --permission admin{store_flag(options)}"))
        out.document({"url": url})

    with listen(options.host, options.port) as listener, exported_spans():
        asyncio.run(serve(service, listener, first_token, ready))
    return 0
