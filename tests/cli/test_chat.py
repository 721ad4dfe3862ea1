"""`planrail chat`, and the other commands on its conversations."""

import base64
import io
import os
import pty
import sys
import threading
from pathlib import Path

import pytest
from chat_provider import MODEL, call
from support import cli_here, save, until

from planrail import BlockingRuntime
from planrail.cli.main import execute

TOOLS = """
from pathlib import Path
from planrail import tool

@tool(risk="high")
def pay(amount: int) -> str:
    with Path("paid").open("a") as file:
        file.write(f"{amount};")
    return "paid"
"""
PAY = call("pay", amount=5)


@pytest.fixture(autouse=True)
def project(workdir, provider):
    Path("till.py").write_text(TOOLS)
    Path("paid").touch()
    save({"tools": ["till.py"], "store": "runs.db"}, "planrail.yaml")


def chat(*words):
    return cli_here("chat", "--conversation", "c", "--model", MODEL, *words)


def piped(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data), encoding="cp1252"))


def paid():
    return Path("paid").read_text()


def test_a_conversation_keeps_its_model_and_its_history(provider):
    assert "needs a model" in cli_here("chat", "Hello").err
    provider.will_say(["Good ", "day."], "Ann.")
    first = chat("I am Ann")
    assert (first.status, first.out) == (0, "Good day.\nTo go on: planrail chat --conversation c\n")
    turn = cli_here("chat", "--conversation", "c", "Who am I?", "--json").json
    assert (turn["number"], turn["reply"]) == (2, "Ann.")
    assert "I am Ann" in provider.told
    assert (cli_here("list").out.split()[3], cli_here("list", "--json").json[0]["state"]) == ("idle", "pending")


def test_piped_lines_are_utf8_messages_with_no_mark_and_no_line_end(provider, monkeypatch):
    provider.will_say("One.", "Two.", "Three.")
    piped(monkeypatch, "\ufeffHello\r\n\r\n你好\r\n".encode())
    assert [(turn["text"], turn["reply"]) for turn in chat("--json").json] == [("Hello", "One."), ("你好", "Two.")]
    piped(monkeypatch, b"Fine\n\xff\n")
    refused = chat()
    assert (refused.status, "Three." in refused.out, len(provider.requests)) == (2, True, 3)
    assert "Line 2 of the input is not UTF-8" in refused.err


def test_a_file_goes_with_the_first_message_only(provider, monkeypatch):
    assert (chat("Look", "--file", "gone.png").status, provider.requests) == (2, [])
    provider.will_say("A cat.", "Yes.")
    Path("cat.png").write_bytes(b"a picture")
    piped(monkeypatch, b"What is it?\nSure?\n")
    assert chat("--file", "cat.png").status == 0
    assert provider.told.count(base64.b64encode(b"a picture").decode()) == 1


def test_a_reply_cannot_control_the_terminal(provider):
    provider.will_say("a\x1b[2Jb\r\n\tc")
    assert chat("Hello").out.startswith("a\\u001b[2Jb\n\tc\n")


def test_an_approval_goes_on_with_the_turn_and_the_other_commands_show_it(provider):
    provider.will_say(PAY, "It is paid.")
    waiting = chat("Pay 5", "--json")
    run, request = waiting.json["run"], waiting.json["requests"][0]["id"]
    assert (waiting.status, cli_here("resume", run).status, paid()) == (3, 3, "")
    assert f"planrail approve {request}" in cli_here("status", run).out
    approved = cli_here("approve", request, "--as", "ann")
    assert (approved.status, approved.out.splitlines()[-1], paid()) == (0, "It is paid.", "5;")
    log = cli_here("log", run).out
    assert 'the user said "Pay 5"' in log and 'the agent said "It is paid."' in log
    assert cli_here("replay", run).out.startswith("Identical")
    assert (cli_here("resume", run).status, len(provider.requests), paid()) == (0, 2, "5;")


def test_it_waits_for_the_answer_of_another(provider):
    def approve():
        with BlockingRuntime([], store="runs.db") as runtime:
            request = until(lambda: provider.requests and runtime.get(runtime.runs()[0].id).requests)[0]
            runtime.approve(request.id, by="ann")

    provider.will_say(PAY, "It is paid.")
    (approver := threading.Thread(target=approve)).start()
    turn = chat("Pay 5", "--wait", "60", "--json").json
    approver.join()
    assert (turn["reply"], paid()) == ("It is paid.", "5;")


def test_a_turn_that_failed_is_shown_and_resumed(provider):
    provider.will_say(400, ["Half", None], "Whole.")
    failed = chat("Hello", "--json")
    run = failed.json["run"]
    assert (failed.status, "latest turn failed (planner_error)" in cli_here("status", run).out) == (1, True)
    resumed = cli_here("resume", run)
    assert (resumed.status, resumed.out.splitlines()[-1]) == (0, "Whole.")
    assert "broke off" in resumed.out and "broke off" not in cli_here("status", run).out


def test_a_cancelled_conversation_takes_no_approval_and_no_message(provider):
    provider.will_say(PAY)
    turn = chat("Pay 5", "--json").json
    cli_here("cancel", turn["run"])
    assert cli_here("approve", turn["requests"][0]["id"], "--as", "ann").status == 1
    refused = chat("Hello")
    assert (refused.status, refused.out, paid()) == (1, "", "")
    assert "has been cancelled" in refused.err


def test_another_model_shadows_each_turn_and_is_replayed_against_them(provider):
    save({"tools": ["till.py"], "store": "runs.db", "model": MODEL}, "planrail.yaml")
    other = ["--planner", "agent", "--model", "openai-chat:other"]
    Path("suite.py").write_text("from planrail.evaluation import Case\ncases = [Case('c', 'Hi', list, bool)]")
    assert cli_here("bundle", "create", "v2", *other, "--suite", "suite.py").status == 0
    cli_here("rollout", "shadow", "v2")
    provider.will_say("Hello.", "Good day.", "No.", PAY, "Good day.", PAY)
    run, _ = (cli_here("chat", text, "--conversation", "c", "--json").json["run"] for text in ("Hello", "Pay 5"))
    report = cli_here("rollout", "report", "v2", "--json").json
    found = cli_here("replay", run, "--against", "v2", "--json").json
    assert (report["decisions"], report["same"], found["differs_at"], paid()) == (2, 1, 2, "")
    assert [request["model"] for request in provider.requests] == ["talker", "other"] * 2 + ["other"] * 2


def test_on_a_terminal_a_request_is_asked_in_place_and_again_on_enter(provider, monkeypatch):
    provider.will_say(PAY, "It is paid.")
    prompts, lines = [], ["Pay 5", "", "", "y"]

    def type_a_line(prompt):
        prompts.append(prompt.split()[0])
        if not lines:
            raise EOFError
        return lines.pop(0)

    keyboard, screen = pty.openpty()
    with (
        open(keyboard, "rb"),
        open(screen) as stdin,
        open(os.dup(screen), "w") as stdout,
        monkeypatch.context() as patch,
    ):
        patch.setattr("builtins.input", type_a_line)
        patch.setattr(sys, "stdin", stdin)
        patch.setattr(sys, "stdout", stdout)
        status = execute(["chat", "--model", MODEL, "--as", "ann"])
    assert (status, prompts, paid()) == (0, [">", "Approve", ">", "Approve", ">"], "5;")
