"""The paths that Windows takes, with the names that it lacks removed. This does not run on Windows itself."""

import asyncio
import ntpath
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import Host, plan, step

from planrail import BlockingRuntime, InputError, tool
from planrail.runtime.daemon import on_stop_signals
from planrail.runtime.files import real_paths, restore
from planrail.tools.adapters import programs
from planrail.tools.adapters.programs import Program, program_tool


@pytest.fixture(autouse=True)
def without_posix(monkeypatch):
    for name in ("killpg", "O_NOFOLLOW", "lchown", "pread", "getuid", "geteuid"):
        monkeypatch.delattr(os, name)
    real_access = os.access
    monkeypatch.setattr(
        os,
        "access",
        lambda path, mode, effective_ids=False: real_access(path, mode) if not effective_ids else missing(),
    )
    monkeypatch.setattr(restore, "_NO_FOLLOW", 0)
    for module in (programs, restore):
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform="win32"))


def missing(*_):
    raise NotImplementedError


def test_a_stop_signal_is_handled_where_the_loop_takes_no_handlers():
    async def wait_for_signal():
        asyncio.get_running_loop().add_signal_handler = missing
        on_stop_signals((stopped := asyncio.Event()).set)
        signal.raise_signal(signal.SIGTERM)
        return await asyncio.wait_for(stopped.wait(), 10)

    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        assert asyncio.run(wait_for_signal())
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def test_a_program_that_prints_too_much_is_stopped(monkeypatch):
    monkeypatch.setattr(programs, "MAX_OUTPUT_BYTES", 1)
    script = "import os, time; open('pid', 'w').write(str(os.getpid())); print('much', flush=True); time.sleep(60)"
    made = program_tool("loud", Program(command=[sys.executable, "-S", "-c", script], risk="low"), os.getcwd())
    assert "was stopped" in Host([made]).steps(step("a", "loud")).steps["a"].error
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


def test_a_batch_file_is_refused_since_a_shell_would_read_its_arguments():
    with pytest.raises(InputError, match="in a shell"):
        program_tool("build", Program(command=["npm.CMD", "{task}"]), ".")


def test_a_write_to_a_file_is_undone():
    @tool(risk="medium", writes=["file:notes"])
    def edit() -> None:
        Path("notes/a").write_text("new")
        Path("notes/b").unlink()

    os.mkdir("notes")
    Path("notes/a").write_text("old")
    Path("notes/b").write_text("kept")
    os.link("notes/a", "other-name")  # so that it is written in place
    with BlockingRuntime([edit], store=":memory:") as runtime:
        run = runtime.run(plan=plan(step("a", "edit")))
        assert (run.state, Path("notes/a").read_text()) == ("succeeded", "new")
        assert runtime.rollback(run.id).open_risks == []
    assert [Path(name).read_text() for name in ("notes/a", "notes/b", "other-name")] == ["old", "kept", "old"]


def test_the_way_to_a_path_starts_at_its_drive(monkeypatch):
    monkeypatch.setattr(real_paths, "os", SimpleNamespace(path=ntpath, sep="\\"))
    assert real_paths.route(r"D:\work\a") == ["D:\\", r"D:\work", r"D:\work\a"]
