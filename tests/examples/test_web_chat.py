"""The shop's web chat, with the staff's console beside it."""

import json
import runpy
import shutil
import sqlite3
from contextlib import closing

import httpx2
import pytest
from chat_provider import MODEL, Pause, call
from hosting import ADMIN_TOKEN, served
from support import EXAMPLES, until

from planrail import Project

REFUND = call("refund", order_id="O-101", amount=5)
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


@pytest.fixture
def shop(workdir, provider, monkeypatch):
    """The staff's site. The customers' page is at `page`."""
    monkeypatch.setenv("PLANRAIL_TOKEN", ADMIN_TOKEN)
    for name in ("planrail.yaml", "tools.py"):
        shutil.copy(EXAMPLES / "support_desk" / name, workdir)
    build = runpy.run_path(str(EXAMPLES / "support_desk/web_chat.py"))["build"]
    with served(build(Project.load(model=MODEL)), "/staff") as site:
        site.page = site.url.removesuffix("staff")
        yield site


def refunds():
    with closing(sqlite3.connect("shop.db")) as db:
        return db.execute("SELECT * FROM refunds").fetchall()


def visitor(shop):
    client = httpx2.Client(base_url=shop.page, trust_env=False, timeout=30)
    client.cookies.update(httpx2.get(shop.page, trust_env=False).cookies)
    return client


def test_a_refund_waits_for_the_staff_and_the_customer_gets_only_words(shop, provider):
    provider.will_say(call("find_customer", email="ann@example.com"), ["One moment.", REFUND], "It is refunded.")
    with visitor(shop) as ann, visitor(shop) as bob:
        asked = ann.post("messages", json={"text": "Refund my kettle"})
        assert "One moment." in asked.text and "C-1" not in asked.text and "O-101" not in asked.text
        assert (ann.get("history").json()[0]["waits"], bob.get("history").json()) == (True, [])
        assert ann.get("staff/v1/requests").status_code == 401
        (request,) = shop.admin.read("requests")["items"]
        shop.admin.ok("POST", f"requests/{request['id']}/approve", {})
        until(lambda: ann.get("history").json()[0]["reply"] == "It is refunded.")
        assert json.loads(ann.post("messages", json={"text": None}).text)["reply"] == "It is refunded."
        assert ann.cookies["visitor"] not in shop.admin.get("conversations").text
    assert refunds() == [("O-101", 5)]


@pytest.mark.browser
def test_the_page_streams_text_as_text_and_hears_of_the_staffs_answer(shop, provider, browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    provider.will_say(
        ["You wrote ", pause := Pause(), MARKUP], ["One moment.", REFUND], "It still waits.", REFUND, "It is refunded."
    )
    with browser.new_context() as customer, browser.new_context() as staff:
        page, console, faults = customer.new_page(), staff.new_page(), []
        page.on("pageerror", faults.append)
        bubbles, status = page.locator("#log p"), page.get_by_role("status")

        def send(text):
            page.get_by_label("Message").fill(text)
            page.get_by_role("button").click()

        page.goto(shop.page)
        send(MARKUP)
        expect(bubbles).to_have_text([MARKUP, "You wrote"])
        page.reload()
        expect(bubbles).to_have_text([MARKUP, "You wrote"])
        expect(page.get_by_role("button")).to_be_disabled()
        pause.set()
        expect(bubbles).to_have_text(said := [MARKUP, f"You wrote {MARKUP}"])
        send("Refund my kettle")
        expect(status).to_contain_text("Waiting for our staff")
        send("Well?")
        expect(bubbles).to_have_text([*said, "Refund my kettle", "One moment.", "Well?", "It still waits."])
        expect(status).to_contain_text("Waiting for our staff")

        console.goto(f"{shop.url}/#/inbox")
        console.get_by_label("Token").fill(ADMIN_TOKEN)
        console.keyboard.press("Enter")
        console.locator(".asked").click()
        console.get_by_role("button", name="Approve", exact=True).click()
        expect(bubbles.last).to_have_text("It is refunded.")
        expect(status).to_have_text("")
        console.goto(f"{shop.url}/#/runs/{shop.admin.read('conversations')['items'][0]['run']}")
        console.get_by_role("tab", name="Story").click()
        expect(console.get_by_role("tabpanel")).to_contain_text("<b>bold</b>")

        page.reload()
        expect(bubbles).to_have_text([*said, "Refund my kettle", "Well?", "It still waits.", "It is refunded."])
        assert (page.locator("#log img, #log b").count(), console.locator("main img").count(), faults) == (0, 0, [])
    assert refunds() == [("O-101", 5)]
