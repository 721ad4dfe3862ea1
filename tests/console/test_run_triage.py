"""Finding out what a large, failed or rolled-back run did."""

import re
from pathlib import Path

import pytest
from browsing import button, look, state, tab
from playwright.sync_api import expect
from support import plan, step

from planrail import ToolFailed, tool

pytestmark = pytest.mark.browser


@pytest.fixture
def tagging(kit):
    @kit.add
    @tool(risk="medium")
    def tag(number: int) -> str:
        if number in (150, 170):
            raise ToolFailed(f"Issue {number} is locked")
        return f"tagged {number}"

    return kit


def test_every_effect_is_counted_and_items_are_listed_failed_first(visit, tagging, serve):
    site = serve()
    run = site.admin.run(step("tags", "tag", number="${item}", for_each=list(range(201))), step("tell", "mail", to="a"))
    page = visit(site, at=f"runs/{run['id']}")
    expect(button(page, "Approve")).to_be_visible()  # the effects are shown while a request is open, too
    expect(page.get_by_text("199 calls took effect and have not been undone")).to_be_visible()
    page.get_by_text("199 calls in effect").click()
    expect(page.locator(".effect li")).to_have_count(199)

    page.locator("[data-step=tags]").click()
    items = page.locator(".items li")
    expect(items).to_contain_text(["Issue 150 is locked", "Issue 170 is locked", "tagged 0"])
    look(page, "items")
    page.set_viewport_size({"width": 375, "height": 720})
    page.reload()
    expect(items.first).to_be_in_viewport()
    button(page, "Next").click()
    expect(page.get_by_text("26 to 50 of 201")).to_be_visible()
    page.get_by_role("link", name="2 failed").click()
    expect(items).to_have_count(2)
    page.reload()
    expect(items).to_have_count(2)
    items.get_by_role("link", name="tags[170]").click()
    expect(page.get_by_label("Step", exact=True).locator(".arguments").first).to_have_text("number170")


def test_the_items_of_a_body_lead_to_their_steps(visit, tagging, site):
    body = [step("look", "echo", value="${item}"), step("mark", "tag", number="${look}")]
    run = site.admin.run({"id": "each", "for_each": [1, 150], "steps": body, "on_item_failure": "continue"})
    page = visit(site, at=f"runs/{run['id']}?step=each")
    expect(page.locator(".items li").first).to_contain_text(re.compile(r"each\[1\].*failed150.*is locked"))
    page.locator(".items").get_by_role("link", name="each[1]").click()
    expect(page.locator(".items li")).to_contain_text(["each[1]/look", "each[1]/mark"])


def test_tabs_and_steps_are_in_the_address_and_inputs_are_beside_the_output(visit, site):
    document = plan(step("say", "echo", value="${inputs.word}"), output="${say}")
    document["inputs"] = {"word": {"type": "string"}, "rate": {"type": "number", "default": 2.0}}
    run = site.admin.run(plan=document, inputs={"word": "hello"})
    page = visit(site, at=f"runs/{run['id']}")
    expect(page.locator(".card.columns")).to_contain_text('Inputsrate2.0word"hello"Outputhello')
    expect(page.locator(".heading").first).to_contain_text(re.compile("took .*s"))
    tab(page, "Steps").get_by_role("link", name="say").click()
    expect(page.get_by_label("Step", exact=True)).to_be_focused()
    page.reload()
    expect(page.get_by_role("tab", selected=True)).to_have_text("Steps")
    expect(page.get_by_label("Step", exact=True)).to_contain_text("hello")
    page.go_back()
    expect(page.get_by_label("Step", exact=True)).to_be_hidden()
    page.go_back()
    expect(page.get_by_role("tab", selected=True)).to_have_text("Graph")


def test_two_megabytes_open_in_parts_and_can_be_copied_and_saved(visit, kit, serve):
    text = "订单 order 已退款 refunded 😀 " * 62_000

    @kit.add
    @tool(risk="low")
    def fetch() -> str:
        return text

    site = serve()
    run = site.admin.run(plan=plan(step("get", "fetch"), step("tell", "mail", to="a", body="${get}"), output="${get}"))
    page = visit(site, at=f"requests/{run['requests'][0]['id']}")
    expect(page.get_by_text(re.compile("Part 1 of 1.."))).to_be_visible()
    button(page, "Approve").click()
    site.admin.settled(run, "succeeded")
    page.goto(f"{site.url}/#/runs/{run['id']}?step=tell")
    expect(page.get_by_label("Step", exact=True)).to_contain_text("Part 1 of")
    look(page, "long")
    output = page.locator(".card.columns")
    button(output, "Next").click()
    expect(output).to_contain_text("Part 2 of")
    height = output.bounding_box()["height"]
    button(output, "Expand").click()
    assert output.bounding_box()["height"] > 2 * height
    with page.expect_download() as saved:
        button(output, "Download").click()
    assert Path(saved.value.path()).read_text() == text
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    button(output, "Copy").click()
    expect(page.locator("#toast")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == text


def test_a_large_graph_follows_the_run_to_the_step_that_fails(visit, site):
    chain = [step(f"s{n}", "echo", value=n, depends_on=[f"s{n - 1}" if n else "pay"]) for n in range(40)]
    run = site.admin.run(step("pay", "refund", amount=1), *chain, step("last", "fail", depends_on=["s39"]))
    page = visit(site, at=f"runs/{run['id']}")
    page.set_viewport_size({"width": 1280, "height": 1400})
    expect(page.locator("[data-step=last]")).not_to_be_in_viewport()
    site.admin.respond(run)
    expect(page.locator("[data-step=last].is-failed")).to_be_in_viewport()


def test_a_rollback_is_previewed_and_then_shown_as_undoing(visit, site, kit):
    rooms = step("rooms", "book", room="${item}", for_each=["a", "b"])
    run = site.admin.run(rooms, step("log", "note", text="booked", depends_on=["rooms"]))
    page = visit(site, at=f"runs/{run['id']}")
    button(page, "Roll back…").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(re.compile("Will be undone, latest firstrooms book, 2 calls.*Cannot be undonelog"))
    expect(dialog).not_to_contain_text("agrees")
    look(page, "rollback-dialog")
    button(page, "Roll back").click()
    state(page).to_contain_text("partly rolled back")
    expect(page.get_by_text("1 call took effect and has not been undone")).to_be_visible()
    expect(tab(page, "Timeline")).to_contain_text(re.compile(r"3 calls and 2 undos.*undo rooms\[1\]"))
    expect(page.locator(".bar.undo")).to_have_count(2)
    look(page, "partly-rolled-back")


def test_someone_elses_rollback_shows_and_an_undo_that_asks_is_foretold(visit, serve, kit):
    kit.change("book", risk="high")
    site = serve(policy={"rules": [{"tool": "book", "effect": "require_approval", "role": "travel"}]})
    agent = site.person("ann", "requests:answer", "runs:control", roles=["travel"])
    run = site.admin.run(step("a", "book", room="a"))
    agent.respond(run)
    page = visit(site, at=f"runs/{run['id']}")
    button(page, "Roll back…").click()
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("once a person agrees.*the role travel"))
    button(page, "Back").click()
    agent.ok("POST", f"runs/{run['id']}/rollback")
    state(page).to_have_text("↺rolled back")
    expect(page.locator(".heading").first).to_contain_text("1 step: 1 undone")


def test_a_long_story_is_paged(visit, serve):
    site = serve()
    run = site.admin.run(step("say", "echo", value="${item}", for_each=list(range(200))))
    page = visit(site, at=f"runs/{run['id']}?tab=story")
    expect(page.get_by_text(re.compile(r"The last 300 of 4\d\d events"))).to_be_visible()
    button(page, "Earlier").click()
    expect(page.locator(".story li").first).to_contain_text("started by admin")
