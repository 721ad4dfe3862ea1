import os
import sys

import pytest
from hypothesis import HealthCheck, settings
from kit import Kit
from support import Host

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def workdir(tmp_path, monkeypatch):
    """Each test has a folder of its own, and no way to a real model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "OLLAMA_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"])
    return tmp_path


@pytest.fixture
def kit(workdir):
    (workdir / "app.txt").write_text("v1")
    return Kit()


@pytest.fixture
def host(kit):
    return Host(kit)
