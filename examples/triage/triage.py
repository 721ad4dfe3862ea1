"""Finds the cause of an incident, one hypothesis at a time, and changes nothing."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import tools

from planrail import BlockingRuntime, Budget, PlannerContext, Policy


@dataclass
class Hypothesis:
    cause: str
    tool: str
    arguments: dict[str, str]
    fits: Callable[[Any], bool]
    evidence: str
    remedy: str


def saturation(cause: str, metric: str, remedy: str) -> Hypothesis:
    arguments = {"path": "${inputs.metrics}", "metric": metric, "since": "${errors.first_at}"}
    return Hypothesis(
        cause,
        tool="peak",
        arguments=arguments,
        fits=lambda peak: peak >= 90,
        evidence=f"{metric} peaked at {{0:g}}",
        remedy=remedy,
    )


HYPOTHESES = {
    "cpu": saturation("too little CPU", "cpu_percent", "add instances"),
    "memory": saturation("too little memory", "memory_percent", "raise the memory limit"),
    "database": saturation("a full connection pool", "db_connections_percent", "enlarge the pool"),
    "deploy": Hypothesis(
        "a bad deploy",
        tool="last_deploy",
        arguments={"path": "${inputs.deploys}", "before": "${errors.first_at}"},
        fits=lambda deploy: deploy["minutes_before"] <= 15,
        evidence="{0[version]} went out {0[minutes_before]:g} minutes before the first error",
        remedy="roll back {0[version]}",
    ),
}


def tested(steps: Any) -> Iterator[tuple[Hypothesis, Any]]:
    for id, hypothesis in HYPOTHESES.items():
        if id in steps and steps[id].state == "succeeded":
            yield hypothesis, steps[id].result


class Triage:
    """A model could take its place. It would be held to the same policy and budget."""

    def next_step(self, context: PlannerContext) -> dict[str, Any]:
        if not context.plan:
            return add("errors", "find_errors", {"path": "${inputs.log}"})
        if context.answers or not context.steps["errors"].result["count"]:
            return {"decision": "finish"}
        for id, hypothesis in HYPOTHESES.items():
            if id not in context.steps:
                return add(id, hypothesis.tool, hypothesis.arguments)
        if remedies := [h.remedy.format(result) for h, result in tested(context.steps) if h.fits(result)]:
            return {"decision": "request_human", "reason": f"Proposed change: {' and '.join(remedies)}."}
        return {"decision": "finish", "status": "insufficient_evidence", "reason": "No hypothesis fits."}


def add(id: str, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"decision": "patch", "upsert": [{"id": id, "tool": tool, "arguments": arguments}]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("log", "checkout.log"), ("metrics", "metrics.csv"), ("deploys", "deploys.csv")):
        parser.add_argument(f"--{name}", default=default)
    with BlockingRuntime(
        [tools.find_errors, tools.peak, tools.last_deploy, tools.roll_back],
        planner=Triage(),
        policy=Policy(max_risk="low"),
        budget=Budget(max_steps=8, max_failures=1),  # a query has one retry, so its second failure stops the run
    ) as runtime:
        run = runtime.run("Find out why checkout is failing", inputs=vars(parser.parse_args()))

    if errors := run.steps["errors"].result:
        print(f"Errors: {errors['count']}, first at {errors['first_at']}, most often {errors['commonest']!r}")
    for hypothesis, result in tested(run.steps):
        verdict = "Likely" if hypothesis.fits(result) else "Ruled out"
        print(f"{verdict}: {hypothesis.cause} ({hypothesis.evidence.format(result)})")
    done = [hypothesis for hypothesis, _ in tested(run.steps)]
    if untested := [hypothesis.cause for hypothesis in HYPOTHESES.values() if hypothesis not in done]:
        print(f"Not tested: {', '.join(untested)}")
    if run.detail:
        print(f"Stopped ({run.reason}): {run.detail}")
    for request in run.requests:
        print(f"For a person: {request.message} Triage has changed nothing.")
        print(f"Once that is dealt with: planrail cancel {run.id}")
    print(f"Steps: {run.usage['steps']} of 8. The whole story: planrail log {run.id}")
    return {"succeeded": 0, "failed": 1}.get(run.state, 3)


if __name__ == "__main__":
    raise SystemExit(main())
