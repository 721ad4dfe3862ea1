"""No combination of replanning, edits, versions, `once` keys and doubt makes an effect twice."""

import threading
from pathlib import Path

import pytest
from support import FINISH, Host, Script, history, patch, plan, propose, step, until

from planrail import RetryableError, StepContext, ToolFailed, tool
from planrail.core.execution import compensation
from planrail.tools.failures import ReportedFailure

PEOPLE = ["ann", "bo", "cy"]


def payer(ledger, fails_once=(), **options):
    failing = list(fails_once)

    @tool(**{"risk": "medium", **options})
    def pay(to: str, amount: int = 10) -> str:
        if to in failing:
            failing.remove(to)
            raise ToolFailed("busy")
        ledger.append((to, amount))
        return to

    return pay


def pay_each(id="p", items=PEOPLE, **more):
    return step(id, "pay", to="${item}", for_each=items, max_parallel=1, **more)


def approve_all(host, run):
    while run.requests and run.requests[0].kind == "approval":
        run = host.approved(run)
    return run


@pytest.mark.parametrize("id", ["p", "renamed"])
def test_a_replan_keeps_finished_items_that_share_a_written_resource(kit, id):
    ledger = []
    kit.add(payer(ledger, ["cy"], writes=["account:main"], on_conflict="lock"))
    planner = Script(propose(pay_each()), propose(pay_each(id), step("e", "echo")), FINISH)
    assert Host(kit, planner=planner).run("Pay").state == "succeeded"
    assert [to for to, _ in ledger] == PEOPLE


def test_finished_items_are_kept_though_the_later_ones_changed_what_they_read(kit):
    @tool(risk="medium", reads=["file:book"], writes=["file:book"], on_conflict="lock")
    def pay(to: str) -> None:
        if to == "cy" and not kit.of("echo"):
            raise ToolFailed("busy")
        Path("book").write_text(f"{Path('book').read_text()} {to}")

    Path("book").touch()
    kit.add(pay)
    planner = Script(propose(pay_each()), patch(step("e", "echo"), pay_each(after=["e"])), FINISH)
    assert Host(kit, planner=planner).run("Pay").state == "succeeded"
    assert Path("book").read_text().split() == PEOPLE


@pytest.mark.parametrize(("answer", "made"), [("keep", ["ann", "bo"]), ("redo", ["ann", "bo", "ann"])])
def test_a_call_whose_write_was_overwritten_is_made_again_only_on_a_persons_word(kit, answer, made):
    ledger = []
    kit.add(payer(ledger, writes=["account:main"]))
    first = [step("a", "pay", to="ann"), step("b", "pay", to="bo", after=["a"]), step("f", "fail", after=["b"])]
    host = Host(
        kit, planner=Script(propose(*first), patch(step("c", "pay", to="ann", after=["b"]), remove=["f"]), FINISH)
    )
    run = host.run("Pay")
    assert "another call has written to the same place since" in run.requests[0].message
    host.answer(run.requests[0].id, answer)
    assert (host.resume(run.id).state, [to for to, _ in ledger]) == ("succeeded", made)


def test_two_steps_from_different_revisions_both_take_an_earlier_result(kit):
    ledger = []
    kit.add(payer(ledger))
    planner = Script(
        propose(step("a", "pay", to="ann"), step("f", "fail", after=["a"])),
        patch(step("g", "fail", message="g"), step("b", "pay", to="ann", after=["g"]), remove=["f"]),
        patch(step("g", "fail", message="g", optional=True), step("c", "pay", to="ann")),
        FINISH,
    )
    assert (Host(kit, planner=planner).run("Pay").state, ledger) == ("succeeded", [("ann", 10)])


def test_a_replan_keeps_an_item_that_an_approver_edited(kit):
    ledger = []
    kit.add(payer(ledger, ["bo"], risk="high"))
    each = pay_each(items=["ann", "bo"])
    host = Host(kit, planner=Script(propose(each), patch(each, step("e", "echo")), FINISH))
    run = approve_all(host, host.approved(host.run("Pay"), edits={"amount": 5}))
    assert (run.state, ledger) == ("succeeded", [("ann", 5), ("bo", 10)])


def test_an_edited_call_that_is_planned_again_under_another_id_goes_to_a_person(kit):
    ledger = []
    kit.add(payer(ledger, risk="high"))
    first = propose(step("a", "pay", to="ann"), step("f", "fail", after=["a"]))
    host = Host(kit, planner=Script(first, propose(step("b", "pay", to="ann")), FINISH))
    (review,) = host.approved(host.run("Pay"), edits={"amount": 5}).requests
    assert (review.kind, review.arguments, ledger) == ("review", {"to": "ann", "amount": 5}, [("ann", 5)])


@pytest.mark.parametrize("change", ["edit", "version", "default"])
def test_keeping_calls_keeps_them_whatever_has_changed_about_them(kit, change):
    ledger = []
    kit.add(tool(lambda: Path("list").read_text().split(), name="names", risk="low", reads=["file:list"]))
    kit.add(payer(ledger, risk="high"))
    Path("list").write_text("ann")
    host = Host(kit)
    run = host.steps(step("n", "names"), pay_each(items="${n}"), step("m", "mail", to="x", after=["p"]))
    run = host.approved(run, edits={"amount": 5} if change == "edit" else None)
    Path("list").write_text("bo ann ann")
    if change == "version":
        kit.change("pay", version="2")
    if change == "default":
        kit.add(tool(lambda to, amount=11: ledger.append((to, amount)), name="pay"))
    run = host.resume(run.id)
    assert "keep those calls" in run.requests[0].message
    assert approve_all(host, host.approved(run)).state == "succeeded"
    assert [to for to, _ in ledger] == ["ann", "bo", "ann"]  # the list names her twice, and one payment was kept


# Keys


def refunder(ledger, *endings, **options):
    """Each attempt ends as the next of `endings` says: (whether it takes effect, what it raises)."""
    left = list(endings)

    @tool(**{"risk": "medium", "once": "refund:{order}", **options})
    def refund(order: str, amount: int) -> str:
        acts, error = left.pop(0) if left else (True, None)
        if acts:
            ledger.append(amount)
        if error:
            raise error
        return "done"

    return Host([refund])


def refund(amount, id="r", **more):
    return step(id, "refund", order="o1", amount=amount, **more)


LOST, REFUSED = (True, ConnectionError("lost")), (False, RetryableError("busy"))


@pytest.mark.parametrize(("retries", "runs"), [(1, 1), (0, 2)], ids=["a retry", "another run"])
def test_a_key_stays_taken_when_the_repeat_of_a_call_in_doubt_fails_cleanly(retries, runs):
    ledger = []
    host = refunder(ledger, LOST, REFUSED, idempotent=True, retries=retries)
    assert [host.steps(refund(10)).state for _ in range(runs)] == ["failed"] * runs
    (request,) = host.steps(refund(20)).requests
    assert (request.kind, request.details["key"], ledger) == ("unknown_outcome", "refund:o1", [10])


@pytest.mark.parametrize(
    ("happened", "amount", "state", "paid"),
    [
        (True, 10, "succeeded", []),
        (True, 20, "failed", []),
        (False, 10, "succeeded", [10]),
        (False, 20, "succeeded", [20]),
    ],
)
def test_a_person_settles_a_key_that_an_ended_run_left_in_doubt(happened, amount, state, paid):
    ledger = []
    host = refunder(ledger, (False, ReportedFailure("the bank timed out")))
    first = host.steps(refund(10))
    assert (first.state, first.open_risks) == ("failed", ['"r" (refund) may or may not have taken effect'])
    run = host.steps(refund(amount))
    host.resolve(run.requests[0].id, happened=happened, result="by hand" if happened else None)
    assert (host.resume(run.id).state, ledger) == (state, paid)
    assert (host.steps(refund(30)).steps["r"].error or "").startswith("refund:o1 has already been done")


@pytest.mark.parametrize("options", [{"once": None}, {}], ids=["an equal call", "the same key"])
@pytest.mark.parametrize("happened", [True, False])
def test_a_reported_failure_goes_to_a_person_before_it_is_tried_again(options, happened):
    ledger, amount = [], 10 if options else 20
    host = refunder(ledger, (happened, ReportedFailure("the bank timed out")), **options)
    host.options["planner"] = Script(
        propose(refund(10)),
        propose(refund(amount, "s", description="again"), step("t", "refund", order="o2", amount=1, after=["s"])),
        {"decision": "give_up"},
    )
    run = host.run("Refund")
    (request,) = run.requests
    assert (request.kind, request.step) == ("unknown_outcome", "r")
    host.resolve(request.id, happened=happened)
    host.resume(run.id)
    assert [each for each in ledger if each != 1] == ([10] if happened else [amount])


def test_a_reconcile_settles_a_reported_failure_with_nobody_asked(kit):
    ledger = []
    (made,) = refunder(ledger, (True, ReportedFailure("no")), reconcile=lambda **_: "found" if ledger else None).tools
    kit.add(made)
    planner = Script(propose(refund(10)), patch(refund(10), step("e", "echo")), FINISH)
    run = Host(kit, planner=planner).run("Refund")
    assert (run.state, run.steps["r"].result, run.open_risks, ledger) == ("succeeded", "found", [], [10])


@pytest.mark.parametrize("result", [{"error": "declined"}, None, float("nan")])
def test_a_keyed_result_that_failed_its_run_fails_the_next(result):
    made = []

    @tool(risk="medium", once="the refund")
    def refund() -> float:
        made.append(1)
        return result

    assert [Host([refund]).steps(step("r", "refund")).state for _ in range(2)] == ["failed", "failed"]
    assert made == [1]


def test_late_news_of_one_run_does_not_free_the_key_that_another_has_used():
    ledger, go_on = [], threading.Event()

    @tool(risk="medium", idempotent=True, once="refund:{order}", timeout=0.1)
    def refund(order: str, amount: int) -> None:
        if not go_on.is_set():
            go_on.wait(30)
            raise ToolFailed("too late")
        ledger.append(amount)

    host = Host([refund])
    first = host.steps(step("r", "refund", order="o1", amount=10))
    go_on.set()
    until(lambda: history(first.id).inbox)
    host = Host([refund.with_options(timeout=30)])
    assert host.steps(step("r", "refund", order="o1", amount=10)).state == "succeeded"
    assert host.resume(first.id).open_risks == []
    assert (host.steps(step("r", "refund", order="o1", amount=20)).state, ledger) == ("failed", [10])


def test_a_key_is_in_doubt_once_a_run_has_undone_the_effect_that_another_run_shares():
    ledger = []
    host = refunder(ledger, LOST, idempotent=True, compensate=lambda result, **_: ledger.clear())
    first = host.steps(refund(10))
    assert host.steps(refund(10)).state == "succeeded"
    assert (host.approved(host.rollback(first.id)).open_risks, ledger) == ([], [])
    assert f"run {first.id} has undone" in host.steps(refund(20)).requests[0].message
    assert (host.steps(refund(10)).state, ledger) == ("succeeded", [10])


def test_a_call_is_not_undone_under_a_step_that_took_its_result_by_key(kit):
    kit.change("book", once="room:{room}")
    first = [step("a", "book", room="x"), step("e", "echo"), step("b", "book", room="x", after=["e"])]
    planner = Script(
        propose(*first, step("f", "fail", after=["a", "b"])), patch(step("a", "book", room="y"), remove=["f"]), FINISH
    )
    run = Host(kit, planner=planner).run("Book")
    assert (run.state, kit.of("book"), kit.of("unbook")) == ("succeeded", ["x", "y"], [])
    assert (Host(kit).rollback(run.id).steps["b"].state, kit.of("unbook")) == ("compensated", ["y", "x"])


def test_a_keyed_idempotent_call_can_be_polled():
    replies = ["pending", "pending", "done"]
    start = tool(lambda: replies.pop(0), name="start", risk="medium", idempotent=True, once="the job")
    polled = step("s", "start", poll={"every": 0.01, "for": 30}, success_criteria=["result == 'done'"])
    assert [Host([start]).steps(polled).steps["s"].result for _ in range(2)] == ["done", "done"]


# Totals


def capped(limit):
    total = f"sum(calls.map(c, c.arguments.amount)) + double(arguments.amount) > {limit}"
    return {"rules": [{"tool": "refund", "effect": "deny", "when": total}]}


@pytest.mark.parametrize(("error", "idempotent"), [(TimeoutError("lost"), True), (ReportedFailure("no"), False)])
def test_a_total_counts_calls_that_may_have_happened(error, idempotent):
    ledger = []
    host = refunder(ledger, *[(True, error)] * 3, idempotent=idempotent)
    host.options["policy"] = capped(100)
    run = host.steps(step("r", "refund", order="${item}", amount=60, for_each=["a", "b", "c"], max_parallel=1))
    assert (run.reason, ledger) == ("denied", [60])


def test_a_total_counts_the_attempts_of_one_idempotent_call_once():
    ledger = []
    host = refunder(ledger, LOST, LOST, idempotent=True, retries=2)
    host.options["policy"] = capped(100)
    run = host.steps(refund(60), step("s", "refund", order="o2", amount=40, after=["r"]))
    assert (run.state, run.open_risks) == ("succeeded", [])


# Undoing


def scaler(world, **options):
    def undo(result, n):
        world["log"].append("undo")
        world["n"] = 1 if result is None else result

    @tool(**{"risk": "medium", "idempotent": True, "compensate": undo, **options})
    def scale(n: int, context: StepContext) -> int:
        if hold := world.pop(("hold", context.attempt), None):
            hold.wait(30)
        before, world["n"] = world["n"], n
        world["log"].append(n)
        return before

    return Host([scale])


@pytest.mark.parametrize("sizes", [[3, 5, 3], [3, 3]])
def test_each_of_several_equal_calls_is_undone(sizes):
    host = scaler(world := {"n": 1, "log": []})
    run = host.rollback(host.steps(step("s", "scale", n="${item}", for_each=sizes, max_parallel=1)).id)
    assert (world["n"], world["log"].count("undo"), run.open_risks) == (1, len(sizes), [])


@pytest.mark.parametrize("retries", [0, 1], ids=["the call", "its first attempt"])
def test_an_undo_waits_for_a_call_that_was_given_up_on(monkeypatch, retries):
    monkeypatch.setattr(compensation, "STRAGGLER_WAIT", 0.05)
    world = {"n": 1, "log": [], ("hold", 1): (hold := threading.Event())}
    host = scaler(world, timeout=0.3, retries=retries)
    run = host.rollback(host.run(plan=plan(step("s", "scale", n=3))).id)
    if not retries:
        run = host.approved(run)
    assert "may still be running" in run.requests[0].message
    assert "undo" not in world["log"]
    hold.set()
    until(lambda: history(run.id).inbox)
    run = host.resume(run.id)
    assert (world["n"], world["log"][-1], run.open_risks, run.requests) == (1, "undo", [], [])


def test_an_effect_that_comes_after_it_was_called_undone_is_an_open_risk():
    world = {"n": 1, "log": [], ("hold", 1): (hold := threading.Event())}
    host = scaler(world, timeout=0.1)
    run = host.rollback(host.steps(step("s", "scale", n=3)).id)
    host.resolve(run.requests[0].id, happened=True)
    assert host.resume(run.id).open_risks == []
    hold.set()
    until(lambda: history(run.id).inbox)
    assert host.resume(run.id).open_risks == ['"s" (scale) took effect, and was not undone']
    assert (host.rollback(run.id).open_risks, world["n"]) == ([], 1)


def test_an_item_in_doubt_is_not_repeated_when_its_list_goes_stale(kit):
    ledger = []

    @kit.add
    @tool(risk="medium", reconcile=lambda to: "found")
    def pay(to: str) -> str:
        ledger.append(to)
        if ledger == ["ann"]:
            Path("app.txt").write_text("v2")
            raise ReportedFailure("the bank timed out")
        return to

    run = Host(kit).steps(step("b", "build", source="app.txt"), pay_each(items=["ann", "bo"], depends_on=["b"]))
    assert (ledger.count("ann"), [request.kind for request in run.requests]) == (1, ["review"])


def test_an_open_approval_gives_way_to_a_question_about_its_key():
    host = refunder([], (False, ReportedFailure("the bank timed out")), risk="high")
    waiting = host.steps(refund(10))
    assert host.approved(host.steps(refund(20))).state == "failed"
    assert [request.kind for request in host.resume(waiting.id).requests] == ["unknown_outcome"]
