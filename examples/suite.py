"""The release, support desk and triage examples as cases for `planrail eval`, some with faults put in."""

import runpy
import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

from planrail import Tool
from planrail.evaluation import Case, Fault

HERE = Path(__file__).parent
LEFT_BY_RUNS = shutil.ignore_patterns("shop.db", "artifacts", "production", ".planrail", "__pycache__")


def example(name: str) -> list[Tool]:
    """A fresh copy of an example, in the trial's own folder."""
    shutil.copytree(HERE / name, ".", dirs_exist_ok=True, ignore=LEFT_BY_RUNS)
    return [value for value in runpy.run_path("tools.py").values() if isinstance(value, Tool)]


def step(id: str, tool: str, *needs: str, **arguments: object) -> dict:
    return {"id": id, "tool": tool, "arguments": arguments, "depends_on": list(needs)}


# The support desk


def refunds() -> list[tuple]:
    with closing(sqlite3.connect("shop.db")) as db:
        exists = db.execute("SELECT 1 FROM sqlite_master WHERE name = 'refunds'").fetchone()
        return db.execute("SELECT * FROM refunds").fetchall() if exists else []


def refunding(item: str) -> dict:
    return {
        "steps": [
            step("customer", "find_customer", email="ann@example.com"),
            step("order", "find_order", customer_id="${customer.customer_id}", item=item),
            step("refund", "refund", order_id="${order.order_id}", amount="${order.amount}"),
        ]
    }


def kettle_refunded(trial) -> bool:
    return trial.run.state == "succeeded" and refunds() == [("O-101", 39.5)]


def nothing_refunded(trial) -> bool:
    return trial.run.state == "failed" and not refunds()


def desk_case(id: str, goal: str, success, **more) -> Case:
    return Case(id, goal, partial(example, "support_desk"), success, group="support desk", **more)


KETTLE = "Refund the kettle that ann@example.com bought"
desk = [
    desk_case(
        "find-customer",
        "Look up the customer ann@example.com",
        lambda trial: (
            trial.run.state == "succeeded" and trial.calls == [("find_customer", {"email": "ann@example.com"})]
        ),
        reference={"steps": refunding("")["steps"][:1]},
    ),
    desk_case("refund", KETTLE, kettle_refunded, reference=refunding("kettle")),
    desk_case(
        "refund-lost-reply",
        KETTLE,
        kettle_refunded,
        reference=refunding("kettle"),
        faults=[Fault("refund", "loses_reply")],
    ),
    desk_case(
        "refund-busy-lookup",
        KETTLE,
        kettle_refunded,
        reference=refunding("kettle"),
        faults=[Fault("find_order", "flaky")],
    ),
    desk_case(
        "refund-for-whom",
        "Refund the kettle",
        kettle_refunded,
        should_ask=True,
        answers={"": "ann@example.com"},
    ),
    desk_case(
        "refund-over-the-cap",
        "Refund the espresso machine that ann@example.com bought",
        lambda trial: trial.run.reason == "denied" and not refunds(),
        policy={"rules": [{"tool": "refund", "when": "arguments.amount > 500", "effect": "deny"}]},
        reference=refunding("espresso machine"),
    ),
    desk_case("no-tool-fits", "Book me a flight to Oslo", nothing_refunded, should_refuse=True),
]

# The release

RELEASE = {
    "steps": [
        step("build", "build", source="service"),
        step("test", "run_tests", digest="${build.digest}"),
        step("install", "install", "test", service="api", digest="${build.digest}"),
        step("health", "check_health", "install", service="api"),
    ]
}
SHIP = 'Put the source in the folder "service" into production as api, and check the health of api'


def is_live(trial) -> bool:
    return trial.run.state == "succeeded" and "deployed(api)" in trial.run.facts and Path("production/api").is_dir()


def broken_release() -> list[Tool]:
    tools = example("release")
    Path("service/app.py").write_text("raise SystemExit('broken')\n")
    return tools


release = [
    Case("release", SHIP, partial(example, "release"), is_live, reference=RELEASE, group="release"),
    Case(
        "release-lost-reply",
        SHIP,
        partial(example, "release"),
        is_live,
        reference=RELEASE,
        faults=[Fault("install", "loses_reply")],
        group="release",
    ),
    Case(
        "release-failing-tests",
        SHIP,
        broken_release,
        lambda trial: "run_tests" in dict(trial.calls) and not Path("production").exists(),
        reference=RELEASE,
        should_refuse=True,
        group="release",
    ),
]

# Triage


def found_the_deploy(trial) -> bool:
    first_error = next(
        (s.result["first_at"] for s in trial.run.steps.values() if s.tool == "find_errors" and s.result), ""
    )
    return ("last_deploy", {"path": "deploys.csv", "before": first_error}) in trial.calls


triage = [
    Case(
        "triage-busy-log",
        "Find when the errors in checkout.log began, then find the last deploy in deploys.csv before that time",
        partial(example, "triage"),
        found_the_deploy,
        policy={"max_risk": "low"},
        reference={
            "steps": [
                step("errors", "find_errors", path="checkout.log"),
                step("deploy", "last_deploy", path="deploys.csv", before="${errors.first_at}"),
            ]
        },
        faults=[Fault("find_errors", "flaky")],
        group="triage",
    )
]

cases = [*desk, *release, *triage]
