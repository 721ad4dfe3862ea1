"""Each fixture gives a function that makes an agent. A framework is imported only once a test uses it."""

import contextlib
import functools
import gc
import importlib

import pytest

DRIVERS = {
    "pydantic_ai": ("on_pydantic_ai", "OnPydanticAI"),
    "langchain": ("on_langchain", "OnLangChain"),
    "langgraph": ("on_langchain", "OnLangGraph"),
    "openai_agents": ("on_openai_agents", "OnOpenAIAgents"),
}
FRAMEWORKS = ["pydantic_ai", "langchain", "openai_agents"]


@functools.cache
def _driver(name):
    module, driver = DRIVERS[name]
    found = getattr(importlib.import_module(module), driver)
    gc.freeze()  # a framework is never garbage
    return found


class Maker:
    def __init__(self, way, stack):
        name, _, streamed = way.partition("-")
        self._driver, self._stack, self._streamed = _driver(name), stack, streamed

    def __call__(self, *tools, **settings):
        return self._driver(tools, self._stack, streamed=bool(self._streamed), **settings)

    def __getattr__(self, name):
        return getattr(self._driver, name)


@pytest.fixture(params=FRAMEWORKS)
def make(request, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")
    with contextlib.ExitStack() as stack:
        yield Maker(request.param, stack)


def on(*ways):
    return pytest.mark.parametrize("make", ways, indirect=True)


in_every_way = on(*DRIVERS, *(f"{name}-streamed" for name in FRAMEWORKS))


class Bank:
    def __init__(self):
        self.paid, self.then = [], None

        def refund(amount: int) -> str:
            """Refund a customer."""
            self.paid.append(amount)
            then, self.then = self.then, None
            if isinstance(then, BaseException):
                raise then
            return then() if then else f"refunded {amount}"

        self.refund = refund


@pytest.fixture
def bank():
    return Bank()


ALLOWED = {"rules": [{"tool": "*", "effect": "allow"}]}
