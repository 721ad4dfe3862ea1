import os
import subprocess
import sys

from support import EXAMPLES


def test_the_demo_releases_the_service_with_no_terminal(workdir):
    done = subprocess.run(
        [sys.executable, EXAMPLES / "release/demo.py"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env=os.environ | {"TMPDIR": str(workdir)},
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "$ planrail run --achieve 'deployed(api)'" in done.stdout
    assert "the demo issues the approve command itself" in done.stdout
    assert '"version": "1.1"' in done.stdout
    story = done.stdout.partition("$ planrail log")[2]
    assert [story.count(f"calling {tool}(") for tool in ("build", "run_tests", "install")] == [2, 2, 1]
    assert story.count("demo approved") == 2
    assert list(workdir.glob("planrail-demo-*/production/api/app.py"))
