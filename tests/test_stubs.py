"""Tools as typed stubs: for a model, and as a module that a plan imports."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest
from mypy import api

from planrail import InputError, Plan, Tool
from planrail.compiler import stubs
from planrail.compiler.callable_tools import CallableTools
from planrail.tools.spec import ToolSpec


def record(required, **properties):
    return {"type": "object", "properties": properties, "required": required.split()}


TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
HOSTILE = 'type: ignore """\nimport os\nos.remove("x") \\ \x00 \u2028 """" \\'
DEFINITIONS = {
    "User": record("login", login=TEXT, boss={"$ref": "#/$defs/User"}),
    "Pull": record(
        "number state author opened",
        number=NUMBER,
        state={"enum": ["open", "closed"]},
        author={"$ref": "#/$defs/User"},
        opened={"type": "string", "format": "date-time"},
        body=TEXT,
    ),
}
PULL = {"$ref": "#/$defs/Pull"}
ODD = record(
    "list",
    list={"type": "array", "items": TEXT, "description": HOSTILE},
    **{"from": TEXT, HOSTILE: {"enum": [HOSTILE, 1, None]}, "str": TEXT, "Owner": record("", Owner=record("", a=TEXT))},
)
SPECS = [
    ToolSpec(
        "github.list_pulls",
        record("repo", page=NUMBER | {"default": 1}, repo=TEXT),
        {"type": "array", "items": PULL, "$defs": DEFINITIONS},
        "List them.",
        risk="low",
    ),
    ToolSpec(
        "github.pulls.merge",
        record("number note", number=NUMBER, note=record("text", text=TEXT, urgent={"type": "boolean"})),
        PULL | {"$defs": DEFINITIONS},
        preconditions=("tested({number})",),
    ),
    ToolSpec("github.list", record("", odd=ODD, **{"class": TEXT}), ODD | {"title": HOSTILE}, HOSTILE),
    ToolSpec("send-mail", record("to", to=TEXT), record("", id={"type": ["integer", "null"]})),
]
PLAN = """\
from stubs import Pull, github, send_mail


def title(pull: Pull) -> str:
    return f"{pull.number} by {pull.author.login}"


def merge_all(repo: str) -> int:
    pulls = [it for it in github.list_pulls(repo) if it.state == "open" and it.body is not None]
    for pull in pulls:
        github.pulls.merge(number=pull.number, note={"text": title(pull)})
    return send_mail(to="team").id + len(pulls)
"""


def test_a_model_sees_each_record_once_with_plain_types():
    text = stubs.for_a_model(SPECS[:2])
    assert (text.count("class Pull"), text.count("class User")) == (1, 1)
    lines = [
        "state: Literal['open', 'closed']",
        "opened: str  # - date-time, as text",
        "body: str | None",
        "boss: User | None",
        "class github:\n    def list_pulls(repo: str, page: int = 1) -> list[Pull]:",
        "Risk: high. Needs tested({number}).",
    ]
    assert [line for line in lines if line not in text] == []


@pytest.mark.parametrize("write", [stubs.for_a_model, lambda specs: stubs.as_a_module(CallableTools(specs))])
def test_a_tools_text_stays_text(write):
    tree = ast.parse(write(SPECS))
    assert not any(isinstance(node, ast.Import) or getattr(node, "id", "") == "os" for node in ast.walk(tree))


def test_a_huge_schema_gives_a_short_text():
    definitions = {
        f"T{n}": record("", **{f"f{k}": {"$ref": f"#/$defs/T{(n * 7 + k) % 150}"} for k in range(120)})
        for n in range(150)
    }
    deep = TEXT
    for _ in range(60):
        deep = {"type": "array", "items": deep}
    specs = [ToolSpec("big", record("", deep=deep), {"$ref": "#/$defs/T0", "$defs": definitions})]
    assert len(text := stubs.for_a_model(specs)) < 80_000 and ast.parse(text).body


@pytest.fixture
def tools(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("stubs.py").write_text(stubs.as_a_module(CallableTools(SPECS)))
    Path("merge_all.py").write_text(PLAN)
    return [
        Tool.from_schema(lambda **_: None, name=it.name, parameters=it.parameters, returns=it.returns, risk=it.risk)
        for it in SPECS
    ]


def test_a_plan_that_imports_the_module_passes_a_type_checker(tools):
    Path("wrong.py").write_text(PLAN.replace("author.login", "author.name"))
    found = api.run(["--strict", "--cache-dir=/dev/null", "stubs.py", "merge_all.py", "wrong.py"])[0]
    assert [line.partition(": ")[0] for line in found.splitlines()[:-1]] == ["wrong.py:5"], found


def test_it_compiles_as_a_file_and_as_a_function(tools, monkeypatch):
    monkeypatch.syspath_prepend(".")
    try:
        function = importlib.import_module("merge_all").merge_all
    finally:
        del sys.modules["merge_all"], sys.modules["stubs"]
    plan = Plan.from_python("merge_all.py", tools)
    assert all(f"'tool': '{name}'" in str(plan.to_dict()) for name in ("github.pulls.merge", "send-mail"))
    assert Plan.from_python(function, tools) == plan
    for source in ("merge_all.py", function):
        with pytest.raises(InputError, match='There is no tool "send_mail"'):
            Plan.from_python(source, tools[:3])


def test_the_command_prints_the_module(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from datetime import date\nfrom planrail import tool\n@tool()\ndef due(order: str) -> list[date]: ..."
    )
    command = [sys.executable, "-m", "planrail", "tools", "--tools", "mine.py", "--stubs"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "def due(order: str) -> list[date]:" in printed and ast.parse(printed).body
