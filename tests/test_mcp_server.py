"""The official MCP client drives `planrail mcp`."""

import asyncio
import shutil
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters
from support import EXAMPLES, cli, plan, step

RELEASE = plan(
    step("build", "build", source="${inputs.source}"),
    step("test", "run_tests", digest="${build.digest}"),
    step("install", "install", service="api", digest="${build.digest}", depends_on=["test"]),
    step("health", "check_health", service="api", depends_on=["install"]),
    output="${health.status}",
)


def as_agent(story, name="agent"):
    async def connected():
        command = StdioServerParameters(command=sys.executable, args=["-m", "planrail", "mcp", "--as", name])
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
        assert offered == {"list_tools", "check_plan", "submit_plan", "submit_goal", "get_run", "cancel_run"}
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
