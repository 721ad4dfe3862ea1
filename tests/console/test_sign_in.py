"""Signing in with a real OpenID Connect provider, and what a page does when its sign-in ends."""

import contextlib
import os
import re
import sqlite3
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from browsing import button, look
from hosting import mounted
from playwright.sync_api import expect
from support import EXAMPLES, STORE, step

pytestmark = pytest.mark.browser
PACKAGES = os.environ.get("PLANRAIL_OIDC_PROVIDER") or Path(__file__).parents[2] / ".venv/oidc"
SECRET = "the client's secret: +/%"
CONTINUE = "Continue with Example ID"
COMMENT = "Checked with the warehouse, 第二次"


@contextlib.contextmanager
def providing():
    script = Path(__file__).parents[1] / "servers/identity_provider.mjs"
    with subprocess.Popen(["node", script, PACKAGES, SECRET], stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert url, "The provider did not start."
            yield SimpleNamespace(url=url, stop=lambda: (process.kill(), process.wait()))
        finally:
            process.kill()


@pytest.fixture(scope="module")
def idp():
    with providing() as provider:
        yield provider


def settings(provider, client="public", **more):
    claims = {"name_claim": "email", "roles_claim": "groups", "grants": {"approvers": ["requests:answer"]}}
    where = {"issuer": provider.url, "client_id": client, "label": "Example ID", "scopes": ["email", "groups"]}
    return {"oidc": where | claims | more}


@pytest.fixture
def arrive(browser, idp):
    """Opens the console, signed out. No page may fail in a script, or load from beyond the service and the provider."""
    contexts, faults = [], []

    def open_page(site, at="", provider=idp):
        contexts.append(context := browser.new_context(viewport={"width": 1280, "height": 860}))
        known = (site.url, provider.url, "blob:")
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        context.on("request", lambda it: (it.url.startswith(known) and "planrail_" not in it.url) or faults.append(it))
        page = context.new_page()
        page.goto(f"{site.url}/#/{at}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def log_in(page, name):
    page.get_by_label("Account").fill(name)
    button(page, "Log in").click()


def enter(page, name="ann"):
    button(page, CONTINUE).click()
    log_in(page, name)
    expect(page.locator(".who")).to_have_text(f"{name}@example.com")
    return page


def window(page):
    with page.context.expect_page() as opened:
        button(page, CONTINUE).click()
    return opened.value


def expire_sessions():
    with contextlib.closing(sqlite3.connect(STORE, timeout=30)) as db, db:
        db.execute("UPDATE tokens SET expires = strftime('%s') - 1 WHERE is_session = 1")


def ended(page):
    return page.get_by_role("dialog", name="Your sign-in has ended")


def waiting_run(site, tool="refund", **arguments):
    run = site.admin.run(step("it", tool, **arguments or {"amount": 5}))
    return run, f"requests/{run['requests'][0]['id']}"


def type_a_reason(page):
    page.get_by_role("button", name=re.compile("^Reject")).click()
    box = page.get_by_role("dialog").get_by_role("textbox")
    box.fill(COMMENT)
    return page.locator("dialog").first


def test_a_person_signs_in_at_the_provider_and_is_where_they_asked_to_be(arrive, serve, idp, monkeypatch, kit):
    monkeypatch.setenv("CLIENT_SECRET", SECRET)
    site = serve(server=settings(idp, "confidential", client_secret_env="CLIENT_SECRET"))
    run, at = waiting_run(site)
    page = arrive(site, f"{at}?from=mail")
    expect(button(page, CONTINUE)).to_be_focused()
    look(page, "sign-in-provider")
    enter(page)
    assert page.url == f"{site.url}/#/{at}?from=mail"
    button(page, "Approve").click()
    site.admin.settled(run, "succeeded")
    assert len(kit.calls) == 1

    session = site.client(page.evaluate("localStorage['planrail.session']"))
    assert session.read("me")["roles"] == ["approvers"]
    button(page, "Sign out").click()
    enter(page, "bob")  # the provider still knew ann, and has been told to ask
    assert session.get("me").status_code == 401
    button(page, "Sign out").click()
    page.get_by_label("Token").fill(site.admin.token)
    page.keyboard.press("Enter")
    expect(page.locator(".who")).to_have_text("admin")


def test_it_works_under_a_prefix(arrive, idp):
    Path("planrail.yaml").write_text(
        yaml.safe_dump({"tools": [str(EXAMPLES / "release/tools.py")], "server": settings(idp)})
    )
    with mounted("/ops/planrail") as site:
        page = enter(arrive(site, "inbox"))
        assert page.url == f"{site.url}/#/inbox"
        page.close()


def test_whoever_is_turned_away_is_told_why_and_can_try_another_account(arrive, serve, idp):
    site = serve(server=settings(idp))
    page = arrive(site, "inbox")
    for name, why in (
        (None, r"refused or cancelled.*<b>Not today</b>"),
        ("visitor", "visitor@example.com, who has no permission.*guests"),
        ("unverified", "has not verified your email address"),
    ):
        button(page, CONTINUE).click()
        log_in(page, name) if name else button(page, "Refuse").click()
        expect(page.get_by_role("alert")).to_contain_text(re.compile(why))
        assert page.evaluate("localStorage['planrail.session']") is None
        if name == "visitor":
            look(page, "sign-in-failed")
        page.get_by_role("link", name="Back to the console").click()
    assert enter(page).url == f"{site.url}/#/inbox"


def test_a_reply_with_the_wrong_state_or_one_used_before_signs_nobody_in(arrive, serve, idp):
    site = serve(server=settings(idp))
    page, requests = arrive(site), []
    page.on("request", lambda request: requests.append(request))
    enter(page)
    callback = next(it.url for it in requests if "/signed-in?" in it.url)
    finish = next(it.post_data_json for it in requests if it.url.endswith("/sign-in/finish"))
    assert "used already" in site.admin.post(f"{site.url}/sign-in/finish", json=finish).text

    other = arrive(site)
    button(other, CONTINUE).click()
    expect(other.get_by_label("Account")).to_be_visible()
    for place in (page, other):  # the second has a sign-in of its own under way
        place.goto(callback)
        expect(place.get_by_role("alert")).to_contain_text("not started here, or has been used already")
        assert "code=" not in place.url
    state = other.evaluate("JSON.parse(sessionStorage['planrail.attempt']).state")
    other.goto(callback.replace(finish["state"], state))
    expect(other.get_by_role("alert")).to_contain_text("has been used already, or has expired")
    assert other.evaluate("localStorage['planrail.session']") is None


def test_a_provider_that_is_down_is_named_and_a_token_still_works(arrive, serve):
    with providing() as provider:
        site = serve(server=settings(provider))
        page = arrive(site, provider=provider)
        page.route("**/sign-in/finish", lambda route: (provider.stop(), route.continue_()))
        button(page, CONTINUE).click()
        log_in(page, "ann")
        expect(page.locator("main")).to_contain_text("The identity provider is not answering")
    page.get_by_role("link", name="Back to the console").click()
    button(page, CONTINUE).click()
    expect(page.locator("main")).to_contain_text("The identity provider is not answering")
    page.get_by_label("Token").fill(site.admin.token)
    page.keyboard.press("Enter")
    expect(page.locator(".who")).to_have_text("admin")


@pytest.mark.parametrize("client", ["public", "without-auth-time"])
def test_a_critical_approval_has_the_provider_ask_the_same_person_again(arrive, serve, idp, client):
    site = serve(server=settings(idp, client, trust_prompt_login=client != "public"))
    _, at = waiting_run(site, "drop", table="orders")
    page = enter(arrive(site, at))
    button(page, "Approve").click()
    dialog = page.get_by_role("dialog", name="Confirm that it is you")
    expect(dialog).to_be_visible()
    look(page, "confirm")

    window(page).close()
    button(window(page), "Refuse").click()
    expect(dialog.get_by_role("alert")).to_contain_text("refused or cancelled")
    log_in(window(page), "bob")
    expect(dialog.get_by_role("alert")).to_contain_text("signed in as bob@example.com, but this needs ann@example.com")
    assert "bob" not in site.admin.get(at).text

    log_in(window(page), "ann")
    expect(dialog).to_have_count(0)
    expect(page.locator(".request")).to_contain_text("ann@example.com")
    assert "ann@example.com" in site.admin.get(at).text


def test_a_provider_without_auth_time_is_not_trusted_unless_the_settings_say_so(arrive, serve, idp, caplog):
    site = serve(server=settings(idp, "without-auth-time"))
    _, at = waiting_run(site, "drop", table="orders")
    page = enter(arrive(site, at))
    button(page, "Approve").click()
    log_in(window(page), "ann")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("did not say when you signed in")
    button(page, "Back").click()
    expect(page.get_by_role("alert").filter(has_text="needs a sign-in within")).to_be_visible()
    assert "auth_time" not in page.content() and "trust_prompt_login" in caplog.text
    assert "ann@example.com" not in site.admin.get(at).text


def test_the_sign_in_ends_while_a_comment_is_being_typed(visit, site):
    ann, (run, _) = site.person("ann", "requests:answer"), waiting_run(site)
    page = visit(site, ann.token, f"runs/{run['id']}")
    form = type_a_reason(page)
    expire_sessions()
    expect(ended(page)).to_contain_text("The session has expired")
    page.keyboard.type("and then\n")
    expect(ended(page).get_by_label("Token")).to_be_empty()
    look(page, "sign-in-ended")
    page.wait_for_timeout(7000)  # long enough for every poll and stream to be refused, or to seem unanswered
    expect(page.locator("dialog")).to_have_count(2)
    assert not page.get_by_text("has not answered").is_visible()

    button(page, "Not now").click()
    expect(page.get_by_text("Your sign-in has ended.")).to_be_visible()
    form.get_by_role("button", name=re.compile("^Reject")).click()
    ended(page).get_by_label("Token").fill(ann.token)
    page.keyboard.press("Enter")
    expect(ended(page)).to_have_count(0)
    expect(form.get_by_role("alert")).to_contain_text("This was not done")
    expect(form.get_by_role("textbox")).to_have_value(COMMENT)
    expect(page.get_by_text("Not up to date")).to_have_count(0)
    expect(page.locator("#connection")).not_to_have_attribute("hidden", "")
    assert site.admin.read(f"runs/{run['id']}")["state"] == "waiting_human"

    form.get_by_role("button", name=re.compile("^Reject")).click()
    site.admin.settled(run, "failed")
    assert "Checked with the warehouse" in site.admin.get(f"runs/{run['id']}/log").text
    expect(page.locator("h1 .badge")).not_to_contain_text("waiting")


def test_the_provider_signs_the_same_person_in_again_for_every_tab(arrive, serve, idp):
    site = serve(server=settings(idp))
    _, at = waiting_run(site)
    page = enter(arrive(site, at))
    (second := page.context.new_page()).goto(page.url)
    forms = [type_a_reason(tab) for tab in (page, second)]
    expire_sessions()
    (third := page.context.new_page()).goto(page.url)
    expect(third.locator("main")).to_contain_text("The session has expired")
    for tab in (page, second):
        expect(ended(tab)).to_be_visible()
    button(page, CONTINUE).click()  # the provider still knows her
    for tab, form in zip((page, second), forms, strict=True):
        expect(ended(tab)).to_have_count(0)
        expect(form.get_by_role("textbox")).to_have_value(COMMENT)
    button(third, "Sign out").click()
    for tab in (page, second):
        expect(tab.get_by_role("heading", name="Sign in")).to_be_visible()
        expect(tab.locator("dialog")).to_have_count(0)


def test_another_person_gets_a_fresh_page(visit, site):
    made = site.admin.ok("POST", "tokens", {"name": "ann", "permissions": ["requests:answer"]})
    _, at = waiting_run(site)
    page = visit(site, made["token"], at)
    type_a_reason(page)
    site.admin.ok("DELETE", f"tokens/{made['id']}")
    expect(ended(page)).to_contain_text("has been revoked")
    ended(page).get_by_label("Token").fill(site.person("bob", "requests:answer").token)
    page.keyboard.press("Enter")
    expect(page.locator(".who")).to_have_text("bob")
    expect(button(page, "Approve")).to_be_visible()
    expect(page.locator("dialog")).to_have_count(0)


def test_going_to_another_page_without_a_sign_in_asks_again_and_then_opens_it(visit, site):
    page = visit(site)
    expire_sessions()
    button(page, "Not now").click()
    look(page, "sign-in-put-aside")
    page.get_by_role("link", name="New run").click()
    ended(page).get_by_label("Token").fill(site.admin.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="New run")).to_be_visible()
    expire_sessions()
    button(page, "Not now").click()
    button(page, "Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    expect(page.get_by_text("has ended")).to_have_count(0)
