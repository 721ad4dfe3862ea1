"""A value that a model or the user gave reaches the tool, or someone is told. Nothing takes its place unseen."""

from typing import Any

import pytest
from puppet import calls
from pydantic import BaseModel
from support import Host, history, plan, step

from planrail import Tool, tool
from planrail.core.events import Decided
from planrail.models.base import Reply
from planrail.testing import ScriptedModel


class Invoice(BaseModel):
    cents: int
    payee: str


class Books:
    def __init__(self, risk="medium"):
        self.made = made = []

        @tool(risk="low")
        def invoice(number: str) -> Invoice:
            return Invoice(cents=8800, payee="P-1")

        @tool(risk=risk)
        def pay(cents: int) -> None:
            made.append(cents)

        @tool(risk=risk)
        def remind(payee: str) -> None:
            made.append(payee)

        @tool(risk="medium")
        def purge(folder: str, keep_days: int = 0, dry: bool = False, label: str = "old") -> None:
            made.append((folder, keep_days, dry, label))

        @tool(risk="medium", idempotent=True)
        def switch(position: str) -> None:
            made.append(position)

        @tool(risk="medium")
        def ring() -> None:
            made.append("ring")

        self.tools = [invoice, pay, remind, purge, switch, ring]

    def start(self, planner, goal, *replies, inputs=None, **options):
        self.model = ScriptedModel(*replies)
        self.host = Host(self.tools, planner=planner, model=self.model, **options)
        return self.host.run(goal, inputs=inputs)

    def answer(self, run, text):
        self.host.answer(run.requests[0].id, text)
        return self.host.resume(run.id)


@pytest.fixture
def books():
    return Books()


def logged(run):
    events = [event for turn in history(run.id).turns for event in turn.events if isinstance(event, Decided)]
    return " ".join(event.decision.get("reason_summary") or "" for event in events)


@pytest.mark.parametrize("planner", ["goal", "auto", "direct"])
@pytest.mark.parametrize("goal", ["Pay $25 of invoice N-7", "Pay a quarter of invoice N-7", "Pay the postage on N-7"])
def test_an_amount_that_the_model_worked_out_is_asked_about(books, planner, goal):
    behind = {} if planner == "direct" else {"number": "N-7"}
    run = books.start(planner, goal, calls(("pay", {"cents": 2500, **behind})))
    assert ("The model wrote 2500" in run.requests[0].message, books.made) == (True, [])
    assert (books.answer(run, "2500").state, books.made) == ("succeeded", [2500])


def test_the_answer_may_name_the_look_up_and_is_asked_again_if_it_does_not_fit(books):
    run = books.start("goal", "Pay invoice N-7", calls(("pay", {"number": "N-7", "cents": 1})))
    run = books.answer(run, "plenty")
    assert (run.requests[0].kind, books.made) == ("clarification", [])
    assert (books.answer(run, "invoice").state, books.made) == ("succeeded", [8800])


def test_an_id_does_not_give_way_to_a_look_up_that_nobody_would_see(books):
    run = books.start("goal", "Remind Bo about N-7", calls(("remind", {"number": "N-7", "payee": "P-2"})))
    assert ('"P-2"' in run.requests[0].message, books.made) == (True, [])


def test_an_allow_rule_leaves_no_approver_so_the_user_is_asked():
    books, policy = Books("high"), {"rules": [{"tool": "p*", "effect": "allow"}]}
    run = books.start("goal", "Pay the postage on N-7", calls(("pay", {"number": "N-7", "cents": 450})), policy=policy)
    assert (run.requests[0].kind, books.made) == ("clarification", [])


def test_with_an_approver_the_look_up_is_used_and_the_models_value_is_on_record():
    run = Books("high").start("goal", "Pay invoice N-7", calls(("pay", {"number": "N-7", "cents": 1})))
    assert run.requests[0].arguments == {"cents": 8800}
    assert all("The model wrote cents = 1" in text for text in (run.requests[0].message, logged(run)))


@pytest.mark.parametrize("written", [{"cents": 2500}, {}, {"cents": None}])
@pytest.mark.parametrize("goal", ["Pay $25 of invoice N-7", "Pay half of invoice N-7"])
def test_a_look_up_never_stands_in_for_an_amount_in_the_goal(goal, written):
    run = Books("high").start("goal", goal, calls(("pay", {"number": "N-7", **written})))
    assert (run.requests[0].kind, '"cents"' in run.requests[0].message) == ("clarification", True)


@pytest.mark.parametrize("planner", ["goal", "direct"])
@pytest.mark.parametrize(("answer", "days"), [("14", 14), ("omit", 0)])
def test_an_optional_argument_does_not_fall_back_on_its_default(books, planner, answer, days):
    run = books.start(
        planner, "Purge logs, but keep a fortnight", calls(("purge", {"folder": "logs", "keep_days": 14}))
    )
    assert books.made == []
    books.answer(run, answer)
    assert books.made == [("logs", days, False, "old")]


@pytest.mark.parametrize("planner", ["goal", "direct"])
def test_empty_text_is_a_value_and_an_input_is_not_left_out(books, planner):
    books.start(planner, "Purge logs", calls(("purge", {"folder": "logs", "label": ""})), inputs={"dry": True})
    assert books.made == [("logs", 0, True, "")]


@pytest.mark.parametrize("planner", ["goal", "direct"])
@pytest.mark.parametrize(("given", "written"), [({"dry": True}, {"dry": False}), ({"keep_days": 3}, {"keep_days": 9})])
def test_where_the_model_and_an_input_disagree_neither_wins_unasked(books, planner, given, written):
    run = books.start(planner, "Purge logs", calls(("purge", {"folder": "logs", **written})), inputs=given)
    assert (run.requests[0].kind, books.made) == ("clarification", [])


@pytest.mark.parametrize("planner", ["goal", "direct"])
def test_an_answer_is_for_one_call(books, planner):
    run = books.start(planner, "Pay $1 and then $2", calls(("pay", {"cents": 100}), ("pay", {"cents": 200})))
    run = books.answer(run, "100")
    assert "The model wrote 200" in run.requests[0].message
    books.answer(run, "200")
    assert books.made == [100, 200]


@pytest.mark.parametrize("planner", ["goal", "direct"])
def test_a_call_that_comes_again_after_another_is_made_again(books, planner):
    positions = ["on", "off", "on", "on"]
    books.start(planner, "Switch on, off and on", calls(*(("switch", {"position": p}) for p in positions)))
    assert books.made == ["on", "off", "on"]


def test_goal_asks_before_it_repeats_an_action(books):
    run = books.start("goal", "Ring, and ring again", calls(("ring", {}), ("ring", {})))
    assert (run.requests[0].kind, books.made) == ("review", [])
    assert (books.host.approved(run).state, books.made) == ("succeeded", ["ring", "ring"])


@pytest.mark.parametrize("planner", ["goal", "direct", "react"])
@pytest.mark.parametrize("stray", [{"keepdays": 14}, {"lable": None}, {"lable": ""}])
def test_an_argument_with_an_unknown_name_is_refused(books, planner, stray):
    run = books.start(planner, "Purge logs", *[calls(("purge", {"folder": "logs", **stray}))] * 2)
    assert (run.state, books.made) == ("failed", [])


@pytest.mark.parametrize("planner", ["goal", "direct", "react"])
def test_null_reaches_a_tool_that_takes_any_field(planner):
    got: list[Any] = []
    update = Tool.from_schema(lambda **fields: got.append(fields), {"type": "object"}, name="update", risk="medium")
    Host([update], planner=planner, model=ScriptedModel(calls(("update", {"owner": None})), "Done")).run("Unassign")
    assert got == [{"owner": None}]


RING = '{"name": "ring", "arguments": {}}'


@pytest.mark.parametrize(
    "reply",
    [
        f'<tool_call>{RING}</tool_call><tool_call>switch("on")</tool_call>',
        f'<tool_call>{RING}</tool_call><tool_call>{{"function": "switch"}}</tool_call>',
        f'{{"name": "switch", "calls": [{RING}]}}',
        '{"name": "ring", "tool": "switch"}',
        '{"name": "purge", "arguments": {"folder": "logs"}, "parameters": {"dry": true}}',
        '{"name": "switch", "arguments": {"position": "on", "position": "off"}}',
        Reply('{"name": "switch", "arguments": {"position": "o\ud800n"}}'),
        Reply('<tool_call>{"name": "switch", "arguments": {"position": "on"}}</tool_call>', calls=[{"name": "ring"}]),
    ],
    ids=range(8),
)
def test_a_reply_is_used_whole_or_not_at_all(books, reply):
    assert (books.start("direct", "Ring", reply).state, books.made) == ("failed", [])


def test_the_start_of_a_long_input_does_not_pass_for_the_whole(books):
    text = "word " * 100
    run = books.start("react", "Switch", *[calls(("switch", {"position": f"{text[:298]}…"}))] * 2, inputs={"to": text})
    assert (run.state, books.made, "only the start" in books.model.requests[1][-1].text) == ("failed", [], True)


def test_react_does_not_act_and_drop_the_question_that_came_with_the_call(books):
    asking = ("ask_user", {"question": "Are you sure?"})
    run = books.start("react", "Ring", calls(asking, ("ring", {})), calls(asking, ("ask_user", {"question": "Now?"})))
    assert (run.requests[0].message, books.made) == ("Are you sure? Now?", [])


@pytest.mark.parametrize("more", [{"question": "Are you sure?"}, {"cannot": "There is no tool to mail with."}])
def test_a_plan_does_not_run_and_drop_what_the_model_said_beside_it(books, more):
    run = books.start("plan", "Ring", {**plan(step("a", "ring")), **more}, {"question": "Well?"})
    assert (run.requests[0].message, books.made) == ("Well?", [])


def test_criteria_beside_a_plan_are_kept(books):
    run = books.start("plan", "Ring", {"plan": plan(step("a", "ring")), "success_criteria": "steps.a == null"})
    assert run.plan["success_criteria"] == ["steps.a == null"]


def test_a_value_beside_a_milestones_goal_is_not_lost(books):
    books.start("hierarchical", "Pay 5", {"milestones": [{"goal": "Pay", "cents": 5}]}, {"milestones": []})
    assert 'no "cents"' in books.model.requests[1][-1].text


SAVED = plan(
    step("a", "purge", folder="${inputs.folder}", dry="${inputs.dry}"),
    goal="Purge {folder}",
    inputs={"folder": {"type": "string"}, "dry": {"default": False}},
)


@pytest.mark.parametrize(
    ("goal", "folder"),
    [('purge  "a  b".', "a  b"), ("Purge a/..", "a/.."), ("Purge logs.", "logs"), ("Purge a.b!", "a.b")],
)
def test_a_saved_plans_hole_takes_the_users_text_as_it_is(books, goal, folder):
    books.start("saved", goal, planning={"plans": [SAVED]})
    assert books.made == [(folder, 0, False, "old")]


def test_a_saved_plans_default_does_not_hide_a_misspelt_input(books):
    run = books.start("saved", "Purge logs", inputs={"dyr": True}, planning={"plans": [SAVED]})
    assert (run.state, books.made) == ("failed", [])
