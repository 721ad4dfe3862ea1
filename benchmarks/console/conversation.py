"""The CPU time that it takes to open a long conversation in the console, and to show one more message.

    python benchmarks/console/conversation.py

The service is a new process that has not read the conversation, and the browser has nothing of the console cached.
"""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Page, sync_playwright

from planrail import BlockingRuntime, tool
from planrail.testing import ScriptedModel

ID = "support/ticket-42"
UPDATES = 10
WORDS = "The lamp that I ordered came with a cracked shade, and I would like to know what can be done about it. " * 2


@tool(risk="low")
def find_order(order: str) -> dict[str, Any]:
    return {"order": order, "status": "delivered", "items": [{"name": "Lamp", "price": 39.5}]}


@tool(risk="high")
def refund(order: str, amount: float) -> str:
    return "refunded"


def record(store: Path, messages: int, waiting: bool) -> None:
    """Half are the user's and half the replies of Planrail's agent. Each turn has a call, each tenth approved."""
    script: list[Any] = []
    for turn in range(messages // 2):
        name, more = ("refund", {"amount": 39.5}) if turn % 10 == 0 else ("find_order", {})
        script += [{"name": name, "arguments": {"order": f"O-{turn}", **more}}, f"Reply {turn}. {WORDS}"]
    model = ScriptedModel(*script)
    with BlockingRuntime([find_order, refund], store=store, model=model, planning={"context_tokens": 10**8}) as runtime:
        chat = runtime.conversation(ID, principal="support-bot")
        for number in range(messages // 2):
            if (turn := chat.send(f"Message {number}. {WORDS}")).requests:
                runtime.approve(turn.requests[0].id, by="ann")
                turn = chat.resume()
            assert turn.state == "succeeded", turn.detail
            model.requests[-2:] = [[], []]  # it would keep each turn's whole history
        if waiting:
            chat.call("refund", {"order": "O-last", "amount": 39.5})


@contextlib.contextmanager
def serving(store: Path, token: str) -> Iterator[tuple[str, int]]:
    command = [sys.executable, "-m", "planrail", "serve", "--port", "0", "--json", "--store", str(store)]
    environment = os.environ | {"PLANRAIL_TOKEN": token}
    with subprocess.Popen(command, cwd=store.parent, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            said = ""
            while "}" not in said and (line := process.stdout.readline()):
                said += line
            yield json.loads(said)["url"], process.pid
        finally:
            process.terminate()


def cpu_of(pid: int) -> float:
    """Seconds, of all its threads. Linux only."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _drawn(page: Page, text: str) -> None:
    """Waits for the last entry to hold the text, and then for a frame. It looks only when the page changes."""
    page.evaluate(
        """text => new Promise(resolve => {
            const look = () => document.querySelector(".transcript")?.lastElementChild?.textContent.includes(text)
                && (observer.disconnect(), requestAnimationFrame(() => setTimeout(resolve)));
            const observer = new MutationObserver(look);
            observer.observe(document.body, {childList: true, subtree: true});
            look();
        })""",
        text,
    )


def measure(browser: Browser, messages: int, *, waiting: bool = False) -> dict[str, float]:
    """Seconds of CPU. The browser's is that of the page's whole process, by Chromium's Performance metrics.

    With `waiting`, the conversation ends in an open request, whose card is opened too.
    """
    with tempfile.TemporaryDirectory() as folder:
        record(store := Path(folder) / "runs.db", messages, waiting)
        token = secrets.token_urlsafe(24)
        with serving(store, token) as (url, pid), browser.new_context() as context:
            session = context.request.post(f"{url}/v1/sessions", headers={"authorization": f"Bearer {token}"}).json()
            context.add_init_script(f"localStorage.setItem('planrail.session', {json.dumps(session['token'])})")
            page = context.new_page()
            page.goto(f"{url}/healthz")  # so that the page keeps its process, whose time is counted
            tools = context.new_cdp_session(page)
            tools.send("Performance.enable")

            def spent() -> tuple[float, float]:
                metrics = {it["name"]: it["value"] for it in tools.send("Performance.getMetrics")["metrics"]}
                return cpu_of(pid), metrics["ProcessTime"]

            page.wait_for_timeout(2000)  # so that the starts of the service and of the browser are not counted
            start = spent()
            page.goto(f"{url}/#/conversations/{ID}")
            _drawn(page, "The exact call" if waiting else f"Reply {messages // 2 - 1}.")
            page.wait_for_timeout(500)  # for its stream to open
            opened = spent()
            with BlockingRuntime([find_order, refund], store=store) as runtime:
                (chat := runtime.conversation(ID)).user_said("Are you there?")
                _drawn(page, "Are you there?")
                before = spent()
                for number in range(UPDATES):
                    chat.user_said(f"Update {number}.")
                    _drawn(page, f"Update {number}.")
                after = spent()
    service, in_browser = opened[0] - start[0], opened[1] - start[1]
    return {
        "open": service + in_browser,
        "open_service": service,
        "open_browser": in_browser,
        "update_service": (after[0] - before[0]) / UPDATES,
        "update_browser": (after[1] - before[1]) / UPDATES,
    }


def main() -> None:
    with sync_playwright() as playwright:
        only_loopback = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=only_loopback)
        for messages, waiting in ((100, False), (1000, False), (1000, True)):
            found = measure(browser, messages, waiting=waiting)
            figures = ", ".join(f"{name} {seconds:.3f} s" for name, seconds in found.items())
            print(f"{messages:,} messages{' and an open request' if waiting else ''}: {figures}", flush=True)


if __name__ == "__main__":
    main()
