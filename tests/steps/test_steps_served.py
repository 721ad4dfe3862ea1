"""Events, retries and saved plans over HTTP."""

import time
from pathlib import Path

import pytest
from hosting import in_a_thread, refusal
from support import plan, save, step, until

from planrail.testing import ScriptedModel

pytestmark = pytest.mark.any_store


def wait(id="w", event="ci", timeout=600, **fields):
    return {"id": id, "wait": {"event": event, "timeout": timeout}, **fields}


def waiting(client, *steps):
    return client.run(plan=plan(*steps or [wait()], output="${w}"))


def test_an_event_wakes_the_runs_of_its_tenant_only(site):
    other = site.person("bo", "runs:start", "events:send", tenant="other")
    ours, theirs = waiting(site.admin), waiting(other)
    sender = site.person("ci", "events:send")
    assert sender.ok("POST", "events", {"name": "ci", "data": {"green": True}}) == {"waiting": 1}
    assert site.admin.settled(ours, "succeeded")["output"] == {"green": True}
    assert other.settled(theirs)["state"] == "waiting_human"
    assert other.ok("POST", "events", {"name": "ci", "data": 2}) == {"waiting": 1}
    assert other.settled(theirs, "succeeded")["output"] == 2
    assert sender.get(f"runs/{ours['id']}").status_code == 403
    assert site.person("dev", "runs:start").post("events", json={"name": "ci"}).status_code == 403


@pytest.mark.parametrize(
    ("body", "cause"),
    [({}, "name"), ({"name": ""}, "name"), ({"name": "ci", "key": ""}, "key"), ({"name": "ci", "dta": 1}, "dta")],
)
def test_a_bad_event_is_refused_with_its_cause(site, body, cause):
    reply = site.admin.post("events", json=body)
    assert reply.is_client_error and cause in reply.json()["error"]["message"]


def test_an_event_cannot_be_given_as_an_answer(site):
    run = waiting(site.admin)
    for verb, body in (("approve", {}), ("answer", {"answer": "yes"}), ("resolve", {"happened": True})):
        assert "waits for an event" in site.admin.respond(run, verb, **body).json()["error"]["message"]
    assert site.admin.respond(run, "reject").is_success
    assert site.admin.settled(run, "failed")["reason"] == "rejected"


def test_a_resting_run_times_out_by_itself(site, kit, monkeypatch):
    run, now = waiting(site.admin, wait(), step("n", "note", text="late", after=["w"])), time.time
    monkeypatch.setattr(time, "time", lambda: now() + 601)
    assert "did not come within 600 s" in site.admin.settled(run, "failed")["detail"]
    assert kit.of("note") == ["late"]


def test_waits_go_on_after_a_restart(kit, host, monkeypatch):
    with in_a_thread(kit) as site:
        runs = [waiting(site.admin, wait(event=name)) for name in ("while down", "afterwards")]
        late = waiting(site.admin, wait(event="never", timeout=100))
        timer = site.admin.ok("POST", "runs", {"plan": plan({"id": "w", "wait": {"seconds": 100}})})
    host.signal("while down", 1)
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 101)
    with in_a_thread(kit) as site:
        site.admin.ok("POST", "events", {"name": "afterwards", "data": 2})
        assert [site.admin.settled(run, "succeeded")["output"] for run in (*runs, timer)] == [1, 2, None]
        site.admin.settled(late, "failed")


def test_a_retry_is_a_run_like_any_other(site, kit):
    body = [step("b", "book", room="${item}"), step("r", "build", source="${item}", depends_on=["b"])]
    each = {"id": "each", "for_each": ["app.txt", "new.txt"], "steps": body}
    dev = site.person("dev", "runs:start")
    failed = dev.run(each, step("m", "mail", to="a", depends_on=["each"]))
    again = f"runs/{failed['id']}/retry"
    assert site.person("eve", "runs:start").post(again).status_code == 403
    assert site.person("bo", "admin", tenant="other").post(again).status_code == 404
    Path("new.txt").write_text("v1")
    first, repeat = dev.post(again), dev.post(again)
    id = f"{failed['id']}r1"
    assert [(it.status_code, it.json()["id"]) for it in (first, repeat)] == [(201, id), (200, id)]
    assert first.headers["location"] == f"/v1/runs/{id}"
    retry = dev.settled(first.json(), "waiting_human")
    assert site.admin.respond(retry).is_success
    dev.settled(retry, "succeeded")
    assert (sorted(kit.of("book")), kit.of("mail")) == (["app.txt", "new.txt"], ["a"])
    for part in ("overview", "versions", "log", "steps/each[0]/b", "steps/each/b"):
        dev.read(f"runs/{id}/{part}")
    assert dev.read(f"runs/{id}/replay")["identical"] and [*dev.events(retry)][-1]["type"] == "run.ended"
    assert refusal(dev.post(f"runs/{id}/retry")) == refusal(site.admin.post(f"runs/{failed['id']}/rollback"))
    site.admin.ok("POST", f"runs/{id}/rollback")
    until(lambda: len(kit.of("unbook")) == 2)


def test_a_caller_names_only_the_saved_plans(serve, kit):
    inner = plan(step("n", "note", text="${inputs.text}"), inputs={"text": {"type": "string"}})
    Path("saved").mkdir()
    save(plan({"id": "s", "plan": "inner.json", "arguments": {"text": "hi"}}), "saved/outer.json")
    save(inner, "saved/inner.json")
    site = serve(planning={"plans": ["saved/outer.json"]})
    assert site.admin.run({"id": "s", "plan": "outer.json"})["state"] == "succeeded"
    assert site.admin.run({"id": "s", "plan": inner, "arguments": {"text": "own"}})["state"] == "succeeded"
    assert kit.of("note") == ["hi", "own"]
    for route in ("runs", "previews", "dry-runs"):
        assert site.admin.post(route, json={"plan": plan({"id": "s", "plan": "outer.json"})}).is_success
        for name in ("inner.json", "saved/inner.json", "saved/outer.json"):
            error = site.admin.post(route, json={"plan": plan({"id": "s", "plan": name})}).json()["error"]
            assert "no saved plan" in error["message"] and "outer.json" in error["hint"]


def test_a_name_that_two_saved_plans_have_is_refused(serve):
    for folder in "ab":
        Path(folder).mkdir()
        save(plan(step("n", "note", text=folder)), f"{folder}/same.json")
    site = serve(planning={"plans": ["a/same.json", "b/same.json"]})
    assert "Several files" in site.admin.post("runs", json={"plan": plan({"id": "s", "plan": "same.json"})}).text


def test_ask_uses_the_services_model(serve):
    site = serve(model=ScriptedModel("A summary."))
    assert waiting(site.admin, {"id": "w", "ask": "Sum it up"})["output"] == "A summary."
