"""`planrail mcp`: serves MCP for another agent: tools for plans or, with --proxy, the configured tools themselves.

It also signs a person in to a remote MCP server, and out.
"""

import asyncio
import logging
import os
import shlex
from argparse import ArgumentParser, Namespace
from dataclasses import replace

from planrail import values
from planrail.cli import options as shared
from planrail.cli.serving import require_server_extra, serve_http
from planrail.cli.store import store_of
from planrail.cli.ui.output import Output
from planrail.cli.workspace import load_workspace
from planrail.errors import InputError
from planrail.policy.rules import Policy
from planrail.runtime.conversations.conversation import default_of_proxy
from planrail.server.auth.permissions import PERMISSIONS, START, Caller
from planrail.server.service import Service

_WAIT = 45.0  # clients commonly give up on a call after 60 s
_OF_THE_PROXY = ("conversation", "wait", "console", "port", "host")


def add_options(parser: ArgumentParser) -> None:
    shared.add_tools(parser)
    shared.add_planner(parser)
    shared.add_temporal(parser)
    parser.add_argument("--as", dest="person", metavar="NAME", help="the agent's name (default: mcp)")
    parser.add_argument("--tenant", default="default", metavar="NAME", help="whose inbox its requests go to")
    parser.add_argument("--proxy", action="store_true", help="offer the configured tools, and gate each call of them")
    proxy = parser.add_argument_group("with --proxy")
    proxy.add_argument("--conversation", metavar="ID", help="the history that its calls join (default: mcp:NAME)")
    proxy.add_argument("--wait", type=float, metavar="SECONDS", help=f"for a person's answer (default: {_WAIT:g})")
    proxy.add_argument("--console", metavar="URL", help="where people answer, to tell the agent's user")
    proxy.add_argument(
        "--port", type=int, metavar="N", help="serve streamable HTTP, and the console, in place of stdio"
    )
    proxy.add_argument("--host", metavar="ADDRESS", help="default: 127.0.0.1")
    account = parser.add_argument_group("for a remote server that needs OAuth").add_mutually_exclusive_group()
    account.add_argument("--login", metavar="SERVER", help="sign in to it in a browser, keep its tokens, and exit")
    account.add_argument("--logout", metavar="SERVER", help="delete its tokens, and exit")


def handle(options: Namespace, out: Output) -> int:
    if options.login is not None or options.logout is not None:
        return _account(options, out)
    if not options.proxy and (given := [name for name in _OF_THE_PROXY if getattr(options, name) is not None]):
        raise InputError(f"--{given[0]} is an option of the proxy.", "Add --proxy.")
    if options.host and options.port is None:
        raise InputError("--host is for HTTP.", "Add --port.")
    if options.proxy and options.config:
        _enter_project(options)
    options.wait = _WAIT if options.wait is None else options.wait
    shared.require_at_least(options, wait=0)
    if options.port is not None:
        return _proxy_over_http(options, out)
    if options.json:
        raise InputError("planrail mcp speaks MCP on stdout.", "Leave out --json.")
    if not options.debug:
        out.show_log(logging.WARNING)
    with Output(as_json=True):  # whatever a tools file prints as it loads must not reach the client
        workspace = load_workspace(options)
        agent = (workspace.config.policy or Policy())._principal(options.person or "mcp")
        owner = f"mcp:{values.digest([workspace.origin, agent.name])}"
        workspace.require_tools()
        service = Service.for_workspace(workspace, store_of(options), owner)
    for_tools = [name for name in agent.permissions if name not in PERMISSIONS]
    caller = Caller(replace(agent, permissions=(*for_tools, START), tenant=options.tenant), by_name=True)

    asyncio.run(_proxy(options, service, caller) if options.proxy else _serve_plans(service, caller))
    return 0


def _enter_project(options: Namespace) -> None:
    """A client starts the proxy in any folder. Another store would have other totals, keys and requests."""
    options.tools, options.mcp = ([*map(os.path.abspath, given or ())] for given in (options.tools, options.mcp))
    options.config, options.store = os.path.abspath(options.config), options.store and store_of(options)
    if os.path.isdir(folder := os.path.dirname(options.config)):
        os.chdir(folder)
    options.store = store_of(options)  # so that the commands which it prints work from anywhere


def _account(options: Namespace, out: Output) -> int:
    from planrail.tools.adapters.mcp.configuration import McpConfiguration
    from planrail.tools.adapters.mcp.oauth import sign_in, sign_out, token_folder

    if options.proxy:
        raise InputError("--login and --logout serve nothing.", "Leave out --proxy.")
    name = options.logout if options.login is None else options.login
    workspace = load_workspace(options)
    folder = os.path.dirname(workspace.origin["config"] or "")
    files = [*workspace.origin["mcp"], *(os.path.join(folder, os.path.expanduser(p)) for p in workspace.config.mcp)]
    found = (settings for file in files for settings in McpConfiguration(file, only=name).servers.values())
    if (settings := next(found, None)) is None:
        raise InputError(f'No enabled MCP server is named "{name}".', "Check the name, or give its file with --mcp.")
    if options.login is None:
        is_revoked = asyncio.run(sign_out(name, settings))
        out.line(
            f"Signed out of {name}. Its tokens are deleted", " and revoked." if is_revoked else ", but not revoked."
        )
    else:
        asyncio.run(sign_in(name, settings, lambda issuer: out.line(f"Signing in to {name} at {issuer}")))
        out.line(f"Signed in to {name}. Its tokens are in {token_folder()}")
    out.document({"ok": True, "server": name, "signed_in": options.login is not None})
    return 0


async def _serve_plans(service: Service, caller: Caller) -> None:
    from planrail.server.mcp import create_server

    async with service.runtime, service.supervisor:
        await create_server(service, caller).run_stdio_async()


async def _proxy(options: Namespace, service: Service, caller: Caller) -> None:
    from mcp.server.stdio import stdio_server

    from planrail.server.mcp_proxy import StdioClient, create_proxy

    engine, id = service.coordinator.conversations, options.conversation or default_of_proxy(caller.principal.name)
    where = f" --store {shlex.quote(service.journal.path)}"  # the person's terminal may be in another folder
    async with service.runtime:
        service.config.tool_setup()  # a fault in the policy is found now
        proxy = create_proxy(engine, StdioClient(engine, caller.principal, id, where, options.console), options.wait)
        async with stdio_server() as (incoming, outgoing):
            await proxy.run(incoming, outgoing, proxy.create_initialization_options())


def _proxy_over_http(options: Namespace, out: Output) -> int:
    if options.person or options.tenant != "default":
        raise InputError("Over HTTP, a client's token says who it is.", "Leave out --as and --tenant.")
    require_server_extra()
    from planrail.server.mcp_http import PATH, proxy_in

    load_workspace(options).require_tools()
    options.host = options.host or "127.0.0.1"
    return serve_http(
        options, out, lambda app: proxy_in(app, options.conversation, options.wait, options.console), PATH
    )
