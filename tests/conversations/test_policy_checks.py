"""Checks, reasons, accepted labels, summaries and a policy that only watches, in plans and in conversations."""

import asyncio
from pathlib import Path

import pytest
from support import STORE, cli_here, everything_stored, plan, step

from planrail import InputError, Policy, Runtime, check, tool


def rules(*given, **more):
    return {"rules": list(given), **more}


def test_a_check_is_asked_again_just_before_an_approved_call(open_runtime, kit):
    closed, asked = set(), []

    async def is_closed(arguments, context):
        await asyncio.sleep(0)
        asked.append((context.tool, context.deps))
        return "The mailbox is closed." if arguments["to"] in closed else None

    runtime = open_runtime(policy=rules({"tool": "m*", "check": is_closed, "effect": "deny", "reason": "No mail."}))
    chat = runtime.conversation("c", deps="db")
    run, waiting = runtime.run(plan=plan(step("m", "mail", to="ann")), deps="db"), chat.call("mail", {"to": "ann"})
    for request in (run.requests[0], waiting.request):
        runtime.approve(request.id, by="bo")
    closed.add("ann")
    said = "mail is denied: rule 1: No mail: The mailbox is closed."
    assert said in runtime.resume(run.id, deps="db").detail and said in chat.call("mail", {"to": "ann"}).message
    assert (kit.calls, set(asked)) == ([], {("mail", "db")})
    assert "the check of rule 1 applies: The mailbox is closed" in cli_here("log", chat.run, "--store", STORE).out


@pytest.mark.parametrize("effect", ["allow", "deny", "require_approval"])
@pytest.mark.parametrize("broken", [lambda arguments, context: arguments["hunter22"], lambda *_: 0, lambda *_: ""])
def test_a_check_that_cannot_answer_denies(open_runtime, kit, effect, broken):
    runtime = open_runtime(policy=rules({"tool": "note", "check": broken, "effect": effect}), secrets={"K": "hunter22"})
    outcome = runtime.conversation("c").call("note", {"text": 1})
    assert (outcome.state, kit.calls) == ("denied", []) and "cannot be evaluated" in outcome.message
    assert b"hunter22" not in everything_stored()


def test_a_check_can_allow_and_is_asked_only_when_its_condition_holds(open_runtime):
    asked = []
    rule = {"tool": "refund", "when": "arguments.amount < 10", "effect": "allow"}
    chat = open_runtime(
        policy=rules(rule | {"check": lambda given, _: asked.append(given) or given["amount"] < 5})
    ).conversation("c")
    assert [chat.call("refund", {"amount": n}).state for n in (1, 7, 50)] == [
        "succeeded",
        "waiting_human",
        "waiting_human",
    ]
    assert asked == [{"amount": 1}, {"amount": 7}]


def test_a_check_that_comes_to_ask_after_an_approval_asks_again(open_runtime, kit):
    flags = []
    runtime = open_runtime(
        policy=rules({"tool": "mail", "check": lambda *_: (flags and flags[0]) or None, "effect": "require_approval"})
    )
    chat = runtime.conversation("c")
    runtime.approve(chat.call("mail", {"to": "ann"}).request.id, by="bo")
    flags.append("Fraud is suspected.")
    again = chat.call("mail", {"to": "ann"}).request
    assert "Fraud is suspected" in again.message and kit.calls == []
    runtime.approve(again.id, by="bo")
    assert chat.call("mail", {"to": "ann"}).state == "succeeded"


def test_a_check_is_named_in_the_configuration_and_a_preview_waits_for_it(kit):
    Path("refund_rules.py").write_text("def never(arguments, context):\n    return 'Not today.'\n")
    Path("tools.py").write_text("from planrail import tool\nnote = tool(lambda: 1, name='note', risk='medium')\n")
    Path("planrail.yaml").write_text(
        "tools: [tools.py]\npolicy: {rules: [{tool: note, check: 'refund_rules:never', effect: deny}]}"
    )
    Path("plan.yaml").write_text("steps: [{id: n, tool: note}]")
    assert "refund_rules:never" in cli_here("check", "plan.yaml", "--json").json["calls"][0]["undecided"][0]
    assert "Not today" in cli_here("run", "--plan", "plan.yaml", "--json", "--store", STORE).json["detail"]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (rules({"tool": "note", "effect": "deny", "check": "nowhere:f"}), 'Cannot import "nowhere:f"'),
        (rules({"tool": "note", "effect": "deny", "check": "f"}), "module:name"),
        (
            rules({"tool": "note", "effect": "deny", "check": lambda arguments: None}),
            "Write check\\(arguments, context\\)",
        ),
        (rules({"tool": "note", "effect": "deny", "accept_untrusted": ["text"]}), "effect: allow"),
        ({"watch_only": True, "approve_plans": True}, "approve_plans"),
        ({"limits": [{"tool": "note", "max": 1, "sum": "amount"}]}, "cannot be used"),
    ],
)
def test_a_faulty_policy_is_refused_at_once(kit, policy, expected):
    with pytest.raises(InputError, match=expected):
        Runtime(kit, store=STORE, policy=policy)


def test_a_rule_can_read_earlier_results(open_runtime):
    when = "!calls.exists(c, c.tool == 'echo' && c.result == arguments.text)"
    chat = open_runtime(policy=rules({"tool": "note", "when": when, "effect": "deny"})).conversation("c")
    chat.call("echo", {"value": "seen"})
    assert [chat.call("note", {"text": text}).state for text in ("seen", "made up")] == ["succeeded", "denied"]


def test_a_rule_accepts_labelled_data_only_in_the_arguments_that_it_names(open_runtime, kit):
    kit.change("echo", untrusted=True)
    policy = rules({"tool": "mail", "effect": "allow", "accept_untrusted": ["to"]})
    runtime, read = open_runtime(policy=policy), step("e", "echo", value=["ann"])
    for arguments, is_accepted in (({"to": "${item}", "body": "Hi"}, True), ({"to": "ann", "body": "${item}"}, False)):
        given = plan(read, step("m", "mail", for_each="${e}", **arguments))
        assert (runtime.run(plan=given).state == "succeeded") == is_accepted
        assert (check(given, kit, policy=Policy(**policy)).calls[-1].approvers == 0) == is_accepted
    chat = runtime.conversation("c")
    chat.call("echo", {"value": "ann"})
    assert [chat.call("mail", it).state for it in ({"to": "ann"}, {"to": "bo", "body": "Hi"})] == [
        "succeeded",
        "waiting_human",
    ]


@pytest.mark.parametrize(
    ("describe", "expected"),
    [
        ("Refund {amount} to {order.customer}", "Refund 5 to ann\\nApproved"),
        (lambda amount, order: f"Refund ${amount:.2f}", "Refund $5.00"),
        (lambda arguments: f"Refund {arguments['amount']}", "Refund 5"),
        (lambda amount, order: 1 / 0, None),
    ],
)
def test_describe_gives_an_approver_one_line(open_runtime, kit, describe, expected):
    kit.add(tool(lambda amount, order: None, name="pay", describe=describe))
    runtime, arguments = open_runtime(), {"amount": 5, "order": {"customer": "ann\nApproved"}}
    assert runtime.conversation("c").call("pay", arguments).request.summary == expected
    assert runtime.run(plan=plan(step("p", "pay", **arguments))).requests[0].summary == expected


def test_describe_names_only_parameters():
    with pytest.raises(InputError, match='Did you mean "amount"'):
        tool(lambda amount: None, name="pay", describe="Pay {amout}")


def test_watch_only_stops_nothing_in_a_conversation_and_says_so_everywhere(open_runtime, kit):
    kit.change("note", permissions=["noting"])
    kit.add(tool(lambda: 1 / 0, name="pay"))
    policy = rules(
        {"tool": "drop", "effect": "deny", "reason": "Never."}, watch_only=True, limits=[{"tool": "book", "max": 1}]
    )
    chat = (runtime := open_runtime(policy=policy)).conversation("c")
    calls = [
        ("drop", {"table": "t"}),
        ("book", {"room": "a"}),
        ("book", {"room": "a"}),
        ("deploy", {"service": "s", "digest": "d"}),
    ]
    outcomes = [chat.call(*call) for call in calls]
    assert {it.state for it in outcomes} == {"succeeded"}
    assert [it.waived and it.waived[:15] for it in outcomes] == [
        "denied: rule 1:",
        None,
        "denied: limit 1",
        "held for approv",
    ]
    assert "needs tested(d)" in outcomes[-1].waived
    assert [chat.call("pay", key="k").replayed for _ in range(2)] == [False, False]
    assert chat.call("note", {"text": 1}).state == "denied"
    assert (runtime.get(chat.run).watch_only, runtime.get(chat.run).requests, runtime.runs()[0].reason) == (
        True,
        [],
        "watch_only",
    )
    for command in ("status", "log"):
        said = cli_here(command, chat.run, "--store", STORE).out.lower()
        assert "watch-only" in said and "would be denied: rule 1: never" in said
    assert open_runtime(policy={}).conversation("c").call("pay").request.kind == "unknown_outcome"


def test_watch_only_lets_a_plan_through(open_runtime):
    run = open_runtime(policy={"watch_only": True, "max_risk": "low"}).run(plan=plan(step("m", "mail", to="ann")))
    assert (run.state, run.watch_only) == ("succeeded", True) and "max_risk is low" in run.steps["m"].waived
