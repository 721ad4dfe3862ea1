"""Releases the service beside this file, in a scratch copy, and prints each command that it runs."""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PLANRAIL = [sys.executable, "-m", "planrail"]
WAITING = 3


def say(text: str) -> None:
    print(f"\n# {text}", flush=True)


def planrail(folder: Path, *words: str, may_ask: bool = True) -> int:
    print(f"$ planrail {shlex.join(words)}", flush=True)
    return subprocess.run([*PLANRAIL, *words], cwd=folder, stdin=None if may_ask else subprocess.DEVNULL).returncode


def newest_run(folder: Path) -> dict:
    def look(*words: str):
        return json.loads(subprocess.run([*PLANRAIL, *words, "--json"], cwd=folder, capture_output=True).stdout)

    return look("status", look("list")[0]["id"])


def approve(folder: Path, *more: str) -> int:
    return planrail(folder, "approve", newest_run(folder)["requests"][0]["id"], "--as", "demo", *more)


def release(folder: Path) -> int:
    say("The tools declare what they need and what they give.")
    planrail(folder, "tools")
    say("From the goal alone, with no model: plan backward, check the plan, and run it.")
    status = planrail(folder, "run", "--achieve", "deployed(api)", "--input", "source=service", may_ask=False)
    if status != WAITING:
        return status
    say("The demo approves this build. Then, before it is installed, the source changes.")
    approve(folder, "--no-resume")
    app = folder / "service/app.py"
    app.write_text(app.read_text().replace('VERSION = "1.0"', 'VERSION = "1.1"'))
    say("service/app.py now says version 1.1, which nobody has tested or approved. So both happen again.")
    status = planrail(folder, "resume", newest_run(folder)["id"])
    if status == WAITING and not (sys.stdin.isatty() and sys.stdout.isatty()):
        say("There is no terminal to ask at, so the demo issues the approve command itself, from a new process.")
        status = approve(folder)
    say("The journal has the whole story.")
    planrail(folder, "log", newest_run(folder)["id"])
    return status


def main() -> int:
    folder = Path(tempfile.mkdtemp(prefix="planrail-demo-"))
    shutil.copytree(
        Path(__file__).parent, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".planrail", "demo.py")
    )
    print(f"$ cd {folder}", flush=True)
    status = release(folder)
    say(f"The service, its archives and the journal are in {folder}.")
    return 0 if status == WAITING and sys.stdin.isatty() else status


if __name__ == "__main__":
    sys.exit(main())
