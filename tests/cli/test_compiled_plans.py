"""What `planrail run` shows of a plan in Python."""

from pathlib import Path

import pytest
from support import cli_here

TOOLS = """
from planrail import tool

@tool(risk="medium", once="greeted:{name}", on_repeat="skip")
def greet(name: str, text: str) -> str:
    return "sent"
"""
PLAN = """
from greetings import greet

def main():
    text = {!r}
    greet("ann", text)
"""


@pytest.mark.parametrize(("text", "shown"), [("Hello", "an earlier result"), ("Hi", "it was not made")])
def test_a_call_that_a_once_key_leaves_out_is_shown(text, shown):
    Path("greetings.py").write_text(TOOLS)
    outputs = []
    for it in ("Hello", text):
        Path("nightly.py").write_text(PLAN.format(it))
        done = cli_here("run", "--plan", "nightly.py", "--tools", "greetings.py")
        assert done.status == 0, done.err
        outputs.append(done.out)
    assert [shown in output for output in outputs] == [False, True]
