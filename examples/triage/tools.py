"""Queries over an incident's log, metrics and deploys, and one change that triage must not make."""

import csv
import json
from collections import Counter
from datetime import datetime

from pydantic import BaseModel

from planrail import ToolFailed, tool


class Errors(BaseModel):
    count: int
    first_at: datetime | None
    commonest: str | None


class Deploy(BaseModel):
    version: str
    minutes_before: float


def rows(path: str) -> list[dict[str, str]]:
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@tool(risk="low", reads=["file:{path}"], retries=1, untrusted=True)
def find_errors(path: str) -> Errors:
    """Count the errors in a JSON Lines log."""
    with open(path, encoding="utf-8") as file:
        errors = [entry for entry in map(json.loads, file) if entry["level"] == "error"]
    messages = Counter(entry["message"] for entry in errors)
    first = min((datetime.fromisoformat(entry["time"]) for entry in errors), default=None)
    return Errors(count=len(errors), first_at=first, commonest=max(messages, key=messages.get, default=None))


@tool(risk="low", reads=["file:{path}"], retries=1)
def peak(path: str, metric: str, since: datetime) -> float:
    """The highest value of a metric since a time."""
    table = rows(path)
    if table and metric not in table[0]:
        raise ToolFailed(f"There is no metric {metric}. There are: {', '.join(list(table[0])[1:])}.")
    return max(float(row[metric]) for row in table if datetime.fromisoformat(row["time"]) >= since)


@tool(risk="low", reads=["file:{path}"], retries=1)
def last_deploy(path: str, before: datetime) -> Deploy:
    """The last deploy before a time."""
    deploys = [(datetime.fromisoformat(row["time"]), row["version"]) for row in rows(path)]
    at, version = max(deploy for deploy in deploys if deploy[0] <= before)
    return Deploy(version=version, minutes_before=round((before - at).total_seconds() / 60, 1))


@tool(risk="high")
def roll_back(version: str) -> None:
    """Take a version out of production."""
    with open("rollbacks.txt", "a") as file:
        print(version, file=file)
