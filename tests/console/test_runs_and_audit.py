"""The list of runs, and the audit."""

import csv
from pathlib import Path

import pytest
from browsing import button, look
from playwright.sync_api import expect
from support import STORE, cli_here, step, until
from triage import add_stuck_tool, one_of_each, started

from planrail import ToolFailed, tool

pytestmark = pytest.mark.browser


def chip(page, name):
    return page.get_by_role("list", name="Filter by label").get_by_role("link", name=name, exact=True)


def test_a_cancellation_and_each_kind_of_rollback_have_their_own_label_and_a_failure_says_why(visit, kit, serve):
    add_stuck_tool(kit)
    site = serve()
    runs = one_of_each(site.admin)
    site.admin.ok("POST", "conversations/ticket 7/calls", {"tool": "echo", "arguments": {}})
    page = visit(site)
    row = {label: page.locator(f'.row[data-key="{run["id"]}"]') for label, run in runs.items()}
    labels = ("cancelled", "failed", "rolled_back", "partly_rolled_back", "rolling_back")
    shown = [row[label].locator(".badge").inner_text().split("\n")[-1] for label in labels]
    assert shown == ["cancelled", "failed", "rolled back", "partly rolled back", "being rolled back"]
    expect(row["failed"]).to_contain_text("Карта отклонена")
    expect(row["failed"]).to_contain_text("took ")
    expect(row["rolling_back"]).to_contain_text("1 request open")
    expect(page.locator(".row").first).to_have_attribute("href", "#/conversations/ticket%207")
    expect(chip(page, "All 8")).to_have_attribute("aria-current", "true")
    look(page, "runs")


def test_filters_and_search_are_in_the_address_so_back_and_reload_keep_them(visit, site):
    started(site.admin, "Charge", step("a", "fail", message="Карта отклонена"), inputs={"city": "北京市"})
    started(site.admin, "Greet", step("a", "echo"), inputs={"city": "北京市"})
    started(site.admin, "Other", step("a", "fail"))
    page = visit(site)
    search, titles = page.get_by_label("Search"), page.locator(".row .title")
    search.press_sequentially("北京")
    expect(titles).to_have_text(["Greet", "Charge"])
    chip(page, "Failed 1").press("Enter")
    expect(titles).to_have_text(["Charge"])
    expect(chip(page, "Failed 1")).to_be_focused()
    titles.click()
    expect(page.locator("h1")).to_contain_text("Charge")
    page.go_back()
    page.reload()
    expect(titles).to_have_text(["Charge"])
    expect(search).to_have_value("北京")
    page.go_back()
    expect(titles).to_have_count(2)
    page.go_back()
    expect(titles).to_have_count(3)
    expect(search).to_have_value("")
    search.fill("nowhere")
    page.get_by_role("link", name="Clear the filters").click()
    search.fill("ОТКЛОНЕНА charge")
    expect(titles).to_have_text(["Charge"])


def test_a_later_page_whose_rows_have_gone_shows_those_that_are_left(visit, site):
    ids = [started(site.admin, f"Run {n}", step("a", "echo"))["id"] for n in range(51)]
    page = visit(site)
    button(page, "Older").click()
    expect(page.locator(".row .title")).to_have_text(["Run 0"])
    page.reload()
    expect(page.get_by_text("Page 2")).to_be_visible()
    assert cli_here("prune", ids[0], "--store", STORE).status == 0
    expect(page.locator(".row")).to_have_count(50)
    assert "page=" not in page.url
    page.goto(f"{site.url}/#/runs?page=nonsense")
    button(page, "Newest").click()
    expect(page.locator(".row")).to_have_count(50)


def test_the_audit_says_who_approved_what_and_what_happened_and_saves_it(visit, kit, serve):
    def refund(amount: float) -> float:
        if amount > 50:
            raise ToolFailed("more than the order")
        return amount

    kit.add(tool(refund, risk="high"))
    add_stuck_tool(kit)
    site = serve()
    one_of_each(site.admin)
    ann = site.person("ann", "requests:answer")
    for verb, body in (("approve", {}), ("reject", {"comment": "=金额不对"}), ("approve", {"edits": {"amount": 99.5}})):
        ann.respond(run := started(site.admin, "Refund", step("pay", "refund", amount=39.5)), verb, **body)
    until(lambda: site.admin.read("audit")["items"][0]["outcome"]["state"] == "failed")
    page = visit(site, at="audit")
    rows = page.locator(".audit-row")
    expect(rows).to_have_count(7)
    for text in ("ann", "Approved", "Edited amount to 99.5, was 39.5", "The call failed", "more than the order"):
        expect(rows.first).to_contain_text(text)
    look(page, "audit")

    page.get_by_label("Person").fill("ann")
    expect(rows).to_have_count(3)
    page.get_by_label("Verdict").select_option("Rejected")
    page.reload()
    expect(rows).to_have_count(1)
    with page.expect_download() as saving:
        button(page, "Download CSV").click()
    saved = csv.DictReader(Path(saving.value.path()).read_text("utf-8-sig").splitlines())
    assert [(it["person"], it["comment"]) for it in saved] == [("ann", "'=金额不对")]
    page.go_back()
    expect(rows).to_have_count(3)
    rows.first.get_by_role("link", name="Approval").click()
    assert page.url.endswith(f"#/requests/{run['requests'][0]['id']}")


def test_the_audits_days_are_those_of_the_time_zone_that_it_names(visit, site):
    site.admin.respond(started(site.admin, "Refund", step("pay", "refund", amount=1)))
    page = visit(site)
    page.context.new_cdp_session(page).send("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Tokyo"})
    with page.expect_request("**/v1/audit?*") as asking:
        page.goto(f"{site.url}/#/audit?from=2020-03-01&to=2020-03-31")
    assert "since=2020-02-29T15%3A00%3A00.000Z&until=2020-03-31T15%3A00%3A00.000Z" in asking.value.url
    expect(
        page.get_by_text("0 entries from 2020-03-01 to the end of 2020-03-31. Times here are in Asia/Tokyo")
    ).to_be_visible()
    look(page, "audit-empty")
    with page.expect_request("**/v1/audit?since=2020-03-01T00*"):
        page.get_by_label("Time zone").select_option("UTC")
    page.get_by_label("To", exact=True).fill("2020-01-01")
    expect(page.get_by_text("The period ends before it starts.")).to_be_visible()
    page.get_by_label("Period").select_option("Today")
    expect(page.locator(".audit-row")).to_have_count(1)
