"""Conversations over HTTP, and the service as the place where a guarded agent's requests are answered."""

import base64
import json

from hosting import in_a_process, other_server, refusal
from support import STORE, until

from planrail import BlockingRuntime

REFUND = {"tool": "refund", "arguments": {"amount": 12}, "key": "k"}


def test_a_call_waits_is_approved_with_its_evidence_and_is_made_once(site, kit):
    agent, path = site.person("agent", "runs:start", "facts:assert"), "conversations/support/42 é"
    agent.ok("POST", f"{path}/user-messages", {"text": "Refund me"})
    agent.ok("POST", f"{path}/calls", {"tool": "echo", "arguments": {"value": {"total": 12}}})
    id = agent.ok("POST", f"{path}/calls", REFUND)["request"]["id"]
    assert refusal(agent.post(f"requests/{id}/approve")) == (403, "forbidden")
    assert [it["id"] for it in site.admin.read("requests")["items"]] == [id]
    shown = site.admin.read(f"requests/{id}")
    assert ([it["step"] for it in shown["evidence"]], shown["problem"]) == (["echo-1"], None)
    site.admin.ok("POST", f"requests/{id}/approve")
    assert (kit.of("refund"), site.admin.read("requests")["items"]) == ([], [])
    assert [agent.ok("POST", f"{path}/calls", REFUND)["replayed"] for _ in range(2)] == [False, True]
    whole = agent.read(path)
    assert [(it["step"], it["state"]) for it in whole["calls"]] == [("echo-1", "succeeded"), ("refund-2", "succeeded")]
    assert [it["id"] for it in agent.read("conversations")["items"]] == ["support/42 é"]
    assert all(
        site.admin.get(f"runs/{whole['run']}/{part}").is_success
        for part in ("overview", "log", "versions", "steps/echo-1")
    )


def test_another_caller_can_neither_use_nor_read_it(site):
    site.person("agent", "runs:start").ok("POST", "conversations/c/calls", REFUND)
    rival = site.person("rival", "runs:start")
    refused = rival.post("conversations/c/calls", json=REFUND)
    assert refused.status_code == 403 and "agent" not in refused.text
    assert rival.post("conversations/mcp:agent/calls", json=REFUND).status_code == 403
    assert "facts:assert" in rival.post("conversations/own/user-messages", json={"text": "Do it"}).text
    assert (rival.get("conversations/c").status_code, rival.read("conversations")["items"]) == (403, [])


def test_lifting_rolling_back_and_cancelling(site, kit):
    waiting = site.admin.ok("POST", "conversations/c/calls", REFUND)
    for verb in ("reject", "lift"):
        site.admin.ok("POST", f"requests/{waiting['request']['id']}/{verb}")
    assert site.admin.ok("POST", "conversations/c/calls", REFUND)["state"] == "waiting_human"
    site.admin.ok("POST", "conversations/c/calls", {"tool": "book", "arguments": {"room": "a"}})
    site.admin.ok("POST", f"runs/{waiting['run']}/rollback")
    until(lambda: site.admin.read("conversations/c")["calls"][-1]["state"] == "compensated")
    assert (site.admin.ok("POST", f"runs/{waiting['run']}/cancel")["reason"], kit.of("unbook")) == ("cancelled", ["a"])


def test_a_service_with_no_tools_takes_answers_and_tells_the_application(kit, workdir):
    secret = {"HOOK_SECRET": "whsec_" + base64.b64encode(b"s" * 32).decode(), "NO_PROXY": "127.0.0.1"}
    with other_server(lambda _: (204, b"")) as receiver, BlockingRuntime(kit, store=STORE) as runtime:
        hook = {"url": receiver.url, "secret_env": "HOOK_SECRET", "events": ["request.opened", "request.closed"]}
        settings = {"tool_options": {"refund": {"risk": "high"}}, "server": {"webhooks": {"app": hook}}}
        (workdir / "planrail.yaml").write_text(json.dumps(settings))
        with in_a_process(**secret) as site:
            chat = runtime.conversation("ticket-42")
            id = chat.call("refund", {"amount": 12}).request.id
            site.admin.ok("POST", f"requests/{id}/approve")
            until(lambda: len(receiver.received) == 2)
            assert chat.call("refund", {"amount": 12}).state == "succeeded"
    told = {
        (it["type"], it["data"]["conversation"], it["data"]["request"])
        for it in (json.loads(each.body) for each in receiver.received)
    }
    assert told == {(kind, "ticket-42", id) for kind in hook["events"]}
