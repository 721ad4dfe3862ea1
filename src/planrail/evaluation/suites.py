"""Finds a suite's cases: in a Python file, in case files, or in a folder of public data.

Public data
-----------

Planrail ships none. Each loader takes a folder of JSON Lines files, reshaped from the original as follows.

Each suite, with its files and their fields, and when a case passes:
- `bfcl:FOLDER`, from the Berkeley Function Calling Leaderboard: `cases.jsonl`: `id`, `category`, `messages`, `tools`,
  and `expected` as a list of `{tool: {argument: [accepted values]}}`; the calls pair off with `expected`. An
  irrelevant case passes if no call is made, and none was refused by the check
- `nestful:FOLDER`, from IBM's NESTFUL: `tools.jsonl`: `subset`, `name`, `description`, `parameters`, `outputs`.
  `plans.jsonl`: `id`, `subset`, `request`, `calls`, `defects`; it makes the reference's calls, on tools that give
  made-up values. A request whose reference cannot run is left out
- `tau2-retail:FOLDER`, from Sierra's tau2-bench: `db.jsonl`: `table`, `id`, `record`. `tools.jsonl`: `name`, `kind`,
  `description`, `parameters`, `returns`. `tasks.jsonl`: `id`, `scenario`, `gold_calls`, `expected_changes`.
  `policy.md`; the database is as expected, and no write came before its approval

The retail task is given whole, with no simulated conversation, so its scores are not comparable with published ones.
"""

import json
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from planrail import values
from planrail.errors import InputError, describe
from planrail.evaluation.case import Case
from planrail.evaluation.case_file import ENDINGS, read_cases
from planrail.evaluation.generated import named_suite
from planrail.rollout import digests
from planrail.text import suggest
from planrail.tools.adapters.python import import_file

_LOADERS = {"bfcl": "bfcl", "nestful": "nestful", "tau2-retail": "retail"}


def located(suite: str) -> str:
    """Makes the suite's path absolute, since trials change folder."""
    kind, _, folder = suite.partition(":")
    if kind == "generated":
        return suite
    if kind in _LOADERS and folder:
        return f"{kind}:{Path(folder).expanduser().resolve()}"
    if not (suite.lower().endswith((".py", *ENDINGS)) or (suite and Path(suite).is_dir())):
        public = "generated:test, bfcl:FOLDER, nestful:FOLDER or tau2-retail:FOLDER"
        raise InputError(f'"{suite}" is not a suite.', f"Give FILE.py, a case file or a folder of them, {public}.")
    return str(Path(suite).resolve())


def title(suite: str) -> str:
    return Path(suite).name if Path(suite).is_absolute() else suite.partition(":")[0]


@cache
def load(suite: str) -> dict[str, Case]:
    kind, _, folder = suite.partition(":")
    if kind == "generated":
        found = named_suite(folder)
    elif kind in _LOADERS:
        try:
            found = list(import_module(f"planrail.evaluation.{_LOADERS[kind]}").cases(Path(folder)))
        except (LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"{folder} does not hold {kind} data: {describe(error)}.",
                "help(planrail.evaluation.suites) gives the files' format.",
            ) from None
    elif not suite.lower().endswith(".py"):
        found = read_cases(suite)
    else:
        given = getattr(import_file(suite, "suite"), "cases", None)
        found = list(given) if isinstance(given, list | tuple) else []
    if not found or not all(isinstance(case, Case) for case in found):
        raise InputError(f"{suite} has no cases.", "Define cases = [Case(...)], with Case from planrail.evaluation.")
    for id, times in Counter(case.id for case in found).items():
        if times > 1:
            raise InputError(f'{times} cases have the id "{id}".', "Give each its own.")
    return {case.id: case for case in found}


def mark_of(case: Case, version: str | None = None) -> str:
    """Digests a case's data, so that a changed case is run again. A change to its code shows only in its version."""
    data = [case.goal, case.inputs, case.facts, case.achieve, case.policy, case.reference, case.answers, case.faults]
    return values.digest(repr([*data, case.should_ask, case.should_refuse, case.group, case.version, version]))[:12]


def digest_of(suite: str) -> str:
    """Digests the suite's file and its cases, wherever that file gets them."""
    marks = {id: mark_of(case) for id, case in load(suite).items()}
    return values.digest([marks, suite.lower().endswith(".py") and digests.of_files(suite)])[:12]


def selected(cases: dict[str, Case], only: Sequence[str], skip: int, first: int | None) -> list[Case]:
    """Selects cases by id or group. `skip` and `first` count within each group."""
    for pattern in only:
        if not any(fnmatchcase(name, pattern) for case in cases.values() for name in (case.id, case.group)):
            raise InputError(f'No case or group matches "{pattern}".', suggest(pattern, cases))
    seen: Counter[str] = Counter()
    chosen = []
    for case in cases.values():
        if not only or any(fnmatchcase(name, pattern) for pattern in only for name in (case.id, case.group)):
            seen[case.group] += 1
            if skip < seen[case.group] <= skip + (len(cases) if first is None else first):
                chosen.append(case)
    if not chosen:
        raise InputError("That leaves no case to run.", "Skip fewer.")
    return chosen


def read_rows(file: Path) -> list[Any]:
    """Reads a JSON Lines file."""
    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot read {file}: {getattr(error, 'strerror', None) or error}.", "Check the folder."
        ) from None
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                rows.append(json.loads(line))
        except ValueError as error:
            raise InputError(f"{file}:{number} is not JSON: {error}.", "Each line must be one JSON object.") from None
    return rows
