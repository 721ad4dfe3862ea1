"""What a scrape says."""

import contextlib
import threading
import time
from pathlib import Path

import pytest
from chat_provider import MODEL, call
from hosting import in_a_thread, mounted, refusal
from prometheus_client.parser import text_string_to_metric_families
from support import STORE, Host, cli_here, plan, step, until

from planrail import tool
from planrail.journal.journal import Journal
from planrail.models.base import Reply
from planrail.testing import ScriptedModel


@tool(risk="low", cost=0.25)
def look(what: str) -> str:
    return what


@tool(risk="low")
def crash() -> None:
    raise RuntimeError("a private matter")


@tool(risk="medium")
def send() -> None:
    raise ConnectionError("the line went dead")


@tool(risk="high")
def pay() -> str:
    return "paid"


TOOLS = [look, crash, send, pay]
LOOK = step("look", "look", what="a private matter")


class Scrape:
    """`scrape(name, **labels)` sums the samples that have those labels."""

    def __init__(self, client):
        reply = client.get("metrics").raise_for_status()
        assert reply.headers["content-type"].startswith("text/plain; version=0.0.4")
        self.text = reply.text
        self.samples = [it for family in text_string_to_metric_families(reply.text) for it in family.samples]

    def __call__(self, name, **labels):
        found = [
            it.value for it in self.samples if it.name == f"planrail_{name}" and labels.items() <= it.labels.items()
        ]
        return sum(found) if found else None


@pytest.fixture
def site():
    with in_a_thread(TOOLS) as site:
        yield site


def test_failures_unknown_outcomes_and_latency_are_counted(site):
    assert Scrape(site.admin)("runs_ended_total", reason="step_failed") == 0
    runs = [site.admin.run(LOOK), site.admin.run(step("a", "crash")), site.admin.run(step("a", "send"))]
    scrape = Scrape(site.admin)
    assert scrape("runs_ended_total", state="succeeded") == scrape("runs_ended_total", reason="step_failed") == 1
    for name, outcome in {"look": "returned", "crash": "failed", "send": "unknown"}.items():
        assert scrape("tool_calls_total", tool=name, outcome=outcome) == scrape("tool_calls_total", tool=name) == 1
    assert scrape("tool_call_duration_seconds_bucket", le="+Inf") == scrape("tool_call_duration_seconds_count") == 3
    assert 0 < scrape("tool_call_duration_seconds_sum", tool="look") < scrape("run_duration_seconds_sum")
    assert scrape("requests_waiting", kind="unknown_outcome") == scrape("runs", state="waiting_human") == 1
    assert scrape("cost_total", source="tool") == 0.25
    assert not any(word in scrape.text for word in ("private", "admin", *(run["id"] for run in runs)))


def test_a_request_ages_until_it_is_answered(site):
    began = time.time()
    run = site.admin.run(step("pay", "pay"))
    first, second = Scrape(site.admin), Scrape(site.admin)
    assert first("requests_waiting", kind="approval", risk="high") == first("requests_waiting") == 1
    assert 0 < first("oldest_request_age_seconds") < second("oldest_request_age_seconds") < time.time() - began
    site.admin.respond(run)
    site.admin.settled(run, "succeeded")
    after = Scrape(site.admin)
    assert after("requests_waiting") == after("oldest_request_age_seconds") == 0
    assert after("answers_total", kind="approval", verdict="approve") == after("answers_total") == 1
    assert second("oldest_request_age_seconds") < after("answer_wait_seconds_sum") < time.time() - began


def test_what_other_processes_do_counts_once_and_outlasts_pruning_and_restarts():
    host = Host(TOOLS)
    host.steps(LOOK)
    host.approved(host.steps(step("pay", "pay")))
    assert cli_here("prune", "--older-than", "0", "--store", STORE).status == 0
    with contextlib.closing(Journal(STORE)) as journal:
        assert journal.runs() == []
    with in_a_thread(TOOLS) as one:
        first = Scrape(one.admin)
    with in_a_thread(TOOLS) as other:
        second = Scrape(other.admin)
    assert first.text == second.text
    assert (first("runs_ended_total"), first("tool_calls_total"), first("answers_total")) == (2, 2, 1)


def test_tokens_and_cost_agree_with_the_runs_own_usage():
    with in_a_thread(TOOLS, model=ScriptedModel(Reply("Paris", 100, 10, 0.5))) as site:
        usage = site.admin.run(LOOK, {"id": "q", "ask": "The capital of France?"})["usage"]
        scrape = Scrape(site.admin)
    assert scrape("cost_total") == usage["cost"] > scrape("cost_total", source="model") > 0
    assert scrape("model_tokens_total", type="input") == usage["input_tokens"] > 0
    assert scrape("model_tokens_total", type="output") == usage["output_tokens"] > 0


def test_a_planners_tokens_count_even_if_the_run_fails():
    with in_a_thread(TOOLS, model=ScriptedModel(Reply("no plan", 100, 10, 0.5))) as site:
        run = site.admin.run(goal="Look")
        scrape = Scrape(site.admin)
    assert (run["state"], scrape("cost_total"), scrape("model_tokens_total")) == ("failed", 0.5, 110)


def test_a_conversations_calls_and_turns_count(provider):
    provider.will_say(call("look", what="x"), "Done.")
    with in_a_thread(TOOLS, model=MODEL) as site:
        site.admin.ok("POST", "conversations/c/calls", {"tool": "look", "arguments": {"what": "y"}})
        site.admin.post("conversations/c/calls", json={"tool": "made_up_name", "arguments": {}})
        site.admin.ok("POST", "conversations/c/messages", {"text": "Look"})
        scrape = Scrape(site.admin)
    assert scrape("tool_calls_total") == scrape("tool_calls_total", tool="look", outcome="returned") == 2
    assert scrape("turns_ended_total", state="succeeded") == scrape("turn_duration_seconds_count") == 1
    assert (scrape("runs_ended_total"), "made_up" in scrape.text) == (0, False)


def test_a_call_that_reports_after_its_time_out_counts_once():
    go_on = threading.Event()

    @tool(risk="medium", timeout=0.02)
    def slow() -> None:
        go_on.wait(30)

    with in_a_thread([slow]) as site:
        run = site.admin.ok("POST", "runs", {"plan": plan(step("a", "slow"))})
        until(lambda: Scrape(site.admin)("tool_calls_total"))
        go_on.set()
        site.admin.settled(run, "succeeded")
        scrape = Scrape(site.admin)
    assert scrape("tool_calls_total") == scrape("tool_calls_total", outcome="unknown") == 1


def test_a_scraper_sees_its_tenants_figures_and_nothing_else(site):
    run = site.admin.run(LOOK, step("pay", "pay"))
    ours, theirs = site.person("prom", "metrics:read"), site.person("prom", "metrics:read", tenant="acme")
    assert Scrape(ours)("requests_waiting") == 1
    foreign = Scrape(theirs)
    assert (foreign("requests_waiting"), foreign("runs"), foreign("cost_total")) == (0, 0, 0)
    assert foreign("tool_calls_total") is foreign("http_requests_total") is None
    for path in ("runs", f"runs/{run['id']}", "requests", "conversations", "tools"):
        assert ours.get(path).status_code == 403, path
    assert refusal(site.person("agent", "runs:start").get("metrics")) == (403, "forbidden")
    assert site.client("no such token").get("metrics").status_code == 401


def test_http_is_counted_by_the_routes_template(site):
    for path in ("runs/abc", "runs/def", "made/up"):
        site.admin.get(path)
    site.admin.request("PROPFIND", "runs")
    scrape = Scrape(site.admin)
    assert scrape("http_requests_total", method="GET", route="/v1/runs/{id}", code="404") == 2
    assert scrape("http_request_duration_seconds_count", route="/v1/runs/{id}") == 2
    assert scrape("http_requests_total", route="none") == scrape("http_requests_total", method="other") == 1
    assert not any(word in scrape.text for word in ("made/up", "PROPFIND", "_created"))


def test_a_mounted_app_has_the_same_route_labels():
    Path("tools.py").write_text("from planrail import tool\n\n@tool(risk='low')\ndef nothing() -> None: ...\n")
    Path("planrail.yaml").write_text(f"tools: [tools.py]\nstore: {STORE}")
    with mounted("/inner") as site:
        reader = site.person("reader", "runs:read")
        for path in ("runs/abc", "made/up"):
            reader.get(path)
        scrape = Scrape(reader)
    assert scrape("http_requests_total", route="/v1/runs/{id}") == scrape("http_requests_total", route="none") == 1
