"""Runs commands in forks of a process that has already imported Planrail, since imports are most of a command's time.

Each command still has its own process, folder, environment, tool modules and exit. This file is also the server.
"""

import atexit
import gc
import json
import os
import pkgutil
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from importlib import import_module
from pathlib import Path

# What most commands need. The libraries for models, MCP, solvers and the service would slow every fork and exit.
PACKAGES = ["planrail.cli", "planrail.evaluation", "planrail.planners", "planrail.project"]
MODULES = [
    "cel_expr_python.cel",
    "cel_expr_python.ext.ext_math",
    "docstring_parser",
    "jsonschema_rs",
    "planrail.journal.db.sqlite",
]
TIMEOUT = 120


class ForkServer:
    """Starts at its first command, and ends with this process."""

    def __init__(self):
        self._process, self._lock = None, threading.Lock()

    def run(self, words):
        """Gives the command's status, output and errors."""
        with self._lock, tempfile.TemporaryDirectory() as folder:
            self._process = self._process or self._start()
            files = [os.path.join(folder, name) for name in ("out", "err")]
            order = {"words": [*map(os.fsdecode, words)], "cwd": os.getcwd(), "env": dict(os.environ), "files": files}
            print(json.dumps(order), file=self._process.stdin, flush=True)
            status = int(self._process.stdout.readline())
            assert status != -signal.SIGALRM, f"{words} timed out"
            return status, *(Path(file).read_text(encoding="utf-8") for file in files)

    def _start(self):
        process = subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        atexit.register(process.communicate)
        return process


def preload():
    gc.disable()
    for package in map(import_module, PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    for name in MODULES:
        import_module(name)
    build_models(import_module("pydantic").BaseModel)
    gc.freeze()  # or each fork would copy every page that the collector looks at
    gc.enable()


def build_models(base):
    """Planrail leaves each model's validator to its first use, which would be once in every fork."""
    for model in base.__subclasses__():
        model.model_rebuild(raise_errors=False)
        build_models(model)


def become_the_command(words, cwd, env, files):
    """As `python -m planrail` would start."""
    for number, (file, mode) in enumerate(zip([os.devnull, *files], "rww", strict=True)):
        with open(file, mode) as stream:
            os.dup2(stream.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[0], sys.argv[1:] = cwd, words
    signal.alarm(TIMEOUT)
    runpy.run_module("planrail", run_name="__main__", alter_sys=True)
    sys.exit()


if __name__ == "__main__":
    preload()
    for line in sys.stdin:
        if not (child := os.fork()):
            become_the_command(**json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
