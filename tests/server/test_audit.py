"""Who answered what, and what came of it."""

import contextlib
import csv
import io
import json
from datetime import UTC, datetime

import pytest
from hosting import refusal
from support import STORE, Host, plan, step, until
from triage import add_stuck_tool, one_of_each, started

from planrail import ToolFailed, tool
from planrail.journal.journal import Journal
from planrail.server.routes import audit as audit_routes

pytestmark = pytest.mark.any_store


def entries(client, **filters):
    return client.ok("GET", "audit", params=filters)["items"]


def as_csv(client, **filters):
    reply = client.get("audit", params={"format": "csv", **filters})
    assert reply.content.startswith(b"\xef\xbb\xbf") and reply.headers["content-type"] == "text/csv; charset=utf-8"
    return list(csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig"), newline="")))


def answered(client, verb="approve", amount=5, **body):
    run = started(client, "Refund", step("pay", "refund", amount=amount))
    assert client.respond(run, verb, **body).is_success
    return client.settled(run, "succeeded", "failed")


def test_an_edited_approval_shows_what_it_replaced_and_that_its_call_failed(kit, serve):
    def refund(amount: float) -> None:
        raise ToolFailed("more than the order")

    kit.add(tool(refund, risk="high"))
    site = serve()
    run = started(site.person("sam", "runs:start"), "Refund", step("pay", "refund", amount=39.5))
    site.person("ann", "requests:answer").respond(run, edits={"amount": 99.5})
    site.admin.settled(run, "failed")
    (row,) = entries(site.admin)
    assert (row["by"], row["verdict"], row["requester"], row["run"]) == ("ann", "approve", "sam", run["id"])
    assert (row["tool"], row["arguments"], row["was"]) == ("refund", {"amount": 99.5}, {"amount": 39.5})
    assert row["outcome"]["state"] == "failed" and "more than the order" in row["outcome"]["error"]


def test_an_answer_shows_before_a_driver_has_it_and_only_once_afterwards(kit, serve):
    site, host = serve(), Host(kit)
    approved, cancelled = (host.steps(step("pay", "refund", amount=n)) for n in (1, 2))
    host.approve(approved.requests[0].id, by="ann")
    (row,) = entries(site.admin, tool="refund")
    assert (row["by"], row["outcome"]["state"], kit.names) == ("ann", "pending", [])
    host.resume(approved.id)
    host.cancel(cancelled.id, by="bob")
    assert [(it["by"], it["outcome"]["state"]) for it in entries(site.admin)] == [
        ("bob", "cancelled"),
        ("ann", "succeeded"),
    ]


def test_orders_plan_approvals_and_lifted_rejections_are_there_too(kit, serve):
    add_stuck_tool(kit)
    admin = serve().admin
    runs = one_of_each(admin)
    outcomes = {it["run"]: (it["verdict"], it["outcome"]["state"]) for it in entries(admin)}
    expected = {
        runs[label]["id"]: ("rollback", label) for label in ("rolled_back", "partly_rolled_back", "rolling_back")
    }
    assert outcomes == expected | {runs["cancelled"]["id"]: ("cancel", "cancelled")}

    asked = admin.ok("POST", "conversations/c/calls", {"tool": "mail", "arguments": {"to": "ann"}})["request"]["id"]
    for verb in ("reject", "lift"):
        admin.ok("POST", f"requests/{asked}/{verb}")
    assert [(it["verdict"], it["conversation"]) for it in entries(admin, tool="mail")] == [
        ("lift", "c"),
        ("reject", "c"),
    ]

    host = Host(kit, policy={"approve_plans": True})
    host.approved(host.run(plan=plan(step("a", "refund", amount=1), step("b", "mail", to="bob"))))
    (row,) = entries(admin, tool="refund")
    assert (row["kind"], row["tools"], row["outcome"]["state"]) == ("plan_approval", ["refund", "mail"], "succeeded")
    assert json.loads(as_csv(admin, tool="refund")[0]["calls"])[0]["arguments"] == {"amount": 1}


def test_each_of_two_approvers_has_a_row_that_follows_through_an_edit(kit, site):
    host = Host(kit)
    run = host.steps(step("d", "drop", table="users"))
    run = host.approved(run, "ann", edits={"table": "temp"})
    assert entries(site.admin)[0]["outcome"]["text"] == "It waits for another approver."
    host.approved(run, "bob")
    rows = [(it["by"], it["arguments"]["table"], it["outcome"]["state"]) for it in entries(site.admin)]
    assert rows == [("bob", "temp", "succeeded"), ("ann", "temp", "succeeded")]


def test_filters_pages_and_the_csv_agree_and_keep_to_what_the_caller_may_see(site, monkeypatch):
    monkeypatch.setattr(audit_routes, "_ROWS_AT_ONCE", 2)
    ann, sam = site.person("ann", "admin"), site.person("sam", "runs:start")
    ids = [answered(ann, "reject" if n % 2 else "approve")["id"] for n in range(4)]
    ann.respond(own := started(sam, "Refund", step("pay", "refund", amount=1)))
    rows, cursor = [], {}
    while cursor is not None:
        page = ann.ok("GET", "audit", params={"limit": 2, **cursor})
        rows, cursor = rows + page["items"], page["next"] and {"cursor": page["next"]}
    assert [it["run"] for it in rows] == [it["run"].lstrip("'") for it in as_csv(ann)] == [own["id"], *ids[::-1]]
    assert page["total"] == 5
    since, until_ = (datetime.fromtimestamp((rows[n]["at"] + rows[n + 1]["at"]) / 2, UTC) for n in (2, 0))
    period = {"since": since.isoformat(), "until": until_.replace(tzinfo=None).isoformat()}
    assert [it["run"] for it in entries(ann, **period)] == [ids[3], ids[2]]
    assert [it["run"] for it in entries(ann, verdict="reject", person="ann", tool="refund")] == [ids[3], ids[1]]
    assert entries(ann, person="an") == entries(ann, tool="ref") == entries(ann, tool="Refund") == []
    assert [it["run"] for it in entries(sam)] == [own["id"]]
    assert as_csv(site.person("eve", "admin", tenant="other")) == []
    assert refusal(site.person("ci", "events:send").get("audit?format=csv")) == (403, "forbidden")
    for bad in ("since=yesterday", "since=2030-01-02&until=2030-01-01", "cursor=1", "verdict=maybe"):
        assert refusal(ann.get(f"audit?{bad}")) == (422, "invalid")


def test_cells_stay_text_in_a_spreadsheet(site):
    marked = ["=1+1", " @SUM(A1)", "-2", "\t+x", "\uff1d1", "007", "12e345", "1/2", "'quoted"]
    plain = ['金额不对, "再查"\nplease', "2 many"]
    run = started(site.admin, "Refunds", *(step(f"s{n}", "refund", amount=n) for n in range(len(marked + plain))))
    for request, comment in zip(run["requests"], marked + plain, strict=True):
        site.admin.ok("POST", f"requests/{request['id']}/reject", {"comment": comment})
    assert [it["comment"] for it in as_csv(site.admin)][::-1] == [*(f"'{it}" for it in marked), *plain]


def test_a_brief_row_says_what_it_leaves_out_and_the_others_are_whole(site):
    run = started(site.admin, "Mail", step("m", "mail", to="ann", body="长" * 100_000))
    site.admin.respond(run)
    assert entries(site.admin, brief=True)[0]["arguments"] == {"to": '"ann"', "body": f'"{"长" * 118}…'}
    assert entries(site.admin)[0]["arguments"] == json.loads(as_csv(site.admin)[0]["arguments"])
    assert len(entries(site.admin)[0]["arguments"]["body"]) == 100_000
    until(lambda: entries(site.admin)[0]["outcome"]["state"] == "succeeded")


def test_a_damaged_run_keeps_its_row_and_hides_no_other(kit, serve):
    host = Host(kit)
    damaged, _ = (host.approved(host.steps(step("pay", "refund", amount=n))) for n in (1, 2))
    with contextlib.closing(Journal(STORE)) as journal, journal.transaction() as db:
        db.execute("UPDATE turns SET crc = 0 WHERE run = ?", [damaged.id])
    assert [(it["person"], it["outcome"]) for it in as_csv(serve().admin)] == [("ann", "succeeded"), ("ann", "unknown")]
