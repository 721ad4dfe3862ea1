"""Compares `planrail.check` with the `defects` and `edges` stored for NESTFUL's reference plans."""

import argparse
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from planrail import Catalog, Plan, check
from planrail.checks.report import Diagnostic
from planrail.errors import InputError
from planrail.evaluation.nestful import catalogs_by_subset, plan_document
from planrail.evaluation.suites import read_rows
from planrail.plans.graph import Graph

DEFECT_OF_CODE = {
    "unknown_tool": "unknown_tool",
    "unknown_argument": "unknown_argument",
    "missing_argument": "missing_required_argument",
    "unknown_field": "unknown_output_field",
    "unknown_reference": "undefined_reference",
    "duplicate_id": "duplicate_label",
}


def derived_edges(document: dict[str, Any]) -> set[tuple[str, str]]:
    nodes = Graph(Plan.model_validate(document)).nodes
    return {(producer, consumer) for consumer, node in nodes.items() for producer in node.follows}


def kind_of(error: Diagnostic) -> str:
    return DEFECT_OF_CODE.get(error.code, error.code)


@dataclass
class Comparison:
    id: str
    labelled: set[str]
    errors: list[Diagnostic]
    stored_edges: set[tuple[str, str]]
    edges: set[tuple[str, str]]

    @property
    def found(self) -> set[str]:
        return set(map(kind_of, self.errors))

    @property
    def found_of_labelled_kinds(self) -> set[str]:
        return self.found & set(DEFECT_OF_CODE.values())

    def differences(self) -> list[str]:
        lines = [f"only in the labels: {kind}" for kind in sorted(self.labelled - self.found)]
        lines += [
            f"only in the check: {kind_of(error)} at {error.step or 'output'}: {error.message}"
            for error in self.errors
            if kind_of(error) not in self.labelled
        ]
        if not self.labelled and self.edges != self.stored_edges:
            lines.append(f"edges: derived {sorted(self.edges)}, stored {sorted(self.stored_edges)}")
        return lines


def compare(row: dict[str, Any], catalog: Catalog) -> Comparison:
    document = plan_document(row)
    errors = check(document, catalog).errors
    return Comparison(row["id"], set(row["defects"]), errors, set(map(tuple, row["edges"])), derived_edges(document))


def print_tally(title: str, verdicts: list[tuple[bool, bool]]) -> None:
    """Each verdict is a pair: whether the labels flag the plan, and whether the check does."""
    tally = Counter(verdicts)
    print(f"{title:34}{tally[True, True]:>6}{tally[True, False]:>13}{tally[False, True]:>12}{tally[False, False]:>9}")


def print_summary(rows: list[Comparison]) -> None:
    print(f"{'Plans flagged by':34}{'both':>6}{'labels only':>13}{'check only':>12}{'neither':>9}")
    other_kinds = {kind for row in rows for kind in row.found | row.labelled} - set(DEFECT_OF_CODE.values())
    for kind in (*DEFECT_OF_CODE.values(), *sorted(other_kinds)):
        print_tally(kind, [(kind in row.labelled, kind in row.found) for row in rows])
    print_tally("any of the six labelled kinds", [(bool(r.labelled), bool(r.found_of_labelled_kinds)) for r in rows])
    print_tally("any error", [(bool(row.labelled), bool(row.found)) for row in rows])
    same_kinds = sum(row.labelled == row.found_of_labelled_kinds for row in rows)
    print(f"\nSame set of labelled kinds: {same_kinds} of {len(rows)} plans")
    clean = [row for row in rows if not row.labelled]
    same_edges = sum(row.edges == row.stored_edges for row in clean)
    edge_count = sum(len(row.stored_edges) for row in clean)
    print(f"Same edges: {same_edges} of {len(clean)} plans with no defects ({edge_count} stored edges)")


def print_disagreements(rows: list[Comparison]) -> None:
    differing = [row for row in rows if row.differences()]
    print(f"\nDisagreements: {len(differing)} plans")
    for row in differing:
        print(f"{row.id} (labels: {', '.join(sorted(row.labelled)) or 'none'})", *row.differences(), sep="\n  ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with tools.jsonl and plans.jsonl")
    folder = parser.parse_args().data
    try:
        descriptions, plans = read_rows(folder / "tools.jsonl"), read_rows(folder / "plans.jsonl")
    except InputError as error:
        parser.error(error.message)
    catalogs = catalogs_by_subset(descriptions)
    rows = [compare(row, catalogs[row["subset"]]) for row in plans]
    print_summary(rows)
    print_disagreements(rows)


if __name__ == "__main__":
    main()
