"""The examples that put other frameworks' tools in a catalog."""

import pytest
from support import EXAMPLES, Host, codes, plan, step

from planrail import check
from planrail.tools.adapters.python import load_tools


@pytest.mark.parametrize("example", ["from_langchain.py", "from_pydantic_ai.py"])
def test_their_tools_are_checked_gated_and_run(example):
    tools = load_tools(str(EXAMPLES / "other_frameworks" / example))
    count, host = step("count", "count_stock", item="lamp"), Host(tools)
    assert codes(check(plan(count, step("ship", "ship", item="${count}", count=1)), tools)) == ["wrong_type"]

    too_many = host.approved(host.steps(step("ship", "ship", item="lamp", count=4)))
    assert too_many.steps["ship"].state == "failed" and "not that many" in too_many.steps["ship"].error

    run = host.steps(count, step("ship", "ship", item="lamp", count="${count}"))
    assert run.requests[0].arguments == {"item": "lamp", "count": 3}
    assert host.approved(run).steps["ship"].result == "3 shipped"
    assert host.steps(count).steps["count"].result == 0
