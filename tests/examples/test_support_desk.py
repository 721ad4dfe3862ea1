"""From words to a refund, on replies that SmolLM2-1.7B-Instruct really gave.

After a change to a prompt, delete the recording and make it again from a live model:

    RECORD_MODEL=ollama:NAME OLLAMA_BASE_URL=http://127.0.0.1:11434/v1 pytest tests/examples/test_support_desk.py
"""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support import EXAMPLES, Host, cli, history

from planrail.models.providers import ProviderModel
from planrail.testing import RecordedModel
from planrail.tools.adapters.python import load_tools

DESK = EXAMPLES / "support_desk"
LIVE = os.environ.get("RECORD_MODEL")
LIVE_SETTINGS = {name: value for name, value in os.environ.items() if LIVE and name.startswith("OLLAMA_")}


@pytest.fixture
def desk(monkeypatch):
    for name, value in LIVE_SETTINGS.items():
        monkeypatch.setenv(name, value)
    model = RecordedModel(Path(__file__).parents[1] / "recorded/support_desk.json", live=LIVE and ProviderModel(LIVE))
    return Host(load_tools(str(DESK / "tools.py")), model=model)


def refunds():
    with closing(sqlite3.connect("shop.db")) as db:
        return db.execute("SELECT * FROM refunds").fetchall()


def test_an_english_goal_becomes_a_refund(desk):
    run = desk.run("Refund the kettle that ann@example.com bought")
    assert list(run.steps) == ["find_customer", "find_order", "refund"]
    assert (run.requests[0].arguments, refunds()) == ({"order_id": "O-101", "amount": 39.5}, [])
    run = desk.approved(run)
    assert (run.state, run.output["refunded"], refunds()) == ("succeeded", 39.5, [("O-101", 39.5)])
    assert run.usage["model_calls"] == 1
    assert run.usage["input_tokens"] > 0


def test_a_chinese_goal_whose_item_the_model_translates_is_put_right_by_a_question(desk):
    run = desk.run("请给 liming@example.com 买的耳机退款")
    assert "which the model chose" in run.requests[0].message
    desk.answer(run.requests[0].id, "耳机")
    run = desk.approved(desk.resume(run.id))
    assert (run.state, refunds()) == ("succeeded", [("O-201", 59)])
    assert run.steps["find_customer"].attempts == 1


def test_values_that_the_model_makes_up_are_marked_for_the_approver(desk):
    # The model's three steps are unordered, and the recorded repair prompt shows how each had ended.
    desk.options |= {"planner": "plan", "budget": {"max_parallel": 1}, "tool_options": {"refund": {"duration": 9}}}
    run = desk.run("Refund the kettle that ann@example.com bought")
    request = next(iter(history(run.id).state().requests.all.values())).opened
    assert request.arguments == {"order_id": "o1234567890", "amount": 10.99}
    assert "in neither the goal nor the inputs" in request.sources["amount"]
    assert (run.reason, refunds()) == ("loop_detected", [])


def test_the_saved_workflow_needs_no_model_and_policy_caps_it():
    shutil.copytree(DESK, ".", dirs_exist_ok=True)
    words = ["run", "--plan", "refund.yaml", "--input", "email=ann@example.com", "--json", "--input"]
    assert cli(*words, "item=espresso machine").json["reason"] == "denied"
    for _ in range(2):  # the second run finds the business key taken, and asks nobody
        for request in cli(*words, "item=kettle").json["requests"]:
            assert cli("approve", request["id"], "--as", "ann").status == 0
    assert refunds() == [("O-101", 39.5)]
