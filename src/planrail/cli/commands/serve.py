"""`planrail serve`: serves the HTTP API and the console."""

from argparse import ArgumentParser, Namespace

from planrail.cli import options as shared
from planrail.cli.serving import require_server_extra, serve_http
from planrail.cli.ui.output import Output


def add_options(parser: ArgumentParser) -> None:
    shared.add_tools(parser)
    shared.add_planner(parser)
    shared.add_temporal(parser)
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="default: 8000; 0 takes any free one")
    parser.add_argument("--host", default="127.0.0.1", metavar="ADDRESS", help="default: 127.0.0.1")


def handle(options: Namespace, out: Output) -> int:
    require_server_extra()
    return serve_http(options, out)
