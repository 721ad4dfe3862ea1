"""Builds a call's arguments and validates them against the tool's schema. The check and the gate share this."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, time
from typing import Any

from planrail import values
from planrail.documents.files import Place
from planrail.documents.shapes import Fault
from planrail.errors import InputError
from planrail.plans.cel.functions import Work
from planrail.plans.references import Computed, Reference, Text, Unknown, fill, is_known, limited, spelled
from planrail.text import brief, misspelling_of, suggest
from planrail.tools.schemas import Schema, explain
from planrail.tools.spec import ToolSpec

ANYTHING = Schema.of({})
A_LIST = Schema.of({"type": "array"})
_A_TEXT = Schema.of({"type": "string"})
_FORMATS: dict[str, tuple[Callable[[str], Any], str]] = {
    "date": (datetime.fromisoformat, "2025-01-31"),
    "date-time": (datetime.fromisoformat, "2025-01-31T09:30:00Z"),
    "time": (time.fromisoformat, "09:30:00"),
}


def build_arguments(template: dict[str, Any], spec: ToolSpec, lookup: Callable[[Reference], Any]) -> dict[str, Any]:
    fields = spec.takes.fields
    arguments = {}
    counted = work = None
    for name, part in template.items():
        if type(part) is Reference and name in fields:  # it only passes on what is already stored
            value = lookup(part)
        elif type(part) is Computed:  # it reads only what it needs, so only its work is counted
            value = part.value(lookup, work := work or Work())
        elif type(part) in (Reference, Text, dict, list):
            counted = counted or limited(lookup)  # one size limit for all the arguments
            value = fill(part, counted, work := work or Work())
        else:
            value = part
        arguments[name] = convert(part, value, fields.get(name)) if type(value) in (str, dict, list) else value
    for name, value in spec.defaults.items():
        arguments.setdefault(name, value)
    return arguments


def _are_plainly_valid(arguments: dict[str, Any], spec: ToolSpec) -> bool:
    """A fast path that accepts most valid calls. False proves nothing."""
    takes = spec.takes
    if takes.has_formats or not arguments.keys() <= takes.fields.keys():
        return False
    pending: tuple[str, ...] = ()
    for name, value in arguments.items():
        if type(value) is Unknown:
            if schema_of(value).misfit(takes.fields[name]):
                return False
            pending += (name,)
        elif type(value) in (dict, list) and not is_known(value):
            return False
    if pending:
        return takes.admits_but_for(arguments | dict.fromkeys(pending), pending)
    return bool(takes.validator.is_valid(arguments))


def convert(template: Any, value: Any, schema: Schema | None) -> Any:
    """Where the schema excludes text: an input's text becomes the wanted type, and JSON text an object or a list."""
    if schema is None:
        return value
    if type(value) is str:
        return schema.decode(value, scalars=type(template) is Reference and template.paths[-1].root == "inputs")
    if type(template) is dict:
        return {key: convert(template[key], item, schema.child(key)) for key, item in value.items()}
    if type(template) is list:
        return [convert(template[index], item, schema.child(index)) for index, item in enumerate(value)]
    return value


def argument_faults(arguments: dict[str, Any], spec: ToolSpec) -> list[Fault]:
    return [] if _are_plainly_valid(arguments, spec) else list(_faults(arguments, spec))


def _faults(arguments: dict[str, Any], spec: ToolSpec) -> Iterator[Fault]:
    takes = spec.takes
    unknown_names = [name for name in arguments if name not in takes.fields and takes.child(name) is None]
    for name in unknown_names:
        hint = suggest(name, takes.fields, "Remove it.")
        yield Fault("unknown_argument", (name,), f'{spec.name} has no parameter "{name}".', hint)
    if takes.has_formats:
        for where, value, form in _misformatted(arguments, takes, ()):
            yield _wrong_type(spec, where, f"{brief(value)} is not a {form}", f"Write it like {_FORMATS[form][1]}.")
    known = is_known(arguments)
    if known and takes.validator.is_valid(arguments):
        return
    pending = {} if known else dict(_unknowns(arguments, ()))
    for error in takes.validator.iter_errors(spelled(arguments)):
        place = tuple(error.instance_path)
        kind = error.kind.name
        if not place and kind == "required":
            name = error.kind.property
            wanted = takes.fields[name].describe() if name in takes.fields else "anything"
            yield Fault("missing_argument", (), f'{spec.name} needs the argument "{name}".', f"Add {name} ({wanted}).")
        elif not place and kind in ("additionalProperties", "falseSchema") and unknown_names:
            continue
        elif _is_certain(kind, place, pending):
            yield _wrong_type(spec, place, explain(error), _remedy(error))
    for place, unknown in pending.items():
        wanted_schema: Schema | None = takes
        for key in place:
            wanted_schema = wanted_schema and wanted_schema.child(key)
        if wanted_schema and (why := schema_of(unknown).misfit(wanted_schema)):
            hint = "A reference alone keeps its type. Refer to a value that fits, or add a step that converts it."
            yield _wrong_type(spec, place, f"{unknown} {why}", hint)


def _misformatted(value: Any, schema: Schema | None, place: Place) -> Iterator[tuple[Place, str, str]]:
    if schema and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _misformatted(item, schema.child(key), (*place, key))
    elif schema and isinstance(value, str) and (form := schema.text_format) in _FORMATS:
        try:
            _FORMATS[form][0](value)
        except ValueError:
            yield place, value, form


def _is_certain(kind: str, place: Place, pending: Mapping[Place, Unknown]) -> bool:
    """Whether an error remains whatever the unknown values turn out to be."""
    if kind in ("required", "additionalProperties", "type"):
        return place not in pending
    return not any(other[: len(place)] == place for other in pending)


def _remedy(error: Any) -> str:
    value = error.instance
    kind = error.kind
    if isinstance(value, int | float):
        text = values.dumps(value)
        is_choice_as_text = kind.name == "enum" and text in kind.options
        if is_choice_as_text or (kind.name == "type" and "string" in kind.types):
            return f'For text, put quotes round it: "{text}".'
    if kind.name == "enum" and isinstance(value, str):
        return suggest(value, [choice for choice in kind.options if isinstance(choice, str)], "") or "Choose one."
    return "Give a value that fits the schema."


def _wrong_type(spec: ToolSpec, place: Place, problem: str, hint: str) -> Fault:
    name = ".".join(map(str, place))
    what = f'argument "{name}"' if place else "arguments"
    return Fault("wrong_type", place, f"Wrong {what} for {spec.name}: {problem}.", hint)


def _unknowns(value: Any, place: Place) -> Iterator[tuple[Place, Unknown]]:
    if type(value) is Unknown:
        yield place, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _unknowns(item, (*place, key))


def schema_of(unknown: Unknown) -> Schema:
    if isinstance(unknown.schema, Schema):
        return unknown.schema
    if unknown.schema == _A_TEXT.node:
        return _A_TEXT
    return Schema.of(unknown.schema) if unknown.schema else ANYTHING


def bind_inputs(declared: Mapping[str, dict[str, Any]], given: Mapping[str, Any]) -> tuple[dict[str, Any], list[Fault]]:
    """Applies a plan's declarations to the inputs. One that has no usable value becomes an Unknown."""
    inputs = dict(given)
    faults = []
    for name, declaration in declared.items():
        schema = Schema.of(declaration)
        place = ("inputs", name)
        inputs[name] = Unknown(f"${{inputs.{name}}}")
        try:
            _ = schema.validator
        except InputError as error:
            faults.append(Fault("bad_field", place, error.message, "Declare it as, say, {type: string}."))
            continue
        if misspelt := misspelling_of("default", (key for key in declaration if key != "default")):
            faults.append(
                Fault("unknown_field", (*place, misspelt), f'Unknown field "{misspelt}".', 'Write "default".')
            )
        strays = (other for other in given if other not in declared) if name not in given else ()
        if stray := misspelling_of(name, strays):
            message = f'The input "{stray}" is given, and the plan does not declare it.'
            faults.append(Fault("unknown_input", place, message, f'Did you mean "{name}"? If not, give {name} too.'))
        if name not in given and "default" not in declaration:
            inputs[name] = Unknown(f"${{inputs.{name}}}", schema)
            faults.append(Fault("missing_input", place, f'The input "{name}" is not given.', f"Pass --input {name}=…"))
            continue
        value = schema.decode(given.get(name, declaration.get("default")), scalars=True)
        if complaint := schema.complaint(value):
            message = f'The input "{name}" is wrong: {complaint}.'
            faults.append(Fault("wrong_type", place, message, f"Give a value that fits {values.dumps(declaration)}."))
        else:
            inputs[name] = value
    return inputs, faults
