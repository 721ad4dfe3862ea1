"""The CPU time that it takes to open large things in the console.

    python benchmarks/console.py [TIMES]

The service is a new process that has not read the run, and the browser has nothing of the console cached. The browser's
time is that of the page's whole process, by Chromium's Performance metrics.
"""

import contextlib
import json
import os
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, sync_playwright

from planrail import BlockingRuntime, ToolFailed, tool
from planrail.testing import ScriptedModel

ID = "support/ticket-42"
WORDS = "The lamp that I ordered came with a cracked shade, and I would like to know what can be done about it. " * 2


@tool(risk="low")
def find_order(order: str) -> dict[str, Any]:
    return {"order": order, "status": "delivered", "items": [{"name": "Lamp", "price": 39.5}]}


@tool(risk="high")
def refund(order: str, amount: float) -> str:
    return "refunded"


@tool(risk="low")
def fetch(kind: str) -> Any:
    if kind == "text":
        return "订单 order 已退款 refunded " * 62_500
    return [{"id": n, "price": n / 4, "name": f"Lamp {n}", "sold": True} for n in range(36_000)]


@tool(risk="high")
def send(body: Any) -> None:
    pass


@tool(risk="medium")
def tag(number: int) -> str:
    if number % 500 == 250:
        raise ToolFailed("It is locked")
    return f"tagged {number}"


# Each of these fills a store, and gives a page's address and a selector for the last thing that it draws.
Opening = tuple[str, str]


def large_value(kind: str, page: str, store: Path) -> Opening:
    steps = [
        {"id": "get", "tool": "fetch", "arguments": {"kind": kind}},
        {"id": "send", "tool": "send", "arguments": {"body": "${get}"}},
    ]
    with BlockingRuntime([fetch, send], store=store) as runtime:
        request = (run := runtime.run(plan={"goal": "Send it", "steps": steps, "output": "${get}"})).requests[0].id
        if page == "request":
            return f"requests/{request}", ".request .long"
        runtime.approve(request, by="ann")
        runtime.resume(run.id)
    return f"runs/{run.id}?step=send", "main:has(.card.columns .long) aside:has(.long) .story"


def items(count: int, store: Path) -> Opening:
    each = {"id": "tags", "tool": "tag", "arguments": {"number": "${item}"}, "for_each": list(range(count))}
    with BlockingRuntime([tag], store=store) as runtime:
        run = runtime.run(
            plan={"goal": "Tag them", "steps": [each | {"max_items": count, "on_item_failure": "continue"}]}
        )
    return f"runs/{run.id}?step=tags", "aside:has(.items li) .story"


def approvals(count: int, store: Path) -> Opening:
    each = {
        "id": "pay",
        "tool": "refund",
        "arguments": {"order": "O-${item}", "amount": 5},
        "for_each": list(range(count)),
    }
    with BlockingRuntime([refund], store=store) as runtime:
        runtime.run(plan={"goal": "Refund them", "steps": [each | {"max_items": count}]})
    return "inbox", ".asked"


def conversation(messages: int, store: Path) -> Opening:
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
        chat.call("refund", {"order": "O-last", "amount": 39.5})
    return f"conversations/{ID}", ".transcript .request .arguments"


CASES: dict[str, Callable[[Path], Opening]] = {
    "A request with 2 MB of Chinese and English": partial(large_value, "text", "request"),
    "A step and an output with that text": partial(large_value, "text", "run"),
    "A request with 2 MB of rows": partial(large_value, "rows", "request"),
    "A step and an output with those rows": partial(large_value, "rows", "run"),
    "A step of 1,000 items": partial(items, 1000),
    "A step of 10,000 items": partial(items, 10_000),
    "An inbox of 1,000 requests": partial(approvals, 1000),
    "A conversation of 100 messages": partial(conversation, 100),
    "A conversation of 1,000 messages": partial(conversation, 1000),
}


@contextlib.contextmanager
def serving(store: Path, token: str) -> Iterator[tuple[str, int]]:
    (store.parent / "planrail.yaml").write_text("server: {shutdown_seconds: 0}")  # with no tools, it only shows runs
    command = [sys.executable, "-m", "planrail", "serve", "--port", "0", "--json", "--store", str(store)]
    environment = os.environ | {"PLANRAIL_TOKEN": token}
    with subprocess.Popen(
        command, cwd=store.parent, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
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


# It looks only when the page changes, so that waiting costs nothing.
_DRAWN = """selector => new Promise(resolve => {
    const look = () => document.querySelector(selector)
        && (observer.disconnect(), requestAnimationFrame(() => setTimeout(resolve)));
    const observer = new MutationObserver(look);
    observer.observe(document.body, {childList: true, subtree: true});
    look();
    setTimeout(() => resolve("never"), 120000);
})"""


def measure(browser: Browser, store: Path, address: str, selector: str) -> tuple[float, float]:
    """The service's seconds of CPU, and the browser's."""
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

        page.wait_for_timeout(1500)  # so that the starts of the service and of the browser are not counted
        start = spent()
        page.goto(f"{url}/#/{address}")
        if page.evaluate(_DRAWN, selector):
            raise SystemExit(f"{address} was not drawn: {page.inner_text('main')[:500]}")
        page.wait_for_timeout(500)  # for its stream to open
        end = spent()
    return end[0] - start[0], end[1] - start[1]


def main() -> None:
    times = int(sys.argv[1]) if sys.argv[1:] else 3
    print("| To open | The service | The browser | Together |\n|---|--:|--:|--:|")
    with sync_playwright() as playwright:
        only_loopback = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=only_loopback)
        for name, fill in CASES.items():
            with tempfile.TemporaryDirectory() as folder:
                opening = fill(store := Path(folder) / "runs.db")
                found = [measure(browser, store, *opening) for _ in range(times)]
            medians = [*map(statistics.median, zip(*found, strict=True)), statistics.median(map(sum, found))]
            print(f"| {name} | {' | '.join(f'{it:.2f} s' for it in medians)} |", flush=True)


if __name__ == "__main__":
    main()
