import asyncio

import workloads as w

from planrail import Runtime, tool

TOOLS = [
    tool(w.noop, name="write", risk="medium"),
    tool(w.noop, name="read", risk="low"),
    tool(w.sleep, risk="low"),
]


def chain_plan(name: str, length: int) -> dict:
    sources = [1, *(f"${{s{n}}}" for n in range(length - 1))]
    return {"steps": [{"id": f"s{n}", "tool": name, "arguments": {"value": v}} for n, v in enumerate(sources)]}


class Engine:
    """Each method returns the work to time, which includes checking the plan."""

    def __init__(self, store: str) -> None:
        self.runner, self.runtime = asyncio.Runner(), Runtime(TOOLS, store=store)

    def running(self, *plans: dict):
        async def run_all():
            runs = await asyncio.gather(*(self.runtime.run(plan=plan) for plan in plans))
            assert all(run.state == "succeeded" for run in runs)

        return lambda: self.runner.run(run_all())

    def chain(self, size):
        return self.running(chain_plan("write", size))

    def reads(self, size):
        return self.running(chain_plan("read", size))

    def parallel(self, size):
        return self.running(
            {"steps": [{"id": f"s{n}", "tool": "write", "arguments": {"value": n}} for n in range(size)]}
        )

    def sleeps(self, size):
        steps = [
            {"id": f"s{c}_{p}", "tool": "sleep", "arguments": {"chain": c, "place": p}}
            | ({"depends_on": [f"s{c}_{p - 1}"]} if p else {})
            for c in range(w.CHAINS)
            for p in range(w.CHAIN_LENGTH)
        ]
        return self.running({"steps": steps})

    def runs(self, size):
        return self.running(*(chain_plan("write", w.STEPS_A_RUN) for _ in range(size)))
