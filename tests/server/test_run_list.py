"""Labels, counts and search in the list of runs."""

import pytest
from hosting import refusal
from support import STORE, history, step, until
from triage import add_stuck_tool, listed, one_of_each, rolled_back, row_of, started

from planrail import BlockingRuntime
from planrail.core.run_labels import label_of
from planrail.journal.run_words import VALUE_LENGTH
from planrail.testing import ScriptedModel

pytestmark = pytest.mark.any_store


@pytest.fixture
def admin(kit, serve):
    add_stuck_tool(kit)
    return serve().admin


def found(client, search):
    return [run["id"] for run in listed(client, search=search)]


def test_each_label_is_counted_and_filters_and_agrees_with_the_folded_run(admin):
    runs = one_of_each(admin)
    assert admin.read("runs?counts=true&label=failed")["counts"] == dict.fromkeys(runs, 1)
    for label, run in runs.items():
        assert [it["id"] for it in listed(admin, label=label)] == [run["id"]]
        assert label_of(history(run["id"]).state()) == label
    assert admin.read("runs?counts=true&search=book")["counts"] == {"rolled_back": 1, "partly_rolled_back": 1}
    assert admin.read("runs?counts=true&state=failed")["counts"] == {"failed": 1, "cancelled": 1}
    failed, undone = row_of(admin, runs["failed"]), row_of(admin, runs["rolled_back"])
    assert "Карта отклонена" in failed["detail"] and failed["created"] <= failed["ended"]
    assert undone["ended"] < history(undone["id"]).turns[-1].at  # a rollback adds nothing to its duration
    assert row_of(admin, runs["waiting_human"])["ended"] is None
    assert refusal(admin.get("runs?label=done")) == (422, "invalid")


def test_a_rollback_that_undid_nothing_changes_no_label(admin):
    def after_stopping(run):
        assert admin.respond(run, "reject").is_success
        return until(lambda: (label := row_of(admin, run)["label"]) != "rolling_back" and label)

    assert row_of(admin, rolled_back(admin, "No undo", step("a", "note", text=1)))["label"] == "succeeded"
    assert row_of(admin, rolled_back(admin, "No effect", step("a", "fail")))["label"] == "failed"
    assert after_stopping(rolled_back(admin, "Stopped", step("a", "hold"))) == "succeeded"
    steps = step("a", "hold"), step("b", "book", room="1", depends_on=["a"])
    assert after_stopping(rolled_back(admin, "Stopped half way", *steps)) == "partly_rolled_back"
    by_hand = rolled_back(admin, "Undone by hand", step("a", "hold"))
    assert admin.respond(by_hand, "resolve", happened=True).is_success
    until(lambda: row_of(admin, by_hand)["label"] == "rolled_back")


def test_a_retry_has_its_own_label_and_is_found_by_the_plan_that_it_took_over(admin):
    first = rolled_back(admin, "Travel", step("lodging", "book", room="1"), step("b", "fail", depends_on=["lodging"]))
    retry = admin.settled(admin.ok("POST", f"runs/{first['id']}/retry"), "failed")
    shown = [(it["label"], it["retries"], it["retried_as"]) for it in listed(admin, search="lodging travel")]
    assert shown == [("failed", first["id"], None), ("rolled_back", None, retry["id"])]


def test_search_takes_words_in_any_order_case_and_script(site):
    admin, inputs = site.person("Zoë", "admin"), {"order": {"city": "İstanbul", "note": "请退款给客户", "total": 39.5}}
    steps = step("look_up", "echo"), step("charge", "fail", message='Карта "ОТКЛОНЕНА" at 100%')
    run = started(admin, "Große Rückerstattung", *steps, inputs=inputs)["id"]
    other = started(site.admin, "Another goal at 1000", step("lookXup", "note", text=1))["id"]
    for search in (
        "RÜCKERSTATTUNG grosse",
        "istanbul",
        "退款",
        "39.5",
        "отклонена карта",
        "look_up",
        "ECHO",
        "ZOË",
        "100%",
    ):
        assert found(admin, search) == [run], search
    assert found(admin, f'"{run[:8]}" \uff45\uff43\uff48\uff4f Ru\u0308ck') == [run]
    assert (found(admin, "charge another"), found(admin, " \0 ")) == ([], [other, run])
    assert found(site.person("eve", "runs:read", tenant="other"), "echo") == []
    assert [it["id"] for it in listed(site.admin, requester="Zoë")] == [run]
    own = site.person("sam", "runs:start")
    assert (found(own, "echo"), own.read("runs?counts=true")["counts"]) == ([], {})
    assert refusal(own.get("runs?requester=Zoë")) == (403, "forbidden")


def test_only_the_start_of_a_large_value_is_searched_and_it_hides_no_other(site):
    inputs = {"log": f"opening {'x' * VALUE_LENGTH} closing", "rows": [[]] * 100_000, "customer": "Ada"}
    run = started(site.admin, "Read", step("a", "echo"), inputs=inputs)["id"]
    assert (found(site.admin, "opening ada"), found(site.admin, "closing")) == ([run], [])


def test_a_conversation_is_found_by_its_calls_and_messages_and_rests_between_them(kit, site):
    model = ScriptedModel({"name": "echo", "arguments": {"value": "parcel-77"}}, "Ça arrive demain")
    with BlockingRuntime(kit, store=STORE, model=model) as runtime:
        chat = runtime.conversation("support")
        chat.send("Où est mon colis?")
        chat.call("book", {"room": "Penthouse"})
        (row,) = listed(site.admin, search="OÙ ÇA parcel-77 penthouse book support")
        assert (row["label"], row["conversation"]) == ("idle", "support")
        runtime.rollback(row["id"])
        assert site.admin.read("runs?counts=true")["counts"] == {"rolled_back": 1}
        chat.call("echo", {})
        assert [it["id"] for it in listed(site.admin, label="idle")] == [row["id"]]
