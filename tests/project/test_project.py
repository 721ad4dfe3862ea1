"""A program reads planrail.yaml as the command line does."""

import asyncio
from pathlib import Path

import pytest
from support import cli_here, history, save

from planrail import InputError, Project

GOAL = ["published(notes)"]


@pytest.fixture(autouse=True)
def starter(workdir):
    assert cli_here("init").status == 0


def run_in(project, **request):
    async def main():
        async with project.runtime() as runtime:
            return await runtime.run(**request)

    return asyncio.run(main())


def test_a_command_finishes_the_run_that_a_project_started():
    run = run_in(Project.load(), achieve=GOAL)
    assert (run.state, run.requests[0].tool) == ("waiting_human", "publish")
    assert cli_here("approve", run.requests[0].id, "--as", "ann").status == 0
    assert Path("site/notes.md").read_text() == Path("notes.md").read_text()


def test_a_project_and_a_command_record_the_same_setup_and_share_keys():
    ours = run_in(Project.load(Path("planrail.yaml")), achieve=GOAL, principal="bo", key="k")
    theirs = cli_here("run", "--achieve", *GOAL, "--as", "bo", "--json").json
    first, second = (history(id, ".planrail").state() for id in (ours.id, theirs["id"]))
    assert (first.setup, first.started.origin) == (second.setup, second.started.origin)
    assert first.setup["budget"]["max_steps"] == 50
    repeat = cli_here("run", "--achieve", *GOAL, "--as", "bo", "--key", "k", "--json")
    assert (repeat.status, repeat.json) == (3, ours.to_dict())
    assert len(cli_here("list", "--json").json) == 2


def test_paths_start_from_the_file_and_runs_get_the_configured_inputs_facts_and_goal():
    Path("conf").mkdir()
    settings = {"inputs": {"page": "notes", "text": "old"}, "facts": ["reviewed(notes)"], "achieve": GOAL}
    project = Project.load(save({"tools": ["../tools.py"], "store": "own.db", **settings}, "conf/planrail.yaml"))
    run = run_in(project, inputs={"text": "new"})
    started = history(run.id, "conf/own.db").state().started
    assert started.inputs == {"page": "notes", "text": "new"}
    assert (started.facts, started.achieve) == (["reviewed(notes)"], GOAL)
    assert run_in(project, achieve=["reviewed(notes)"]).state == "succeeded"


def test_overrides_add_tools_and_replace_the_rest():
    Path("more.py").write_text("from planrail import tool\n@tool(risk='low')\ndef ping() -> str:\n    return 'pong'\n")
    project = Project.load(tools="more.py", store=Path("other.db"), planner="goal")
    assert sorted(project.runtime().catalog.specs) == ["ping", "publish", "read_draft", "review"]
    assert history(run_in(project, achieve=GOAL).id, "other.db").state().started.planner == "goal"
    assert run_in(Project.load(store=":memory:"), achieve=GOAL).state == "waiting_human"
    assert not Path(".planrail").exists() and not Path(":memory:").exists()


def test_a_given_plan_runs_without_the_configured_planner():
    project = Project.load(save({"tools": ["tools.py"], "planner": "react"}, "planrail.yaml"))
    run = run_in(project, plan="plan.yaml")
    assert (run.state, history(run.id, ".planrail").state().started.planner) == ("waiting_human", None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": "missing.yaml"}, "missing.yaml"),
        ({"tools": [print]}, "named by their files"),
        ({"tools": print}, "named by their files"),
        ({"planner": object()}, "is a name"),
    ],
)
def test_what_cannot_be_loaded_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Project.load(**arguments)
