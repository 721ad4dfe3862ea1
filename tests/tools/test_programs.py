import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import Host, cli, plan, save, step, until

from planrail import InputError
from planrail.documents.shapes import validated
from planrail.tools.adapters import programs
from planrail.tools.adapters.programs import Program, program_tool

ECHO = [sys.executable, "-S", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]


def declared(command, folder=None, **keys):
    program = validated(Program, {"command": command, "risk": "low", **keys}, "The program")
    return program_tool("program", program, folder or os.getcwd())


def called(tool, **arguments):
    return Host([tool]).steps(step("a", "program", **arguments)).steps["a"]


def words(pattern, parameters=None, **arguments):
    return called(declared([*ECHO, *pattern], output="json", parameters=parameters), **arguments)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def test_a_program_in_the_configuration_runs_from_the_command_line():
    Path("planrail.yaml").write_text(
        'programs:\n  greet:\n    command: [printf, "hello %s", "{name}"]\n    risk: low\n', encoding="utf-8"
    )
    done = cli("run", "--plan", save(plan(step("a", "greet", name="世界"), output="${a}")), "--json")
    assert (done.status, done.json["output"]) == (0, {"stdout": "hello 世界", "stderr": "", "exit_code": 0})


def test_a_shell_line_is_refused_with_its_place_and_the_remedy():
    Path("planrail.yaml").write_text("programs:\n  count:\n    command: ls | wc -l\n")
    done = cli("tools")
    assert done.status == 2
    assert "planrail.yaml:3" in done.err and "list of words" in done.err


@pytest.mark.parametrize(
    "text", ["a; rm kept", "$(rm kept)", "`rm kept`", "a\nrm kept", "* > kept", "'a' \"b\"", "$HOME", "{text} {{", ""]
)
def test_a_value_is_one_word_whatever_a_shell_would_make_of_it(text):
    Path("kept").write_text("here")
    assert words(["{text}", "x={text}"], text=text).result == [text, f"x={text}"]
    assert Path("kept").read_text() == "here"


@pytest.mark.parametrize("value", ["--force", "-f", ["fine", "--force"]])
def test_a_value_that_looks_like_an_option_is_refused_before_the_program_starts(value):
    status = called(declared(["touch", "ran", "{name}"], risk="medium", parameters={"name": {}}), name=value)
    assert status.state == "failed" and "would be read as an option" in status.error
    assert not Path("ran").exists()


def test_such_a_value_is_passed_after_a_double_dash_or_joined_to_its_option():
    assert words(["--name={x}", "--", "{x}"], x="-f").result == ["--name=-f", "--", "-f"]


def test_a_value_cannot_end_the_options_itself():
    assert words(["{a}", "{b}"], a="--", b="-f").state == "failed"


def test_a_nul_is_refused():
    assert "NUL" in words(["{x}"], x="a\0(b").error


def test_a_list_alone_in_a_word_becomes_one_word_for_each_item():
    parameters = {"items": {"type": "array"}}
    assert words(["{items}", "x={items}"], parameters, items=["a b", 2]).result == ["a b", "2", 'x=["a b",2]']
    assert words(["{items}", "end"], parameters, items=[]).result == ["end"]


def test_defaults_are_filled_in_and_a_word_with_no_value_is_left_out():
    parameters = {"n": {"type": "integer", "default": 3}, "tag": {"type": "string", "default": None}}
    assert words(["-n{n}", "--tag={tag}"], parameters).result == ["-n3"]
    assert words(["-n{n}", "--tag={tag}"], parameters, n=5, tag="x").result == ["-n5", "--tag=x"]


def test_arguments_are_checked_before_anything_runs():
    tool = declared(["seq", "{n}", "{last}"], parameters={"n": {"type": "integer"}})
    run = Host([tool]).steps(step("a", "program", n="many"))
    assert run.reason == "invalid_plan"
    assert {diagnostic.code for diagnostic in run.diagnostics} == {"wrong_type", "missing_argument"}


def test_doubled_braces_are_literal_even_beside_a_parameter():
    assert words(["{{}}", '{{"n": {n}}}', "{{{n}}}"], n="1").result == ["{}", '{"n": 1}', "{1}"]


@pytest.mark.parametrize(
    ("command", "complaint"),
    [(["{program}"], "first word"), (["awk", "{print $1}"], "literal braces"), ([], "command")],
)
def test_a_command_that_cannot_work_is_refused_when_it_is_declared(command, complaint):
    with pytest.raises(InputError, match=complaint):
        declared(command)


def test_stdin_carries_text_of_any_length():
    text = "-中文\n" * 50_000
    assert called(declared(["cat"], stdin="{text}"), text=text).result["stdout"] == text
    assert called(declared(["true"], stdin="{text}"), text=text).state == "succeeded"


def test_stdin_is_empty_where_nothing_is_given():
    assert called(declared(["cat"])).result["stdout"] == ""
    optional = declared(["cat"], stdin="{text}", parameters={"text": {"type": "string", "default": None}})
    assert called(optional).result["stdout"] == ""


def test_json_output_can_be_referred_to():
    tool = declared(["cat"], stdin="{value}", output="json", parameters={"value": {"type": "object"}})
    run = Host([tool]).steps(step("a", "program", value={"ids": [7, 8]}), output="${a.ids[1]}")
    assert run.output == 8


def test_output_that_is_not_json_is_shown_in_the_error():
    status = called(declared(["echo", "Please log in"], output="json"))
    assert status.state == "failed"
    assert "echo did not print JSON" in status.error and "Please log in" in status.error


def test_output_that_is_not_utf8_is_still_read():
    assert called(declared(["printf", "a\\377"])).result["stdout"] == "a\ufffd"


@pytest.mark.parametrize(("code", "state"), [(0, "succeeded"), (1, "succeeded"), (2, "failed"), (3, "unknown")])
def test_the_exit_code_says_whether_a_write_worked_did_nothing_or_is_in_doubt(code, state):
    command = ["sh", "-c", f"echo the reason >&2; exit {code}"]
    status = called(declared(command, risk="medium", ok_exit_codes=[0, 1], clean_exit_codes=[2]))
    assert status.state == state
    if state == "succeeded":
        assert status.result == {"stdout": "", "stderr": "the reason\n", "exit_code": code}
    elif state == "failed":
        assert status.error == "sh exited with 2: the reason"


def test_a_program_needs_approval_unless_it_states_a_lower_risk():
    run = Host([declared(["touch", "ran"], risk=None)]).steps(step("a", "program"))
    assert [request.kind for request in run.requests] == ["approval"]
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("command", "keys", "cause"),
    [(["no-such-program"], {}, "installed"), (["true"], {"cwd": "nowhere"}, "there is no folder")],
)
def test_a_program_that_cannot_start_fails_cleanly(command, keys, cause):
    status = called(declared(command, risk="medium", **keys))
    assert status.state == "failed" and cause in status.error


def test_paths_start_from_the_folder_of_the_configuration(workdir):
    folder = workdir / "{project}"
    (folder / "data").mkdir(parents=True)
    (folder / "where.sh").write_text('#!/bin/sh\necho "$PWD $LEVEL"\n')
    (folder / "where.sh").chmod(0o755)
    tool = declared(["./where.sh"], str(folder), cwd="data", env={"LEVEL": 3})
    assert called(tool).result["stdout"] == f"{folder / 'data'} 3\n"


def test_a_time_out_kills_the_program_and_its_children():
    status = called(declared(["sh", "-c", "sleep 60 & echo $$ $! > pids; wait"], timeout=1))
    assert status.state == "failed" and "timed out" in status.error
    pids = Path("pids").read_text().split()
    assert len(pids) == 2
    until(lambda: not any(map(is_running, pids)))


def test_a_program_that_prints_without_end_is_stopped(monkeypatch):
    monkeypatch.setattr(programs, "MAX_OUTPUT_BYTES", 2**20)
    status = called(declared(["yes"]))
    assert status.state == "failed" and "printed more than 1 MB" in status.error
