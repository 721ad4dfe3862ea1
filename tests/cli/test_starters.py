"""Each starter of `planrail init`, tried by following the steps that it prints."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from chat_provider import MODEL, call
from hosting import in_a_process
from support import cli, cli_here, finish

from planrail.cli.parser import COMMANDS
from planrail.cli.starters import STARTERS

pytestmark = pytest.mark.sqlite
REFUND = call("refund", order="O-1", amount=40)


@pytest.fixture(autouse=True)
def quiet_frameworks(monkeypatch):
    monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")


@pytest.fixture(autouse=True)
def fresh_shop():
    """A command run in this process would otherwise use the module of an earlier test's folder."""
    sys.modules.pop("shop", None)
    yield
    sys.modules.pop("shop", None)


def steps_of(*options):
    """Writes a starter to a new folder and enters it. Gives the other commands that it says to try, and all it said."""
    said = cli_here("init", "my agent", *options).out
    (cd, folder), *steps = [shlex.split(line) for line in said.split("\n\n")[0].splitlines()[1:]]
    assert cd == "cd"
    os.chdir(folder)
    return steps, said


def started(words):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(words, encoding="utf-8", env=os.environ | {"PYTHONUNBUFFERED": "1"}, **pipes)


def typed(words, *answers):
    if words[0] == "planrail":
        return cli(*words[1:])
    process = started(words)
    process.stdin.write("".join(f"{answer}\n" for answer in answers))
    return finish(process)


def approve_as_told(said):
    return typed(shlex.split(re.search(r"planrail approve \S+ --as \S+( --store '.*')?", said)[0]))


@contextlib.contextmanager
def paused(words):
    """Gives the line that tells how to answer. On leaving, Enter is pressed and the agent finishes."""
    process = started(words)
    try:
        yield next(line for line in process.stdout if "planrail approve" in line)
        process.stdin.write("\n")
    finally:
        finished = finish(process)
    assert finished.status == 0


def refunds():
    return Path("refunds.txt").read_text() if Path("refunds.txt").exists() else ""


def test_the_default_is_a_plan_in_python_and_tells_of_the_others():
    (tools, python, solver), said = steps_of()
    assert all(f"\n  {name} " in said for name in STARTERS if name != "plan")
    assert (typed(tools).status, typed(solver).status, python[-1]) == (0, 3, "publish_page.py")
    waiting = typed(python)
    assert (waiting.status, Path("site").exists()) == (3, False)
    assert approve_as_told(waiting.out).status == 0
    assert Path("site/notes.md").read_text() == Path("notes.md").read_text()


def test_the_chat_says_that_it_needs_a_key():
    (_, chat), said = steps_of("--starter", "chat")
    assert "OPENAI_API_KEY is not set" in said and "OPENAI_API_KEY" in typed(chat).out


def test_the_chat_reaches_an_approval(provider):
    (tools, chat), said = steps_of("--starter", "chat")
    assert "is not set" not in said and "needs approval" in typed(tools).out
    provider.will_say(call("find_order", order="O-1"), REFUND, "It is refunded.")
    waiting = cli_here(*chat[1:], "--model", MODEL)
    assert (waiting.status, refunds()) == (3, "") and "a lamp" in provider.told
    assert "It is refunded." in cli_here(*re.search(r"approve \S+ --as \S+", waiting.out)[0].split()).out
    assert refunds() == "O-1 40\n"


def test_the_service_says_why_it_leaves_a_turn_that_began_with_another_model(provider):
    (_, chat), _ = steps_of("--starter", "chat")
    provider.will_say(REFUND, "It is refunded.")
    waiting = cli_here(*chat[1:], "--model", MODEL, "--json").json
    with in_a_process("--store", ".planrail") as site:
        assert site.admin.read(f"runs/{waiting['run']}")["problem"] is None
        site.admin.ok("POST", f"/requests/{waiting['requests'][0]['id']}/approve", {})
        assert "Resume it where it began" in site.admin.read(f"runs/{waiting['run']}")["problem"]
    assert "It is refunded." in cli_here("resume", waiting["run"]).out
    assert refunds() == "O-1 40\n"


@pytest.mark.parametrize("name", ["pydantic-ai", "langchain", "openai-agents"])
def test_a_guarded_agent_runs_on_a_stand_in_and_is_approved_from_another_terminal(name):
    (agent,), said = steps_of("--starter", name)
    assert "stand-in" in said
    with paused(agent) as line:
        assert refunds() == ""
        assert approve_as_told(line).status == 0
    assert refunds() == "O-1 40\n"


def test_a_guarded_agent_on_a_real_model_is_answered_in_place(provider):
    (agent,), _ = steps_of("--starter", "pydantic-ai")
    provider.will_say(call("find_order", order="O-1"), call("refund", order="O-1", amount=400), REFUND, "Refunded.")
    done = typed([*agent, MODEL], "", "n", "y")  # Enter alone approves nothing
    assert done.out.endswith("Refunded.\n") and "stand-in" not in done.out
    assert refunds() == "O-1 40\n" and "rejected it" in provider.told


def test_a_guarded_agent_is_approved_through_the_service():
    (agent,), said = steps_of("--starter", "pydantic-ai")
    token = typed(re.search("planrail token .*", said)[0].split()).out.strip()
    with in_a_process("--store", ".planrail") as site, paused(agent) as line:
        site.client(token).ok("POST", f"/requests/{re.search('approve (.*?) ', line)[1]}/approve", {})
    assert refunds() == "O-1 40\n"


def test_the_proxy_holds_a_clients_call_until_it_is_approved(workdir):
    (_, (python, script)), _ = steps_of("--starter", "mcp")
    client = [python, os.path.abspath(script)]
    with contextlib.chdir(workdir):  # a real client starts the proxy from anywhere
        assert approve_as_told(typed(client).out).status == 0
        assert "Refunded 40 for O-1." in typed(client).out
        assert not Path(".planrail").exists()
    assert refunds() == "O-1 40\n" and Path(".planrail").exists()


def test_a_missing_extra_and_another_python_are_in_the_steps(monkeypatch):
    monkeypatch.setattr("planrail.cli.starters.find_spec", lambda _: None)
    monkeypatch.setenv("PATH", "")
    steps, _ = steps_of("--starter", "langchain")
    assert steps == [["pip", "install", "planrail[langchain]"], [sys.executable, "agent.py"]]


@pytest.mark.parametrize("name", STARTERS)
def test_nothing_is_written_where_a_name_is_taken_even_by_a_link_to_nothing(name):
    Path("planrail.yaml").symlink_to("elsewhere.yaml")
    refused = cli_here("init", "--starter", name)
    assert (refused.status, os.listdir()) == (1, ["planrail.yaml"])
    assert f"planrail init my-agent --starter {name}" in refused.err


def test_help_starts_with_the_ways_in_and_lists_each_command_once():
    shown = cli("--help").out
    assert sorted(re.findall(r"^    (\w+)", shown, re.MULTILINE)) == sorted(COMMANDS)
    assert shown.index("start here:") < shown.index("    init")
    assert set(re.findall(r"--starter ([\w-]+)", shown)) <= set(STARTERS)
    assert cli("init", "--help").out.startswith("usage: planrail init [")
