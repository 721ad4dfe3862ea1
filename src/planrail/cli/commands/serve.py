"""Commands that stay up: serve, mcp and worker."""

import asyncio
import logging
import os
from argparse import Namespace
from dataclasses import replace

from planrail import values
from planrail.cli.ui.output import Output
from planrail.errors import InputError, require
from planrail.policy.rules import Policy
from planrail.project.discovery import find_store, store_flag
from planrail.project.project import Project
from planrail.project.server_settings import LOOPBACK, ServerSettings
from planrail.runtime.daemon import exported_spans, on_stop_signals
from planrail.runtime.supervisor import SERVICE, HandingKeeper, Supervisor
from planrail.server.auth.permissions import PERMISSIONS, START, Caller
from planrail.server.service import Service
from planrail.text import listed
from planrail.tools.options import require_queue_name

_STRONG_TOKEN = 20


def _service(project: Project, options: Namespace, out: Output, host: str) -> Service:
    project.require_tools()
    settings, situation = project.config.server or ServerSettings(), project.situation()
    if not options.debug:
        out.show_log(logging.WARNING)
    runtime, kind = project.runtime(find_store(options))._runtime, HandingKeeper if project.temporal else Supervisor
    return Service(kind(runtime, host, settings.shutdown_seconds), settings, situation)


def serve_command(options: Namespace, out: Output) -> int:
    for module in ("fastapi", "httptools", "jwt", "opentelemetry.sdk", "uvicorn"):
        require(module, "server")
    from planrail.server.main import listen, serve

    first_token = os.environ.pop("PLANRAIL_TOKEN", "").strip()  # so that no program that a tool starts inherits it
    is_local = options.host in LOOPBACK
    if first_token and len(first_token) < _STRONG_TOKEN and not is_local:
        raise InputError("PLANRAIL_TOKEN is too short to face a network.", "Make one with: openssl rand -hex 32")
    service = _service(Project(options), options, out, SERVICE)
    if len(first_token) >= _STRONG_TOKEN:
        service.runtime._secrets.hide({"PLANRAIL_TOKEN": first_token})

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


def mcp_command(options: Namespace, out: Output) -> int:
    from planrail.server.mcp import create_server

    if options.json:
        raise InputError("planrail mcp speaks MCP on stdout.", "Leave out --json.")
    with Output(as_json=True):  # whatever a tools file prints as it loads must not reach the client
        project = Project(options)
        agent = (project.config.policy or Policy())._principal(options.person or "mcp")
        service = _service(project, options, out, f"mcp:{values.digest([project.origin, agent.name])}")
    for_tools = [name for name in agent.permissions if name not in PERMISSIONS]
    caller = Caller(replace(agent, permissions=(*for_tools, START), tenant=options.tenant), by_name=True)

    async def run() -> None:
        async with service.runtime, service.keeper:
            await create_server(service, caller).run_stdio_async()

    asyncio.run(run())
    return 0


def worker_command(options: Namespace, out: Output) -> int:
    require("temporalio", "cluster")
    from planrail.runtime.temporal.connection import DEFAULT_QUEUE
    from planrail.runtime.temporal.worker import Worker

    project, queues = Project(options), list(dict.fromkeys(options.queue)) or [DEFAULT_QUEUE]
    project.require_tools()
    if not project.temporal:
        raise InputError("A worker needs Temporal's address.", "Pass --temporal HOST:PORT.")
    if options.slots < 1:
        raise InputError(f"A worker cannot have {options.slots} slots.", "Give 1 or more.")
    for name in queues:
        require_queue_name(name)
    if not options.debug:
        out.show_log(logging.WARNING)
        logging.getLogger("temporalio.activity").setLevel(logging.ERROR)  # a traceback for each that was given up on
    runtime = project.runtime(find_store(options), keep_settings=True)._runtime
    patience = (project.config.server or ServerSettings()).shutdown_seconds

    async def run() -> None:
        worker = Worker(runtime, queues, options.slots, patience, options.upgrade)

        def stop() -> None:
            worker.stop()
            on_stop_signals(None)

        def ready() -> None:
            on_stop_signals(stop)
            named = {spec.queue for spec in runtime.catalog.specs.values()} | {DEFAULT_QUEUE}
            if idle := [name for name in queues if name not in named]:
                out.line(("yellow", f"No tool names the queue {listed(idle)}."))
            out.line(f"Working on {listed(queues)}, with {options.slots} slots, for {runtime._journal.path}")
            out.document({"queues": queues, "slots": options.slots})

        await worker.work(ready)

    with exported_spans():
        asyncio.run(run())
    return 0
