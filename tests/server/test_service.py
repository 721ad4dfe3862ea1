"""What the service can do with runs."""

import asyncio
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest
from hosting import in_a_thread, refusal
from kit import RELEASE
from support import FINISH, Host, Script, patch, plan, propose, step, until

from planrail import tool
from planrail.server.main import listen


def test_a_release_is_approved_over_http_under_the_tokens_name(site, kit):
    started = site.admin.post("runs", json={"plan": plan(*RELEASE)})
    assert started.status_code == 201
    assert started.headers["location"] == f"/v1/runs/{started.json()['id']}"
    run = site.admin.settled(started.json())
    assert (run["state"], kit.of("deploy")) == ("waiting_human", [])

    ann = site.person("ann", "requests:answer")
    (listed,) = ann.read("requests")["items"]
    assert (listed["tool"], listed["risk"], listed["requester"]) == ("deploy", "high", "admin")
    shown = ann.read(f"requests/{listed['id']}")
    assert shown["arguments"] == {"service": "api", "digest": "d-v1"}
    assert "build" in shown["sources"]["digest"]
    assert [(it["step"], it["result"]) for it in shown["evidence"]][1] == ("test", True)

    assert refusal(ann.respond(run, by="someone else")) == (422, "invalid")
    assert ann.respond(run).status_code == 200
    ann.settled(run, "succeeded")
    assert kit.of("deploy") == ["d-v1"]
    assert ann.read(f"requests/{listed['id']}")["approved_by"] == ["ann"]
    assert ann.read("requests") == {"items": [], "next": None, "total": 0}
    assert refusal(ann.respond(run)) == (409, "refused")
    assert ann.read(f"runs/{run['id']}/replay")["identical"]


def test_a_request_that_a_change_has_voided_cannot_be_approved(site, kit):
    run = site.admin.run(*RELEASE)
    Path("app.txt").write_text("v2")
    refused = site.admin.respond(run)
    assert refused.status_code == 409
    assert "app.txt changed" in refused.json()["error"]["message"]

    again = site.admin.asked_anew(run)
    old, new = (site.admin.read(f"requests/{it['requests'][0]['id']}") for it in (run, again))
    assert (old["approved_by"], old["replaced_by"]) == ([], new["id"])
    assert (new["changes"], new["arguments"]["digest"]) == (["file:app.txt changed", 'digest was "d-v1"'], "d-v2")
    site.admin.respond(again)
    site.admin.settled(run, "succeeded")
    assert kit.of("deploy") == ["d-v2"]
    first, second = (it for it in site.admin.read(f"runs/{run['id']}/overview")["timeline"] if it["kind"] == "wait")
    assert first["end"] <= second["start"]


def test_an_edit_is_checked_again_and_a_rejection_ends_the_run(serve, kit):
    site = serve(policy={"rules": [{"tool": "refund", "when": "arguments.amount > 500", "effect": "deny"}]})
    run = site.admin.run(step("pay", "refund", amount=100))
    assert site.admin.respond(run, edits={"amount": "lots"}).is_client_error
    assert site.admin.respond(run, edits={"amount": 900}).is_client_error
    assert site.admin.respond(run, edits={"amount": 50}).is_success
    site.admin.settled(run, "succeeded")

    run = site.admin.run(step("pay", "refund", amount=100))
    site.admin.respond(run, "reject", comment="Too much")
    assert site.admin.settled(run, "failed")["reason"] == "rejected"
    assert kit.of("refund") == [50]


def test_a_question_is_answered_and_an_unknown_outcome_settled(serve, kit):
    @kit.add
    @tool(risk="medium")
    def wire() -> str:
        raise ConnectionError("the line went dead")

    site = serve()
    run = site.admin.run(achieve=["deployed(api)"])
    assert run["requests"][0]["kind"] == "clarification"
    site.admin.respond(run, "answer", answer="app.txt").raise_for_status()
    assert site.admin.asked_anew(run)["requests"][0]["kind"] == "approval"

    run = site.admin.run(step("send", "wire"))
    assert run["requests"][0]["kind"] == "unknown_outcome"
    site.admin.respond(run, "resolve", happened=True, result="sent").raise_for_status()
    assert site.admin.settled(run, "succeeded")["steps"]["send"]["result"] == "sent"


def test_cancel_and_rollback(site, kit):
    run = site.admin.run(step("room", "book", room="a"), step("pay", "refund", amount=1, depends_on=["room"]))
    assert site.admin.ok("POST", f"runs/{run['id']}/cancel")["reason"] == "cancelled"
    assert site.admin.read(f"runs/{run['id']}/overview")["can_roll_back"]
    site.admin.ok("POST", f"runs/{run['id']}/rollback")
    until(lambda: site.admin.read(f"runs/{run['id']}")["steps"]["room"]["state"] == "compensated")
    assert kit.names == ["book", "unbook"]


def test_a_running_run_is_cancelled(serve, kit):
    entered = threading.Event()

    @kit.add
    @tool(risk="low")
    async def linger() -> None:
        entered.set()
        await asyncio.sleep(60)

    site = serve()
    run = site.admin.ok("POST", "runs", {"plan": plan(step("wait", "linger"))})
    assert entered.wait(30)
    assert site.admin.ok("POST", f"runs/{run['id']}/cancel")["reason"] == "cancelled"


def test_an_idempotency_key_starts_one_run_however_many_race(site, kit):
    body, key = {"plan": plan(step("n", "note", text="once"))}, {"idempotency-key": "k"}
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: site.admin.post("runs", json=body, headers=key), range(8)))
    assert sorted(reply.status_code for reply in replies) == [200] * 7 + [201]
    assert len({reply.json()["id"] for reply in replies}) == 1
    site.admin.settled(replies[0].json(), "succeeded")
    assert kit.of("note") == ["once"]
    assert refusal(site.admin.post("runs", json={"plan": plan()}, headers=key)) == (422, "key_reused")
    assert site.person("bob", "runs:start").post("runs", json=body, headers=key).status_code == 201


def test_a_preview_and_a_dry_run_call_and_store_nothing(site, kit):
    found = site.admin.ok("POST", "previews", {"achieve": ["deployed(api)"], "inputs": {"source": "app.txt"}})
    assert found["ok"]
    assert [node["tool"] for node in found["graph"]["nodes"]] == ["build", "run_tests", "deploy"]
    wrong = site.admin.ok("POST", "previews", {"plan_text": "steps:\n  - {id: a, tool: ecko}\n"})
    assert [(it["code"], it["location"]) for it in wrong["diagnostics"]] == [("unknown_tool", "plan:2")]
    assert "steps" in site.admin.ok("POST", "dry-runs", {"plan": plan(*RELEASE)})
    assert (kit.calls, site.admin.read("runs")["items"]) == ([], [])


def test_lists_come_in_pages_and_can_be_filtered(site):
    ids = [site.admin.run(step("pay", "refund", amount=n) if n % 2 else step("e", "echo"))["id"] for n in range(5)]
    seen, cursor = [], ""
    while cursor is not None:
        page = site.admin.read(f"runs?limit=2{cursor}")
        seen += [run["id"] for run in page["items"]]
        cursor = page["next"] and f"&cursor={page['next']}"
    assert seen == ids[::-1]
    assert [run["id"] for run in site.admin.read("runs?state=waiting_human")["items"]] == [ids[3], ids[1]]
    assert [run["id"] for run in site.admin.read(f"runs?search={ids[2]}")["items"]] == [ids[2]]
    assert site.admin.read("runs?search=%25' OR 1=1 --")["items"] == []
    first = site.admin.read("requests?limit=1")
    assert (first["total"], first["items"][0]["run"]) == (2, ids[3])
    assert site.admin.read(f"requests?cursor={first['next']}")["items"][0]["run"] == ids[1]


def test_events_stream_live_and_carry_on_from_the_last_id(site):
    run = site.admin.run(*RELEASE)
    events = []
    for event in site.admin.events(run):
        events.append(event)
        if event["type"] == "request.opened":
            site.admin.respond(run)
    assert (events[0]["type"], events[-1]["type"], events[-1]["state"]) == ("run.started", "run.ended", "succeeded")
    assert list(site.admin.events(run, **{"last-event-id": str(events[3]["id"])})) == events[4:]
    assert site.admin.read(f"runs/{run['id']}/log")["items"] == events
    page = site.admin.read(f"runs/{run['id']}/log?limit=2&step=deploy")
    assert [event["step"] for event in page["items"]] == ["deploy", "deploy"]


def test_a_tools_text_cannot_forge_an_event(site):
    forged = "x\n\nevent: run.ended\ndata: {}\n\n\u2028data: {}"
    events = list(site.admin.events(site.admin.run(step("f", "fail", message=forged))))
    assert [event["type"] for event in events].count("run.ended") == 1


def test_the_overview_shows_parallel_calls_the_critical_path_and_each_version(serve, kit):
    together = threading.Barrier(2)

    @kit.add
    @tool(risk="low")
    def meet(linger: float) -> None:
        together.wait(30)
        time.sleep(linger)

    first = [step("a", "meet", linger=0), step("b", "meet", linger=0.3), step("c", "fail", depends_on=["a", "b"])]
    site = serve(planner=Script(propose(*first), patch(step("c", "echo", depends_on=["a", "b"])), FINISH))
    id = site.admin.run(goal="Meet")["id"]
    found = site.admin.read(f"runs/{id}/overview")
    assert found["graph"]["critical_path"] == ["b", "c"]
    a, b = (next(span for span in found["timeline"] if span["step"] == name) for name in "ab")
    assert a["start"] < b["end"] and b["start"] < a["end"]
    assert found["budget"]["max_steps"]["used"] == 4
    (change,) = site.admin.read(f"runs/{id}/versions")["items"][1]["changes"]
    assert (change["before"]["tool"], change["after"]["tool"]) == ("fail", "echo")
    assert site.admin.read(f"runs/{id}/steps/b")["arguments"] == {"linger": 0.3}


def test_an_expired_approval_is_asked_again_with_nobody_looking(serve, kit):
    site = serve(policy={"approval_ttl": 0.3})
    run = site.admin.run(step("pay", "refund", amount=1))
    site.admin.asked_anew(run)
    assert site.admin.respond(run).status_code == 409
    assert kit.calls == []


def test_an_answer_from_another_process_is_taken_up(site, kit):
    run = site.admin.run(step("pay", "refund", amount=1))
    Host(kit).approve(run["requests"][0]["id"], by="ann")
    site.admin.settled(run, "succeeded")
    assert kit.of("refund") == [1]


def test_a_run_of_other_tools_is_answered_but_not_driven(site, kit):
    theirs = Host(kit).steps(step("pay", "refund", amount=1))
    answered = site.admin.ok("POST", f"requests/{theirs.requests[0].id}/approve")
    assert "only where it was started" in answered["problem"]
    assert refusal(site.admin.post(f"runs/{theirs.id}/resume")) == (409, "refused")
    assert kit.calls == []
    assert Host(kit).resume(theirs.id).state == "succeeded"


@pytest.mark.parametrize("field", ["tools", "planner", "model", "policy", "budget", "principal", "store", "mcp"])
def test_no_request_sets_up_the_runtime(site, field):
    reply = site.admin.post("runs", json={"plan": plan(), field: "x"})
    assert reply.status_code == 422
    assert field in reply.json()["error"]["message"]


def test_no_request_reads_a_file_or_loads_code(site):
    Path("plan.json").write_text(json.dumps(plan()))
    Path("planted.py").write_text("open('loaded', 'w')\nclass Planner: ...")
    assert site.admin.post("runs", json={"plan": "plan.json"}).status_code == 422
    assert site.admin.post("runs", json={"plan_text": "plan.json"}).status_code == 422
    assert site.admin.post("runs", json={"plan_text": "!!python/object/apply:planted.Planner []"}).status_code == 422
    for name in ("planted:Planner", "planted.py:Planner"):
        assert site.admin.run({"id": "a", "goal": "Anything", "planner": name})["state"] == "failed"
    assert not Path("loaded").exists()


def test_no_request_loosens_the_budget(serve, kit):
    site = serve(budget={"max_steps": 1, "on_exhausted": "ask"})
    run = site.admin.run(step("pay", "refund", amount=1))
    for looser in ({"max_steps": 2}, {"max_decisions": 51}, {"max_parallel": 99}):
        assert refusal(site.admin.post(f"runs/{run['id']}/amend", json={"budget": looser})) == (403, "forbidden")
    site.admin.ok("POST", f"runs/{run['id']}/amend", {"budget": {"max_decisions": 5}})
    assert site.admin.read(f"runs/{run['id']}/overview")["budget"]["max_decisions"]["limit"] == 5


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"{", "not JSON"),
        (b'{"goal": "a", "goal": "b"}', "goal"),
        (b"\xff", "UTF-8"),
        (b'{"goal": "\\ud800"}', "Unicode"),
    ],
)
def test_a_bad_body_is_explained(site, body, words):
    reply = site.admin.post("runs", content=body)
    assert reply.status_code == 400
    assert words in reply.json()["error"]["message"]


def test_limits_are_refused_at_once(serve):
    site = serve(server={"limits": {"body_bytes": 300, "streams_each": 1, "requests_per_second": 10**6}})
    assert refusal(site.admin.post("runs", json={"goal": "x" * 300})) == (413, "too_large")
    assert refusal(site.admin.post("runs", content=iter([b" " * 200] * 2))) == (413, "too_large")
    run = site.admin.run(step("pay", "refund", amount=1))
    path = f"runs/{run['id']}/events"
    with site.admin.stream("GET", path):
        assert refusal(site.admin.get(path)) == (429, "too_many")
        with site.person("ann", "runs:read").stream("GET", path) as hers:
            assert hers.status_code == 200

    def has_room():
        with site.admin.stream("GET", path) as reply:
            return reply.is_success

    until(has_room)


def test_one_callers_rate_does_not_spend_anothers(serve):
    site = serve(server={"limits": {"requests_per_second": 1}})
    refused = until(lambda: (reply := site.admin.get("me")).is_error and reply)
    assert (refusal(refused), refused.headers["retry-after"]) == ((429, "too_many"), "1")
    assert site.person("ann", "runs:read").get("me").is_success


def test_a_caller_has_only_so_many_runs_under_way(serve, kit):
    free = threading.Event()
    kit.add(tool(lambda: free.wait(30), name="hold", risk="low"))
    site = serve(server={"limits": {"active_runs": 1, "requests_per_second": 10**6}})
    body = {"plan": plan(step("h", "hold"))}
    site.admin.ok("POST", "runs", body)
    assert refusal(site.admin.post("runs", json=body)) == (429, "too_many")
    site.person("eve", "runs:start").ok("POST", "runs", body)
    free.set()
    until(lambda: site.admin.post("runs", json=body).is_success)


def test_health_the_console_and_the_document_need_no_token(site):
    with httpx2.Client(base_url=site.url, trust_env=False) as anyone:
        assert anyone.get("/healthz").json() == {"status": "ok"}
        assert "default-src 'none'" in anyone.get("/").headers["content-security-policy"]
        assert "/v1/runs" in anyone.get("/openapi.json").json()["paths"]
        assert refusal(anyone.get("/console/%2e%2e/app.py")) == (404, "not_found")


def test_replies_are_not_held_back_for_an_acknowledgement():
    with listen("127.0.0.1", 0) as door, socket.create_connection(door.getsockname()), door.accept()[0] as accepted:
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_several_requests_are_approved_together_or_not_at_all(site, kit):
    run = site.admin.run(step("pay", "refund", amount="${item}", for_each=[1, 2, 3]))
    elsewhere = site.admin.run(step("pay", "refund", amount=9))["requests"][0]["id"]
    _, second, third = (request["id"] for request in run["requests"])
    assert site.admin.respond(run, also=[second, elsewhere]).status_code == 404
    assert len(site.admin.read(f"runs/{run['id']}")["requests"]) == 3
    site.admin.respond(run, also=[second, third]).raise_for_status()
    site.admin.settled(run, "succeeded")
    assert sorted(kit.of("refund")) == [1, 2, 3]


def test_a_waiting_run_meets_a_new_configuration_before_it_is_shown_or_answered(kit):
    with in_a_thread(kit) as site:
        stricter, toolless = site.admin.run(step("pay", "refund", amount=1)), site.admin.run(step("m", "mail", to="a"))
    kit.change("refund", risk="critical")
    del kit.by_name["mail"]
    with in_a_thread(kit) as site:
        assert site.admin.respond(stricter).status_code == 409
        assert site.admin.asked_anew(stricter)["requests"][0]["approvers"] == 2
        assert "not loaded: mail" in site.admin.read(f"requests/{toolless['requests'][0]['id']}")["problem"]
