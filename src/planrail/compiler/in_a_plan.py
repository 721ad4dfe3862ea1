"""What a plan's source imports from Planrail. They have types for a checker, and a meaning only once compiled."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, overload

from planrail.errors import InputError

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


def _only_in_a_plan(name: str) -> InputError:
    hint = "Run the function with `planrail run --plan FILE`, or compile it with Plan.from_python."
    return InputError(f"{name}() is a step of a plan, and cannot be called directly.", hint)


@overload
def ask(prompt: str) -> str: ...
@overload
def ask(prompt: str, *, returns: type[T]) -> T: ...
@overload
def ask(prompt: str, *, returns: Any) -> Any: ...
def ask(prompt: str, *, returns: Any = str) -> Any:
    """Ask the run's model, which has no tools and sees only the prompt."""
    raise _only_in_a_plan("ask")


@overload
def wait(seconds: float) -> None: ...
@overload
def wait(*, event: str, timeout: float, trusted: bool = False) -> Any: ...
@overload
def wait(*, event: str, timeout: float, returns: type[T], trusted: bool = False) -> T: ...
def wait(seconds: float | None = None, **_: Any) -> Any:
    """Wait for some seconds, or for an event, whose data it gives. A time-out raises TimeoutError."""
    raise _only_in_a_plan("wait")


def run_plan(name: str, /, **inputs: Any) -> Any:
    """Run a saved plan, in YAML, JSON or Python. Its output comes back as JSON."""
    raise _only_in_a_plan("run_plan")


def plan_options(
    *, goal: str = "", on_failure: Literal["keep", "compensate"] = "keep", achieve: Sequence[str] = ()
) -> Callable[[Function], Function]:
    """Sets these fields of the plan that the function compiles to."""
    return lambda function: function
