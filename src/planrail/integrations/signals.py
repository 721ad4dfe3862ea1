"""What a tool's exception says about its effect."""

from collections.abc import Callable
from typing import Literal

# What an exception is to its framework: a signal that nothing was done, a pause, or a failure that a server reported.
Signal = Literal["retry", "pause", "reported"]


def is_after_a_lost_reply(error: BaseException) -> bool:
    """A retry signal that answers a time-out or a broken connection does not say that nothing was done."""
    cause, seen = error.__cause__ or error.__context__, {id(error)}
    while cause is not None and id(cause) not in seen:
        names = " ".join(kind.__name__ for kind in type(cause).__mro__)
        if isinstance(cause, TimeoutError | ConnectionError) or "Timeout" in names or "TransportError" in names:
            return True
        seen.add(id(cause))
        cause = cause.__cause__ or cause.__context__
    return False


def of_a_server(signal: Callable[[BaseException], Signal | None]) -> Callable[[BaseException], Signal | None]:
    """Frameworks make a retry signal of every error of an MCP server's, and the server may have acted first."""
    return lambda error: "reported" if (found := signal(error)) == "retry" else found
