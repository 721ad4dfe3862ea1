"""Filtering the inbox, answering many requests, and what a request's reply says of it afterwards."""

from pathlib import Path

from hosting import refusal
from kit import RELEASE
from support import step, until

from planrail import tool


def ids(reply):
    return [it["id"] for it in reply["items"]]


def refunds(site, *amounts):
    run = site.admin.run(step("pay", "refund", amount="${item}", for_each=list(amounts)))
    return run, [it["id"] for it in run["requests"]]


def test_each_count_says_what_choosing_that_filter_would_give(site):
    _, asked = refunds(site, 10, 20, 30)
    site.admin.run(step("tell", "mail", to="ÉLAN"))
    site.admin.run(step("drop", "drop", table="orders"))
    found = site.admin.read("requests?risk=high&counts=true&order=oldest&limit=2")
    assert (ids(found), found["total"]) == (asked[:2], 4)
    assert found["counts"] == {
        "kind": {"approval": 4},
        "tool": {"refund": 3, "mail": 1},
        "risk": {"high": 4, "critical": 1},
    }
    assert ids(site.admin.read(f"requests?tool=refund&order=oldest&cursor={found['next']}")) == asked[2:]
    assert ids(site.admin.read("requests?search=refund amount=20")) == asked[1:2]
    assert [it["tool"] for it in site.admin.read("requests?search=élan")["items"]] == ["mail"]


def test_one_refused_answer_holds_up_no_other(site, kit):
    run, asked = refunds(site, 1, 2, 3, 4, 5)
    other, (theirs,) = refunds(site, 6)
    critical = site.admin.run(step("drop", "drop", table="orders"))["requests"][0]["id"]
    site.admin.ok("POST", f"requests/{asked[3]}/reject")
    ann = site.person("ann", "requests:answer")
    found = ann.ok(
        "POST", "answers", {"requests": [*asked, theirs, theirs, critical, "nonsense"], "verdict": "approve"}
    )
    errors = {it["id"]: it["error"]["code"] for it in found["items"] if it["error"]}
    assert errors == {asked[3]: "refused", critical: "sign_in_again", "nonsense": "not_found"}
    site.admin.settled(run, "failed")
    site.admin.settled(other, "succeeded")
    assert sorted(kit.of("refund")) == [1, 2, 3, 5, 6]


def test_the_new_routes_keep_to_tenants_and_permissions(site, kit):
    run, asked = refunds(site, 1)
    stranger, reader = site.person("eve", "admin", tenant="other"), site.person("bo", "runs:read")
    body = {"requests": asked, "verdict": "approve"}
    assert stranger.ok("POST", "answers", body)["items"][0]["error"]["code"] == "not_found"
    assert refusal(reader.post("answers", json=body)) == (403, "forbidden")
    for outsider, status in ((stranger, 404), (site.person("bot", "runs:start"), 403)):
        assert ids(outsider.read(f"reviews?requests={asked[0]}")) == ids(outsider.read("requests?counts=true")) == []
        for part in ("values", "items/pay", "effects?step=pay&tool=refund&effect=yes", "rollback", "changes"):
            assert outsider.get(f"runs/{run['id']}/{part}").status_code == status
    assert (ids(reader.read(f"reviews?requests={asked[0]}")), kit.calls) == (asked, [])


def test_a_void_request_keeps_its_cause_its_evidence_and_its_successor(site):
    first = site.admin.run(*RELEASE)
    Path("app.txt").write_text("v2")
    assert refusal(site.admin.respond(first)) == (409, "refused")
    second = site.admin.asked_anew(first)
    shown = site.admin.read(f"requests/{first['requests'][0]['id']}")
    assert (shown["status"], shown["outcome"]["state"]) == ("void: file:app.txt changed", "not_made")
    assert (shown["replaced_by"], shown["evidence"][0]["result"]["digest"]) == (second["requests"][0]["id"], "d-v1")
    assert "file:app.txt changed" in site.admin.respond(first).json()["error"]["message"]


def test_an_answer_is_kept_with_its_edit_and_its_outcome(site):
    run, (id,) = refunds(site, 39.5)
    site.admin.respond(run, edits={"amount": 20.5})
    site.admin.settled(run, "succeeded")
    shown = site.admin.read(f"requests/{id}")
    assert [(it["by"], it["edits"], it["was"]) for it in shown["answers"]] == [
        ("admin", {"amount": 20.5}, {"amount": 39.5})
    ]
    assert (shown["sources"], shown["outcome"]["state"]) == ({"amount": "edited by admin, was 39.5"}, "succeeded")


def test_a_stream_of_changes_tells_only_of_what_the_reader_has_not_seen(site):
    run = site.admin.run(step("a", "book", room="a"))
    path = f"runs/{run['id']}"
    with site.admin.stream(
        "GET", f"{path}/changes", headers={"last-event-id": site.admin.read(f"{path}/overview")["mark"]}
    ) as reply:
        lines = reply.iter_lines()
        assert next(lines) == ":"
        site.admin.ok("POST", f"{path}/rollback")
        assert "event: changed" in lines


def test_a_row_shows_the_amount_among_many_arguments_and_search_sees_past_the_row(serve, kit):
    @kit.add
    @tool
    def credit(a: str, b: str, c: str, d: str, e: str, note: str, amount: int) -> None:
        pass

    site = serve()
    run = site.admin.run(step("c", "credit", **dict.fromkeys("abcde", "x"), note="word " * 80 + "last", amount=9000))
    (row,) = site.admin.read("requests?search=last 9000")["items"]
    assert (row["arguments"]["amount"], row["more_arguments"], "words" in row) == ("9000", 1, False)
    assert ids(site.admin.read("runs?search=last 9000")) == [run["id"]]


def test_mine_leaves_out_what_needs_someone_else(serve):
    site = serve(policy={"rules": [{"tool": "mail", "effect": "require_approval", "role": "legal"}]})
    _, asked = refunds(site, 1)
    site.admin.run(step("tell", "mail", to="a"))
    critical = site.admin.run(step("drop", "drop", table="orders"))
    ann = site.client(site.person("ann", "requests:answer").ok("POST", "sessions")["token"])
    assert ids(site.admin.read("requests?mine=true")) == asked
    assert ids(ann.read("requests?mine=true")) == [critical["requests"][0]["id"], *asked]
    ann.respond(critical)
    until(lambda: ids(ann.read("requests?mine=true")) == asked)


def test_long_evidence_keeps_its_fields_and_a_list_tells_of_failures_that_a_run_went_past(site):
    built = {"log": "line\n" * 5000, "files": list(range(2000)), "digest": "abc"}
    run = site.admin.run(step("build", "echo", value=built), step("tell", "mail", to="${build.digest}"))
    result = site.admin.read(f"requests/{run['requests'][0]['id']}")["evidence"][0]["result"]
    assert result["log"].endswith("line\n… (25,000 characters in all)")
    assert (result["files"], result["digest"]) == ([0, 1, 2, "… (2,000 items in all)"], "abc")
    site.admin.run(step("try", "fail", for_each=[1]) | {"on_item_failure": "continue"})
    assert site.admin.read("runs")["items"][0]["detail"].startswith("It went on after 1 failure. try[0]: no")
