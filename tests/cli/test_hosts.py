"""Each host words its own hints, and none reaches into a runtime."""

import ast
import functools
import pickle
import re
import string
import subprocess
import sys

import pytest
from support import ROOT, STORE, cli_here, plan, step

from planrail import InputError, Refused
from planrail.cli.hints import HINTS
from planrail.cli.parser import COMMANDS
from planrail.server import errors as server_errors

SOURCE = ROOT / "src/planrail"


@functools.cache
def parsed(file):
    return ast.parse(file.read_text(encoding="utf-8"))


def nodes_in(*folders):
    for file in (file for folder in folders for file in (SOURCE / folder).rglob("*.py")):
        name = file.relative_to(SOURCE).as_posix()
        for node in ast.walk(parsed(file)):
            yield name, node


def test_each_host_says_how_to_set_a_model_in_its_own_terms(host, site):
    with pytest.raises(InputError) as raised:
        host.run("Do it")
    assert raised.value.code == "no_model"
    assert 'model="PROVIDER:NAME"' in raised.value.hint and "--" not in str(raised.value)

    cli_here("init")
    done = cli_here("run", "Do it", "--json")
    assert (done.status, done.json["error"]["code"]) == (2, "no_model")
    assert "Pass --model" in done.json["error"]["hint"] and "Pass --model" in done.err

    assert site.admin.post("runs", json={"goal": "Do it"}).json()["error"] == {
        "code": "invalid",
        "message": raised.value.message,
        "hint": "Give a plan or facts to achieve, or have a model configured.",
    }


def test_a_hint_names_the_run(host):
    run = host.run(plan=plan(step("m", "mail", to="ann")))
    host.approve(run.requests[0].id, by="ann")
    with pytest.raises(Refused) as raised:
        host.approve(run.requests[0].id, by="bo")
    copied = pickle.loads(pickle.dumps(raised.value))
    assert (copied.code, copied.hint) == ("request_closed", "The run's `requests` are those that are open.")
    done = cli_here("approve", run.requests[0].id, "--as", "bo", "--store", STORE)
    assert f"See what is open: planrail status {run.id}" in done.err


def test_every_error_has_the_values_that_the_hosts_hints_need():
    given = {}
    for _, node in nodes_in("."):
        keywords = {it.arg: it.value for it in getattr(node, "keywords", ())}
        if isinstance(code := keywords.get("code"), ast.Constant):
            given.setdefault(code.value, []).append(keywords.keys())
    for code, hint in (*HINTS.items(), *server_errors._HINTS.items()):
        needed = {name for _, name, _, _ in string.Formatter().parse(hint) if name}
        assert all(needed <= names for names in given[code]), code


def test_errors_that_programs_meet_name_no_option_or_command():
    errors = {"InputError", "Refused", "RunBusy", "StoreError", "ModelError"}
    for_a_terminal = {
        file
        for file, node in nodes_in("core", "journal", "models", "planners", "project", "runtime")
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in errors
        if re.search(rf"planrail ({'|'.join(COMMANDS)})\b|--\w", ast.unparse(node))
    }
    assert for_a_terminal == {"journal/copy.py", "runtime/temporal/worker.py"}  # only commands use these


def test_hosts_use_no_private_member_of_anything_else():
    used = {
        (file, node.attr)
        for file, node in nodes_in("cli", "server", "project", "runtime/temporal")
        if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr) and ast.unparse(node.value) != "self"
    }
    assert used == {
        ("project/project.py", "_workspace"),  # its own class
        ("project/project.py", "_store"),
        ("cli/commands/mcp.py", "_principal"),  # of a Policy
        ("cli/commands/tools.py", "_principal"),
        ("runtime/temporal/engine.py", "_replace"),  # of a named tuple
        ("runtime/temporal/remote_calls.py", "_probes"),  # of a Catalog
    }


def test_nothing_outside_its_own_module_uses_a_private_member_of_a_runtime():
    files = {
        file
        for file, node in nodes_in(".")
        if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)
        if ast.unparse(node.value).lower().endswith("runtime")
    }
    assert files == {"runtime/runtime.py"}


def test_each_command_has_a_file_of_its_name():
    assert {file.stem for file in (SOURCE / "cli/commands").glob("[a-z]*.py")} == set(COMMANDS)


def test_status_imports_no_other_command_and_no_runtime():
    program = "import sys; from planrail.cli.main import execute; execute(['status', 'x']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split()
    heavy = ("planrail.cli.commands.", "planrail.runtime", "pydantic", "asyncio")
    assert [name for name in loaded if name.startswith(heavy)] == ["planrail.cli.commands.status"]
