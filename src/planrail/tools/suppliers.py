"""Which read-only tool can supply a parameter: by the named type of its result, or by a field's name and type."""

from collections.abc import Iterable
from dataclasses import dataclass

from planrail.plans.references import Path
from planrail.tools.schemas import Schema
from planrail.tools.spec import ToolSpec


@dataclass(frozen=True)
class Supplier:
    spec: ToolSpec
    field: str | None  # None: the whole result

    def reference(self, step: str) -> str:
        return f"${{{Path(step, (self.field,) if self.field else ())}}}"


def sources_of(consumer: ToolSpec, name: str, specs: Iterable[ToolSpec]) -> list[Supplier]:
    """Finds the read-only tools whose result can fill the parameter `name` of `consumer`."""
    wanted = consumer.takes.fields.get(name)
    if wanted is None:
        return []
    found = []
    for spec in specs:
        if spec.has_side_effects or spec.name == consumer.name:
            continue
        if _is_same_named_type(spec.gives, wanted):
            if not any(_is_same_named_type(other, wanted) for other in _required(spec)):
                found.append(Supplier(spec, None))
        # A tool that needs the value in order to return it is no source for it.
        elif (field := spec.gives.fields.get(name)) and name not in spec.takes.required and _has_type(field, wanted):
            found.append(Supplier(spec, name))
    return found


def _required(spec: ToolSpec) -> list[Schema]:
    return [schema for name, schema in spec.takes.fields.items() if name in spec.takes.required]


def _is_same_named_type(given: Schema, wanted: Schema) -> bool:
    if given.types - {"null"} == {"array"} and not given.get("title"):
        items = given.child(0)
        wanted_items = wanted.child(0)
        return bool(items and wanted_items and items.get("title") and items.get("title") == wanted_items.get("title"))
    return bool(given.get("title")) and given.get("title") == wanted.get("title") and given.misfit(wanted) is None


def _has_type(field: Schema, wanted: Schema) -> bool:
    return field.misfit(wanted) is None and (field.types - {"null"} <= wanted.types or field.node == {})
