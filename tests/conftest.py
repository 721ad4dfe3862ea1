import contextlib
import functools
import gc
import os
import shutil
import signal
import sys

import bytecode  # noqa: F401
import httpcore2
import pytest
from hypothesis import HealthCheck, settings
from kit import reused_kit
from support import POSTGRES, Host

from planrail.core.invariants import violations
from planrail.core.machine import StateMachine

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
# A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.set_threshold(50_000)  # as the command does: the default spends a tenth of the time collecting

ON_BOTH_STORES = """
access approval_binding approvals archive compensation concurrency conversation_processes conversation_routes
conversations effects field_cases inbox_routes journal limits mcp_server middleware policy policy_checks policy_limits
repeats replanning rollout scheduling service service_metrics service_process service_reading staleness webhooks
""".split()  # noqa: SIM905


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem.removeprefix("test_") in ON_BOTH_STORES and not item.get_closest_marker("sqlite"):
            item.add_marker("any_store")


def pytest_collection_finish():
    gc.freeze()  # the libraries and the tests themselves are never garbage


@pytest.fixture(autouse=True, scope="session")
def certificates_read_once():
    """Each HTTP client would read the system's certificates again, even for plain HTTP."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(httpcore2, "default_ssl_context", functools.cache(httpcore2.default_ssl_context))
        yield


@pytest.fixture(autouse=True)
def workdir(tmp_path, monkeypatch):
    """Each test has a folder of its own, and no way to a real model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "OLLAMA_", "GOOGLE_", "GEMINI_", "AWS_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")  # with no key, boto would look there for one
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"])
    return tmp_path


@pytest.fixture(autouse=True)
def database(monkeypatch):
    if not POSTGRES:
        yield
        return
    import psycopg

    with psycopg.connect(f"{POSTGRES}/postgres", autocommit=True) as server:
        server.execute(f"CREATE DATABASE {(name := f'test_{os.urandom(6).hex()}')}")
        monkeypatch.setenv("PGDATABASE", name)
        yield
        server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(autouse=True)
def driven_states(monkeypatch):
    """Every run that a test drives in this process ends it in a state that keeps the core's invariants."""
    states, make = [], StateMachine.__init__

    def make_and_note(machine, *args):
        make(machine, *args)
        states.append(machine.state)

    monkeypatch.setattr(StateMachine, "__init__", make_and_note)
    yield states
    assert [found for state in states for found in violations(state)] == []


@pytest.fixture
def kit(workdir):
    (workdir / "app.txt").write_text("v1")
    return reused_kit()


@pytest.fixture
def host(kit):
    return Host(kit)


@pytest.fixture
def serve(kit):
    """Starts the service on the kit's tools."""
    from hosting import in_a_thread

    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(in_a_thread(kit, **options))


@pytest.fixture
def site(serve):
    return serve()


@pytest.fixture
def provider(monkeypatch):
    from chat_provider import providing

    with providing(monkeypatch) as made:
        yield made


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # Loopback is the only address that resolves, so the browser's own background traffic goes nowhere.
        only_loopback = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=only_loopback)


@pytest.fixture
def visit(browser):
    from browsing import visiting

    with visiting(browser) as open_page:
        yield open_page
