"""A request's page says what is so, before its answer and after."""

import re
import shutil
from pathlib import Path
from typing import Literal

import pytest
from browsing import button, look
from hosting import in_a_process
from kit import RELEASE
from playwright.sync_api import expect
from support import EXAMPLES, FINISH, Script, step

from planrail import ToolFailed, tool

pytestmark = pytest.mark.browser


@pytest.fixture
def shop(kit):
    @kit.add
    @tool(risk="low")
    def find_order(number: str) -> dict:
        return {"number": number, "amount": 39.5}

    @kit.add
    @tool(describe="Refund {amount} on {order}", once="refund:{order}")
    def pay_back(order: str, amount: float, reason: Literal["damaged", "late"] = "late", notify: bool = True) -> str:
        if amount == 13:
            raise ConnectionError("the bank hung up")
        if amount > 39.5:
            raise ToolFailed("That is more than the order")
        kit.calls.append(("pay_back", (amount, reason, notify)))
        return "paid"

    return kit


REFUND = step("order", "find_order", number="O-1"), step("pay", "pay_back", order="O-1", amount="${order.amount}")


def open_request(visit, site, run, token=None):
    return visit(site, *([token] if token else []), at=f"requests/{run['requests'][0]['id']}")


def edit_amount(page, text):
    button(page, "Edit…").click()
    page.get_by_label("amount", exact=True).fill(text)
    button(page, "Approve with these changes").click()


def test_a_call_that_fails_after_its_approval_is_not_shown_as_made(visit, shop, site):
    page = open_request(visit, site, site.admin.run(*REFUND))
    edit_amount(page, "500")
    expect(page.locator(".result .bad")).to_contain_text(re.compile("The call failed.*more than the order"))
    expect(page.locator(".result")).to_contain_text("The run has failed")
    expect(page.locator(".result")).to_be_focused()
    expect(page.locator(".notice.fine")).to_have_count(0)
    look(page, "request-failed")


def test_an_unknown_outcome_is_followed_to_its_settlement(visit, shop, site):
    page = open_request(visit, site, site.admin.run(*REFUND))
    edit_amount(page, "13")
    expect(page.locator(".result .bad")).to_contain_text("may or may not have taken effect")
    page.get_by_role("link", name="Answer the request about that").click()
    button(page, "It happened").click()
    expect(page.locator(".result .fine")).to_contain_text("The call took effect, says admin")
    page.go_back()
    expect(page.locator(".result .fine")).to_contain_text(re.compile("says admin.*admin approved"))


def test_an_edit_is_made_in_a_form_and_shown_with_what_it_replaced(visit, shop, site):
    page = open_request(visit, site, site.admin.run(*REFUND), site.person("ann", "requests:answer").token)
    expect(page.locator(".arguments")).to_contain_text("from order.amount")
    look(page, "request")
    page.keyboard.press("e")
    for typed in ("twenty", "$20", "20,50", ""):
        page.get_by_label("amount", exact=True).fill(typed)
        button(page, "Approve with these changes").click()
        expect(page.locator("dialog").get_by_role("alert")).to_have_text("amount must be a number.")
    look(page, "request-edit")
    page.get_by_label("amount", exact=True).fill("20.5")
    page.get_by_label("reason").select_option("damaged")
    page.get_by_label("notify").select_option("No")
    button(page, "Approve with these changes").click()
    expect(page.locator(".result .fine")).to_contain_text(
        re.compile("was made.*ann approved.*amount from 39.5 to 20.5")
    )
    expect(page.locator(".arguments")).to_contain_text("20.5edited by ann, was 39.5")
    expect(page.locator(".arguments")).not_to_contain_text("order.amount")
    assert shop.of("pay_back") == [(20.5, "damaged", False)]
    look(page, "request-made")


def test_a_rejected_request_keeps_who_why_and_the_evidence_of_that_time(visit, site):
    first = site.admin.run(*RELEASE)
    Path("app.txt").write_text("v2")
    site.admin.respond(first)
    second = site.admin.asked_anew(first)
    site.admin.respond(second, "reject", comment="Not on a <b>Friday</b>")
    page = open_request(visit, site, first)
    expect(page.locator(".evidence")).to_contain_text("d-v1")
    expect(page.locator(".evidence")).not_to_contain_text("d-v2")
    page.get_by_text("takes its place").click()
    expect(page.locator(".result")).to_contain_text(re.compile("Rejected.*admin rejected.*Not on a <b>Friday</b>"))
    expect(page.locator(".evidence")).to_contain_text("d-v2")
    look(page, "request-rejected")


def test_a_build_that_breaks_while_a_release_waits_is_reported(visit, site):
    page = open_request(visit, site, site.admin.run(*RELEASE))
    expect(button(page, "Approve")).to_be_visible()
    Path("app.txt").write_text("broken")
    button(page, "Approve").click()
    expect(page.locator(".result")).to_contain_text(
        re.compile('void: file:app.txt changed.*The run has failed.*"test"')
    )
    expect(page.locator("main")).not_to_contain_text("ask again")
    expect(page.get_by_text("takes its place")).to_have_count(0)
    look(page, "request-broken")


def test_a_void_request_gives_its_cause(visit, shop, site):
    first, second, third = (site.admin.run(step("pay", "pay_back", order="O-1", amount=n)) for n in (1, 2, 3))
    site.admin.respond(first)
    site.admin.settled(first, "succeeded")
    page = open_request(visit, site, second)
    button(page, "Approve").click()
    expect(page.locator(".result")).to_contain_text("void: refund:O-1 has already been done, with other arguments")
    page = open_request(visit, site, third)
    site.admin.ok("POST", f"runs/{third['id']}/cancel")
    expect(page.locator(".result")).to_contain_text(re.compile("void: the run was stopped.*admin"))


def test_another_items_request_does_not_take_the_place_of_a_void_one(visit, serve, kit):
    @kit.add
    @tool(risk="low", reads=["file:app.txt"])
    def people() -> list[str]:
        return Path("app.txt").read_text().split()

    site = serve()
    run = site.admin.run(step("who", "people"), step("tell", "mail", to="${item}", for_each="${who}"))
    Path("app.txt").write_text("someone-else")
    site.admin.respond(run)
    site.admin.asked_anew(run)
    page = open_request(visit, site, run)
    expect(page.locator(".result")).to_contain_text("file:app.txt changed")
    expect(page.get_by_text("takes its place")).to_have_count(0)


def test_a_budget_review_says_what_approving_does(visit, serve):
    calls = [{"decision": "tool_call", "tool": "echo", "arguments": {"value": n}} for n in range(3)]
    site = serve(planner=Script(*calls, FINISH), budget={"max_steps": 2, "on_exhausted": "ask"})
    page = open_request(visit, site, run := site.admin.run(goal="Count"))
    look(page, "request-budget")
    button(page, "Raise it to 4").click()
    site.admin.settled(run, "succeeded")


@pytest.mark.parametrize(
    ("schema", "label", "answer"), [({"type": "boolean"}, "Yes", True), ({"enum": ["eu", "us"]}, "us", "us")]
)
def test_a_question_with_few_answers_has_a_button_for_each(visit, serve, schema, label, answer):
    site = serve(planner=Script({"decision": "clarify", "question": "Which?", "answer_schema": schema}, FINISH))
    page = open_request(visit, site, run := site.admin.run(goal="Ask"))
    look(page, "request-question")
    button(page, label).click()
    expect(page.locator(".result")).to_contain_text("admin answered")
    assert site.admin.read(f"requests/{run['requests'][0]['id']}")["answers"][0]["answer"] == answer


def test_nothing_covers_the_result_on_a_phone(visit, shop, site):
    page = open_request(visit, site, site.admin.run(*REFUND))
    page.set_viewport_size({"width": 375, "height": 600})
    button(page, "Approve").click()
    expect(result := page.locator(".result .fine strong").first).to_be_in_viewport()
    result.click(trial=True)
    expect(page.locator("#toast p")).to_have_count(0)


def test_a_page_says_that_the_service_has_gone_and_catches_up_when_it_is_back(visit, workdir):
    shutil.copytree(EXAMPLES / "release", workdir, dirs_exist_ok=True)
    with in_a_process() as site:
        run = site.admin.run(achieve=["deployed(api)"], inputs={"source": "service"})
        pages = [visit(site, at=at) for at in (f"runs/{run['id']}", f"requests/{run['requests'][0]['id']}")]
        for page in pages:
            expect(button(page, "Approve")).to_be_visible()
        site.process.terminate()
        for page in pages:
            expect(page.locator("#connection")).to_contain_text("Not up to date")
        look(pages[0], "offline")
    with in_a_process("--port", site.url.rpartition(":")[2]) as site:
        site.admin.respond(run)
        expect(pages[0].locator("h1")).to_contain_text("succeeded")
        expect(pages[1].locator(".result")).to_contain_text("The call was made")
        for page in pages:
            expect(page.locator("#connection")).to_be_empty()


def test_a_connection_that_goes_silent_is_noticed(visit, site):
    page = visit(site, at=f"runs/{site.admin.run(step('pay', 'refund', amount=1))['id']}")
    expect(button(page, "Approve")).to_be_visible()
    held = []
    page.route("**/changes", lambda route: held.append(route))
    expect(page.locator("#connection")).to_contain_text("Not up to date")
    page.unroute_all(behavior="ignoreErrors")
    expect(page.locator("#connection")).to_be_empty()


def test_a_result_that_later_steps_need_is_asked_for(visit, shop, site):
    later = step("log", "echo", value="${pay}")
    site.admin.respond(run := site.admin.run(step("pay", "pay_back", order="O-1", amount=13), later))
    page = open_request(visit, site, site.admin.asked_anew(run))
    button(page, "It happened").click()
    expect(page.locator("main").get_by_role("alert")).to_have_text("Its result must be filled in.")
    page.get_by_label("Its result").fill("R-13")
    button(page, "It happened").click()
    assert site.admin.settled(run, "succeeded")["steps"]["log"]["result"] == "R-13"
