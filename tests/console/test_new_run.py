"""The New run page, in headless Chromium."""

import json
import re

import pytest
from browsing import button, look, state
from playwright.sync_api import expect
from support import FINISH, Script, patch, plan, propose, step

from planrail.testing import ScriptedModel

pytestmark = pytest.mark.browser

FAULTY = """\
goal: Greet Ann
steps:
  - {id: who, tool: echo, arguments: {value: ann}}
  - {id: send, tool: male, arguments: {to: "${who}"}}
"""
RATE = """\
goal: Refund at a rate
inputs:
  rate: {default: 2.0, description: What each unit costs}
  order: {type: integer}
  speed: {enum: [slow, fast], default: slow}
steps:
  - {id: total, compute: "inputs.rate * 1.5"}
  - {id: keep, tool: note, arguments: {text: ["${total}", "${inputs.order}", "${inputs.speed}", 2.0]}}
"""
PEOPLE = step("people", "echo", value=["a", "b"])
MAIL = step("send", "mail", to="${item}")
UNKNOWN = "The number of calls is not known before the run (at least 1). "


def editor(page):
    return page.get_by_label("Plan", exact=True)


def faults(page):
    return page.get_by_role("list", name="Faults")


def preview(page, text=None):
    if text:
        editor(page).fill(text if isinstance(text, str) else json.dumps(text))
    button(page, "Preview the plan").click()
    return expect(page.get_by_label("Preview", exact=True))


def test_faults_are_beside_their_lines_in_each_language_and_no_model_is_asked(visit, serve):
    page = visit(serve(model=(model := ScriptedModel([]))), at="new")
    for text, line, said in [
        ("steps:\n  - id: a\n   tool: echo\n", 3, "This is not valid YAML"),
        ('{"steps": [\n {"id": "a",\n  "tool": "eco"}]}', 3, 'There is no tool "eco"'),
        ('{"steps": [\n {"id": "a"\n  "tool": "echo"}]}', 3, "not valid JSON"),
        ("def greet():\n    echo(1)\n    mail(to='a'\n", 3, "This is not valid Python"),
        ("def greet():\n    mail('a', bdy='Hello')\n", 2, "bdy"),
        (FAULTY, 4, 'There is no tool "male"'),
    ]:
        editor(page).fill(text)
        expect(faults(page)).to_contain_text(re.compile(f"Line {line} .*{said}"))
        expect(page.locator(f".bands [data-line='{line}']")).to_contain_text(said)
    expect(faults(page)).not_to_contain_text("--")
    look(page, "new-faults")

    button(page, "Line 4").press("Enter")
    expect(editor(page)).to_be_focused()
    assert editor(page).evaluate("it => it.selectionStart") == FAULTY.index("- {id: send")
    page.keyboard.press("Tab")
    expect(editor(page)).not_to_be_focused()
    editor(page).fill(FAULTY.replace("male", "mail").rstrip())
    editor(page).press("Enter")
    assert editor(page).input_value().endswith("}}\n  ")
    expect(page.get_by_text("No faults.")).to_be_visible()
    expect(page.locator(".bands > div")).to_have_count(0)
    assert model.requests == []


def test_a_fault_far_down_2000_lines_is_marked_on_its_own_row(visit, site):
    page = visit(site, at="new")
    rows = [f"  - id: s{n}\n    compute: '{n}'" for n in range(1000)]
    rows[900] = "  - id: odd\n    tool: male"
    editor(page).evaluate(
        "(it, text) => { it.value = text; it.dispatchEvent(new Event('input', {bubbles: true})) }",
        "\n".join(["steps:", *rows]),
    )
    for width in (375, 1280):
        page.set_viewport_size({"width": width, "height": 860})
        button(page, "Line 1803").click()
        expect(page.locator(".marks [data-line='1803']")).to_be_in_viewport()
        row = editor(page).evaluate("""it => it.getBoundingClientRect().top + 8 - it.scrollTop
            + 1802 * parseFloat(getComputedStyle(it).lineHeight)""")
        assert page.locator(".bands > div").bounding_box()["y"] == pytest.approx(row, abs=1)
    assert page.locator(".numbers").text_content().endswith("2000\n2001")


def test_a_faulty_plan_is_not_started_and_the_draft_survives_back_and_reload(visit, site, kit):
    page = visit(site, at="new")
    editor(page).fill(FAULTY)
    page.get_by_label("Inputs").fill("a=1")
    button(page, "Start").click()
    expect(page.get_by_role("alert").filter(has_text="nothing was started")).to_be_visible()
    assert site.admin.read("runs")["items"] == []

    page.get_by_role("link", name="Runs", exact=True).click()
    expect(editor(page)).to_have_count(0)
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(editor(page)).to_have_value(FAULTY)
        expect(page.get_by_label("Inputs")).to_have_value("a=1")
        expect(button(page, "Line 4")).to_be_visible()

    # What only the start of a run would have found.
    editor(page).fill("steps:\n  - {id: think, ask: Why?}\n  - {id: rest, goal: Do the rest}")
    button(page, "Start").click()
    expect(faults(page)).to_contain_text(re.compile("Line 2 .*asks a model.*Line 3 .*no planner"))
    expect(faults(page)).not_to_contain_text("--")
    assert site.admin.read("runs")["items"] == []

    button(page, "Sign out").click()
    page.get_by_label("Token").fill(site.person("bob", "runs:start").token)
    page.keyboard.press("Enter")
    expect(editor(page)).to_have_value("")


def test_declared_inputs_are_a_form_and_numbers_keep_their_digits(visit, site, kit):
    page = visit(site, at="new")
    editor(page).fill(RATE)
    button(page, "Start").click()
    order = page.get_by_label("order", exact=True)
    expect(order).to_be_focused()
    expect(order).to_have_accessible_description(re.compile("order must be a whole number"))
    order.fill(str(2**60 + 1))
    preview(page).to_contain_text("1 call, of which 0 must be approved")
    look(page, "new-inputs")
    button(page, "Run this plan").click()
    state(page).to_contain_text("succeeded")

    page.go_back()
    page.get_by_label("rate", exact=True).fill("3")
    page.get_by_label("speed").select_option("fast")
    page.reload()
    expect(order).to_have_value(str(2**60 + 1))
    button(page, "Start").click()
    state(page).to_contain_text("succeeded")
    assert repr(kit.of("note")) == repr([[3.0, 2**60 + 1, "slow", 2.0], [4.5, 2**60 + 1, "fast", 2.0]])


def test_a_preview_states_no_count_that_only_the_run_can_tell(visit, site):
    page = visit(site, at="new")
    each = {"id": "each", "for_each": "${people}"}
    sub_plan = {"inputs": {"to": {}}, "steps": [step("send", "mail", to="${inputs.to}")]}
    rounds = {"start": "a", "next": "null", "max": 7}
    for given, said in [
        (plan(PEOPLE, each | {"steps": [MAIL]}), "Once for each item"),
        (plan(PEOPLE, each | {"plan": sub_plan, "arguments": {"to": "${item}"}}), "Once for each item"),
        ("def greet():\n    for to in echo(['a', 'b']):\n        mail(to)", "Once for each item"),
        (plan(PEOPLE, MAIL | {"repeat": rounds}), "Once for each round, at most 7"),
        (plan(PEOPLE, MAIL | {"for_each": "${people}"}), "Once for each item"),
    ]:
        shown = preview(page, given)
        shown.to_contain_text(f"{UNKNOWN}The number to approve is not known")
        shown.to_contain_text(said)
        shown.to_contain_text("Needs 1 approval each time")
    look(page, "new-preview")

    waits = step("wait", "echo", value=1, poll={"every": 2, "for": 60}, success_criteria=["result == 1"])
    shown = preview(page, plan(waits))
    shown.to_contain_text(f"{UNKNOWN}0 must be approved")
    shown.to_contain_text("Every 2 s until its criteria hold, for up to 60 s")
    shown = preview(page, plan(PEOPLE, step("send", "mail", to="a", when="size(steps.people) > 5")))
    shown.to_contain_text("1 to 2 calls, of which up to 1 must be approved")
    shown.to_contain_text("Only if size(steps.people) > 5")
    preview(page, plan(MAIL | {"for_each": list(map(str, range(130)))})).to_contain_text("130 calls, of which 130")
    button(page, "Show more (30 not shown)").click()
    expect(page.get_by_text('(to="129"')).to_be_visible()


@pytest.mark.parametrize("is_typed", [True, False])
def test_a_previewed_plan_is_not_replanned(visit, serve, kit, is_typed):
    steps = [step("keep", "note", text=2.0), step("try", "fail", depends_on=["keep"])]
    repair = [patch(step("other", "note", text="never previewed"), remove=["try"]), FINISH]
    planner = Script(*([] if is_typed else [propose(*steps)]), *repair)
    page = visit(serve(planner=planner, model=ScriptedModel([])), at="new")
    page.get_by_label("Goal").fill("Try it")
    preview(page, plan(*steps) if is_typed else None).to_contain_text("with no replanning")
    expect(page.get_by_text("With Start, a planner may choose")).to_be_visible()
    button(page, "Run this plan").click()
    state(page).to_contain_text("failed")
    assert (repr(kit.of("note")), len(planner.contexts)) == ("[2.0]", 0 if is_typed else 1)

    page.go_back()
    preview(page, plan({"id": "rest", "goal": "Do the rest"})).to_contain_text("A planner chooses the calls of rest")
    expect(button(page, "Run this plan")).to_have_count(0)
