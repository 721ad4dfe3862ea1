"""A tool: a specification, and the code behind it."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack, overload

from planrail import values
from planrail.documents.shapes import validated
from planrail.errors import InputError, RetryableError, ToolFailed
from planrail.tools.context import StepContext
from planrail.tools.failures import ReportedFailure
from planrail.tools.foreign import Validator, validate
from planrail.tools.options import Options, build_spec
from planrail.tools.spec import Risk, ToolSpec
from planrail.tools.typed.callables import bound_by, context_parameter, name_of, open_signature
from planrail.tools.typed.results import drained, dump_untyped
from planrail.tools.typed.signatures import Signature, read_signature
from planrail.tools.typed.withheld import refuse_withheld, with_withheld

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
    on_repeat: Literal["fail", "skip"]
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
    describe: str | Callable[..., str]


class Handler:
    """A function as the runtime calls it: a tool's own, or one of its hooks."""

    def __init__(self, function: Callable[..., Any], timeout: float | None) -> None:
        """`timeout` limits the reading of iterators in its result. It is None where the result is not used."""
        self.function = function
        self._timeout = timeout
        self.context_name = context_parameter(function)
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)

    def bind(self, arguments: dict[str, Any], context: StepContext | None, *leading: Any) -> Callable[[], Any]:
        if self.context_name:
            arguments = {**arguments, self.context_name: context}
        call = functools.partial(self.function, *leading, **arguments)
        timeout = self._timeout
        if self.is_async or timeout is None:
            return call
        return lambda: drained(call(), timeout)  # in the call's thread, since an iterator may block


class HookHandler(Handler):
    """A reconciler or a compensator. It gets the tool's arguments, less those that it binds itself."""

    def __init__(self, function: Callable[..., Any], timeout: float | None, signature: Signature | None) -> None:
        super().__init__(function, timeout)
        self.signature = open_signature(function)
        self._bound = bound_by(function).names
        takes = self.signature.parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values())
        keywords = signature.bound.keywords if signature else {}
        self._supplied = {name: value for name, value in keywords.items() if takes_any or name in takes}
        self._unwanted = self._bound | (keywords.keys() - self._supplied.keys())
        parameters = signature.by_name.values() if signature else ()
        self._aliases = {p.python_name: p.name for p in parameters if p.name in takes and p.python_name not in takes}

    def fitted(self, arguments: dict[str, Any]) -> dict[str, Any]:
        given = self._supplied | arguments
        return {self._aliases.get(name, name): value for name, value in given.items() if name not in self._unwanted}

    def bind(self, arguments: dict[str, Any], context: StepContext | None, *leading: Any) -> Callable[[], Any]:
        return super().bind(self.fitted(arguments), context, *leading)


class Tool(Generic[P, R]):
    """Made by `@tool` or `Tool.from_schema`. Calling it calls the plain function, with no checks."""

    def __init__(
        self, function: Callable[P, R], parameters: dict[str, Any], options: Options, signature: Signature | None = None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        bound = bound_by(function)
        offered = parameters.get("properties", ())
        self._bound_names = bound.names
        self._bound_values = {name: value for name, value in bound.keywords.items() if name not in offered}
        self.spec = self._build_spec(parameters, options)
        self._options = options
        self._signature = signature
        self._handler = Handler(function, self.spec.timeout)
        self._reconcile = self._hook("reconcile", options.reconcile)
        self._compensate = self._hook("compensate", options.compensate, None)
        self._describe = self._describer(options.describe) if callable(options.describe) else None
        self._validator: Validator | None = getattr(function, "_planrail_validator", None)  # another framework's
        self._clean_errors: tuple[type[BaseException], ...] = (
            ToolFailed,
            RetryableError,
            *(options.clean_errors or ()),
        )

    def _build_spec(self, parameters: dict[str, Any], options: Options) -> ToolSpec:
        return build_spec(parameters, options, self._bound_values)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def _takes_reports_as_clean(self) -> bool:
        return ReportedFailure in self._clean_errors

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
        name = options.get("name") or name_of(function)
        given = validated(Options, {"name": name, **options}, f'Tool "{name}"')
        return Tool(function, values.to_json(dict(parameters), f"The schema of {name}"), given)

    def with_options(self, **options: Unpack[ToolOptions]) -> "Tool[P, R]":
        """A copy with these options in place of its own."""
        given = validated(Options, {**self._options.given(), **options}, f'Tool "{self.name}"')
        return type(self)(self._handler.function, self.spec.parameters, given, self._signature)

    def _hook(self, option: str, function: Callable[..., Any] | None, *leading: Any) -> Handler | None:
        """Wraps a hook. One that does not fit the tool's parameters is refused now, not on the day it is needed."""
        if function is None:
            return None
        function = function._handler.function if isinstance(function, Tool) else function
        hook = HookHandler(function, None if leading else self.spec.timeout, self._signature)
        by_name = self._signature.by_name if self._signature else {}
        names = [by_name[name].python_name if name in by_name else name for name in self.spec.takes.fields]
        context = {hook.context_name: None} if hook.context_name else {}
        try:
            hook.signature.bind(*leading, **hook.fitted(dict.fromkeys(names)) | context)
        except TypeError as error:
            shape = ", ".join([*(["result"] if leading else []), *names])
            raise InputError(f'Tool "{self.name}": {option} does not fit: {error}.', f"Write f({shape}).") from None
        return hook

    def _describer(self, function: Callable[..., Any]) -> Handler | None:
        """It takes the tool's arguments as any hook does or, like a rule's `check`, as one mapping."""
        names = list(open_signature(function).parameters.values())
        if (
            len(names) == 1
            and names[0].kind is not names[0].VAR_KEYWORD
            and names[0].name not in self.spec.takes.fields
        ):
            return Handler(lambda **arguments: function(arguments), None)
        return self._hook("describe", function)

    @property
    def _resolves(self) -> bool:
        """Whether validation can change or add to the JSON that was given."""
        return self._validator is not None or (self._signature is not None and self._signature.resolves)

    def _resolve(self, arguments: dict[str, Any], holds_secret: Callable[[Any], bool]) -> dict[str, Any]:
        """Validates the arguments once, and returns them complete, as plain JSON. Raises ToolFailed."""
        if self._validator:
            return validate(self._validator, arguments).recorded
        return self._signature.resolve(arguments, holds_secret) if self._signature else values.copy(arguments)

    def _arguments(self, arguments: dict[str, Any], resolved: bool = False) -> dict[str, Any]:
        """Builds fresh objects for the tool or a hook. Resolved arguments come out exactly as they were recorded."""
        if self._signature:
            return self._signature.to_python(arguments, resolved)
        for name, value in arguments.items():
            if name in self._bound_names and name not in self.spec.takes.fields:
                raise ToolFailed(f"Argument {name}: the tool does not take it from a plan. Remove it.")
            refuse_withheld(name, value)
        return values.copy(arguments)  # type: ignore[no-any-return]

    def _dump(self, result: Any) -> Any:
        dump = self._signature.result.dump if self._signature else dump_untyped
        return dump(result, self.spec.timeout)

    def _load(self, result: Any) -> Any:
        return self._signature.result.load(result) if self._signature else with_withheld(result)


class _Method:
    """`@tool` on a method: each object has a tool of its own, with any hooks that are methods bound to it too."""

    def __init__(self, function: Any, options: Mapping[str, Any]) -> None:
        self._function = function
        self._options = options
        self._attribute = name_of(function)
        self.__name__ = f"{getattr(function, '__qualname__', self._attribute)}, without an object,"

    def __set_name__(self, owner: type, name: str) -> None:
        self._attribute = name
        if isinstance(self._function, functools.partialmethod):
            self._options = {"name": name, **self._options}

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        options: Any = {key: v.__get__(instance) if _is_method(v) else v for key, v in self._options.items()}
        made = tool(self._function.__get__(instance), **options)
        getattr(instance, "__dict__", {})[self._attribute] = made
        return made


def _is_method(function: Any) -> bool:
    if isinstance(function, functools.partialmethod):
        return True
    return inspect.isfunction(function) and [*inspect.signature(function).parameters][:1] == ["self"]


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a function a tool. Its annotations give the schemas, and its docstring the description."""

    def decorate(function: Callable[P, R]) -> Tool[P, R]:
        if not callable(function) and not _is_method(function):
            raise InputError(f"@tool takes options by name, not {function!r}.", 'Write @tool(name="…", risk="low").')
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InputError(f"{name_of(function)} is a generator, so calling it would do nothing.", "Return a list.")
        if _is_method(function):
            return _Method(function, options)  # type: ignore[return-value]
        name = options.get("name") or name_of(function)
        signature = read_signature(function, name)
        found = {"name": name, "description": signature.description, "returns": signature.returns}
        given = validated(Options, {**found, **options}, f'Tool "{name}"')
        return Tool(function, signature.parameters, given, signature)

    return decorate if function is None else decorate(function)
