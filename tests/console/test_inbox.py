"""The inbox, with many requests and more than one approver."""

import re

import pytest
from browsing import button, look
from playwright.sync_api import expect
from support import step

from planrail import ToolFailed, tool

pytestmark = pytest.mark.browser


def refunds(site, *amounts):
    return [
        site.admin.run(step("pay", "refund", amount=amount), goal=f"Ticket {n}") for n, amount in enumerate(amounts)
    ]


def test_rows_differ_and_filters_with_counts_are_in_the_address(visit, kit, serve):
    kit.change("refund", describe="Refund {amount} <b>EUR</b>")
    site = serve()
    refunds(site, 10, 20.5, 30)
    site.admin.run(step("tell", "mail", to="王芳@example.com", body="x" * 5000))
    site.admin.run(step("drop", "drop", table="orders"))
    page = visit(site, at="inbox")
    rows = page.locator(".asked")
    expect(rows).to_contain_text(["Refund 10 <b>EUR</b>", "amount=20.5", "amount=30", "王芳", "orders"])
    look(page, "inbox")
    page.get_by_label("tool", exact=True).select_option(label="refund (3)")
    expect(rows).to_have_count(3)
    page.get_by_label("Search").fill("20.5 ticket")
    expect(rows).to_have_count(1)
    page.reload()
    expect(rows).to_contain_text(["Refund 20.5"])
    page.go_back()
    expect(rows).to_have_count(3)
    expect(page.get_by_label("Search")).to_have_value("")


def test_ticked_calls_are_approved_past_a_colleagues_answer_and_followed(visit, kit, serve):
    @kit.add
    @tool
    def refund(amount: int) -> int:
        if amount == 3:
            raise ToolFailed("The card has expired")
        kit.calls.append(("refund", amount))
        return amount

    site = serve()
    run = site.admin.run(step("pay", "refund", amount="${item}", for_each=[1, 2, 3, 4]))
    refunds(site, 5)
    site.admin.run(step("drop", "drop", table="orders"))
    page = visit(site, site.person("ann", "requests:answer").token, "inbox")
    expect(page.locator(".asked")).to_have_count(6)
    for key in "jxjxjxjjxjxa":  # all but the fourth
        page.keyboard.press(key)
    expect(page.locator("dialog")).to_contain_text("A critical call is approved on its own page")
    look(page, "inbox-review")
    site.admin.ok("POST", f"requests/{run['requests'][1]['id']}/reject")
    button(page, "Approve 4 calls").click()
    report = page.locator("main [role=status]")
    expect(report).to_contain_text(re.compile("You approved 3 calls: 1 failed, 2 made.*The card has expired"))
    expect(report).to_contain_text(re.compile("2 requests left out.*rejected by admin"))
    expect(report).to_be_focused()
    expect(page.locator(".asked")).to_contain_text(["amount=4", "orders"])
    assert sorted(kit.of("refund")) == [1, 5]
    look(page, "inbox-report")


def test_requests_are_answered_one_after_another_by_keyboard(visit, site, kit):
    first, _, last = refunds(site, 1, 2, 3)
    site.admin.run(step("tell", "mail", to="a"))
    page = visit(site, at="inbox?tool=refund")
    expect(page.locator(".asked")).to_have_count(3)
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Ticket 0")
    page.keyboard.press("a")
    assert kit.calls == []
    page.keyboard.press("Enter")
    expect(page.locator(".result")).to_be_focused()
    for title in ("Ticket 1", "Ticket 2"):
        page.keyboard.press("n")
        expect(page.locator("h1")).to_have_text(title)
    page.keyboard.press("r")
    page.keyboard.type("Paid in error")
    button(page, "Reject").press("Enter")
    expect(page.locator(".result")).to_contain_text("Paid in error")
    page.keyboard.press("n")
    expect(page.locator("h1")).to_have_text("Ticket 1")
    page.keyboard.press("i")
    expect(page.locator(".asked")).to_contain_text(["Ticket 1"])
    site.admin.settled(first, "succeeded")
    site.admin.settled(last, "failed")


def test_a_page_whose_requests_are_answered_shows_those_that_wait(visit, site, kit):
    run = site.admin.run(step("pay", "refund", amount="${item}", for_each=list(range(70))))
    page = visit(site, at="inbox")
    page.get_by_label("Tick this page").check()
    button(page, "Tick all 70").click()
    expect(page.get_by_text("70 ticked")).to_be_visible()
    button(page, "Next page").click()
    expect(page.get_by_text("51 to 70 of 70")).to_be_visible()
    expect(page.locator(".asked").first).to_be_focused()
    site.admin.ok("POST", "answers", {"requests": [it["id"] for it in run["requests"][50:]], "verdict": "approve"})
    expect(page.locator(".asked")).to_have_count(50)
    expect(page.get_by_text("50 ticked")).to_be_visible()


def test_a_long_argument_is_not_approved_unseen(visit, site, kit):
    site.admin.run(step("tell", "mail", to="a", body="word " * 1000))
    page = visit(site, at="inbox")
    page.get_by_label("Tick this page").check()
    button(page, "Approve…").click()
    expect(page.locator("main [role=status]")).to_contain_text("Its body is too long to show here")
    button(page, "Reject…").click()
    expect(page.locator("dialog")).to_contain_text("Only the start of body is shown")
    assert kit.calls == []
    page.get_by_role("link", name="Read it whole").click()
    expect(page.locator(".arguments pre")).to_contain_text("word " * 1000)


def test_ticks_and_the_place_outlast_a_look_at_one_request_and_a_search(visit, site):
    refunds(site, 1, 2, 3)
    page = visit(site, at="inbox")
    expect(rows := page.locator(".asked")).to_have_count(3)
    for key in ("j", "x", "j", "x", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("Ticket 2")
    page.keyboard.press("r")
    page.keyboard.type("Half a reason")
    page.keyboard.press("Escape")
    button(page, "Reject…").click()
    expect(page.get_by_label("Why?")).to_have_value("Half a reason")
    page.go_back()
    expect(rows.last).to_be_focused()
    page.get_by_label("Search").fill("amount=1")
    expect(page.get_by_text("2 ticked, 1 not shown")).to_be_visible()
