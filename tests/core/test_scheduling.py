"""The plan format at run time: order, branches, lists, polls, retries and time-outs."""

import asyncio
import threading

import pytest
from kit import RELEASE
from support import Host, plan, states, step

from planrail import BlockingRuntime, InputError, RetryableError, Runtime, StepContext, ToolFailed, tool


def test_the_async_api_runs_the_main_job(kit):
    async def main():
        async with Runtime(kit, store="runs.db") as runtime:
            run = await runtime.run(plan=plan(*RELEASE, output={"url": "${deploy}"}))
            assert (run.state, states(run)["deploy"]) == ("waiting_human", "waiting_human")
            assert (await runtime.approve(run.requests[0].id, by="ann")).state == "pending"
            return await runtime.resume(run.id), await runtime.runs()

    run, listed = asyncio.run(main())
    assert (run.state, run.reason, run.output) == ("succeeded", None, {"url": "https://api.example"})
    assert run.facts == ["deployed(api)", "tested(d-v1)"]
    assert [(row.id, row.state) for row in listed] == [(run.id, "succeeded")]


def test_the_blocking_form_works_inside_a_running_loop(kit):
    async def notebook_cell():
        with BlockingRuntime(kit, store=":memory:") as runtime:
            return runtime.run(plan=plan(step("a", "echo", value=1), output="${a}"))

    assert asyncio.run(notebook_cell()).output == 1


def test_an_empty_plan_succeeds_and_no_goal_is_an_error(host):
    assert host.steps().state == "succeeded"
    with pytest.raises(InputError, match="nothing to do"):
        host.run()


def test_nothing_runs_if_any_step_is_faulty(host, kit):
    run = host.steps(step("a", "echo"), step("z", "invented", after="a"))
    assert (run.reason, kit.calls, [d.step for d in run.diagnostics if d.severity == "error"]) == (
        "invalid_plan",
        [],
        ["z"],
    )


def test_a_missing_input_stops_the_run_before_it_starts(host):
    run = host.steps(step("a", "echo", value="${inputs.x}"), inputs={"x": {}})
    assert (run.reason, run.diagnostics[0].code) == ("invalid_plan", "missing_input")


def test_a_step_starts_when_its_own_dependencies_pass(kit):
    signal = threading.Event()
    kit.add(tool(name="slow", risk="low")(lambda: signal.wait(30)))
    kit.add(tool(name="wake", risk="low")(lambda: signal.set()))
    run = Host(kit).steps(step("slow", "slow"), step("a", "echo"), step("b", "wake", depends_on="a"))
    assert run.steps["slow"].result is True


def test_ready_steps_go_in_critical_path_order(kit):
    kit.change("note", duration=10)
    Host(kit, budget={"max_parallel": 1}).steps(
        step("a", "echo", value="a"), step("b", "echo", value="b"), step("c", "note", text="c", after="b")
    )
    assert [value for _, value in kit.calls] == ["b", "c", "a"]


def test_branches_skips_and_joins(host):
    run = host.run(
        plan=plan(
            step("big", "echo", value="big", when="inputs.n > 5"),
            step("small", "echo", value="small", when="inputs.n <= 5"),
            step("below", "echo", depends_on="big"),
            step("join", "echo", value="${big ?? small}"),
            step("neither", "echo", value="${big ?? below}"),
            output=["${join}", "${big}"],
        ),
        inputs={"n": "3"},
    )
    assert run.output == ["small", None]
    assert [id for id, state in states(run).items() if state == "skipped"] == ["big", "below", "neither"]


def test_a_failure_spreads_but_clean_up_and_other_branches_run(host):
    run = host.steps(
        step("bad", "fail", message="boom"),
        step("next", "echo", value="${bad}"),
        step("clean", "echo", after="next"),
        step("notice", "echo", when="states.bad == 'failed'"),
        step("other", "echo"),
    )
    assert (run.reason, run.detail) == ("step_failed", 'Step "bad" failed: boom.')
    assert list(states(run).values()) == ["failed", "skipped", "succeeded", "succeeded", "succeeded"]


def test_an_optional_failure_does_not_fail_the_run(host):
    run = host.steps(step("bad", "fail", optional=True), step("next", "echo", depends_on="bad"))
    assert (run.state, states(run)) == ("succeeded", {"bad": "failed", "next": "skipped"})


def test_a_plan_adds_criteria_and_effects_need_them_all(host):
    run = host.steps(
        step("a", "run_tests", digest="broken", success_criteria=["true"]),
        step("b", "run_tests", digest="x", success_criteria=["arguments.digest == 'y'"]),
    )
    assert (states(run), run.facts) == ({"a": "failed", "b": "failed"}, [])


def test_the_plans_own_criteria_decide_the_end(host):
    run = host.steps(step("a", "echo", value=1), success_criteria=["steps.a > 1"])
    assert (run.reason, "steps.a > 1" in run.detail) == ("goal_not_met", True)


@pytest.mark.parametrize(
    ("faulty", "expected"),
    [
        (step("b", "refund", amount="${a.x}"), "is not of type"),
        (step("b", "echo", value="${a.y}"), "${a.y} has no value: a has only x"),
        (step("b", "echo", when="steps.a.y"), "cannot be evaluated"),
        (step("b", "echo", for_each="${a.x}"), "needs a list"),
        (step("b", "deploy", service="s", digest="${a.x}"), "needs tested(text)"),
    ],
)
def test_the_gate_checks_again_on_real_values(host, kit, faulty, expected):
    run = host.run(plan=plan(step("a", "echo", value={"x": "text"}), faulty), facts=["tested(other)"])
    assert (run.reason, kit.names, run.requests) == ("step_failed", ["echo"], [])
    assert expected in run.steps["b"].error


def test_text_is_converted_only_where_the_schema_excludes_text(kit):
    @kit.add
    @tool(risk="high")
    def take(number: int, text: str, options: dict, either: str | list) -> None: ...

    arguments = {"number": "${inputs.n}", "text": "${inputs.n}", "options": '{"a": 1}', "either": "[1]"}
    run = Host(kit).run(plan=plan(step("a", "take", **arguments)), inputs={"n": "7"})
    assert run.requests[0].arguments == {"number": 7, "text": "7", "options": {"a": 1}, "either": "[1]"}


def test_items_keep_their_order_and_their_limit():
    running, most = set(), []

    @tool(risk="low")
    async def square(n: int) -> int:
        running.add(n)
        most.append(len(running))
        await asyncio.sleep(0.02 if n == 1 else 0)
        running.remove(n)
        return n * n

    steps = (
        step("a", "square", n="${item}", for_each=[1, 2, 3, 4], max_parallel=2),
        step("b", "square", n="${item}", for_each=[]),
    )
    run = Host([square]).steps(*steps, output=["${a}", "${b}"])
    assert (run.output, max(most), run.usage["steps"]) == ([[1, 4, 9, 16], []], 2, 4)


def test_each_item_is_gated_alone(host, kit):
    run = host.steps(step("all", "mail", to="${item}", for_each=["a", "b"]))
    assert [(r.step, r.arguments["to"]) for r in run.requests] == [("all[0]", "a"), ("all[1]", "b")]
    host.reject(run.requests[0].id, by="ann")
    run = host.approved(host.resume(run.id))
    assert (run.reason, kit.of("mail"), [item.state for item in run.steps["all"].items]) == (
        "rejected",
        ["b"],
        ["failed", "succeeded"],
    )


def test_a_poll_repeats_until_its_criteria_hold_and_is_no_loop():
    answers = iter([0, 0, 0, 0, 0, 1])
    look = tool(name="look", risk="low")(lambda: next(answers, 0))
    polling = step("a", "look", success_criteria=["result == 1"], poll={"every": 0.001, "for": 60})
    assert Host([look]).steps(polling).steps["a"].attempts == 6
    run = Host([look]).steps({**polling, "poll": {"every": 0.01, "for": 0.03}})
    assert (run.reason, run.steps["a"].error) == ("step_failed", "`result == 1` is false after 0.03 s")


@pytest.mark.parametrize(
    ("options", "error", "state", "attempts"),
    [
        ({"risk": "low"}, OSError, "succeeded", 2),
        ({"risk": "medium", "idempotent": True}, OSError, "succeeded", 2),
        ({"risk": "medium"}, RetryableError, "succeeded", 2),
        ({"risk": "medium"}, ToolFailed, "failed", 1),
        ({"risk": "medium", "clean_errors": [OSError]}, FileNotFoundError, "failed", 1),
        ({"risk": "medium"}, OSError, "unknown", 1),
        ({"risk": "medium"}, SystemExit, "unknown", 1),
        ({"risk": "low", "retries": 0}, OSError, "failed", 1),
    ],
)
def test_a_call_is_retried_only_where_that_is_safe(options, error, state, attempts):
    contexts = []

    @tool(**{"retries": 3, **options})
    def flaky(context: StepContext) -> None:
        contexts.append(context)
        if context.attempt == 1:
            raise error("once")

    run = Host([flaky]).run(plan=plan(step("a", "flaky")), principal="ann")
    assert (run.steps["a"].state, len(contexts)) == (state, attempts)
    assert len({(context.idempotency_key, context.principal.name) for context in contexts}) == 1


@pytest.mark.parametrize(("risk", "state"), [("low", "failed"), ("medium", "unknown")])
def test_a_time_out_stops_an_async_call(risk, state):
    @tool(risk=risk, timeout=0.02)
    async def hang() -> None:
        await asyncio.Event().wait()

    run = Host([hang]).steps(step("a", "hang"))
    assert (run.steps["a"].state, run.steps["a"].error) == (state, "it timed out after 0.02 s")


def test_a_thread_is_told_that_its_time_is_up():
    told = threading.Event()

    @tool(risk="low", timeout=0.02)
    def hang(context: StepContext) -> None:
        if context.cancellation.wait(30):
            told.set()
            threading.Event().wait(1)

    assert Host([hang]).steps(step("a", "hang")).reason == "step_failed"
    assert told.wait(30)


def test_many_runs_share_one_runtime(kit):
    async def main():
        async with Runtime(kit, store="runs.db") as runtime:
            plans = [
                plan(step("a", "note", text=n), step("b", "echo", value=n, after="a"), output="${b}") for n in range(40)
            ]
            return await asyncio.gather(*(runtime.run(plan=one) for one in plans))

    assert [run.output for run in asyncio.run(main())] == list(range(40))


def test_resuming_without_the_tools_loses_nothing(host):
    run = host.steps(step("a", "mail", to="ann"))
    Host().approve(run.requests[0].id, by="ann")
    with pytest.raises(InputError, match="needs tools that are not loaded: mail"):
        Host().resume(run.id)
    assert host.resume(run.id).state == "succeeded"
