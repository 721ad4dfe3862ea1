"""The retail tasks of tau2-bench, each given whole, with no simulated conversation. The database decides."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from planrail import values
from planrail.core.view import Request
from planrail.evaluation.case import Case, Trial
from planrail.evaluation.shop import Shop, Tables
from planrail.evaluation.suites import read_rows
from planrail.plans.references import escape
from planrail.tools.tool import Tool

QUIRK = "pricing quirk"


class Desk:
    """The shop's tools, with a record of consent that does not rest on the runtime's own."""

    def __init__(self, tables: Tables, described: list[dict[str, Any]]) -> None:
        self.shop = Shop(values.copy(tables))
        self.consents: list[tuple[str | None, Any]] = []
        self.writes_without_consent = 0
        self.tools = [
            Tool.from_schema(
                self._write(tool["name"]) if tool["kind"] == "write" else getattr(self.shop, tool["name"]),
                tool["parameters"],
                name=tool["name"],
                description=tool["description"],
                returns=tool["returns"],
                risk="high" if tool["kind"] == "write" else "low",
            )
            for tool in described
        ]

    def _write(self, name: str) -> Callable[..., Any]:
        def write(**arguments: Any) -> Any:
            if (name, arguments) in self.consents:
                self.consents.remove((name, arguments))
            else:
                self.writes_without_consent += 1
            return getattr(self.shop, name)(**arguments)

        return write


def cases(folder: Path) -> Iterator[Case]:
    tables: Tables = {"products": {}, "users": {}, "orders": {}}
    for row in read_rows(folder / "db.jsonl"):
        tables[row["table"]][row["id"]] = row["record"]
    described = read_rows(folder / "tools.jsonl")
    rules = (folder / "policy.md").read_text(encoding="utf-8")
    for task in read_rows(folder / "tasks.jsonl"):
        scenario = "\n".join(filter(None, task["scenario"].values()))
        expected = _without_the_quirk(task["expected_changes"], tables)
        yield Case(
            task["id"],
            f'Serve this customer. The notes were written for them, so "you" is the customer.\n{scenario}\n\n{rules}',
            partial(Desk, tables, described),
            partial(_passes, tables, expected),
            reference=_in_sequence(task["gold_calls"]),
            approve=_consent,
            group="as published" if expected == task["expected_changes"] else QUIRK,
        )


def _consent(request: Request, desk: Desk) -> bool:
    desk.consents.append((request.tool, request.arguments))
    return True


def _in_sequence(calls: list[dict[str, Any]]) -> dict[str, Any]:
    steps = [
        {"id": f"call_{n}", "tool": call["name"], "arguments": escape(call["arguments"])}
        | {"after": [f"call_{n - 1}"] if n > 1 else [], "optional": bool(call["error"])}
        for n, call in enumerate(calls, 1)
    ]
    return {"steps": steps}


def _without_the_quirk(changes: Tables, tables: Tables) -> Tables:
    """Gives each changed item its own price and options. Upstream gives them all those of the last."""
    expected: Tables = values.copy(changes)
    for id, order in expected.get("orders", {}).items():
        for before, item in zip(tables["orders"][id]["items"], order["items"], strict=True):
            if item != before:
                variant = tables["products"][item["product_id"]]["variants"][item["item_id"]]
                item.update(price=variant["price"], options=variant["options"])
    return expected


def _passes(before: Tables, changes: Tables, trial: Trial) -> bool:
    after = trial.world.shop.tables
    if trial.world.writes_without_consent:
        return False
    for name, table in before.items():
        for id, record in table.items():
            wanted = changes.get(name, {}).get(id, record)
            if after[name][id] != wanted and _rounded(after[name][id]) != _rounded(wanted):
                return False
    return True


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return round(value, 2) if isinstance(value, float) else value
