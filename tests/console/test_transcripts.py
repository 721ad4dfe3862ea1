"""The list of conversations and a transcript, in headless Chromium."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from browsing import button, look
from playwright.sync_api import expect
from pydantic_ai import Agent
from support import STORE, step
from talker import Talker, call, parts, submit

from planrail import BlockingRuntime, tool
from planrail.errors import ModelError
from planrail.integrations.pydantic_ai import Guard

pytestmark = pytest.mark.browser


@pytest.fixture
def runtime(kit):
    @kit.add
    @tool(risk="medium")
    def wire(amount: int) -> str:
        raise ConnectionError("The line dropped")

    policy = {"rules": [{"tool": "drop", "effect": "deny", "reason": "Tables stay"}]}
    with BlockingRuntime(kit, store=STORE, policy=policy) as made:
        yield made


def entry(page, number):
    return page.locator(f'[data-entry="{number}"]')


def top(locator):
    return round(locator.bounding_box()["y"])


def test_the_list_keeps_its_search_filter_and_page_in_the_address(visit, runtime, site):
    page = visit(site, at="conversations")
    expect(page.get_by_text("No conversations yet")).to_be_visible()
    requests = [runtime.conversation(f"ticket-{n}", principal="bot").call("refund", {"amount": n}) for n in range(52)]
    runtime.conversation("quiet", principal="desk").user_said("Hello")
    expect(page.locator(".row").first).to_contain_text(re.compile("idle.*quiet.*desk"))
    page.get_by_label("Waiting (52)").check()
    expect(page.locator(".row").first).to_contain_text("ticket-51Waits for approval of refund")
    button(page, "Older").click()
    page.reload()
    expect(page.locator(".row .title")).to_have_text(["ticket-1", "ticket-0"])
    for outcome in requests[:2]:
        runtime.approve(outcome.request.id, by="ann")
    expect(page.locator(".row")).to_have_count(50)  # not "No conversation is waiting"

    page.get_by_label("Waiting").uncheck()
    page.get_by_label("Search").press_sequentially("et-1")
    expect(page.locator(".row")).to_have_count(11)
    look(page, "conversations")
    page.locator(".row").first.click()
    expect(page.locator("h1")).to_contain_text("ticket-19")
    page.go_back()
    expect(page.get_by_label("Search")).to_have_value("et-1")
    expect(page.locator(".row")).to_have_count(11)


def test_an_id_may_hold_any_character(visit, runtime, site):
    page = visit(site, at="conversations/nobody")
    expect(page.get_by_role("alert").filter(has_text="nobody")).to_be_visible()
    for id in ("..", "a/b/calls", "50% ?x=1#<b>&+ 票"):
        runtime.conversation(id, principal="bot").user_said(f"In {id}")
        page.get_by_role("link", name="Conversations").click()
        page.locator(".row", has_text=id).click()
        page.reload()
        expect(entry(page, 1)).to_contain_text(f"In {id}")
    page.goto(f"{site.url}/#/conversations/a/b/calls")
    expect(entry(page, 1)).to_contain_text("In a/b/calls")


def test_an_outside_agents_calls_are_answered_in_place(visit, runtime, site, kit):
    chat = runtime.conversation("support/42", principal="bot")
    chat.user_said("Refund my lamp. <img src=x>")
    chat.call("drop", {"table": "orders"})
    edited = chat.call("refund", {"amount": 39.5}, key="k")
    runtime.approve(edited.request.id, by="bob", edits={"amount": 20.0})
    runtime.reject(chat.call("mail", {"to": "all"}).request.id, by="bob", comment="Not to everyone")
    page = visit(site, site.person("ann", "requests:answer").token, f"conversations/{quote('support/42', safe='')}")
    expect(entry(page, 1)).to_contain_text("<img src=x>")
    expect(entry(page, 2)).to_contain_text(re.compile("denied.*Tables stay"))
    expect(entry(page, 3)).to_contain_text(re.compile(r"approved, not made.*bob edited and approved.*20\.0was39\.5"))
    expect(entry(page, 3)).to_contain_text("It is not made until its caller repeats it")
    expect(entry(page, 4)).to_contain_text(re.compile("bob rejected.*Not to everyone.*The rejection stands"))
    chat.call("wire", {"amount": 7})
    expect(entry(page, 5)).to_contain_text("It may have taken effect")
    expect(button(page, "It happened")).to_be_visible()
    look(page, "transcript-guarded")

    button(page, "It happened").click()
    expect(entry(page, 5)).to_contain_text("ann said that it happened")
    expect(entry(page, 5)).to_be_focused()
    button(page, "Lift the rejection…").click()
    button(page, "Lift").click()
    expect(entry(page, 4)).to_contain_text("ann lifted the rejection")
    expect(entry(page, 4)).not_to_contain_text("The rejection stands")
    chat.call("mail", {"to": "all"})
    button(entry(page, 6), "Approve").click()
    expect(entry(page, 6)).to_contain_text("approved, not made")
    assert kit.of("mail") == []
    chat.call("mail", {"to": "all"})
    expect(entry(page, 6)).to_contain_text(re.compile("succeeded.*ann approved.*sent to all"))
    expect(entry(page, 6)).not_to_contain_text("not made")
    page.get_by_role("link", name="Timeline, story and rollback").click()
    expect(page).to_have_url(re.compile(f"#/runs/{chat.run}"))


def test_planrails_agent_with_a_plan_a_failed_turn_and_a_rollback(visit, serve, kit):
    model = Talker(
        [parts.TextPart("Let me book that."), *call("book", room="Blue")],
        submit(step("r", "refund", amount=3), step("m", "mail", to="kim"), goal="Refund the deposit"),
        "It is booked, and 3 is refunded.",
        ModelError("The model is down."),
    )
    site = serve(model=model, planning={"plan_language": "json"})
    message = {"text": "Book Blue, and refund my deposit", "files": [{"media_type": "image/png", "data": "aGVsbG8="}]}
    run = site.admin.ok("POST", "conversations/c/messages", message)["run"]
    page = visit(site, at="conversations/c")
    expect(entry(page, 1).get_by_label("Files")).to_have_text("image/png")
    expect(entry(page, 4).get_by_role("button", name="Approve")).to_be_visible()
    look(page, "transcript-plan")
    entry(page, 4).get_by_role("button", name="Approve").click()
    expect(entry(page, 7)).to_contain_text("It is booked")
    expect(entry(page, 4)).to_contain_text(re.compile("ran to its end.*admin approved.*2 succeeded", re.S))
    expect(entry(page, 5)).to_contain_text("Covered by the plan's approval, from admin")
    site.admin.ok("POST", "conversations/c/messages", {"text": "Thanks"})
    site.admin.ok("POST", f"runs/{run}/rollback")
    expect(entry(page, 9)).to_contain_text(re.compile("The turn failed.*The model is down"))
    expect(entry(page, 10)).to_contain_text("1 of 1 call undone.2 calls with side effects cannot be undone")
    expect(entry(page, 3)).to_contain_text("undone")
    look(page, "transcript-agent")


def test_what_a_watch_only_policy_would_have_done(visit, site, kit):
    with BlockingRuntime(kit, store=STORE, policy={"watch_only": True}) as runtime:
        runtime.conversation("c", principal="bot").call("refund", {"amount": 1})
    page = visit(site, at="conversations")
    page.locator(".row", has_text="watch-only").click()
    expect(entry(page, 1)).to_contain_text(re.compile("succeeded.*would have been:held for approval"))


def test_an_update_keeps_the_place_the_focus_and_what_is_typed(visit, runtime, site):
    chat = runtime.conversation("c", principal="bot")
    above = chat.call("refund", {"amount": 1})
    for number in range(30):
        chat.user_said(f"Message {number}")
    chat.call("wire", {"amount": 7})
    page = visit(site, at="conversations/c")
    box = entry(page, 32).get_by_role("textbox").first
    box.fill("half a tho")
    before = top(box)
    page.evaluate("window.kept = document.querySelector('[data-entry=\"20\"] .prose')")
    runtime.reject(above.request.id, by="bob", comment="No")
    for number in range(8):
        chat.user_said(f"More {number}" + " and more" * 80)  # a short one would be in view, and so not new
    expect(button(page, "8 new ↓")).to_be_visible()
    expect(entry(page, 1)).to_contain_text("bob rejected")
    expect(box).to_be_focused()
    assert (box.input_value(), top(box), page.evaluate("kept.isConnected")) == ("half a tho", before, True)

    button(page, "8 new ↓").click()
    chat.user_said("The last word")
    expect(entry(page, 41)).to_be_in_viewport()


def test_earlier_entries_come_on_demand_and_each_has_an_address(visit, runtime, site):
    chat = runtime.conversation("c", principal="bot")
    for number in range(1, 181):
        chat.user_said(f"Message {number}.") if number != 20 else chat.call("refund", {"amount": 1})
    page = visit(site, at="conversations/c")
    expect(entry(page, 180)).to_be_in_viewport()
    expect(page.locator(".entry")).to_have_count(50)
    button(page, "Show earlier (130 more)").scroll_into_view_if_needed()
    before = top(entry(page, 131))
    button(page, "Show earlier (130 more)").click()
    expect(page.locator(".entry")).to_have_count(100)
    assert top(entry(page, 131)) == before

    entry(page, 90).locator(".address").click()
    page.reload()
    expect(entry(page, 90)).to_be_in_viewport()
    expect(entry(page, 90)).to_have_attribute("aria-current", "true")
    chat.user_said("Message 181.")
    button(page, "Show later (67 more)").click()
    expect(page.locator(".entry").last).to_contain_text("Message 164.")
    page.get_by_role("link", name="approval of refund").click()
    expect(button(entry(page, 20), "Approve")).to_be_in_viewport()
    page.go_back()
    expect(entry(page, 90)).to_be_in_viewport()
    page.get_by_role("button", name="↓").click()
    expect(entry(page, 181)).to_be_in_viewport()
    page.goto(f"{site.url}/#/conversations/c?entry=999")
    expect(page.get_by_text("There is no entry 999")).to_be_visible()


def test_a_large_value_is_marked_as_cut_and_can_be_read_whole(visit, runtime, site):
    text = "长城 and a wall. " * 150_000
    chat = runtime.conversation("c", principal="bot")
    chat.user_said(text)
    chat.call("echo", {"value": text})
    page = visit(site, at="conversations/c")
    expect(page.get_by_text("Only the start of 2,250,000 characters")).to_have_count(3)
    look(page, "transcript-large")
    for number in (1, 2):
        button(entry(page, number), "Show all").first.click()
        expect(entry(page, number)).to_contain_text("Part 1 of")
    with page.expect_download() as saving:
        button(entry(page, 1), "Download").click()
    assert saving.value.path().read_text() == text


def test_many_open_requests_open_few_cards_and_a_reader_is_offered_no_answer(visit, runtime, site):
    chat = runtime.conversation("c", principal="bot")
    runtime.reject(chat.call("mail", {"to": "all"}).request.id, by="bob")
    for amount in range(7):
        chat.call("refund", {"amount": amount})
    page = visit(site, site.person("reader", "runs:read").token, "conversations/c")
    expect(page.locator(".status-bar")).to_contain_text("and 5 more")
    expect(page.locator(".request")).to_have_count(5)
    button(page, "Answer here").last.click()
    expect(page.locator(".request")).to_have_count(6)
    expect(page.get_by_role("button", name=re.compile("Approve|Lift"))).to_have_count(0)


def test_a_guarded_agents_plan_is_approved_and_makes_no_call(visit, site, kit):
    def refund(amount: int) -> str:
        return "refunded"

    model = Talker(submit(step("r", "refund", amount=3), goal="Refund three"), "Waiting.")
    with contextlib.closing(Guard(store=STORE, plan_tool=True, pause=False)) as guard:
        agent = Agent(model, tools=[refund], capabilities=[guard])
        with ThreadPoolExecutor() as pool:  # this thread's event loop is the browser's
            pool.submit(agent.run_sync, "Refund me", conversation_id="c").result()
    page = visit(site, at="conversations/c")
    expect(entry(page, 1)).to_contain_text("Refund me")
    entry(page, 2).get_by_role("button", name="Approve").click()
    expect(entry(page, 2)).to_contain_text(re.compile("approved.*Refund three.*Approving a plan makes no call"))


def test_after_a_long_outage_it_catches_up_and_says_what_is_left(visit, runtime, site):
    chat = runtime.conversation("c", principal="bot")
    waiting = chat.call("refund", {"amount": 1})
    page = visit(site, at="conversations/c")
    expect(button(page, "Approve")).to_be_visible()
    page.route("**/v1/transcript?*", lambda route: route.abort())
    runtime.approve(waiting.request.id, by="bob")
    for number in range(120):
        chat.user_said(f"Message {number}")
    expect(page.get_by_text("Not up to date")).to_be_visible()
    page.unroute("**/v1/transcript?*")
    expect(entry(page, 1)).to_contain_text("bob approved")
    button(page, "Show later (20 more)").click()
    expect(page.locator(".entry")).to_have_count(121)
    expect(page.get_by_text("Not up to date")).to_have_count(0)
