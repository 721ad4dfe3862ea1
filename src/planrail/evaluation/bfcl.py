"""The Berkeley Function Calling Leaderboard's single-turn cases. The tools do nothing: only the calls are scored."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from planrail.evaluation.case import Case, Trial
from planrail.evaluation.suites import read_rows
from planrail.plans.references import escape
from planrail.tools.tool import Tool

_TYPES = {"dict": "object", "float": "number", "tuple": "array"}
_OMITTED = ""  # among the accepted values


def cases(folder: Path) -> Iterator[Case]:
    for row in read_rows(folder / "cases.jsonl"):
        expected = [next(iter(call.items())) for call in row["expected"]]
        steps = [
            {"id": f"call_{n}", "tool": name, "arguments": escape(_one_accepted(accepted))}
            for n, (name, accepted) in enumerate(expected, 1)
        ]
        yield Case(
            row["id"],
            "\n".join(message["content"] for message in row["messages"]),
            partial(_tools, row["tools"]),
            partial(_passes, expected),
            reference={"steps": steps},
            should_refuse=not expected,
            group=row["category"],
        )


def _tools(described: list[dict[str, Any]]) -> list[Tool[..., Any]]:
    return [
        Tool.from_schema(
            lambda **_: "done", _schema(t["parameters"]), name=t["name"], description=t["description"], risk="low"
        )
        for t in described
    ]


def _schema(described: dict[str, Any]) -> dict[str, Any]:
    """Converts a parameter to JSON Schema, without `default`: the runtime would pass that as the model's value."""
    kind = _TYPES.get(described.get("type", "any"), described.get("type", "any"))
    schema = {} if kind == "any" else {"type": kind}
    schema |= {key: described[key] for key in ("description", "enum", "required") if key in described}
    if "items" in described:
        schema["items"] = _schema(described["items"])
    if "properties" in described:
        schema["properties"] = {name: _schema(field) for name, field in described["properties"].items()}
    return schema


def _one_accepted(accepted: Any) -> Any:
    if isinstance(accepted, list):
        return list(map(_one_accepted, accepted))
    if not isinstance(accepted, dict):
        return accepted
    given = {name: [value for value in choices if value not in (_OMITTED, None)] for name, choices in accepted.items()}
    return {name: _one_accepted(choices[0]) for name, choices in given.items() if choices}


def _passes(expected: list[tuple[str, Any]], trial: Trial) -> bool:
    """Whether the calls are the expected ones. A call that the check refused still fails an irrelevant case."""
    was_refused = any(diagnostic.severity == "error" for diagnostic in trial.run.diagnostics)
    return pair_up(trial.calls, expected) and not (was_refused and not expected)


def pair_up(calls: list[tuple[str, Any]], expected: list[tuple[str, Any]]) -> bool:
    if len(calls) != len(expected) or not calls:
        return len(calls) == len(expected)
    name, accepted = expected[0]
    return any(
        tool == name and _is_accepted(arguments, accepted) and pair_up([*calls[:n], *calls[n + 1 :]], expected[1:])
        for n, (tool, arguments) in enumerate(calls)
    )


def _is_accepted(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= wanted.keys()
            and all(
                any(_is_accepted(value[name], choice) for choice in choices) if name in value else _OMITTED in choices
                for name, choices in wanted.items()
            )
        )
    if isinstance(wanted, list):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(_is_accepted, value, wanted))
    if isinstance(wanted, str):
        return isinstance(value, str) and _plain(value) == _plain(wanted)
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)


def _plain(text: str) -> str:
    return re.sub(r"[ ,./\-_*^]", "", text.lower()).replace("'", '"')
