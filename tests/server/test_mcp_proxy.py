"""The official MCP client calls real servers through `planrail mcp --proxy`."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from hosting import ADMIN_TOKEN, Site
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp_support import local
from support import EXAMPLES, cli_here, finish, start

from planrail.tools.adapters.mcp.results import reply_for, result_of


def configure(servers, **more):
    Path("mcp.json").write_text(json.dumps({"mcpServers": servers}))
    Path("planrail.yaml").write_text(json.dumps({"mcp": ["mcp.json"], **more}))


def proxy(*words):
    arguments = ["-m", "planrail", "mcp", "--proxy", *words]
    return Client(StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ)))


def text(reply):
    return " ".join(block.text for block in reply.content if block.type == "text")


def approve(reply):
    assert reply.is_error
    command = re.search(r"planrail (approve \S+) --as NAME (--store \S+)\.", text(reply))
    assert cli_here(*command[1].split(), "--as", "ann", *command[2].split()).status == 0


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


def test_names_results_progress_errors_and_cancellation_pass_through(monkeypatch):
    monkeypatch.setenv("KEY", "hunter22")
    Path("tools.py").write_text(
        "from planrail import tool\nweigh = tool(lambda: 1, name='weigh', risk='low')\n"
        "drop = tool(lambda: 1, name='drop')"
    )
    rules = [{"tool": "desk.shred", "effect": "allow"}, {"tool": "drop", "effect": "deny"}]
    configure({"desk": local(script="desk.py")}, tools=["tools.py"], secrets=["KEY"], policy={"rules": rules})
    progress = []

    async def note(*report):
        progress.append(report)

    async def main():
        async with proxy("--wait", "0", "--console", "https://ops.example/") as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert list(tools) == ["weigh", "scan", "desk_weigh", "shred"]
            assert (tools["scan"].title, tools["scan"].annotations.read_only_hint) == ("Scan", True)
            scanned = await client.call_tool("scan", progress_callback=note)
            assert (text(scanned), scanned.content[1].mime_type) == ("the key is [secret:KEY]", "image/png")
            assert (await client.call_tool("desk_weigh")).structured_content == {"result": 7}
            assert 'Did you mean "scan"' in text(await client.call_tool("scam"))
            assert "shred needs the argument" in text(await client.call_tool("shred")).replace("desk.", "!")
            jammed = await client.call_tool("shred", {"how": "badly"})
            assert jammed.is_error and re.search("It jammed.*may have taken effect", text(jammed))
            assert "https://ops.example/#/requests/" in text(await client.call_tool("shred", {"how": "badly"}))
            slow = asyncio.create_task(client.call_tool("shred", {"how": "slowly"}))
            await until(lambda: "slowly" in Path("shredded").read_text())
            slow.cancel()
            await until(Path("cancelled").exists)
            assert "may or may not" in text(await client.call_tool("shred", {"how": "slowly"}))

    asyncio.run(main())
    assert (progress, Path("shredded").read_text().split()) == ([(1, 2, "half way")], ["badly", "slowly"])


def test_attachments_and_an_address_to_visit_pass_through_and_a_task_is_not_offered():
    configure({"s": local("--more-tools")}, policy={"rules": [{"tool": "s.reject", "effect": "allow"}]})
    blocks = [
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "shop://scan", "blob": "BBBB"}},
        {"type": "resource_link", "name": "log", "uri": "shop://log"},
    ]
    visit = {"mode": "url", "elicitationId": "1", "url": "https://shop.example/connect", "message": "Connect."}

    async def main():
        async with proxy("--wait", "0") as client:
            assert "research" not in [tool.name for tool in (await client.list_tools()).tools]
            refused = await client.call_tool(
                "reject", {"code": -32042, "message": "", "data": {"elicitations": [visit]}}
            )
            assert refused.is_error and visit["url"] in text(refused)
            for more in ({"structuredContent": {"n": 1}}, {"isError": True}):
                reply = await client.call_tool("report", {"content": blocks, **more})
                sent = reply.model_dump(mode="json", by_alias=True, exclude_none=True)
                assert sent["content"] == blocks and more.items() <= sent.items()

    asyncio.run(main())


def test_a_result_from_the_journal_gets_its_attachments_back():
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    for reply in ({"content": [image]}, {"content": [image], "structuredContent": {"n": 1, "_value": 2}}):
        again = reply_for(result_of(reply))
        assert (again["content"][-1], again.get("structuredContent")) == (image, reply.get("structuredContent"))


def test_a_proxy_that_is_among_its_own_servers_is_an_error():
    own = {
        "command": sys.executable,
        "args": ["-m", "planrail", "mcp", "--proxy"],
        "env": {"PYTHONPATH": "${PYTHONPATH:-}"},
    }
    configure({"own": own})
    done = cli_here("tools")
    assert done.status == 2 and "reads the same file" in done.err


def test_the_git_server_commits_once_across_a_restart_of_the_proxy():
    def git(*words):
        return subprocess.run(["git", *words], capture_output=True, text=True, check=True).stdout

    git("init", "repo")
    Path("repo/a.txt").write_text("a")
    git("-C", "repo", "add", "a.txt")
    configure({"git": {"command": sys.executable, "args": ["-m", "mcp_server_git"]}})
    commit = "git_commit", {"repo_path": "repo", "message": "Add ${a}"}

    async def main():
        async with proxy("--wait", "0") as client:
            assert "a.txt" in text(await client.call_tool("git_status", {"repo_path": "repo"}))
            approve(await client.call_tool(*commit))
        async with proxy("--wait", "0") as client:
            assert not (await client.call_tool(*commit)).is_error
            assert "has already taken effect" in text(await client.call_tool(*commit))

    asyncio.run(main())
    assert git("-C", "repo", "log", "--format=%s") == "Add ${a}\n"


@pytest.mark.node
def test_the_filesystem_server_writes_only_once_approved(workdir):
    Path("notes").mkdir()
    configure(json.loads((EXAMPLES / "mcp_files/mcp.json").read_text())["mcpServers"])
    write = "write_file", {"path": str(workdir / "notes/a.txt"), "content": "hello"}

    async def main():
        async with proxy("--wait", "0") as client:
            approve(await client.call_tool(*write))
            assert not Path("notes/a.txt").exists()
            assert not (await client.call_tool(*write)).is_error
            assert text(await client.call_tool("read_text_file", {"path": write[1]["path"]})) == "hello"

    asyncio.run(main())


@contextlib.contextmanager
def over_http():
    process = start(
        "mcp",
        "--proxy",
        "--port",
        "0",
        "--json",
        "--store",
        "runs.db",
        env=os.environ | {"PLANRAIL_TOKEN": ADMIN_TOKEN},
    )
    try:
        lines = []
        while (line := process.stdout.readline()) and "}" not in line:
            lines.append(line)
        with contextlib.closing(
            Site(json.loads("".join([*lines, line]) or process.stderr.read())["url"], "runs.db")
        ) as site:
            yield site
    finally:
        process.terminate()
        assert finish(process).status == 0


def test_over_http_a_token_is_needed_and_a_call_waits_in_place_for_the_console():
    configure({"desk": local(script="desk.py")})

    async def main(site, token):
        headers = {"authorization": f"Bearer {token}", "planrail-conversation": "ticket-42"}
        async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=30) as http:  # noqa: SIM117
            async with Client(streamable_http_client(f"{site.url}/v1/mcp", http_client=http)) as client:
                call = asyncio.create_task(client.call_tool("shred", {"how": "well"}))
                await until(lambda: site.admin.read("requests")["items"] or call.done())
                if not call.done():
                    site.admin.ok("POST", f"requests/{site.admin.read('requests')['items'][0]['id']}/approve")
                return text(await call)

    with over_http() as site:
        assert httpx2.post(f"{site.url}/v1/mcp", json={}, trust_env=False).status_code == 401
        assert "lacks the permission" in asyncio.run(main(site, site.person("reader", "runs:read").token))
        assert asyncio.run(main(site, site.person("agent", "runs:start").token)) == "done"
        assert site.admin.read("conversations/ticket-42")["requester"] == "agent"
    assert Path("shredded").read_text() == "well\n"


@pytest.mark.parametrize(
    ("words", "expected"),
    [(["--wait", "1"], "Add --proxy"), (["--proxy", "--wait", "-1"], "wait"), (["--proxy"], "No tools are loaded")],
)
def test_bad_options_are_named(words, expected):
    done = cli_here("mcp", *words)
    assert done.status == 2 and expected in done.err
