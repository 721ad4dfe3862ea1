"""A Python expression, wherever a plan can have a CEL one."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

from planrail.plans.cel.functions import Work
from planrail.plans.conditions import PYTHON, Condition, ConditionError
from planrail.plans.python import stored, syntax
from planrail.plans.python.evaluation import ByName, evaluate
from planrail.plans.python.writing import for_people
from planrail.plans.references import Path

_BY_NAME = ("inputs", "steps", "states", "errors")


@dataclass(frozen=True, eq=False)
class PythonExpression(Condition):
    """A step that did not succeed reads as None, and `errors` has the exception of each that failed."""

    module: ast.Module

    @property
    def constants(self) -> list[Any]:
        return list(syntax.constants_in(self.module))

    @cached_property
    def for_people(self) -> str:
        return for_people(self.text)

    def value(self, variables: Mapping[str, Any], work: Work | None = None) -> Any:
        roots = {path.root for path in self.reads}
        if missing := roots - variables.keys():
            raise ConditionError(f"there is no {min(missing)} here")
        given = {root: ByName(variables[root].get) if root in _BY_NAME else variables[root] for root in roots}
        return self.program(given, work or Work())

    def json(self, variables: Mapping[str, Any], work: Work | None = None) -> Any:
        return self.value(variables, work)

    def argument(self, find: Callable[[Path], Any], work: Work) -> Any:
        """Its value as a tool takes it. `find` gives an input, a step's result or the item."""
        given = {
            "inputs": ByName(lambda name: find(Path("inputs", (name,)))),
            "steps": ByName(lambda id: find(Path(id))),
        }
        item = {"item": find(Path("item"))} if self.uses("item") else {}
        return evaluate(self.module, given | item, work, stored.for_a_tool)


@lru_cache(maxsize=4096)
def compile_python(text: str, variables: tuple[str, ...]) -> PythonExpression:
    variables = (*variables, "errors") if "states" in variables else variables
    module = syntax.parse(text.removeprefix(PYTHON).strip(), variables)
    reads = tuple(dict.fromkeys(Path(*path) for path in syntax.paths_in(module, variables)))
    if whole := next((path.root for path in reads if path.root in _BY_NAME and not path.segments), None):
        raise ConditionError(f"it does not say which of the {whole} it reads")
    return PythonExpression(text, reads, frozenset(), (), None, partial(evaluate, module), "DYN", module)
