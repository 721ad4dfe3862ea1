import asyncio
import functools
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path

import pytest
from pydantic import BaseModel
from support import Host, plan, step

from planrail import Catalog, InputError, StepContext, Tool, tool
from planrail.tools.adapters.python import load_tools


def test_schemas_and_descriptions_come_from_the_function():
    @tool(risk="low")
    def search(query: str, context: StepContext, limit: int = 5, schema: bool = False) -> list[str]:
        """Find things.

        Args:
            query: What to look for.
        """
        return [query] * limit

    spec = search.spec
    assert (spec.description, spec.idempotent, spec.takes.required) == ("Find things.", True, ["query"])
    assert spec.parameters["properties"] == {
        "query": {"type": "string", "description": "What to look for."},
        "limit": {"type": "integer", "default": 5},
        "schema": {"type": "boolean", "default": False},
    }
    assert spec.returns == {"type": "array", "items": {"type": "string"}}
    assert search("a", None, 2) == ["a", "a"]


def test_a_bare_tool_is_high_risk_and_an_async_one_stays_callable():
    @tool
    async def act() -> int:
        return 1

    assert (act.spec.risk, act.spec.idempotent, act.spec.timeout, asyncio.run(act())) == ("high", False, 300, 1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"riks": "low"}, 'Did you mean "risk"'),
        ({"risk": "scary"}, "risk must be"),
        ({"effects": ["done({nmae})"]}, 'Did you mean "name"'),
        ({"effects": ["done(("]}, "is not a fact"),
        ({"writes": ["nothing"]}, "is not a resource"),
        ({"risk": "low", "writes": ["file:x"]}, "changes nothing"),
        ({"success_criteria": ["result >"]}, "cannot be used"),
        ({"compensate": lambda name: None}, "Write f(result, name)"),
        ({"reconcile": lambda: None}, "Write f(name)"),
        ({"timeout": 0}, "greater than 0"),
    ],
)
def test_a_faulty_definition_is_refused_at_once(options, expected):
    def act(name: str) -> None: ...

    with pytest.raises(InputError) as raised:
        tool(**options)(act)
    assert expected in str(raised.value)


def test_a_catalog_refuses_plain_functions_twins_and_options_for_nothing(kit):
    with pytest.raises(InputError, match="Mark it with @tool"):
        Catalog([print])
    with pytest.raises(InputError, match='Two tools are named "echo"'):
        Catalog([*kit, kit.by_name["echo"].with_options(cost=1)])
    with pytest.raises(InputError, match='Did you mean "mail"'):
        Catalog(kit).with_options({"mial": {"risk": "low"}})


def test_a_remote_schema_reference_is_never_fetched():
    with pytest.raises(InputError, match="Not a usable JSON Schema"):
        Tool.from_schema(print, {"properties": {"x": {"$ref": "file:///no/such/schema.json"}}}, name="t")


def test_a_tool_from_raw_schema_gets_plain_json_and_has_its_result_checked():
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    half = Tool.from_schema(lambda n: n / 2, schema, name="half", risk="low", returns={"type": "integer"})
    run = Host([half]).steps(step("even", "half", n=4), step("odd", "half", n=3))
    assert (run.steps["even"].result, run.steps["odd"].state) == (2, "failed")
    assert "breaks the tool's schema" in run.steps["odd"].error


class Colour(Enum):
    RED = "red"


class Invoice(BaseModel):
    due: date
    total: Decimal
    colour: Colour


INVOICE = Invoice(due=date(2026, 1, 2), total=Decimal("0.10"), colour=Colour.RED)


@pytest.mark.parametrize("risk", ["low", "high"], ids=["straight through", "across a restart"])
def test_typed_values_arrive_equal(risk):
    seen = []

    @tool(risk="low")
    def make() -> Invoice:
        return INVOICE

    @tool(risk=risk)
    def use(whole: Invoice, due: date, total: Decimal) -> None:
        seen.append((whole, due, total))

    host = Host([make, use])
    run = host.steps(step("a", "make"), step("b", "use", whole="${a}", due="${a.due}", total="${a.total}"))
    run = host.approved(run) if run.requests else run
    assert seen == [(INVOICE, INVOICE.due, INVOICE.total)]


@pytest.mark.parametrize(
    "result", [object(), float("nan"), b"\xff", "\ud800"], ids=["object", "nan", "bytes", "surrogate"]
)
def test_a_result_that_cannot_be_stored_is_a_clear_failure(result):
    run = Host([tool(name="odd", risk="medium")(lambda: result)]).steps(step("a", "odd"))
    assert "cannot be stored" in run.steps["a"].error
    assert run.open_risks == ['"a" (odd) took effect, and was not undone']


def test_a_tool_cannot_change_what_another_step_gets(kit):
    kit.add(tool(name="spoil", risk="low")(lambda items: items.clear()))
    run = Host(kit).steps(
        step("a", "echo", value=[1]), step("b", "spoil", items="${a}"), step("c", "echo", value="${a}", after="b")
    )
    assert run.steps["c"].result == [1]


def test_an_async_function_behind_a_plain_decorator_is_awaited():
    async def inner(n: int) -> int:
        return n + 1

    wrapped = tool(risk="low")(functools.wraps(inner)(lambda **arguments: inner(**arguments)))
    assert Host([wrapped]).run(plan=plan(step("a", "inner", n=1), output="${a}")).output == 2


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x = 1\nraise ValueError('boom')", "bad.py:2 failed to import: ValueError: boom"),
        ("import no_such_module", "Install no_such_module"),
        ("def f(:", "bad.py:1 failed to import: SyntaxError"),
        ("import sys; sys.exit(3)", "SystemExit"),
        ("x = 1", "defines no tools"),
    ],
)
def test_a_broken_tools_file_names_its_line(source, expected):
    Path("bad.py").write_text(source)
    with pytest.raises(InputError) as raised:
        load_tools("bad.py")
    assert expected in str(raised.value)


def test_a_tools_file_may_share_a_name_with_a_standard_module():
    Path("json.py").write_text("import json\nfrom planrail import tool\n@tool\ndef dump(x: int): return json.dumps(x)")
    assert load_tools("json.py")[0](1) == "1"
