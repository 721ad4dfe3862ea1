"""The console in headless Chromium. With PLANRAIL_SCREENSHOTS set to a folder, pictures of each page go there."""

import re
import shutil
from pathlib import Path

import pytest
from browsing import button, look, state, tab
from hosting import ADMIN_TOKEN, in_a_process, mounted
from playwright.sync_api import expect
from support import EXAMPLES, FINISH, STORE, Script, cli_here, patch, plan, propose, step

from planrail import BlockingRuntime, ToolFailed, tool
from planrail.testing import ScriptedModel

pytestmark = pytest.mark.browser


def test_the_release_story_with_a_change_before_an_approval_and_one_after(visit, workdir):
    shutil.copytree(EXAMPLES / "release", workdir, dirs_exist_ok=True)
    source = Path("service/app.py")

    def set_version(old, new):
        source.write_text(source.read_text().replace(f'VERSION = "{old}"', f'VERSION = "{new}"'))

    Path("planrail.yaml").write_text("tools: [tools.py]\ntool_options: {install: {risk: critical}}")
    with in_a_process() as site:
        look(visit(site, None), "sign-in")
        page = visit(site, site.person("dev", "runs:start", "runs:read").token)
        expect(page.get_by_text("No runs yet")).to_be_visible()
        page.get_by_role("link", name="New run").click()
        page.get_by_label("Facts to achieve").fill("deployed(api)")
        page.get_by_label("Inputs").fill("source=service")
        button(page, "Start").click()
        state(page).to_contain_text("waiting")
        expect(page.locator(".request")).to_contain_text("answering needs the permission")

        ann, bob = (visit(site, site.person(name, "requests:answer").token, "inbox") for name in ("ann", "bob"))
        for approver in (ann, bob):
            approver.locator(".asked").click()
            expect(approver.locator(".evidence")).to_contain_text("result.passed")
        set_version("1.0", "1.1")
        button(ann, "Approve").click()
        expect(ann.locator("main").get_by_role("alert")).to_contain_text("is void: file:service changed")
        expect(button(bob, "Approve")).to_have_count(0)
        expect(bob.get_by_text("takes its place")).to_be_visible()
        look(bob, "void")

        ann.get_by_text("takes its place").click()
        expect(ann.get_by_text("Changed since the last request")).to_be_visible()
        button(ann, "Approve").click()
        expect(ann.get_by_text("It needs someone else too")).to_be_visible()
        set_version("1.1", "1.2")
        bob.goto(ann.url)
        button(bob, "Approve").click()
        expect(bob.locator("main").get_by_role("alert")).to_contain_text("is void")
        expect(ann.get_by_text("takes its place")).to_be_visible()
        assert not Path("production").exists()

        for approver in (ann, bob):
            approver.goto(page.url)
            expect(approver.locator(".request")).to_contain_text("so far: none" if approver is ann else "so far: ann")
            look(approver, "approval")
            button(approver, "Approve").click()
        state(page).to_contain_text("succeeded")
        expect(page.locator(".node.is-succeeded")).to_have_count(4)
        assert 'VERSION = "1.2"' in Path("production/api/app.py").read_text()

        page.locator("[data-step=install]").click()
        expect(page.get_by_label("Step", exact=True)).to_contain_text("bob")
        look(page, "step")
        page.keyboard.press("Escape")
        for name, words in {"Timeline": "8 calls", "Steps": "check_health", "Story": "ann", "Budget": "8 of"}.items():
            expect(tab(page, name)).to_contain_text(words)
            look(page, name.lower())


def test_an_approval_is_edited_and_another_rejected_by_keyboard_alone(visit, site, kit):
    run = site.admin.run(step("pay", "refund", amount=100), step("tell", "mail", to="a", depends_on=["pay"]))
    page = visit(site, at=f"runs/{run['id']}")

    def tab_to(target):
        expect(target).to_be_visible()
        expect(page.locator("[inert]")).to_have_count(0)
        for _ in range(40):
            if target.evaluate("it => it === document.activeElement"):
                return page.keyboard.press("Enter")
            page.keyboard.press("Tab")
        pytest.fail("Tab never reaches it")

    tab_to(button(page, "Edit…"))
    page.keyboard.press("Control+a")
    page.keyboard.type("40")
    look(page, "edit")
    tab_to(button(page, "Approve with these changes"))
    expect(page.locator(".request h2")).to_contain_text("mail")
    tab_to(button(page, "Reject…"))
    tab_to(button(page, "Reject"))
    state(page).to_contain_text("failed")
    assert kit.calls == [("refund", 40)]
    tab_to(page.locator("[data-step=pay]"))
    page.keyboard.press("Escape")
    expect(page.locator("[data-step=pay]")).to_be_focused()
    page.keyboard.press("ArrowRight")
    expect(page.locator("[data-step=tell]")).to_be_focused()


def test_a_question_an_unknown_outcome_and_a_cancellation(visit, serve, kit):
    @kit.add
    @tool(risk="medium")
    def wire(amount: int) -> str:
        raise ConnectionError("the line went dead")

    site = serve()
    asking, doubtful = site.admin.run(achieve=["deployed(api)"]), site.admin.run(step("send", "wire", amount=2**60 + 1))
    site.admin.run(step("drop", "drop", table="orders"), goal="删除旧的订单表，并通知值班工程师")
    page = visit(site, at="inbox")
    expect(page.locator(".asked")).to_have_count(3)
    look(page, "inbox-kinds")

    page.goto(f"{site.url}/#/runs/{doubtful['id']}")
    expect(page.locator(".request .value")).to_have_text(str(2**60 + 1))
    look(page, "unknown")
    page.get_by_label("Its result").fill("sent")
    button(page, "It happened").click()
    state(page).to_contain_text("succeeded")

    page.goto(f"{site.url}/#/runs/{asking['id']}")
    page.get_by_label("Your answer").fill("app.txt")
    look(page, "question")
    button(page, "Send answer").click()
    expect(page.locator(".request h2")).to_contain_text("deploy")
    button(page, "Cancel run…").click()
    button(page, "Cancel the run").click()
    state(page).to_contain_text("cancelled")
    assert site.admin.read(f"runs/{doubtful['id']}")["steps"]["send"]["result"] == "sent"


def test_a_critical_approval_asks_to_sign_in_again(visit, serve):
    site = serve(server={"recent_sign_in": 2})
    run, ann = site.admin.run(step("drop", "drop", table="orders")), site.person("ann", "requests:answer")
    page = visit(site, ann.token, f"runs/{run['id']}")
    page.wait_for_timeout(2100)
    button(page, "Approve").click()
    page.get_by_label("Token").fill(ADMIN_TOKEN)
    button(page, "Confirm").click()
    expect(page.locator("dialog").get_by_role("alert")).to_contain_text("not ann's token")
    page.get_by_label("Token").fill(ann.token)
    button(page, "Confirm").click()
    expect(page.locator(".request")).to_contain_text("so far: ann")


def test_text_stays_text_and_versions_show_their_differences(visit, serve):
    markup = "<img src=x onerror=\"document.title='ran'\"><b id=planted>\u202eevil"
    first = propose(
        step("查询订单", "echo", value=markup), step("核对", "fail", message=markup, depends_on=["查询订单"])
    )
    second = patch(step("核对", "echo", value="金额一致"), step("通知", "mail", to=markup, body="${查询订单}"))
    site = serve(planner=Script(first, second | {"reason_summary": markup}, FINISH))
    run = site.admin.run(goal=f"为客户退款 {markup}")
    page = visit(site, at=f"runs/{run['id']}")
    page.locator("[data-step=查询订单]").click()
    expect(page.get_by_label("Step", exact=True)).to_contain_text("<b id=planted>\\u202eevil")
    look(page, "chinese")
    for name in ("Timeline", "Steps", "Story", "Versions"):
        expect(tab(page, name)).to_contain_text("核对")
        assert page.locator("#planted, main img").count() == 0
    expect(page.locator(".diff.removed").first).to_have_text('- tool: "fail"')
    look(page, "versions")
    assert "\u202e" not in page.locator("body").inner_text()


def test_500_steps_are_drawn_and_one_can_be_found(visit, site):
    fan = [
        step(f"{kind}-{n}", "echo", value=n, depends_on=[after.format(n)])
        for n in range(249)
        for kind, after in (("read", "start"), ("sum", "read-{}"))
    ]
    last = step("pay", "refund", amount=1, depends_on=[it["id"] for it in fan[1::2]])
    run = site.admin.run(plan=plan(step("start", "echo"), *fan, last))
    page = visit(site, at=f"runs/{run['id']}")
    expect(page.locator(".node")).to_have_count(500)
    look(page, "large")
    button(page, "Approve").click()
    expect(page.locator(".node.is-succeeded")).to_have_count(500)
    expect(tab(page, "Timeline")).to_contain_text("500 calls")
    look(page, "large-timeline")
    tab(page, "Steps").get_by_label("Filter the steps").fill("sum-123")
    page.get_by_role("link", name="sum-123").click()
    expect(page.get_by_label("Step", exact=True).locator("pre")).to_have_text("123")


def test_a_plan_is_approved_and_then_rolled_back_past_a_failed_undo(visit, serve, kit):
    def refuse(result, room):
        raise ToolFailed("The hotel does not answer")

    kit.change("book", compensate=refuse)
    site = serve(policy={"approve_plans": True})
    later = step("tell", "mail", to="${room}", when="steps.room == 'none'")
    page = visit(site, at=f"runs/{site.admin.run(step('room', 'book', room='a'), later)['id']}")
    expect(page.locator(".request li")).to_contain_text(["runs on this approval", "will ask for its own"])
    look(page, "plan-approval")
    button(page, "Approve the plan").click()
    expect(page.locator(".answered")).to_contain_text("Its risky calls: 1 not made, 1 succeeded.")
    button(page, "Roll back…").click()
    button(page, "Roll back").click()
    expect(page.locator(".request h2")).to_contain_text("Undo book")
    expect(page.locator("h1")).to_contain_text("being rolled back")
    look(page, "undo")
    button(page, "Stop undoing…").click()
    expect(page.get_by_role("dialog", name="Stop undoing?")).to_contain_text("This call stays in effect")
    button(page, "Back").click()
    button(page, "It is undone already…").click()
    button(page, "It is undone").click()
    expect(page.locator(".answered")).to_contain_text("The call has been undone, says admin")
    expect(page.locator(".node.is-compensated")).to_have_count(1)
    state(page).to_have_text("↺rolled back")
    look(page, "rolled-back")


def test_the_console_works_under_a_prefix(visit, monkeypatch):
    cli_here("init")
    monkeypatch.setenv("PLANRAIL_TOKEN", ADMIN_TOKEN)
    with mounted("/ops/planrail") as site:
        run = site.admin.run(achieve=["published(notes)"])
        button(visit(site, at=f"runs/{run['id']}"), "Approve").click()
        site.admin.settled(run, "succeeded")
    assert Path("site/notes.md").exists()


def test_a_conversation_is_approved_followed_and_marked_when_only_watched(visit, serve, kit):
    kit.change("refund", describe="Refund {amount} <b>now</b>")
    site = serve()
    refund = {"tool": "refund", "arguments": {"amount": 12}, "key": "k"}
    waiting = site.admin.ok("POST", "conversations/ticket-42/calls", refund)
    page = visit(site, at=f"runs/{waiting['run']}")
    expect(page.get_by_text("Refund 12 <b>now</b>")).to_be_visible()
    expect(page.get_by_text("in no earlier result or message")).to_be_visible()
    look(page, "conversation")
    button(page, "Approve").click()
    state(page).to_contain_text("idle", ignore_case=True)
    site.admin.ok("POST", "conversations/ticket-42/calls", refund)
    expect(tab(page, "Calls").get_by_text("succeeded")).to_be_visible()

    with BlockingRuntime(kit, store=STORE, policy={"watch_only": True}) as runtime:
        watched = runtime.conversation("watched").call("refund", {"amount": 1})
    page.goto(f"{site.url}/#/runs/{watched.run}")
    expect(page.get_by_text("It would have denied or held 1 call.")).to_be_visible()


def test_some_of_a_batch_are_ticked_and_the_rest_are_retried(visit, serve, kit):
    site = serve(model=ScriptedModel("Hello"))
    body = [step("tell", "mail", to="${item}", body="${text}"), step("log", "note", text="${tell}")]
    run = site.admin.run({"id": "text", "ask": "Greet"}, {"id": "each", "for_each": list("abc"), "steps": body})
    page = visit(site, at=f"runs/{run['id']}")
    expect(page.locator(".node")).to_contain_text(["text", "each", "tell", "log", "each"])
    page.get_by_role("link", name="Review them together in the inbox").click()
    page.get_by_label("Tick this page").check()
    page.locator("li", has_text="each[1]/tell").get_by_role("checkbox").uncheck()
    button(page, "Approve…").click()
    expect(page.locator("dialog li .doubtful")).to_contain_text(["the model"] * 2)
    look(page, "batch")
    button(page, "Approve 2 calls").click()
    expect(page.locator(".asked")).to_have_count(1)
    page.get_by_label("Tick this page").check()
    button(page, "Reject…").click()
    button(page, "Reject 1 call").click()
    page.get_by_role("link", name=run["id"]).click()
    state(page).to_contain_text("failed")
    assert sorted(kit.of("mail")) == ["a", "c"]
    page.locator(".node", has_text="tell").click()
    expect(page.get_by_label("Step", exact=True)).to_contain_text(re.compile(r"3 in all.*each\[1\]/tell✕failed"))
    look(page, "body")

    button(page, "Retry…").click()
    button(page, "Retry").click()
    expect(page.get_by_text("It took over run")).to_be_visible()
    button(page, "Approve").click()
    state(page).to_contain_text("succeeded")
    look(page, "retried")
    assert sorted(kit.of("mail")) == ["a", "b", "c"]
    page.get_by_role("link", name=run["id"], exact=True).click()
    expect(page.get_by_text("has taken over what it did")).to_be_visible()
    expect(button(page, "Retry…")).to_have_count(0)


def test_a_wait_for_an_event_can_only_be_rejected_and_goes_when_it_comes(visit, site):
    waits = {"id": "each", "for_each": list("abcd"), "wait": {"event": "ci:${item}", "timeout": 600}}
    run = site.admin.run(waits, step("e", "echo"), step("m", "mail", to="a", depends_on=["e"]))
    page = visit(site, at=f"runs/{run['id']}")
    button(page, "Approve").click()  # it is not hidden behind the waits, though it came after them
    expect(page.locator(".request").first).to_contain_text('waits for the event "ci:a"')
    expect(page.get_by_role("button", name=re.compile("Approve|together"))).to_have_count(0)
    look(page, "event")
    for name in "abcd":
        site.admin.ok("POST", "events", {"name": f"ci:{name}"})
    state(page).to_contain_text("succeeded")
    expect(page.locator(".request")).to_have_count(0)


def test_a_plan_in_python_shows_its_lines_in_the_request_and_the_step(visit, site, kit):
    source = "def greet():\n    for to in echo(['a']):\n        if to != '<b>':\n            mail(to, body='Hello')"
    page = visit(site, at=f"runs/{site.admin.run(plan_text=source)['id']}")
    expect(page.locator(".request .source-line")).to_have_text("line 4: mail(to, body='Hello')")
    look(page, "python")
    button(page, "Approve").click()
    state(page).to_contain_text("succeeded")
    page.locator(".node", has_text="line 3").click()
    expect(page.get_by_label("Step", exact=True)).to_contain_text("line 3: if to != '<b>':")
    assert kit.of("mail") == ["a"]
