"""Forms made from JSON Schemas, in headless Chromium."""

import datetime
import enum
import json
from typing import Any, Literal

import pytest
from browsing import button, look
from playwright.sync_api import expect
from pydantic import BaseModel, Field

pytestmark = pytest.mark.browser

SHOW = """async (text) => {
    const [{ schemaForm }, { parseExactly }] = await Promise.all(
        ["schema_form", "api"].map((name) => import(`./console/${name}.js`)));
    const { schema, value, options } = parseExactly(text);
    [window.given, window.form] = [value, schemaForm(schema, value, options)];
    document.getElementById("page").replaceChildren(form.element);
}"""
READ = "() => { try { return JSON.stringify(form.read()) ?? 'left out'; } catch (error) { return error.message; } }"


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Address(BaseModel):
    city: str = Field(min_length=2)
    forward_to: "Address | None" = None


class Refund(BaseModel):
    amount: float = Field(gt=0, le=500, description="In euros")
    order: int
    note: str | None
    urgent: bool = False
    speed: Speed = Speed.SLOW
    reason: Literal["late", "broken"] | None = None
    on: datetime.date | None = None
    to: Address
    tags: list[str] = Field(default_factory=list, max_length=2)
    extra: dict[str, Any] = Field(default_factory=dict)


GIVEN = {"amount": 2.0, "order": 2**60 + 1, "note": "a\r\nb\u200b", "to": {"city": "Oslo"}, "tags": ["x"]}


@pytest.fixture
def page(visit, site):
    page = visit(site, None)
    expect(page.get_by_label("Token")).to_be_visible()
    return page


def show(page, schema, *value, **options):
    page.evaluate(SHOW, json.dumps({"schema": schema, "options": options} | ({"value": value[0]} if value else {})))


def field(page, name):
    return page.get_by_label(name, exact=True)


def test_what_is_not_touched_comes_back_as_it_was_and_typed_digits_are_kept(page):
    show(page, Refund.model_json_schema(), GIVEN)
    assert page.evaluate("form.read() === given")
    expect(field(page, "amount")).to_have_accessible_description("In euros. A number, more than 0, at most 500.")
    expect(page.get_by_text("cannot be seen")).to_contain_text("\\u200b")
    look(page, "schema-form")

    field(page, "urgent").select_option("Yes")
    assert page.evaluate("Object.keys(given).every((name) => form.read()[name] === given[name])")
    assert json.loads(page.evaluate(READ)) == GIVEN | {"urgent": True}

    field(page, "amount").fill(" 20.50")
    field(page, "order").fill(str(2**60 + 3))
    field(page, "note").fill("c\nd")
    field(page, "speed").select_option("fast")
    field(page, "extra").fill('{"rate": 2.0}')
    button(page, "Add to tags").click()
    page.keyboard.type("y")
    button(page, "Remove tags 1").click()
    button(page, "Fill in: to.forward_to").click()
    page.keyboard.type("Rome")
    assert page.evaluate(READ) == (
        f'{{"amount":20.50,"order":{2**60 + 3},"note":"c\\r\\nd","urgent":true,"speed":"fast",'
        '"to":{"city":"Oslo","forward_to":{"city":"Rome"}},"tags":["y"],"extra":{"rate":2.0}}'
    )
    field(page, "No value").check()
    assert json.loads(page.evaluate(READ))["note"] is None


def test_a_wrong_value_is_named_marked_and_focused(page):
    show(page, Refund.model_json_schema(), GIVEN)
    for name, text, said in [
        *[("amount", text, "amount must be a number.") for text in ("twenty", "$20", "20,50", "", ".", "NaN")],
        ("amount", "0", "amount must be more than 0."),
        ("amount", "1e999", "amount is too large."),
        ("order", "1.5", "order must be a whole number."),
        ("city", "O", "to.city must have at least 2 characters."),
        ("extra", "[]", "extra must be an object."),
    ]:
        before = (box := field(page, name)).input_value()
        box.fill(text)
        box.blur()
        assert page.evaluate(READ) == said
        expect(box).to_be_focused()
        expect(box).to_have_attribute("aria-invalid", "true")
        assert said in page.locator(f"#{box.get_attribute('aria-describedby').split()[0]}").inner_text()
        box.fill(before)
    assert page.evaluate("form.read() === given")
    expect(page.locator("[aria-invalid]")).to_have_count(0)


def test_with_no_schema_the_value_guides_and_with_no_value_text_needs_no_quotes(page):
    show(page, None, {"amount": 39.5, "sure": True, "constructor": "a", "rows": [1]})
    field(page, "amount").fill("twenty")
    assert page.evaluate(READ) == "amount must be a number."
    field(page, "amount").fill("20")
    field(page, "sure").select_option("No")
    assert page.evaluate(READ) == '{"amount":20,"sure":false,"constructor":"a","rows":[1]}'

    show(page, None, ["a\u202eb"])
    assert "\\u202e" in field(page, "Value").input_value()

    show(page, {"$ref": "#"}, label="Result", required=False)
    assert page.evaluate(READ) == "left out"
    for text, read in {"sent": '"sent"', "5": "5", '{"a"': "Result is not valid JSON"}.items():
        field(page, "Result").fill(text)
        assert page.evaluate(READ).startswith(read)
    for schema, said in [({"type": "boolean"}, "must be chosen."), ({"type": "string"}, "must be filled in.")]:
        show(page, schema, label="Answer")
        assert page.evaluate(READ) == f"Answer {said}"


def test_megabytes_are_kept_or_replaced_and_never_put_in_a_box(page):
    show(page, {"properties": {"body": {"type": "string"}}}, {"body": "退款 refund " * 200_000})
    expect(page.locator("textarea")).to_have_count(0)
    button(page, "Replace: body").click()
    page.keyboard.type("short")
    assert page.evaluate(READ) == '{"body":"short"}'
    button(page, "Keep it: body").click()
    assert page.evaluate("form.read() === given")

    show(page, {"items": {"type": "string"}}, ["退款 refund " * 4000] * 40, label="pages")
    expect(page.locator("textarea")).to_have_count(2)
    button(page, "Edit: pages 40").click()
    expect(field(page, "pages 40")).to_have_value("退款 refund " * 4000)
    assert page.evaluate("form.read() === given")


def test_choices_are_found_however_a_schema_writes_them(page):
    def choices(schema):
        found = page.evaluate("async (it) => (await import('./console/schema_form.js')).choicesOf(it)", schema)
        return found and {it["label"]: it["value"] for it in found}

    assert choices({"type": "boolean"}) == {"Yes": True, "No": False}
    assert choices({"allOf": [{"$ref": "#/$defs/S"}], "$defs": {"S": {"enum": ["a", 2]}}}) == {"a": "a", "2": 2}
    assert choices({"oneOf": [{"const": "r", "title": "Red"}, {"const": "g"}]}) == {"Red": "r", "g": "g"}
    assert choices({"type": ["boolean", "null"]}) == {"Yes": True, "No": False, "No value": None}
    assert [choices(it) for it in (None, {"type": "string"}, {"enum": list(range(50))})] == [None] * 3
