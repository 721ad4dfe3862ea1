"""Partials, callable objects and parameters with aliases, as tools and as hooks."""

import dataclasses
import functools
import json
import threading
from functools import partial, partialmethod

import pytest
from pydantic import Field
from support import Host, everything_stored, plan, step

from planrail import InputError, StepContext, Tool, ToolFailed, tool

KEY = "made-up-key"
LINK = threading.Lock()


def forecast(link: "NeverImported", key: str, town: str, days: int = 1) -> list:  # noqa: F821
    """Tell the weather.

    Args:
        town: Where.
    """
    return [link is LINK, key == KEY, town, days]


def with_lock(link, key: str, town: str, days: int = 1) -> list:
    return forecast(link, key, town, days)


with_lock.__name__, with_lock.__doc__ = "forecast", forecast.__doc__


def logged(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


class Station:
    def read(self, link, key: str, town: str, days: int = 1) -> list:
        return forecast(link, key, town, days)

    read.__doc__ = forecast.__doc__
    forecast = tool(partialmethod(read, LINK, key=KEY))
    undecorated = partialmethod(read, LINK, key=KEY)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tool(partial(forecast, LINK, KEY)),
        lambda: tool(partial(forecast, link=LINK, key=KEY)),
        lambda: tool(partial(logged(partial(forecast, LINK, key="another")), key=KEY), name="forecast"),
        lambda: tool(functools.update_wrapper(partial(forecast, LINK, key=KEY), forecast)),
        lambda: tool(logged(partial(forecast, LINK, key=KEY)), name="forecast"),
        lambda: tool(partial(tool(with_lock), LINK, key=KEY)),
        lambda: tool(Station().undecorated, name="forecast"),
        lambda: Station().forecast,
    ],
)
def test_what_a_partial_binds_is_hidden_and_its_function_describes_it(make):
    made = make().with_options(risk="low")
    assert made.spec.description == "Tell the weather."
    assert made.spec.parameters["properties"] == {
        "town": {"type": "string", "description": "Where."},
        "days": {"type": "integer", "default": 1},
    }
    assert Host([made]).steps(step("a", made.name, town="Oslo")).steps["a"].result == [True, True, "Oslo", 1]
    assert KEY.encode() not in everything_stored()


def test_a_plan_cannot_override_what_is_bound_even_through_kwargs():
    calls = []

    def send(account, context: StepContext, sender: str = Field(alias="from"), **more):
        calls.append((account, sender, more))

    made = tool(partial(send, "main", key=KEY), risk="low")
    assert made.name == "send" and "key" not in json.dumps(made.spec.parameters)
    for name in ("key", "account", "sender", "context"):
        run = Host([made]).steps(step("a", "send", **{"from": "a", name: "other"}))
        assert f"Argument {name}: the tool does not take it from a plan" in run.steps["a"].error
    Host([made]).steps(step("a", "send", **{"from": "a", "size": 1}))
    assert calls == [("main", "a", {"key": KEY, "size": 1})]
    with pytest.raises(ToolFailed, match="Argument key"):
        Tool.from_schema(partial(lambda **given: given, key=KEY), {}, name="raw")._arguments({"key": "other"})


def test_hooks_may_be_partials_and_may_take_what_the_tool_binds():
    seen = []

    def book(room: str, key: str, region: str = "north") -> None:
        raise ConnectionError

    def find(log, room, key, region):
        log.append((room, key, region))
        return "booked"

    def cancel(result, room, region, log):
        log.append((result, room, region))

    hooks = {"reconcile": partial(find, seen), "compensate": partial(cancel, log=seen, region="south")}
    host = Host([tool(partial(book, key=KEY), risk="medium", returns={}, **hooks)])
    host.rollback(host.steps(step("a", "book", room="1")).id)
    assert seen == [("1", KEY, "north"), ("booked", "1", "south")]


def test_a_call_that_was_recorded_with_a_bound_keyword_still_loads():
    made = tool(partial(forecast, LINK, key=KEY))
    assert made._arguments({"key": "other", "town": "Oslo", "days": 1}) == {"key": "other", "town": "Oslo", "days": 1}


def test_a_partial_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match="The partial does not fit forecast"):
        tool(partial(with_lock, twon="Oslo"))


def test_a_callable_object_is_named_and_described():
    @dataclasses.dataclass
    class HTTPSearch:
        key: str = KEY
        func: object = print

        def __call__(self, query: str) -> str:
            """Search the web."""
            return query

    class Counter:
        """Count things."""

        def __call__(self, things: list) -> int:
            """Args:
            things: What to count.
            """

    search, counter = tool(HTTPSearch()).spec, tool(Counter()).spec
    assert (search.name, search.description, search.takes.types) == ("http_search", "Search the web.", {"object"})
    assert search.parameters["properties"] == {"query": {"type": "string"}}
    assert (counter.name, counter.description) == ("counter", "Count things.")


@pytest.mark.parametrize("field", [Field(alias="start"), Field(validation_alias="start")])
@pytest.mark.parametrize("by_alias", [False, True])
def test_a_parameter_with_an_alias_reaches_the_tool_and_its_hooks(field, by_alias):
    seen = []
    undo = (lambda result, start: seen.append(start)) if by_alias else (lambda result, origin: seen.append(origin))

    @tool(risk="medium", compensate=undo)
    def travel(origin: str = field) -> str:
        return origin

    host = Host([travel])
    run = host.run(plan=plan(step("a", "travel", start="Oslo"), output="${a}"))
    host.rollback(run.id)
    assert (run.output, seen) == ("Oslo", ["Oslo"])
