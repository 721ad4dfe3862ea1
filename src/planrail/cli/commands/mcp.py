"""`planrail mcp`: serves MCP on stdio, for another agent."""

import asyncio
import logging
from argparse import ArgumentParser, Namespace
from dataclasses import replace

from planrail import values
from planrail.cli import options as shared
from planrail.cli.store import store_of
from planrail.cli.ui.output import Output
from planrail.cli.workspace import load_workspace
from planrail.errors import InputError
from planrail.policy.rules import Policy
from planrail.server.auth.permissions import PERMISSIONS, START, Caller
from planrail.server.service import Service


def add_options(parser: ArgumentParser) -> None:
    shared.add_tools(parser)
    shared.add_planner(parser)
    shared.add_temporal(parser)
    parser.add_argument("--as", dest="person", metavar="NAME", help="the agent's name (default: mcp)")
    parser.add_argument("--tenant", default="default", metavar="NAME", help="whose inbox its requests go to")


def handle(options: Namespace, out: Output) -> int:
    from planrail.server.mcp import create_server

    if options.json:
        raise InputError("planrail mcp speaks MCP on stdout.", "Leave out --json.")
    if not options.debug:
        out.show_log(logging.WARNING)
    with Output(as_json=True):  # whatever a tools file prints as it loads must not reach the client
        workspace = load_workspace(options)
        agent = (workspace.config.policy or Policy())._principal(options.person or "mcp")
        owner = f"mcp:{values.digest([workspace.origin, agent.name])}"
        service = Service.for_workspace(workspace, store_of(options), owner)
    for_tools = [name for name in agent.permissions if name not in PERMISSIONS]
    caller = Caller(replace(agent, permissions=(*for_tools, START), tenant=options.tenant), by_name=True)

    async def run() -> None:
        async with service.runtime, service.supervisor:
            await create_server(service, caller).run_stdio_async()

    asyncio.run(run())
    return 0
