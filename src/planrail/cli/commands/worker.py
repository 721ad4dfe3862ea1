"""`planrail worker`: drives the runs and makes the calls that Temporal hands out."""

import asyncio
import logging
from argparse import ArgumentParser, Namespace

from planrail.cli import options as shared
from planrail.cli.store import store_of
from planrail.cli.ui.output import Output
from planrail.cli.workspace import load_workspace
from planrail.errors import InputError, require
from planrail.runtime.daemon import exported_spans, on_stop_signals
from planrail.runtime.runtime import coordinator_of
from planrail.text import listed
from planrail.tools.options import require_queue_name


def add_options(parser: ArgumentParser) -> None:
    shared.add_tools(parser)
    shared.add_planner(parser)
    shared.add_temporal(parser)
    parser.add_argument(
        "--queue", **shared.many("NAME", 'take calls from it; "default", the default, also drives runs')
    )
    parser.add_argument("--slots", type=int, default=50, metavar="N", help="runs at once, and calls for each queue")
    parser.add_argument(
        "--heartbeat", type=float, default=5, metavar="SECONDS",
        help="time between heartbeats (5); a worker counts as lost after three, and 5 s more",
    )  # fmt: skip
    parser.add_argument(
        "--upgrade", action="store_true", help="take runs that were checked against other tool versions"
    )


def handle(options: Namespace, out: Output) -> int:
    require("temporalio", "cluster")
    from planrail.runtime.temporal.connection import DEFAULT_QUEUE
    from planrail.runtime.temporal.worker import Worker

    workspace, queues = load_workspace(options), list(dict.fromkeys(options.queue)) or [DEFAULT_QUEUE]
    workspace.require_tools()
    if not workspace.temporal:
        raise InputError("A worker needs Temporal's address.", "Pass --temporal HOST:PORT.")
    if options.slots < 1:
        raise InputError(f"A worker cannot have {options.slots} slots.", "Give 1 or more.")
    if not 1 <= options.heartbeat <= 3600:
        raise InputError(f"A heartbeat cannot come every {options.heartbeat:g} seconds.", "Give 1 to 3600.")
    for name in queues:
        require_queue_name(name)
    if not options.debug:
        out.show_log(logging.WARNING)
        logging.getLogger("temporalio.activity").setLevel(logging.ERROR)  # a traceback for each that was given up on
    runtime = workspace.runtime(store_of(options), keep_settings=True)
    grace_seconds = workspace.server_settings.shutdown_seconds

    async def run() -> None:
        worker = Worker(runtime, queues, options.slots, grace_seconds, options.upgrade, options.heartbeat)

        def stop() -> None:
            worker.stop()
            on_stop_signals(None)

        def ready() -> None:
            on_stop_signals(stop)
            named = {spec.queue for spec in runtime.catalog.specs.values()} | {DEFAULT_QUEUE}
            if idle := [name for name in queues if name not in named]:
                out.line(("yellow", f"No tool names the queue {listed(idle)}."))
            store = coordinator_of(runtime).journal.path
            out.line(f"Working on {listed(queues)}, with {options.slots} slots, for {store}")
            out.document({"queues": queues, "slots": options.slots})

        await worker.work(ready)

    with exported_spans():
        asyncio.run(run())
    return 0
