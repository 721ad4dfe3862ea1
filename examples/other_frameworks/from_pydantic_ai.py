"""The function tools of a Pydantic AI toolset in a catalog."""

from dataclasses import dataclass, field

import pydantic_ai
from pydantic_ai import FunctionToolset, ModelRetry, RunContext, RunUsage
from pydantic_ai.models.test import TestModel
from pydantic_core import to_jsonable_python

from planrail import Tool


def from_pydantic_ai(theirs: pydantic_ai.Tool, deps=None, **options) -> Tool:
    """`deps` is what the tool finds in its RunContext. That context needs a model, which is never called."""
    schema = theirs.function_schema

    async def call(**arguments):
        context = RunContext(deps=deps, model=TestModel(), usage=RunUsage())
        return to_jsonable_python(await schema.call(schema.validator.validate_python(arguments), context))

    found = {"name": theirs.name, "description": theirs.description or "", "returns": schema.return_schema}
    return Tool.from_schema(call, schema.json_schema, **found | options)


@dataclass
class Warehouse:
    stock: dict[str, int] = field(default_factory=lambda: {"lamp": 3})


toolset = FunctionToolset()


@toolset.tool
def count_stock(context: RunContext[Warehouse], item: str) -> int:
    """How many of an item are in the warehouse."""
    return context.deps.stock.get(item, 0)


@toolset.tool
async def ship(context: RunContext[Warehouse], item: str, count: int) -> str:
    """Send items to the shop."""
    if count > context.deps.stock.get(item, 0):
        raise ModelRetry("There are not that many.")
    context.deps.stock[item] -= count
    return f"{count} shipped"


warehouse = Warehouse()
tools = [
    from_pydantic_ai(toolset.tools["count_stock"], warehouse, risk="low"),
    from_pydantic_ai(toolset.tools["ship"], warehouse, clean_errors=[ModelRetry]),
]
