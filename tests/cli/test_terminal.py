"""The command line on a real pseudo-terminal."""

import os
import pty
import select
import signal
from pathlib import Path

import pytest
from support import cli, plan, save, start, step, until


class Terminal:
    def __init__(self, *words):
        self.keyboard, screen = pty.openpty()
        self.process = start(*words, stdin=screen, stdout=screen, stderr=screen, env=os.environ | {"TERM": "xterm"})
        os.close(screen)
        self.unread = b""

    def expect(self, text):
        def has_come():
            if select.select([self.keyboard], [], [], 0)[0]:
                self.unread += os.read(self.keyboard, 2**16)
            return text.encode() in self.unread

        until(lambda: text.encode() in self.unread or has_come())
        self.unread = self.unread.partition(text.encode())[2]

    def type(self, line):
        os.write(self.keyboard, f"{line}\n".encode())

    def answer(self, prompt, line):
        self.expect(prompt)
        self.type(line)

    def status(self):
        try:
            while os.read(self.keyboard, 2**16):
                pass
        except OSError:  # how Linux says that the other end has closed
            pass
        os.close(self.keyboard)
        return self.process.wait(30)


@pytest.fixture(autouse=True)
def starter():
    cli("init")


def publishing():
    return Terminal("run", "--achieve", "published(notes)", "--as", "ann")


@pytest.mark.parametrize(("keys", "status"), [("y", 0), ("n", 1), ("", 3)])
def test_an_approval_is_asked_in_place(keys, status):
    terminal = publishing()
    terminal.answer("Approve as ann?", keys)
    assert (terminal.status(), Path("site").exists()) == (status, status == 0)


def test_an_argument_is_edited_in_place():
    terminal = publishing()
    terminal.answer("Approve as ann?", "e")
    terminal.answer("name=value", "text=你好")
    terminal.answer("name=value", "")
    terminal.answer("Approve with these changes?", "y")
    assert (terminal.status(), Path("site/notes.md").read_text(encoding="utf-8")) == (0, "你好")


def test_a_yes_typed_before_the_request_was_shown_approves_nothing():
    terminal = publishing()
    terminal.type("y")
    terminal.answer("Approve as ann?", "")
    assert (terminal.status(), Path("site").exists()) == (3, False)


def test_a_live_line_names_what_is_running_and_ctrl_c_leaves_the_run_resumable():
    with open("tools.py", "a") as file:
        file.write(
            "\n@tool(risk='low', effects=['opened'])\nasync def wait() -> None:\n"
            "    import asyncio\n    while not Path('open').exists():\n        await asyncio.sleep(0.01)\n"
        )
    terminal = Terminal("run", "--achieve", "opened")
    terminal.expect("running wait")
    terminal.process.send_signal(signal.SIGINT)
    terminal.expect("Resume it with: planrail resume")
    assert terminal.status() == 130
    run = cli("list", "--json").json[0]["id"]
    assert cli("log", run).out.count("  interrupted\n") == 1
    Path("open").touch()
    assert cli("resume", run).status == 0


@pytest.mark.parametrize(
    ("keys", "paid", "status"), [(["y"], "abc", 0), (["n"], "", 1), ([""], "", 3), (["one", "y", "n", "y"], "ac", 1)]
)
def test_the_items_of_a_list_are_asked_together(keys, paid, status):
    with open("tools.py", "a") as file:
        file.write("\n@tool(risk='high')\ndef pay(to: str) -> None:\n    Path(f'paid-{to}').touch()\n")
    each = {"id": "each", "for_each": list("abc"), "max_parallel": 1, "steps": [step("pay", "pay", to="${item}")]}
    terminal = Terminal("run", "--plan", save(plan(each)), "--as", "ann")
    terminal.expect('to = "c"')
    terminal.answer("Approve these 3 calls as ann?", keys[0])
    for key in keys[1:]:
        terminal.answer("Approve as ann?", key)
    assert (terminal.status(), "".join(sorted(it.name[-1] for it in Path().glob("paid-*")))) == (status, paid)
