import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import cli, plan, save, step

TOOLS = '''
import subprocess
from planrail import tool

@tool(risk="low", duration=1)
def echo(value: object = None) -> object:
    """Give a value back."""
    return value

@tool(risk="low")
def chatter() -> str:
    print("from the tool")
    subprocess.run(["echo", "from its child"])
    return "done"

@tool(effects=["paid({to})"])
def pay(to: str, amount: int) -> int:
    with open("paid.txt", "a", encoding="utf-8") as file:
        file.write(f"{to} {amount}\\n")
    return amount
'''
PAYMENT = plan(step("pay", "pay", to="ann", amount=5), output="${pay}")
FORK = plan(
    step("a", "echo"),
    step("查询", "echo"),
    step("c", "echo", value="${a}"),
    step("d", "echo", depends_on=["c"], after=["查询"]),
    goal='<script>"x"</script>',
)


@pytest.fixture
def project():
    Path("tools.py").write_text(TOOLS)
    Path("planrail.yaml").write_text("tools: [tools.py]\n")


def waiting(*more):
    run = cli("run", "--plan", save(PAYMENT), "--json", *more).json
    return run["id"], run["requests"][0]["id"]


def test_the_starter_works_as_written_and_overwrites_nothing():
    assert cli("init").status == 0
    assert "publish(page, text)  high  needs approval" in cli("tools").out
    preview = cli("check", "plan.yaml").out
    assert "2 to read, 1 to change, 1 to approve." in preview
    assert "writes file:site/notes.md; cannot be undone" in preview

    started = cli("run", "--achieve", "published(notes)")
    assert (started.status, Path("site").exists()) == (3, False)
    printed = next(line.split() for line in started.out.splitlines() if line.startswith("  planrail approve"))
    assert cli(*printed[1:]).status == 0
    assert Path("site/notes.md").read_text() == Path("notes.md").read_text()

    Path("tools.py").write_text("mine")
    assert (cli("init").status, Path("tools.py").read_text()) == (1, "mine")


@pytest.mark.parametrize("name", ["saved.yaml", "saved.json"])
def test_a_saved_plan_is_a_workflow_that_takes_new_inputs(project, name):
    planned = cli("plan", "--achieve", "paid(ann)", "--input", "amount=5", "-o", name)
    assert (planned.status, Path(".planrail").exists()) == (0, False)
    assert "missing_input" in cli("run", "--plan", name).out
    request = cli("run", "--plan", name, "--input", "amount=7", "--json").json["requests"][0]
    assert request["arguments"] == {"to": "ann", "amount": 7}


def test_a_question_is_answered_from_a_later_command(project):
    request = cli("run", "--achieve", "paid(ann)", "--json").json["requests"][0]
    assert request["kind"] == "clarification"
    assert cli("answer", request["id"], "12", "--json").json["requests"][0]["arguments"] == {"to": "ann", "amount": 12}


def test_an_edit_is_checked_recorded_and_used(project):
    run, request = waiting()
    slip = cli("approve", request, "--as", "bo", "--set", "amount=lots")
    assert (slip.status, "amount" in slip.err) == (1, True)
    assert cli("approve", request, "--as", "bo", "--set", "amount=3", "--no-resume").status == 0
    assert not Path("paid.txt").exists()
    assert cli("resume", run, "--json").json["output"] == 3
    assert f'bo approved {request} {{"amount": 3}}' in cli("log", run, "--step", "pay").out
    assert "already approved and used (bo)" in cli("approve", request, "--as", "cy").err
    assert Path("paid.txt").read_text() == "ann 3\n"


def test_a_rejection_is_shown_by_status_and_list(project):
    run, request = waiting()
    assert cli("reject", request, "--as", "bo", "--comment", "wrong account").status == 1
    status = cli("status", run)
    assert (status.status, "bo rejected it: wrong account" in status.out) == (0, True)
    assert [(row["id"], row["state"], row["reason"]) for row in cli("list", "--json").json] == [
        (run, "failed", "rejected")
    ]


def test_a_later_command_in_another_folder_needs_only_the_store(project, workdir):
    _, request = waiting("--store", "runs.db")
    Path("elsewhere").mkdir()
    assert cli("approve", request, "--as", "bo", "--store", "../runs.db", cwd="elsewhere").status == 0
    assert (workdir / "paid.txt").read_text() == "ann 5\n"


def test_an_answer_is_kept_when_the_tools_file_has_broken(project):
    run, request = waiting()
    Path("tools.py").write_text("import nothing_like_this")
    failed = cli("approve", request, "--as", "bo")
    assert (failed.status, "Your answer is recorded. tools.py:1 failed to import" in failed.err) == (2, True)
    Path("tools.py").write_text(TOOLS)
    assert cli("resume", run).status == 0


def test_json_is_one_document_whatever_tools_print(project):
    done = cli("run", "--plan", save(plan(step("a", "chatter"), output="${a}")), "--json")
    assert done.json["output"] == "done"
    assert "from the tool" in done.err
    assert "from its child" in done.err


def test_no_command_prints_a_control_character_raw(project):
    nasty = "\x1b]0;title\x07\x1b[2J\r\x9b31m\u202e"
    document = plan(step("a", "echo", value=nasty), step("p", "pay", to="${a}", amount=1), goal=nasty)
    started = cli("run", "--plan", save(document))
    run = cli("list", "--json").json[0]["id"]
    looks = [["status", run], ["log", run], ["list"], ["check", "plan.json"], ["graph", run, "--format", "svg"]]
    for done in [started, *(cli(*words) for words in looks), cli("status", nasty), cli("status", run, "--json")]:
        assert (done.out + done.err).replace("\n", "").isprintable()
    assert cli("status", run, "--json").json["steps"]["a"]["result"] == nasty


def test_a_graph_shows_parallel_groups_and_the_critical_path(project):
    found = cli("graph", save(FORK), "--json").json
    assert (found["groups"], found["critical_path"]) == ([["a", "查询"], ["c"], ["d"]], ["a", "c", "d"])
    assert "* critical path: a -> c -> d" in cli("graph", "plan.json").out
    mermaid = cli("graph", "plan.json", "--format", "mermaid").out
    assert ('subgraph g1["in parallel"]' in mermaid, "s0 ==> s2" in mermaid, "s1 -.-> s3" in mermaid) == (True,) * 3

    run = cli("run", "--plan", "plan.json", "--json").json["id"]
    assert cli("graph", run, "-o", "run.svg").status == 0
    texts = [element.text for element in ElementTree.parse("run.svg").iter()]
    assert {FORK["goal"], "查询", "succeeded"} <= set(texts)


@pytest.mark.parametrize(
    ("files", "words", "status", "said"),
    [
        ({"p.yaml": ""}, "check p.yaml", 2, "p.yaml is empty"),
        ({"p.yaml": "steps:\n\t- a"}, "run --plan p.yaml", 2, "Indent with spaces"),
        ({"p.json": '{"steps": [}'}, "check p.json", 2, "p.json:1:12 is not valid JSON"),
        ({"p.json": " " * 2**24 + "{}"}, "check p.json", 2, "limit of 16 MB"),
        ({"p.yaml": "steps:\n- {id: a, tool: ecko}"}, "check p.yaml", 1, 'error[unknown_tool] p.yaml:2, step "a"'),
        ({"p.yaml": "steps:\n- {id: a, tool: ecko}"}, "run --plan p.yaml", 1, 'Did you mean "echo"?'),
        ({}, "check nope.yaml", 2, "No such file"),
        ({"tools.py": "x = 1\n1 / 0"}, "tools", 2, "tools.py:2 failed to import: ZeroDivisionError"),
        ({"tools.py": "x = 1"}, "tools", 2, "defines no tools"),
        ({"planrail.yaml": ""}, "tools", 2, "planrail init"),
        ({"planrail.yaml": "polcy: {}"}, "tools", 2, 'planrail.yaml:1: Unknown field "polcy". Did you mean "policy"?'),
        ({}, "run pay-ann", 2, "--model PROVIDER:NAME"),
        ({}, "run --achieve paid(", 2, "is not a fact"),
        ({}, "run --achieve flown(x)", 1, "No tool fits"),
        ({}, "run --achieve paid(x) --input amount", 2, "name=value"),
        ({}, "run --achieve paid(x) --planner gaol", 2, 'Did you mean "goal"?'),
        ({}, "run", 2, "nothing to run"),
        ({}, "status abc", 2, 'There is no run "abc"'),
        ({}, "approve abc --as bo", 2, "not the id of a request"),
        ({}, "aprove", 2, 'Did you mean "approve"?'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_its_cause_and_its_status(project, files, words, status, said):
    for name, text in files.items():
        Path(name).write_text(text)
    done = cli(*words.split())
    assert (done.status, said in done.out + done.err) == (status, True), done


def test_an_error_is_a_document_too_under_json():
    assert "No such file" in cli("check", "nope.yaml", "--json").json["error"]["message"]


def test_paths_in_the_configuration_start_from_its_folder(project):
    Path("settings").mkdir()
    shutil.move("tools.py", "settings")
    Path("settings/agent.yaml").write_text("tools: tools.py\nstore: runs.db\ninputs: {amount: 2}\nachieve: paid(ann)")
    os.remove("planrail.yaml")
    done = cli("run", "--config", "settings/agent.yaml")
    assert (done.status, Path("settings/runs.db").exists()) == (3, True)
    assert "--as NAME --config settings/agent.yaml" in done.out
