"""LangChain tools in a catalog. It needs langchain-core."""

from langchain_core.tools import BaseTool, ToolException
from langchain_core.tools import tool as langchain_tool

from planrail import Tool


def from_langchain(theirs: BaseTool, **options) -> Tool:
    """They say nothing of their risk, so each needs approval unless `options` lowers that."""

    async def call(**arguments):
        return await theirs.ainvoke(arguments)

    schema = theirs.tool_call_schema  # without the arguments that LangChain injects
    schema = schema if isinstance(schema, dict) else schema.model_json_schema()
    return Tool.from_schema(call, schema, **{"name": theirs.name, "description": theirs.description, **options})


_stock = {"lamp": 3}


@langchain_tool
def count_stock(item: str) -> int:
    """How many of an item are in the warehouse."""
    return _stock.get(item, 0)


@langchain_tool
def ship(item: str, count: int) -> str:
    """Send items to the shop."""
    if count > _stock.get(item, 0):
        raise ToolException("There are not that many.")
    _stock[item] -= count
    return f"{count} shipped"


tools = [
    from_langchain(count_stock, risk="low", returns={"type": "integer"}),
    from_langchain(ship, clean_errors=[ToolException]),  # ship raises it only before it has changed anything
]
