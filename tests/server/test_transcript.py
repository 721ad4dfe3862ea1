"""The list of conversations and their transcripts, over HTTP."""

import pytest
from hosting import refusal
from support import STORE, step, until
from talker import Talker, call, parts, submit

from planrail import BlockingRuntime, ToolFailed, tool
from planrail.errors import ModelError
from planrail.journal.journal import Journal


class Reader:
    """Follows a transcript by its changes, as the console does, and holds that against a fresh reading."""

    def __init__(self, client, id="c"):
        self.client, self.id, self.version, self.entries = client, id, 0, {}

    def page(self, **given):
        return self.client.ok("GET", "transcript", params={"conversation": self.id, **given})

    def read(self):
        while (changes := self.page(since=self.version))["version"] != (fresh := self.page(limit=200))["version"]:
            pass
        self.version = changes["version"]
        self.entries |= {entry["number"]: entry for entry in changes["items"]}
        assert list(self.entries.values()) == fresh["items"]
        return fresh["items"]

    def call(self, tool, key=None, **arguments):
        body = {"tool": tool, "arguments": arguments, "key": key}
        outcome = self.client.ok("POST", f"conversations/{self.id}/calls", body)
        self.read()
        return outcome

    def post(self, path, **body):
        reply = self.client.ok("POST", path, body)
        self.read()
        return reply

    def answer(self, outcome, verb, **body):
        self.post(f"requests/{outcome['request']['id']}/{verb}", **body)

    def send(self, text, **more):
        return self.post(f"conversations/{self.id}/messages", text=text, **more)


def outline(entries):
    return [(it["kind"], it.get("state") or (it.get("text") or {}).get("value")) for it in entries]


def test_an_outside_agents_calls_with_who_answered_what(site, kit):
    chat = Reader(site.admin)
    chat.post("conversations/c/user-messages", text="Refund me")
    chat.answer(chat.call("refund", "k", amount=39.5), "approve", edits={"amount": 20.5})
    approved = chat.read()[1]
    assert (approved["state"], approved["is_approved"], approved["by_planrail"]) == ("pending", True, False)
    (answer,) = approved["requests"][0]["answers"]
    assert (answer["by"], answer["was"]) == ("admin", [{"name": "amount", "value": 39.5}])
    assert approved["arguments"] == answer["edits"] == [{"name": "amount", "value": 20.5}]

    chat.post("conversations/c/user-messages", text="Well?")
    chat.call("refund", "k", amount=39.5)
    chat.call("fail", message="No stock")
    assert outline(entries := chat.read())[1:] == [
        ("call", "succeeded"),
        ("message", "Well?"),
        ("late_call", "succeeded"),
        ("call", "failed"),
    ]
    assert (entries[1]["result"], entries[3]["call_entry"]) == ({"value": 20.5}, 2)
    assert "No stock" in entries[4]["error"]["value"]


def test_a_rejection_stands_until_it_is_lifted_or_the_user_writes(site):
    chat = Reader(site.admin)

    def standing():
        return [it["rejection_stands"] for entry in chat.read() for it in entry["requests"]]

    chat.answer(first := chat.call("refund", amount=5), "reject", comment="Too late")
    assert (chat.call("refund", amount=5)["state"], standing()) == ("rejected", [True])
    chat.answer(first, "lift")
    assert (standing(), chat.read()[0]["requests"][0]["lifted"]["by"]) == ([False], "admin")
    chat.answer(chat.call("refund", amount=5), "reject")
    assert standing() == [False, True]
    chat.post("conversations/c/user-messages", text="Please")
    assert standing() == [False, False]


def test_unknown_outcomes_rollbacks_and_a_cancellation(serve, kit):
    @kit.add
    @tool(risk="medium")
    def wire(amount: int) -> str:
        raise ConnectionError("The line dropped")

    kit.change("book", risk="high")
    chat = Reader(serve().admin)
    chat.answer(chat.call("book", "k", room="a"), "approve")
    chat.call("book", "k", room="a")
    doubt = chat.call("wire", amount=1)
    assert (chat.read()[1]["state"], chat.read()[1]["in_doubt"]) == ("unknown", True)
    chat.answer(doubt, "resolve", happened=True, result="w-1")
    chat.post(f"runs/{doubt['run']}/rollback")
    until(lambda: kit.of("unbook") and not chat.page()["is_undoing"])
    chat.call("refund", amount=1)
    chat.post(f"runs/{doubt['run']}/cancel")
    book, wired, rollback, undo, refund, cancelled = chat.read()
    assert (book["state"], undo["state"], undo["call_entry"]) == ("compensated", "compensated", 1)
    assert (wired["in_doubt"], wired["requests"][0]["answers"][0]["verdict"]) == (False, "happened")
    assert [rollback[name] for name in ("by", "to_undo", "undone", "cannot_undo")] == ["admin", 1, 1, 1]
    assert (refund["state"], refund["requests"][0]["state"], cancelled["by"]) == ("cancelled", "void", "admin")
    assert chat.client.read("conversations")["items"][0]["cancelled"]


def test_an_undo_that_fails_is_asked_about_in_its_own_entry(serve, kit):
    def refuse(result, room):
        raise ToolFailed("The desk is closed")

    kit.change("book", compensate=refuse)
    chat = Reader(serve().admin)
    chat.post(f"runs/{chat.call('book', room='a')['run']}/rollback")
    (request,) = until(lambda: chat.page()["waits_for"])
    assert (request["entry"], chat.read()[2]["state"]) == (3, "waiting_human")
    assert "The desk is closed" in chat.read()[2]["error"]["value"]
    chat.post(f"requests/{request['id']}/reject")
    book, rollback, undo = chat.read()
    assert (book["state"], rollback["undone"], rollback["stopped"], undo["state"]) == (
        "succeeded",
        0,
        True,
        "not_undone",
    )


def test_planrails_agent_with_words_files_plans_and_a_failed_turn(serve, kit):
    model = Talker(
        [parts.TextPart("Let me look."), *call("echo", value=1)],
        submit(step("r", "no_such_tool")),
        submit(step("r", "refund", amount=3), goal="Refund three"),
        "Done.",
        ModelError("The model is down."),
    )
    chat = Reader(serve(model=model, planning={"plan_language": "json"}).admin)
    turn = chat.send("Refund 3", files=[{"media_type": "image/png", "data": "aGVsbG8="}])
    chat.post(f"requests/{turn['requests'][0]['id']}/approve")
    until(lambda: chat.read()[-1]["kind"] == "reply")
    chat.send("Thanks")
    entries = chat.read()
    kinds = ["message", "reply", "call", "refusal", "plan", "call", "reply", "message", "failed_turn"]
    assert [it["kind"] for it in entries] == kinds
    assert entries[0]["files"] == [{"name": None, "media_type": "image/png", "is_address": False}]
    assert (entries[1]["text"], entries[4]["goal"]) == ({"value": "Let me look."}, {"value": "Refund three"})
    assert (entries[4]["ended"]["succeeded"], entries[5]["plan_approval"]) == (True, {"entry": 5, "by": ["admin"]})
    assert "1 succeeded" in entries[4]["requests"][0]["outcome"]
    assert "The model is down" in entries[-1]["text"]["value"]


def test_a_call_that_outlasts_its_turn_and_a_plan_in_python(serve):
    code = "def plan():\n    return echo(value=7)"
    model = Talker(call("refund", amount=1), call("submit_plan", goal="Look", code=code), "Seven.", "Noted.")
    chat = Reader(serve(model=model).admin)
    request = chat.send("Refund")["requests"][0]["id"]
    assert chat.read()[1]["is_in_open_turn"]
    chat.send("No, look it up")
    chat.post(f"requests/{request}/approve")
    until(lambda: outline(chat.read())[-1] == ("reply", "Noted."))
    _, refund, superseded, _, plan, _, _, resumed, _ = chat.read()
    assert (refund["state"], refund["is_in_open_turn"], superseded["reason"]) == ("pending", False, "superseded")
    assert (plan["ended"]["result"], resumed["kind"]) == ({"value": 7}, "resumed")
    assert "return echo(value=7)" in plan["steps"]["value"]


def test_pages_changes_and_large_values(site, kit):
    with BlockingRuntime(kit, store=STORE) as runtime:
        said = runtime.conversation("c", principal="bot")
        for number in range(1, 8):
            said.user_said(f"Message {number}")
        said.call("echo", {"value": "长" * 50_000})
    chat = Reader(site.admin)
    pages = [chat.page(limit=3)]
    while pages[-1]["next"]:
        pages.append(chat.page(limit=3, cursor=pages[-1]["next"]))
    assert [[it["number"] for it in page["items"]] for page in pages] == [[6, 7, 8], [3, 4, 5], [1, 2]]
    assert chat.page(since=pages[0]["version"])["items"] == chat.page(cursor=0)["items"] == []
    assert pages[0]["items"][-1]["result"] == {"start": "长" * 600, "characters": 50_000}
    assert site.admin.read("transcript/8?conversation=c")["result"] == {"value": "长" * 50_000}
    for number in (0, -1, 9):
        assert site.admin.get(f"transcript/{number}?conversation=c").status_code == 404


@pytest.mark.parametrize("path", ["transcript", "transcript/1"])
def test_a_transcript_is_for_its_requester_and_its_tenants_readers(site, path):
    agent = site.person("agent", "runs:start")
    agent.ok("POST", "conversations/a/transcript/calls", {"tool": "echo"})
    callers = [agent, site.admin, site.person("rival", "runs:start"), site.person("x", "runs:read", tenant="other")]
    assert [it.get(f"{path}?conversation=a/transcript").status_code for it in callers] == [200, 200, 403, 404]
    assert [len(it.read("conversations?search=a")["items"]) for it in callers] == [1, 1, 0, 0]
    assert refusal(agent.get(path))[0] == 422
    assert agent.read("conversations/a/transcript")["id"] == "a/transcript"


def test_the_list_searches_and_filters_without_reading_a_conversation(site, kit, monkeypatch):
    with BlockingRuntime(kit, store=STORE) as runtime:
        for id, who in (("Ticket_1", "bot"), ("ticket-2", "bot"), ("100%", "Desk")):
            runtime.conversation(id, principal=who).user_said("Hello")
        for amount in range(5):
            runtime.conversation("Ticket_1").call("refund", {"amount": amount})
    monkeypatch.setattr(Journal, "_history", None)

    def found(**given):
        reply = site.admin.ok("GET", "conversations", params=given)
        return [it["id"] for it in reply["items"]], reply["waiting"]

    assert found(search="TICKET") == (["ticket-2", "Ticket_1"], 1)
    assert found(search="t_") == found(waiting=True) == (["Ticket_1"], 1)
    assert found(search="%") == found(search="desk") == (["100%"], 0)
    assert found(search="conversation") == found(search="bot\0x") == ([], 0)
    first = site.admin.read("conversations?limit=2")
    (oldest,) = site.admin.read(f"conversations?cursor={first['next']}")["items"]
    assert (oldest["open_requests"], [it["tool"] for it in oldest["waits_for"]]) == (5, ["refund"] * 3)
    assert oldest["last_active"] > first["items"][0]["last_active"]
