"""NESTFUL's requests, whose calls feed each other. Each tool gives made-up values that show where they came from."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from planrail import values
from planrail.checks.arguments import argument_faults, build_arguments
from planrail.checks.plan import check
from planrail.evaluation.case import Case, Trial
from planrail.evaluation.fake_results import made_up_result
from planrail.evaluation.suites import read_rows
from planrail.plans.document import Plan
from planrail.plans.graph import Graph
from planrail.plans.references import MissingValue
from planrail.tools.catalog import Catalog
from planrail.tools.tool import Tool

SCHEMA_OF_TYPE: dict[str, dict[str, Any]] = {
    **{name: {"type": name} for name in ("string", "number", "integer", "boolean", "array", "object")},
    "float": {"type": "number"},
    "date (yyyy-mm-dd)": {"type": "string", "format": "date"},
    # These name no JSON type, so they allow any.
    "enum": {},
    "file": {},
    "": {},
}
RENAMED_KEYWORDS = {"description": "description", "format": "format", "default": "default", "default_value": "default"}
REFERENCE = re.compile(r"\$([A-Za-z_]\w*)([.\[][^$]*)?\$")  # not a price range such as $100-$200
OUTPUT_CALL = "var_result"


def value_schema(described: dict[str, Any] | str) -> dict[str, Any]:
    if isinstance(described, str):
        described = {"type": described}
    schema = dict(SCHEMA_OF_TYPE[described.get("type", "").lower()])
    schema |= {keyword: described[key] for key, keyword in RENAMED_KEYWORDS.items() if key in described}
    allowed = described.get("enum") or described.get("allowed_values") or described.get("possible_values")
    if isinstance(allowed, str):
        schema["minimum"], schema["maximum"] = map(int, allowed.split("-"))
    elif allowed:
        schema["enum"] = allowed
    if "items" in described:
        schema["items"] = value_schema(described["items"])
    if "properties" in described:
        schema["properties"] = {name: value_schema(field) for name, field in described["properties"].items()}
    if isinstance(described.get("required"), list):
        schema["required"] = described["required"]
    return schema


def object_schema(fields: dict[str, Any]) -> dict[str, Any]:
    required = [name for name, field in fields.items() if field.get("required") is True]
    return value_schema({"type": "object", "properties": fields, "required": required})


def catalogs_by_subset(descriptions: list[dict[str, Any]]) -> dict[str, Catalog]:
    tools = defaultdict(list)
    for described in descriptions:
        parameters = object_schema(described["parameters"])
        returns = object_schema(described["outputs"])
        name = described["name"]
        about = described["description"]
        stub = partial(made_up_result, name, returns)
        made = Tool.from_schema(stub, parameters, name=name, description=about, risk="low", returns=returns)
        tools[described["subset"]].append(made)
    return {subset: Catalog(members) for subset, members in tools.items()}


def with_planrail_references(value: Any) -> Any:
    return values.map_leaves(value, lambda leaf: REFERENCE.sub(r"${\1\2}", leaf) if isinstance(leaf, str) else leaf)


def plan_document(row: dict[str, Any]) -> dict[str, Any]:
    """Converts a row to a plan. No `depends_on` is written: every dependency has to come from a reference."""
    document: dict[str, Any] = {"goal": row["request"], "steps": []}
    for call in row["calls"]:
        arguments = with_planrail_references(call["arguments"])
        if call["name"] == OUTPUT_CALL:
            document["output"] = arguments
        else:
            document["steps"].append({"id": call["label"], "tool": call["name"], "arguments": arguments})
    return document


def cases(folder: Path) -> Iterator[Case]:
    """Yields the requests whose own reference plan fits the tools' descriptions, and so can be run."""
    catalogs = catalogs_by_subset(read_rows(folder / "tools.jsonl"))
    for row in read_rows(folder / "plans.jsonl"):
        catalog = catalogs[row["subset"]]
        document = plan_document(row)
        if not row["defects"] and check(document, catalog).ok and (expected := _calls_of(document, catalog)):
            tools = partial(Catalog, catalog)
            passes = partial(_passes, expected)
            yield Case(row["id"], row["request"], tools, passes, reference=document, group=row["subset"])


def _calls_of(document: dict[str, Any], catalog: Catalog) -> list[Any] | None:
    graph = Graph(Plan.model_validate(document))
    results: dict[str, Any] = {}
    calls = []
    try:
        for node in graph.order:
            tool = catalog[node.step.tool or ""]
            arguments = build_arguments(
                node.arguments, tool.spec, lambda r: r.paths[0].follow(results[r.paths[0].root])
            )
            if argument_faults(arguments, tool.spec):
                return None
            results[node.id] = tool(**arguments)
            calls.append((tool.name, arguments))
    except MissingValue:
        return None
    return calls


def _passes(expected: list[Any], trial: Trial) -> bool:
    return sorted(map(values.digest, trial.calls)) == sorted(map(values.digest, expected))
