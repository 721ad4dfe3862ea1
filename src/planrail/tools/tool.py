"""A tool: a specification, and the code behind it."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack, overload

from planrail import values
from planrail.documents.shapes import validated
from planrail.errors import InputError, RetryableError, ToolFailed
from planrail.tools.context import StepContext
from planrail.tools.options import Options, build_spec
from planrail.tools.signatures import Signature, context_parameter, read_signature
from planrail.tools.spec import Risk

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    version: str
    risk: Risk
    idempotent: bool
    preconditions: Sequence[str]
    effects: Sequence[str]
    success_criteria: Sequence[str]
    reads: Sequence[str]
    writes: Sequence[str]
    on_conflict: Literal["refuse", "lock", "retry"]
    reconcile: Callable[..., Any]
    once: str
    compensate: Callable[..., Any]
    retries: int
    timeout: float
    clean_errors: Sequence[type[BaseException]] | bool
    cost: float
    duration: float
    permissions: Sequence[str]
    untrusted: bool
    sensitive: bool
    outbound: bool
    queue: str
    returns: dict[str, Any]


class Handler:
    """A function as the runtime calls it: a tool's own, or one of its hooks."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.context_name = context_parameter(function)
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)

    def bind(self, arguments: dict[str, Any], context: StepContext | None, *leading: Any) -> Callable[[], Any]:
        if self.context_name:
            arguments = {**arguments, self.context_name: context}
        return functools.partial(self.function, *leading, **arguments)


class Tool(Generic[P, R]):
    """Made by `@tool` or `Tool.from_schema`. Calling it calls the plain function, with no checks."""

    def __init__(
        self, function: Callable[P, R], parameters: dict[str, Any], options: Options, signature: Signature | None = None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.spec = build_spec(parameters, options)
        self._options, self._signature = options, signature
        self._handler = Handler(function)
        self._reconcile = self._hook("reconcile", options.reconcile)
        self._compensate = self._hook("compensate", options.compensate, None)
        self._clean_errors: tuple[type[BaseException], ...] = (
            ToolFailed,
            RetryableError,
            *(options.clean_errors or ()),
        )

    @property
    def name(self) -> str:
        return self.spec.name

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._handler.function(*args, **kwargs)  # type: ignore[no-any-return]

    if TYPE_CHECKING:  # on a method, the decorator gives a _Method

        def __get__(self: "Tool[Concatenate[Any, Q], R]", instance: Any, owner: Any = None) -> "Tool[Q, R]": ...

    def __repr__(self) -> str:
        return f"<Tool {self.name}, risk {self.spec.risk}>"

    @staticmethod
    def from_schema(
        function: Callable[..., Any], parameters: Mapping[str, Any], **options: Unpack[ToolOptions]
    ) -> "Tool[..., Any]":
        """A tool described by JSON Schema. The function gets plain JSON arguments, by name."""
        name = options.get("name") or getattr(function, "__name__", "")
        given = validated(Options, {"name": name, **options}, f'Tool "{name}"')
        return Tool(function, values.to_json(dict(parameters), f"The schema of {name}"), given)

    def with_options(self, **options: Unpack[ToolOptions]) -> "Tool[P, R]":
        """A copy with these options in place of its own."""
        given = validated(Options, {**self._options.given(), **options}, f'Tool "{self.name}"')
        return Tool(self._handler.function, self.spec.parameters, given, self._signature)

    def _hook(self, option: str, function: Callable[..., Any] | None, *leading: Any) -> Handler | None:
        """A hook that does not fit is refused now, not on the day that it is needed."""
        if function is None:
            return None
        handler = Handler(function._handler.function if isinstance(function, Tool) else function)
        names = [*self.spec.takes.fields, *([handler.context_name] if handler.context_name else [])]
        try:
            inspect.signature(handler.function).bind(*leading, **dict.fromkeys(names))
        except TypeError as error:
            shape = ", ".join([*(["result"] if leading else []), *self.spec.takes.fields])
            raise InputError(f'Tool "{self.name}": {option} does not fit: {error}.', f"Write f({shape}).") from None
        return handler

    @property
    def _resolves(self) -> bool:
        """Whether validation can change or add to the JSON that was given."""
        return self._signature is not None and self._signature.resolves

    def _resolve(self, arguments: dict[str, Any], holds_secret: Callable[[Any], bool]) -> dict[str, Any]:
        """The complete arguments as plain JSON, validated once. Raises ToolFailed."""
        return self._signature.resolve(arguments, holds_secret) if self._signature else values.copy(arguments)

    def _arguments(self, arguments: dict[str, Any], resolved: bool = False) -> dict[str, Any]:
        return self._signature.to_python(arguments) if self._signature else values.copy(arguments)

    def _dump(self, result: Any) -> Any:
        return self._signature.result_to_json(result) if self._signature else values.to_json(result, "The result")

    def _load(self, result: Any) -> Any:
        return self._signature.result_to_python(result) if self._signature else values.copy(result)


class _Method:
    """`@tool` on a method: each object has a tool of its own, with any hooks that are methods bound to it too."""

    def __init__(self, function: Any, options: Mapping[str, Any]) -> None:
        self._function, self._options = function, options
        self.__name__ = f"{function.__qualname__}, without an object,"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        options: Any = {key: v.__get__(instance) if _is_method(v) else v for key, v in self._options.items()}
        made = tool(self._function.__get__(instance), **options)
        getattr(instance, "__dict__", {})[self._function.__name__] = made
        return made


def _is_method(function: Any) -> bool:
    return inspect.isfunction(function) and [*inspect.signature(function).parameters][:1] == ["self"]


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a function a tool. Its annotations give the schemas, and its docstring the description."""

    def decorate(function: Callable[P, R]) -> Tool[P, R]:
        if not callable(function):
            raise InputError(f"@tool takes options by name, not {function!r}.", 'Write @tool(name="…", risk="low").')
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InputError(f"{function.__name__} is a generator, so calling it would do nothing.", "Return a list.")
        if _is_method(function):
            return _Method(function, options)  # type: ignore[return-value]
        name = options.get("name") or getattr(function, "__name__", "")
        signature = read_signature(function, name)
        found = {"name": name, "description": signature.description, "returns": signature.returns}
        given = validated(Options, {**found, **options}, f'Tool "{name}"')
        return Tool(function, signature.parameters, given, signature)

    return decorate if function is None else decorate(function)
