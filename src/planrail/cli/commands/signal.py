"""`planrail signal`: sends an event. It resumes no run, since its sender may be a job that has none of their tools."""

from argparse import ArgumentParser, Namespace

from planrail import values
from planrail.cli import options as shared
from planrail.cli.store import store_flag, store_of
from planrail.cli.ui.output import Output
from planrail.errors import InputError
from planrail.runtime.blocking import BlockingRuntime
from planrail.runtime.runtime import coordinator_of
from planrail.text import count
from planrail.tools.context import DEFAULT_TENANT, Principal


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("--data", metavar="JSON", help="the result of each step that waits for it")
    parser.add_argument(
        "--key", metavar="KEY", help="events of one name count once if they share it, or else their data"
    )
    parser.add_argument("--tenant", default=DEFAULT_TENANT, help="whose runs get it")
    shared.add_person(parser)


def handle(options: Namespace, out: Output) -> int:
    try:
        data = None if options.data is None else values.loads(options.data)
    except ValueError as error:
        raise InputError(f"The data is not JSON: {error}.", "Text needs its own quotes, as in '\"green\"'.") from None
    with BlockingRuntime(store=store_of(options)) as runtime:
        journal = coordinator_of(runtime).journal
        if not journal.exists:
            raise InputError(
                f"The store {journal.path} does not exist, so no run could get the event.", code="no_store"
            )
        sender = Principal(shared.acting_person(options), tenant=options.tenant)
        runs = runtime.signal(options.name, data, key=options.key, by=sender)
        unattended = [run for run in runs if not (journal.index.host_of(run) or journal.is_driven(run))]
    if runs:
        out.line(f"Recorded. {count(len(runs), 'run')} waited for it.")
    else:
        out.line("Recorded. No run waits for it now. One that has already started gets it if it comes to wait.")
    for run in unattended:
        out.line(("cyan", f"  planrail resume {run}{store_flag(options)}"))
    out.document({"runs": runs})
    return 0
