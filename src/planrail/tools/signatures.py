"""Reads a Python function: schemas from its annotations, and conversions between JSON and its own types."""

import inspect
import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from planrail import values
from planrail.errors import InputError, ToolFailed, describe
from planrail.tools.context import StepContext

_Parameter = inspect.Parameter
_SCALARS = (str, int, float, bool, type(None))  # annotated plainly, these need no conversion


class _SchemaWriter(GenerateJsonSchema):
    """Leaves titles only on named types, which is how the goal planner matches a result to a parameter."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def type_hints(function: Callable[..., Any]) -> dict[str, Any]:
    target = inspect.unwrap(function)
    while hasattr(target, "func"):  # functools.partial
        target = target.func
    try:
        return typing.get_type_hints(
            target if inspect.isroutine(target) else type(target).__call__, include_extras=True
        )
    except NameError as error:
        raise InputError(
            f"Cannot read the annotations of {getattr(function, '__name__', function)}: {error}.",
            "Define or import that type at the top level of the module, above the function.",
        ) from None


def context_parameter(function: Callable[..., Any]) -> str | None:
    hints = type_hints(function).items()
    return next((name for name, hint in hints if hint is StepContext or StepContext in typing.get_args(hint)), None)


@dataclass(frozen=True)
class Signature:
    description: str
    parameters: dict[str, Any]
    returns: dict[str, Any]
    model: type[BaseModel]
    result: TypeAdapter[Any]
    hints: dict[str, Any]

    @cached_property
    def names(self) -> dict[str, str]:
        return {key: field.alias or key for key, field in self.model.model_fields.items()}

    def to_python(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Fresh objects for each call, so that a tool cannot change what the run has recorded."""
        hints = self.hints
        for name, value in arguments.items():
            if type(value) is not hints.get(name) or type(value) not in _SCALARS:
                break
        else:
            if arguments.keys() == self.parameters["properties"].keys():
                return dict(arguments)
        try:
            parsed = self.model.__pydantic_validator__.validate_json(values.dumps(arguments))
        except ValidationError as error:
            fault = error.errors()[0]
            raise ToolFailed(f"Argument {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
        given = {name: getattr(parsed, key) for key, name in self.names.items()}
        return given | extra if (extra := parsed.__pydantic_extra__) else given

    @cached_property
    def resolves(self) -> bool:
        fields = self.model.model_fields.values()
        return any(field.default_factory or field.metadata or field.annotation not in _SCALARS for field in fields)

    def resolve(self, arguments: Mapping[str, Any], holds_secret: Callable[[Any], bool]) -> dict[str, Any]:
        resolved = dict(arguments)
        try:
            validated = self.to_python(arguments)
        except Exception as error:
            raise ToolFailed(describe(error)) from None
        for name, value in validated.items():
            try:
                form = values.to_json(value, name)
            except InputError:
                continue
            if not holds_secret(form) and "**********" not in values.dumps(form):
                resolved[name] = form
        return resolved

    def result_to_json(self, result: Any) -> Any:
        if type(result) in _SCALARS and type(result) is self.hints.get("return"):
            return values.to_json(result, "The result")
        try:
            result = self.result.serializer.to_python(result, mode="json", by_alias=True, warnings=False)
        except (ValueError, TypeError) as error:
            hint = "Return JSON values, pydantic models or dataclasses."
            raise InputError(f"The result cannot be stored: {str(error).splitlines()[0]}.", hint) from None
        return values.to_json(result, "The result")

    def result_to_python(self, result: Any) -> Any:
        try:
            return self.result.validate_json(values.dumps(result))
        except ValidationError:
            return values.copy(result)  # a call whose result broke its schema may still need undoing


def read_signature(function: Callable[..., Any], name: str) -> Signature:
    hints, hidden = type_hints(function), context_parameter(function)
    description, notes = _read_docstring(inspect.getdoc(function) or "")
    fields: dict[str, Any] = {}
    takes_any = False
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (_Parameter.POSITIONAL_ONLY, _Parameter.VAR_POSITIONAL):
            raise InputError(f'Tool "{name}": "{parameter.name}" is positional.', "Tools take arguments by name.")
        if parameter.kind is _Parameter.VAR_KEYWORD:
            takes_any = True
        elif parameter.name != hidden:
            # Fields go by position, so that a parameter may be called `schema`, `copy` or `_x`.
            hint = Annotated[_titled(hints.get(parameter.name, Any)), Field(alias=parameter.name)]  # type: ignore[valid-type]
            fields[f"p{index}"] = (hint, ... if parameter.default is _Parameter.empty else parameter.default)
    try:
        model = create_model("Arguments", __config__=ConfigDict(extra="allow" if takes_any else "forbid"), **fields)
        parameters = model.model_json_schema(schema_generator=_SchemaWriter)
        result = _result_adapter(_titled(hints.get("return", Any)))
        returns = result.json_schema(mode="serialization", schema_generator=_SchemaWriter)
    except PydanticUserError as error:
        raise InputError(
            f'Tool "{name}" has an annotation with no JSON form: {describe(error).split(". ")[0]}.',
            "Use JSON types, pydantic models or dataclasses; before Python 3.12, TypedDict from typing_extensions.",
        ) from None
    del parameters["title"]
    for key in notes.keys() & parameters["properties"].keys():
        parameters["properties"][key].setdefault("description", notes[key])
    for definition in parameters.get("$defs", {}).values():
        if "properties" in definition:  # pydantic would drop a misspelt field that an approver had been shown
            definition.setdefault("additionalProperties", False)
    return Signature(description, values.to_json(parameters, f"The schema of {name}"), returns, model, result, hints)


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
