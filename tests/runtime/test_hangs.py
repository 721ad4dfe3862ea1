"""Whatever users' code raises, and wherever a runtime is forked to, a run ends. Each case has a process to hang in."""

import asyncio
import subprocess
import sys
import textwrap

import pytest

from planrail.runtime.local.threads import LoopCallbacks


def printed(program):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_an_error_that_cannot_be_shown_or_is_no_exception_ends_its_run():
    lines = printed(
        """
        import asyncio
        from planrail import BlockingRuntime, ToolFailed, probe, resource, tool

        def broken(self): raise SystemExit
        kinds = [
            type(f"Mute{base.__name__}", (base,), {"__str__": broken, "__repr__": broken})
            for base in (Exception, ToolFailed, BaseException, KeyboardInterrupt, SystemExit, GeneratorExit)
        ]
        for kind in [*kinds, asyncio.CancelledError]:
            def throw(*_): raise kind()
            async def throw_later(*_): raise kind()

            @tool(risk="low")
            def plain() -> None: throw()
            @tool(risk="low")
            async def awaited() -> None: throw()
            @tool(risk="low")
            async def spawning() -> None: await asyncio.create_task(throw_later())
            @tool(risk="medium", compensate=lambda result: throw())
            def undone() -> None: pass
            @tool(risk="medium", reconcile=lambda: throw())
            def reconciled() -> None: raise OSError
            @tool(risk="low", reads=["row:1"])
            def reading() -> None: pass
            @tool(risk="low", preconditions=["ready"])
            def needing() -> None: pass
            tools = [plain, awaited, spawning, undone, reconciled, reading, needing]
            tools += [resource("row")(lambda name: throw()), probe("ready")(lambda: throw())]

            def told(run):
                said = [run.detail, *(s.error for s in run.steps.values()), *(r.message for r in run.requests)]
                return run.state != "succeeded" and kind.__name__ in str(said)

            with BlockingRuntime(tools, store=":memory:") as runtime:
                for name in ("plain", "awaited", "spawning", "reconciled", "reading", "needing"):
                    print(kind.__name__, name, told(runtime.run(plan={"steps": [{"id": "a", "tool": name}]})))
                run = runtime.rollback(runtime.run(plan={"steps": [{"id": "a", "tool": "undone"}]}).id)
                print(kind.__name__, "compensate", kind.__name__ in str([run.requests, run.open_risks]))
            for name, options in {
                "planner": {"planner": type("Planner", (), {"next_step": throw})()},
                "async planner": {"planner": type("Planner", (), {"next_step": throw_later})()},
                "model": {"planner": "react", "model": type("Model", (), {"complete": throw_later})()},
            }.items():
                with BlockingRuntime(tools, store=":memory:", **options) as runtime:
                    print(kind.__name__, name, told(runtime.run("Go")))
        """
    )
    assert (len(lines), [line for line in lines if not line.endswith("True")]) == (70, [])


def test_a_callback_that_raises_is_reported_and_the_others_still_run():
    async def main():
        heard, inbox, last = [], LoopCallbacks.current(), asyncio.Event()
        inbox.loop.set_exception_handler(lambda _, context: heard.append(type(context["exception"])))
        for callback in (lambda: 1 / 0, lambda: heard.append("second"), last.set):
            inbox.post(callback)
        await asyncio.wait_for(last.wait(), 30)
        return heard

    assert asyncio.run(main()) == [ZeroDivisionError, "second"]


FORKING = """
    import os
    from planrail import BlockingRuntime, InputError, tool

    runtime = BlockingRuntime([tool(lambda: os.getpid(), name="pid", risk="low")], store={store!r})
    def run():
        try:
            ran = runtime.run(plan={{"steps": [{{"id": "a", "tool": "pid"}}]}})
            print(ran.steps["a"].result == os.getpid(), flush=True)
        except InputError as error:
            print("forked" in error.message and "refused", flush=True)
    {before}
    hold, release = os.pipe()
    children = []
    for _ in range(2):  # the first child keeps its runtime open while the second runs
        wait, done = os.pipe()
        if not (child := os.fork()):
            run()
            os.write(done, b"x"); os.read(hold, 1)
            runtime.close()
            os._exit(0)
        os.read(wait, 1)
        children.append(child)
    os.write(release, b"xx")
    for child in children:
        os.waitpid(child, 0)
    run()
"""


@pytest.mark.parametrize(
    ("store", "before", "expected"),
    [
        ("runs.db", "", ["True"] * 3),
        ("runs.db", "run(); runtime.close()", ["True"] * 4),
        ("runs.db", "run()", ["True", "refused", "refused", "True"]),
        (":memory:", "", ["refused", "refused", "True"]),
    ],
)
def test_a_forked_runtime_works_or_is_refused_and_the_parent_goes_on(store, before, expected):
    assert printed(FORKING.format(store=store, before=before)) == expected


def test_an_async_runtime_that_was_used_before_a_fork_refuses_in_the_child():
    assert printed(
        """
        import asyncio, os
        from planrail import InputError, Runtime, tool

        runtime = Runtime([tool(lambda: 1, name="one", risk="low")])
        def run():
            print(asyncio.run(runtime.run(plan={"steps": [{"id": "a", "tool": "one"}]})).state, flush=True)
        run()
        if not (child := os.fork()):
            try:
                run()
            except InputError:
                print("refused", flush=True)
            asyncio.run(runtime.__aexit__())
            os._exit(0)
        os.waitpid(child, 0)
        run()
        """
    ) == ["succeeded", "refused", "succeeded"]
