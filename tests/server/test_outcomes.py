"""What the service says has come of an answer, once retries, rollbacks and time have had their turn."""

import time

from hosting import refusal
from support import plan, step, until

from planrail import ToolFailed


def outcome(site, run, number=0):
    return site.admin.read(f"requests/{run['requests'][number]['id']}")["outcome"]


def labelled(site, run, label):
    return until(lambda: (now := site.admin.read(f"runs/{run['id']}/overview"))["label"] == label and now)


def audited(site, verdict):
    return [(row["by"], row["outcome"]["text"]) for row in site.admin.read(f"audit?verdict={verdict}")["items"]]


def test_a_call_that_a_retry_has_undone_is_shown_as_undone(serve, kit):
    kit.change("book", risk="high")
    site = serve()
    site.admin.respond(run := site.admin.run(step("a", "book", room="a"), step("b", "fail", depends_on=["a"])))
    site.admin.settled(run, "failed")
    retry = site.admin.settled(site.admin.ok("POST", f"runs/{run['id']}/retry"), "failed")
    assert refusal(site.admin.get(f"runs/{run['id']}/rollback")) == (409, "refused")
    site.admin.ok("POST", f"runs/{retry['id']}/rollback")
    labelled(site, retry, "rolled_back")
    assert outcome(site, run)["state"] == "undone"
    assert audited(site, "approve") == [("admin", "The call was made, and has since been undone.")]


def test_a_plan_approval_accounts_for_every_risky_call_that_it_showed(serve):
    site = serve(policy={"approve_plans": True})
    steps = step("a", "refund", amount=1), step("b", "write", path="no/folder", text="", depends_on=["a"])
    site.admin.respond(run := site.admin.run(*steps, step("c", "mail", to="x", depends_on=["b"])))
    until(lambda: outcome(site, run)["state"] == "unknown")
    site.admin.ok("POST", f"runs/{run['id']}/cancel")
    site.admin.settled(run, "failed")
    assert outcome(site, run)["text"] == "Its risky calls: 1 in doubt, 1 not made, 1 succeeded."


def test_each_rollback_is_credited_with_its_own_undos(serve, kit):
    errors = [ToolFailed("The hotel does not answer"), ConnectionError("The line went dead")]

    def unbook(result, room):
        if errors:
            raise errors.pop(0)

    kit.change("book", risk="high", compensate=unbook)
    site = serve()
    ann, bob = (site.person(name, "runs:control", "requests:answer") for name in ("ann", "bob"))
    site.admin.respond(run := site.admin.run(step("a", "book", room="a")))
    site.admin.settled(run, "succeeded")
    path = f"runs/{run['id']}"
    ann.ok("POST", f"{path}/rollback")
    ann.respond(site.admin.asked_anew(run), "reject")
    labelled(site, run, "succeeded")
    bob.ok("POST", f"{path}/rollback")
    in_doubt = site.admin.asked_anew(run)
    assert (outcome(site, run)["state"], site.admin.read(f"{path}/overview")["effects"][0]["effect"]) == (
        "unknown",
        "maybe",
    )
    bob.respond(in_doubt, "resolve", happened=True)
    labelled(site, run, "rolled_back")
    assert audited(site, "rollback") == [("bob", "1 call undone."), ("ann", "1 call not undone.")]
    assert audited(site, "reject") == [("ann", "The call was not undone then. It has been since.")]


def test_a_rollback_gets_no_credit_for_what_a_failure_had_undone(site):
    run = site.admin.run(
        plan=plan(step("a", "book", room="a"), step("b", "fail", depends_on=["a"]), on_failure="compensate")
    )
    site.admin.ok("POST", f"runs/{run['id']}/rollback")
    until(lambda: audited(site, "rollback") == [("admin", "There was nothing to undo.")])
    labelled(site, run, "failed")


def test_an_approval_that_has_expired_promises_no_call(site, monkeypatch):
    asked = site.admin.ok("POST", "conversations/c/calls", {"tool": "refund", "arguments": {"amount": 1}})["request"]
    site.admin.ok("POST", f"requests/{asked['id']}/approve", {"edits": {"amount": 4711}})
    assert outcome(site, {"requests": [asked]})["state"] == "pending"
    assert len(site.admin.read("runs?search=4711")["items"]) == 1
    monkeypatch.setattr(time, "time", lambda: asked["expires_at"] + 60)
    assert outcome(site, {"requests": [asked]})["text"] == "The approval expired before the call was made."


def test_a_runs_page_names_no_flag_of_the_command_line(site):
    run = site.admin.run(step("a", "nothing"), step("b", "deploy", service="api", digest="${inputs.digest}"))
    hints = [it["hint"] for it in site.admin.read(f"runs/{run['id']}/overview")["diagnostics"]]
    assert len(hints) >= 2 and not [hint for hint in hints if "--" in hint]
