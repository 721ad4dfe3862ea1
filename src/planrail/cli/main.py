"""The entry point: runs one command, and turns every expected failure into a short message and an exit status."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from planrail.cli.parser import build_parser
from planrail.cli.ui.output import Output
from planrail.errors import InputError, PlanrailError, RunBusy, StoreError

_STATUSES = ((InputError, 2), (StoreError, 2), (RunBusy, 4), (PlanrailError, 1))
INTERRUPTED = 130


def main(words: Sequence[str] | None = None) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    status = execute(sys.argv[1:] if words is None else words)
    gc.freeze()  # or the interpreter spends its exit looking through them all
    sys.exit(status)


def execute(words: Sequence[str]) -> int:
    if not words:
        build_parser(()).print_help(sys.stderr)
        return 2
    with Output(as_json="--json" in words) as out:
        try:
            if any(word != word.encode(errors="replace").decode() for word in words):
                raise InputError("An argument is not valid UTF-8.", "Check the terminal's encoding.")
            options = build_parser(words[:1]).parse_args(words)
            if getattr(options, "debug", False):
                out.show_log()
            return int(options.handle(options, out))
        except PlanrailError as error:
            out.error(error)
            return next(status for kind, status in _STATUSES if isinstance(error, kind))
        except (KeyboardInterrupt, EOFError):
            return INTERRUPTED
        except OSError as error:
            out.error(InputError(f"{error.filename or os.curdir}: {error.strerror or error}."))
            return 2
