"""Reads a Python function: schemas from its annotations, and conversions between JSON and its own types."""

import inspect
import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, create_model

from planrail import values
from planrail.errors import InputError, ToolFailed, describe
from planrail.tools.schemas import Schema
from planrail.tools.typed.callables import Bound, bound_by, context_parameter, docstrings, open_signature, type_hints
from planrail.tools.typed.comparison import ABSENT, json_form
from planrail.tools.typed.core_schemas import schema_name
from planrail.tools.typed.json_schemas import parameters_schema, result_schema
from planrail.tools.typed.parameters import Parameter
from planrail.tools.typed.results import SCALARS, ResultType
from planrail.tools.typed.withheld import refuse_withheld

_Parameter = inspect.Parameter


@dataclass(frozen=True)
class Signature:
    description: str
    parameters: dict[str, Any]
    returns: dict[str, Any]
    by_name: dict[str, Parameter]  # by their names in the schema
    result: ResultType
    scalars: dict[str, type]  # the parameters that take a JSON scalar as it is
    takes_any: bool
    bound: Bound
    reserved: frozenset[str]  # names that the function takes, and that a plan may not give

    @cached_property
    def resolves(self) -> bool:
        return (self.takes_any and bool(self.reserved)) or not all(p.is_plain for p in self.by_name.values())

    def resolve(self, arguments: Mapping[str, Any], holds_secret: Callable[[Any], bool]) -> dict[str, Any]:
        extra = self._extra(arguments)
        resolved = {name: p.resolve(arguments.get(name, ABSENT), holds_secret) for name, p in self.by_name.items()}
        return {name: value for name, value in resolved.items() if value is not ABSENT} | extra

    def to_python(self, arguments: Mapping[str, Any], resolved: bool) -> dict[str, Any]:
        """Builds fresh objects for each call, so that a tool cannot change what the run has recorded."""
        scalars = self.scalars
        for name, value in arguments.items():
            if type(value) is not scalars.get(name):
                break
            if type(value) is str:
                refuse_withheld(name, value)
        else:
            if len(arguments) == len(self.by_name):
                return dict(arguments)
        recorded = {} if resolved else self._recorded_keywords(arguments)
        extra = self._extra({name: value for name, value in arguments.items() if name not in recorded})
        read = Parameter.load if resolved else Parameter.validate
        return (
            {p.python_name: read(p, arguments.get(name, ABSENT)) for name, p in self.by_name.items()} | extra | recorded
        )

    def _recorded_keywords(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Picks out a partial's keywords, which an older journal holds among the arguments, so that undo works."""
        recorded = {}
        for name in (arguments.keys() & self.bound.keywords.keys()) - self.by_name.keys():
            if arguments[name] == json_form(self.bound.keywords[name]):
                recorded[name] = self.bound.keywords[name]
            elif not self.takes_any:  # the schema keeps a new plan from giving it
                recorded[name] = values.copy(arguments[name])
        return recorded

    def _extra(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the arguments that go to `**kwargs`."""
        extra = {name: values.copy(value) for name, value in arguments.items() if name not in self.by_name}
        for name, value in extra.items():
            if name in self.reserved or not self.takes_any:
                raise ToolFailed(f"Argument {name}: the tool does not take it from a plan. Remove it.")
            refuse_withheld(name, value)
        return extra


def read_signature(function: Callable[..., Any], name: str) -> Signature:
    hints = type_hints(function)
    context = context_parameter(function)
    bound = bound_by(function)
    fields: dict[str, Any] = {}
    python_names: dict[str, str] = {}
    takes_any = False
    for index, parameter in enumerate(open_signature(function).parameters.values()):
        if parameter.kind in (_Parameter.POSITIONAL_ONLY, _Parameter.VAR_POSITIONAL):
            raise InputError(f'Tool "{name}": "{parameter.name}" is positional.', "Tools take arguments by name.")
        if parameter.kind is _Parameter.VAR_KEYWORD:
            takes_any = True
        elif parameter.name != context:
            # Fields go by position, so that a parameter may be called `schema`, `copy` or `_x`.
            hint = Annotated[_titled(hints.get(parameter.name, Any)), Field(alias=parameter.name)]  # type: ignore[valid-type]
            fields[f"p{index}"] = (hint, ... if parameter.default is _Parameter.empty else parameter.default)
            python_names[f"p{index}"] = parameter.name
    try:
        model = create_model("Arguments", __config__=ConfigDict(extra="allow" if takes_any else "forbid"), **fields)
        parameters = values.to_json(parameters_schema(model), f"The schema of {name}")
        adapter = _result_adapter(_titled(hints.get("return", Any)))
        returns = result_schema(adapter)
    except PydanticUserError as error:
        raise InputError(
            f'Tool "{name}" has an annotation with no JSON form: {describe(error).split(". ")[0]}.',
            "Use JSON types, pydantic models or dataclasses; before Python 3.12, TypedDict from typing_extensions.",
        ) from None
    by_name = _read_parameters(model.__pydantic_core_schema__, python_names, Schema.of(parameters))
    if len(by_name) < len(fields):
        raise InputError(f'Tool "{name}" has two parameters with one name.', "Give each an alias of its own.")
    read = [_read_docstring(text) for text in docstrings(function)]
    for key, described in by_name.items():
        for _, notes in read:
            if described.python_name in notes and key in parameters["properties"]:
                parameters["properties"][key].setdefault("description", notes[described.python_name])
    scalars = {
        key: hints[key]
        for key, p in by_name.items()
        if key == p.python_name and p.is_plain and any(hints.get(key) is kind for kind in SCALARS)
    }
    reserved = frozenset({*bound.names, *python_names.values(), *([context] if context else [])} - by_name.keys())
    description = next((text for text, _ in read if text), "")
    result = ResultType(hints.get("return"), adapter)
    return Signature(
        description=description,
        parameters=parameters,
        returns=returns,
        by_name=by_name,
        result=result,
        scalars=scalars,
        takes_any=takes_any,
        bound=bound,
        reserved=reserved,
    )


def _read_parameters(core: Any, python_names: dict[str, str], takes: Schema) -> dict[str, Parameter]:
    definitions = core.get("definitions", [])
    while core["type"] != "model-fields":
        core = core["schema"]
    found = {}
    for key, field in core["fields"].items():
        name = schema_name(key, field, {})
        found[name] = Parameter(name, python_names[key], field["schema"], definitions, takes)
    return found


def _result_adapter(hint: Any) -> TypeAdapter[Any]:
    try:  # by default NaN would silently become null
        return TypeAdapter(hint, config=ConfigDict(ser_json_inf_nan="constants"))
    except PydanticUserError as error:
        if error.code != "type-adapter-config-unused":
            raise
        return TypeAdapter(hint)


def _titled(hint: Any) -> Any:
    return Annotated[hint, Field(title=hint.__name__)] if isinstance(hint, typing.NewType) else hint


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    if not re.search(r"^\s*(Args:|Arguments:|Parameters|Returns|:param |@param )", text, re.MULTILINE):
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    return (parsed.description or "").strip(), {p.arg_name: p.description for p in parsed.params if p.description}
