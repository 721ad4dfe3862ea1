"""The official MCP client drives `planrail mcp`."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from hosting import in_a_process
from mcp import Client, StdioServerParameters
from support import EXAMPLES, POSTGRES, STORE, cli, plan, step

RELEASE = plan(
    step("build", "build", source="${inputs.source}"),
    step("test", "run_tests", digest="${build.digest}"),
    step("install", "install", service="api", digest="${build.digest}", depends_on=["test"]),
    step("health", "check_health", service="api", depends_on=["install"]),
    output="${health.status}",
)


def as_agent(story, name="agent", *more):
    async def connected():
        command = StdioServerParameters(command=sys.executable, args=["-m", "planrail", "mcp", "--as", name, *more])
        async with Client(command) as client:

            async def call(tool, **arguments):
                reply = await client.call_tool(tool, arguments)
                return reply.content[0].text if reply.is_error else reply.structured_content

            return await story(client, call)

    return asyncio.run(connected())


def test_an_agent_checks_submits_and_follows_a_release_that_a_person_approves(workdir):
    shutil.copytree(EXAMPLES / "release", workdir, dirs_exist_ok=True)
    Path("tools.py").write_text(Path("tools.py").read_text() + "\nprint('noise', flush=True)\n")
    given = {"plan": RELEASE, "inputs": {"source": "service"}}

    async def story(client, call):
        offered = {tool.name for tool in (await client.list_tools()).tools}
        assert offered == {
            "list_tools",
            "check_plan",
            "submit_plan",
            "submit_goal",
            "get_run",
            "get_step",
            "cancel_run",
        }
        assert {tool["name"]: tool["approvers"] for tool in (await call("list_tools"))["tools"]}["install"] == 1
        hasty = await call("check_plan", plan=plan(step("install", "install", service="api", digest="abc")))
        assert [it["code"] for it in hasty["diagnostics"]] == ["unmet_precondition"]
        assert (await call("check_plan", **given))["ok"]

        run = await call("submit_plan", **given, key="release-1")
        assert run["state"] == "waiting_human" and not Path("production").exists()
        assert (await call("submit_plan", **given, key="release-1"))["id"] == run["id"]
        assert cli("approve", run["requests"][0]["id"], "--as", "ann", "--no-resume").status == 0
        run = await call("get_run", id=run["id"], wait_seconds=60)
        assert (run["state"], run["output"]) == ("succeeded", "ok")

        assert "There is no run" in await call("get_run", id="../x")
        return await call("submit_goal", achieve=["installed(web)"], inputs={"source": "service"})

    waiting = as_agent(story)
    assert "lacks the permission" in as_agent(lambda _, call: call("cancel_run", id=waiting["id"]), "rival")
    assert as_agent(lambda _, call: call("cancel_run", id=waiting["id"]))["reason"] == "cancelled"


def test_a_long_result_is_cut_short_and_a_service_finishes_what_a_closed_client_left():
    Path("planrail.yaml").write_text("tools: [tools.py]\nachieve: [listed]")
    Path("tools.py").write_text(
        "import os\nfrom planrail import tool\n"
        "rows = tool(lambda: list(range(20_000)), name='rows', risk='low', effects=['listed'])\n"
        "ready = tool(lambda: os.path.exists('go'), name='ready', risk='low')\n"
    )

    async def story(_, call):
        assert (await call("submit_goal"))["steps"]["rows"]["state"] == "succeeded"
        run = await call("submit_plan", plan=plan(step("r", "rows"), output="done"))
        assert len(str(run)) < 5000 and len((await call("get_step", id=run["id"], step="r"))["result"]) == 20_000
        assert (await call("submit_plan", plan="def count():\n    return len(rows())"))["output"] == 20_000
        polling = step("r", "ready", poll={"every": 0.05, "for": 600}, success_criteria=["result"])
        return await call("submit_plan", plan=plan(polling), wait_seconds=0)

    left = as_agent(story, "agent", "--store", f"{STORE}/{os.environ['PGDATABASE']}" if POSTGRES else STORE)
    Path("go").touch()
    with in_a_process() as site:
        site.admin.settled(left, "succeeded")
