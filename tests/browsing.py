"""What the console's tests share. With PLANRAIL_SCREENSHOTS set to a folder, pictures of each page go there."""

import contextlib
import os
from pathlib import Path

from playwright.sync_api import expect

expect.set_options(timeout=30_000)
LOOKS = {
    "light": (1280, 860, "light"),
    "dark": (1280, 860, "dark"),
    "phone": (375, 740, "light"),
    "phone-dark": (375, 740, "dark"),
}
AXE = Path(os.environ.get("PLANRAIL_AXE") or Path(__file__).parents[1] / ".venv/axe/node_modules/axe-core/axe.min.js")
SERIOUS = """async () => (await axe.run({resultTypes: ["violations"]})).violations
    .filter(it => ["serious", "critical"].includes(it.impact))
    .map(it => `${it.id}: ${it.nodes.slice(0, 3).map(node => `${node.html.slice(0, 150)} ${node.failureSummary}`)}`)"""
TOO_WIDE = """() => [...document.querySelectorAll("body *:not(.viewport *)")]
    .filter(it => it.getBoundingClientRect().right > innerWidth).map(it => it.outerHTML.slice(0, 80)).slice(0, 5)"""


@contextlib.contextmanager
def visiting(browser):
    """Signs in on a page of its own. No page may fail in a script, break its policy, or load from elsewhere."""
    from hosting import ADMIN_TOKEN

    contexts, faults = [], []

    def open_page(site, token=ADMIN_TOKEN, at=""):
        contexts.append(context := browser.new_context(viewport={"width": 1280, "height": 860}))
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        page.on("request", lambda request: request.url.startswith((site.url, "blob:")) or faults.append(request.url))
        page.goto(f"{site.url}/#/{at}")
        if token:
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(button(page, "Sign out")).to_be_visible()
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.get_by_role("tabpanel")


def state(page):
    return expect(page.locator("h1 .badge"))


def look(page, name, *, checked=True):
    """At no width may the page scroll sideways, and axe may find nothing serious in either scheme."""
    if checked and not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text())
    for way, (width, height, scheme) in reversed(LOOKS.items()):
        page.set_viewport_size({"width": width, "height": height})
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") == width, (way, page.evaluate(TOO_WIDE))
        if folder := os.environ.get("PLANRAIL_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{way}.png", full_page=True)
        if checked and way in ("light", "phone-dark"):
            assert not (found := page.evaluate(SERIOUS)), (way, found)
