"""The agent on Pydantic AI, in a DBOS workflow. Each model request, tool call and approver's answer is a step."""

import asyncio
import base64
import sqlite3
import threading
from contextlib import closing

import desk
from dbos import DBOS, SetWorkflowID
from on_pydantic_ai import reply
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.function import FunctionModel

CONFIG = {
    "name": "desk",
    "system_database_url": "sqlite:///dbos.db",
    "application_version": "1",
    "enable_otlp": False,
    "log_level": "ERROR",
}
RECOVERY_QUEUE = "_dbos_internal_queue"

clock = {}  # a recovered workflow is started by DBOS, and its arguments must be data


@DBOS.step()
async def find_orders() -> str:
    return desk.find_orders()


@DBOS.step()
async def refund(order: str, amount: int) -> str:
    return desk.refund(order, amount)


@DBOS.step()
async def approves(arguments: dict) -> bool:
    return desk.approves(arguments)


agent = Agent(
    FunctionModel(reply),
    name="support",
    tools=[find_orders, Tool(refund, requires_approval=True)],
    capabilities=[DBOSDurability()],
    output_type=[str, DeferredToolRequests],
)


@DBOS.workflow()
async def work() -> None:
    clock["begin"]()
    result = await agent.run(desk.PROMPT)
    while not isinstance(result.output, str):
        answers = DeferredToolResults(
            approvals={it.tool_call_id: await approves(it.args) for it in result.output.approvals}
        )
        result = await agent.run(message_history=result.all_messages(), deferred_tool_results=answers)
    clock["end"](result.output)


def prepare() -> None:
    """Makes the empty database that each ticket gets a copy of, since its migrations take longer than a ticket."""
    DBOS(config=CONFIG)
    DBOS.launch()
    DBOS.destroy()


def live(guard: None, begin, end) -> None:
    began = threading.Event()
    clock.update(begin=lambda: (began.set(), begin()), end=end)

    async def run() -> None:
        if await DBOS.get_workflow_status_async(desk.TICKET) is None:
            with SetWorkflowID(desk.TICKET):
                return await work()
        while not began.is_set():
            DBOS.wake_queue(RECOVERY_QUEUE)  # or recovery waits a second for the next poll
            await asyncio.sleep(0.01)
        await (await DBOS.retrieve_workflow_async(desk.TICKET)).get_result()

    DBOS(config=CONFIG)
    DBOS.launch()
    asyncio.run(run())
    DBOS.destroy()


def has_recorded(receipt: str) -> bool:
    with closing(sqlite3.connect("dbos.db")) as store:
        outputs = store.execute("SELECT output FROM operation_outputs WHERE function_name = 'refund'").fetchall()
    return any(receipt.encode() in base64.b64decode(output) for (output,) in outputs)
