"""The tools that a source may call, and what they are named in Python."""

import inspect
import keyword
import re
import sys
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from planrail import values
from planrail.compiler.shapes import shape_of
from planrail.plans.python.stored import Shape
from planrail.tools.catalog import Catalog
from planrail.tools.schemas import Schema
from planrail.tools.spec import ToolSpec
from planrail.tools.tool import Tool
from planrail.tools.typed.callables import type_hints


def python_name(name: str) -> str:
    name = re.sub(r"\W", "_", name) or "_"
    return f"_{name}" if not name.isidentifier() else f"{name}_" if keyword.iskeyword(name) else name


def dotted_name(tool: str) -> str:
    return ".".join(map(python_name, tool.split(".")))


class CallableTools:
    """With only their specifications, as for a model, each tool gives plain JSON."""

    def __init__(self, specs: Iterable[ToolSpec], catalog: Catalog | None = None) -> None:
        self.specs = {spec.name: spec for spec in specs}
        self._tools = {tool.name: tool for tool in catalog or ()}
        self._by_name = {dotted_name(name): name for name in self.specs}
        self._by_name |= {name: name for name in self.specs}
        for tool in self._tools.values():
            if tool._signature and (name := getattr(tool, "__name__", None)):
                self._by_name.setdefault(name, tool.name)
        self._prefixes = {name[: dot.start()] for name in self._by_name for dot in re.finditer(r"\.", name)}

    @property
    def names(self) -> list[str]:
        return [dotted_name(name) for name in self.specs]

    def starts_a_name(self, dotted: str) -> bool:
        return dotted in self._by_name or dotted in self._prefixes

    def named(self, dotted: str) -> ToolSpec | None:
        """The name may start with the module that it was imported from."""
        parts = dotted.split(".")
        starts = range(1 if parts[0] in sys.stdlib_module_names else len(parts))
        found = (self._by_name.get(".".join(parts[start:])) for start in starts)
        return next((self.specs[name] for name in found if name), None)

    def made_from(self, value: Any) -> ToolSpec | None:
        if isinstance(value, Tool) and value.name in self.specs:
            return self.specs[value.name]
        function = value._handler.function if isinstance(value, Tool) else value
        found = [tool.spec for tool in self._tools.values() if tool._handler.function is function]
        return found[0] if len(found) == 1 else None

    def parameters(self, spec: ToolSpec) -> dict[str, str]:
        """Their names in the schema, by their names in Python, in order."""
        tool = self._tools.get(spec.name)
        if tool and tool._signature:
            return {parameter.python_name: name for name, parameter in tool._signature.by_name.items()}
        required = spec.takes.required
        return {python_name(name): name for name in sorted(spec.takes.fields, key=lambda name: name not in required)}

    def result_shape(self, spec: ToolSpec) -> Shape:
        tool = self._tools.get(spec.name)
        return shape_of(_result_type(tool)) if tool and tool._signature else None

    @cached_property
    def have_classes(self) -> bool:
        """Whether Python would get an object, from some tool, where a plan has a dict."""
        typed = (tool.spec.returns for tool in self._tools.values() if tool._signature)
        return any('"properties"' in values.dumps(returns) for returns in typed)

    def is_async(self, spec: ToolSpec) -> bool:
        return spec.name in self._tools and self._tools[spec.name]._handler.is_async

    @cached_property
    def modules(self) -> dict[str, Mapping[str, Any]]:
        """The names in each module that defines a tool. It has been run already, so a plan can import from it."""
        functions = (inspect.unwrap(tool._handler.function) for tool in self._tools.values())
        found = [names for function in functions if (names := getattr(function, "__globals__", None))]
        own = [names for names in found if not names.get("__name__", "").startswith("planrail.")]
        return {inspect.getmodulename(names.get("__file__") or "") or "": names for names in own}


def _result_type(tool: Tool[..., Any]) -> Any:
    return type_hints(tool._handler.function).get("return", Any)


def optional_fields(schema: Schema) -> set[str]:
    """The names of the fields, at any depth, that a value may leave out."""
    found: set[str] = set()
    seen: set[int] = set()
    left = [schema]
    while left and len(seen) < 2000:
        if (mark := id((part := left.pop()).node)) not in seen:
            seen.add(mark)
            for name, field in part.fields.items():
                found |= set() if name in part.required else {name}
                left.append(field)
            left += filter(None, [part.child(0)] if part.get("items") else [])
    return found
