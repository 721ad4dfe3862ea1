"""The loaders for public data, on tiny made-up files of the same shapes."""

import json
from pathlib import Path

import pytest
from support import FINISH, Script, call

from planrail import ToolFailed
from planrail.evaluation import bfcl, nestful, retail
from planrail.evaluation.shop import Shop
from planrail.evaluation.trial import Conditions, run_trial


def write(name, *rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def passes(case, *decisions):
    conditions = Conditions(options={"planners": {"mine": Script(*decisions, FINISH)}})
    folder = Path("trial").resolve()
    return run_trial(case, "mine" if decisions else "workflow", conditions, folder, Path("m.db").resolve())["success"]


def test_bfcl_scores_calls_by_its_rules():
    fields = {"city": {"type": "string"}, "days": {"type": "float", "default": 9}}
    tools = [{"name": "sky.look", "description": "", "parameters": {"type": "dict", "properties": fields}}]
    row = {"category": "multiple", "messages": [{"content": "Look"}], "tools": tools}
    expected = [{"sky.look": {"city": ["New York"], "days": [1, ""]}}]
    write("cases.jsonl", {**row, "id": "a", "expected": expected}, {**row, "id": "b", "expected": []})
    wanted, irrelevant = bfcl.cases(Path())
    right = call("sky.look", city="new-york")
    assert (passes(wanted), passes(wanted, right), passes(irrelevant, {"decision": "give_up"})) == (True, True, True)
    for wrong in ([call("sky.look", city="York")], [call("sky.look", city="New York", days=2)], [right, right]):
        assert not passes(wanted, *wrong)
    assert not passes(irrelevant, right)
    assert not passes(irrelevant, call("sky.look", city=5), {"decision": "give_up"})


def test_nestful_needs_the_real_flow_of_values():
    text = {"type": "string", "required": True}
    tool = {"subset": "s", "description": "", "parameters": {"x": text}, "outputs": {"y": text}}
    write("tools.jsonl", {**tool, "name": "f"}, {**tool, "name": "g"})
    made = [
        {"name": "f", "arguments": {"x": "a"}, "label": "v1"},
        {"name": "g", "arguments": {"x": "$v1.y$"}, "label": "v2"},
    ]
    row = {"id": "a", "subset": "s", "request": "Go", "calls": made, "defects": []}
    write("plans.jsonl", row, {**row, "id": "b", "defects": ["unknown_argument"]})
    [case] = nestful.cases(Path())
    assert passes(case, call("f", x="a"), call("g", x="${f_1.y}"))
    assert not passes(case, call("f", x="a"), call("g", x="a guess"))


def tables():
    variants = {
        id: {"item_id": id, "price": p, "options": {"n": id}, "available": True}
        for id, p in zip("abc", (5, 7, 20), strict=True)
    }
    item = {"item_id": "a", "product_id": "p", "price": 5, "options": {"n": "a"}}
    paid = {"transaction_type": "payment", "amount": 10, "payment_method_id": "gift"}
    return {
        "products": {"p": {"name": "Pen", "variants": variants}},
        "users": {"u": {"payment_methods": {"gift": {"id": "gift", "source": "gift_card", "balance": 17}}}},
        "orders": {"o": {"user_id": "u", "status": "pending", "items": [item, dict(item)], "payment_history": [paid]}},
    }


def test_each_changed_item_gets_its_own_price_and_a_refused_change_alters_nothing():
    shop = Shop(tables())
    for new, why in ((["c", "c"], "too low"), (["b", "z"], "no such variant"), (["b"], "one new item")):
        with pytest.raises(ToolFailed, match=why):
            shop.modify_pending_order_items("o", ["a", "a"], new, "gift")
    assert shop.tables == tables()
    order = shop.modify_pending_order_items("o", ["a", "a"], ["b", "c"], "gift")
    assert [item["price"] for item in order["items"]] == [7, 20]
    assert shop.tables["users"]["u"]["payment_methods"]["gift"]["balance"] == 0


def test_the_calculator_does_only_sums():
    assert Shop({}).calculate("(1 + 2) / 4") == "0.75"
    with pytest.raises(ToolFailed):
        Shop({}).calculate("9 ** 9 ** 9")


def test_retail_is_scored_by_the_database():
    after, given = Shop(tables()), {"order_id": "o", "reason": "no longer needed"}
    after.cancel_pending_order(**given)
    write("db.jsonl", *({"table": t, "id": id, "record": r} for t, rows in tables().items() for id, r in rows.items()))
    parameters = {"type": "object", "properties": {name: {"type": "string"} for name in given}}
    write(
        "tools.jsonl",
        {"name": "cancel_pending_order", "kind": "write", "description": "", "parameters": parameters, "returns": {}},
    )
    gold = [{"name": "cancel_pending_order", "arguments": given, "error": None}]
    write(
        "tasks.jsonl",
        {"id": "1", "scenario": {"reason": "Cancel"}, "gold_calls": gold, "expected_changes": after.tables},
    )
    Path("policy.md").write_text("Be kind.")
    [case] = retail.cases(Path())
    assert (passes(case), passes(case, FINISH), case.group) == (True, False, "as published")
    desk = case.environment()
    desk.tools[0](**given)
    assert desk.writes_without_consent == 1
