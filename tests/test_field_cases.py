"""Faults that users of other agent frameworks have reported, where no test of a rule already covers them."""

import json

import pytest
from support import FINISH, Host, Script, call, propose, step

from planrail.testing import ScriptedModel


def test_a_write_is_made_once_however_many_reviews_and_restarts_follow(kit):
    review = {"decision": "request_human", "reason": "Look at it."}
    host = Host(kit, planner=Script(call("write", path="out.txt", text="x"), review, review, review, FINISH))
    run = host.run("Write it")
    for _ in range(3):
        run = host.approved(host.resume(run.id))
    assert (run.state, kit.names) == ("succeeded", ["write"])


@pytest.mark.parametrize("id", ["", "same"])
def test_blank_or_equal_ids_from_a_model_never_merge_two_calls(kit, id):
    def reply(*ids):
        return json.dumps({"steps": [step(name, "mail", to=to) for name, to in zip(ids, ["ann", "bo"], strict=True)]})

    host = Host(kit, planner="plan", model=ScriptedModel(reply(id, id), reply("a", "b")))
    run = host.run("Mail ann and bo")
    assert [request.arguments["to"] for request in run.requests] == ["ann", "bo"]
    run = host.approved(host.approved(run))
    assert [status.result for status in run.steps.values()] == ["sent to ann", "sent to bo"]


def test_an_invented_tool_in_the_last_step_stops_the_first_and_the_planner_learns_where(kit):
    script = Script(propose(step("a", "note", text="x"), step("z", "teleport", after="a")), {"decision": "give_up"})
    assert (Host(kit, planner=script).run("Go").state, kit.calls) == ("failed", [])
    assert [(found.code, found.step) for found in script.contexts[1].diagnostics] == [("unknown_tool", "z")]
