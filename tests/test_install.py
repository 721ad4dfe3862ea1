import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

pytestmark = pytest.mark.install


def run(*words, status=0):
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def wheel():
    run("uv", "build", "--out-dir", "dist", ROOT)  # by way of the source archive, so that it is tried too
    return next(Path("dist").resolve().glob("*.whl"))


def git_url():
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_runs_the_main_job(source):
    run("uv", "venv", "--python", sys.executable, "env")
    run("uv", "pip", "install", "--python", "env/bin/python", source())
    planrail = Path("env/bin/planrail").resolve()
    run(planrail, "init")
    waiting = json.loads(run(planrail, "run", "--achieve", "published(notes)", "--json", status=3))
    assert not Path("site").exists()
    run(planrail, "approve", waiting["requests"][0]["id"], "--as", "ann")
    assert Path("site/notes.md").read_text() == Path("notes.md").read_text()
    assert list(Path("env").glob("lib/*/site-packages/planrail/py.typed"))
