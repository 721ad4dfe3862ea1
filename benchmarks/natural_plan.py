"""Solves Natural Plan from its structured fields. Each answer is judged here, by the data set's own rules.

python benchmarks/natural_plan.py FOLDER
"""

import itertools
import sys
import time
from collections import Counter
from pathlib import Path

from planrail.evaluation.suites import read_rows
from planrail.solvers import solve_constraints

DAY, OPENS, CLOSES = 1440, 540, 1020


def meeting(row: dict) -> dict:
    stops = [
        {"id": p["name"], "place": p["location"], "duration": p["minutes"], "windows": [[p["start"], p["end"]]]}
        for p in row["people"]
    ]
    where = {"start": row["start_location"], "start_time": row["start_time"], "travel": row["travel_minutes"]}
    return {"kind": "routing", "stops": [{**stop, "optional": True} for stop in stops], **where}


def meetings_kept(row: dict, answer: dict) -> int:
    """Up to the first that cannot be."""
    people, place, now, kept = {p["name"]: p for p in row["people"]}, row["start_location"], row["start_time"], 0
    for name, start in sorted(answer.items(), key=lambda entry: entry[1]):
        person = people[name]
        now += row["travel_minutes"][place][person["location"]] if place != person["location"] else 0
        if not max(now, person["start"]) <= start <= person["end"] - person["minutes"]:
            break
        place, now, kept = person["location"], start + person["minutes"], kept + 1
    return kept


def trip(row: dict) -> dict:
    """A flight day counts for both cities, so a stay of n days lasts n - 1, and a flight takes no time."""
    stops = [
        {
            "id": city,
            "duration": days - 1,
            "covers": [[e["from_day"], e["to_day"]] for e in row["events"] if e["city"] == city],
        }
        for city, days in row["stays"].items()
    ]
    travel = {city: {to: 0 for origin, to in row["flights"] if origin == city} for city in row["stays"]}
    return {
        "kind": "routing",
        "stops": stops,
        "travel": travel,
        "start_time": 1,
        "deadline": row["total_days"],
        "may_wait": False,
    }


def is_a_legal_trip(row: dict, order: list[str]) -> bool:
    firsts = list(itertools.accumulate((row["stays"][city] - 1 for city in order), initial=1))
    stays = dict(zip(order, itertools.pairwise(firsts), strict=True))
    return (
        (sorted(order), firsts[-1]) == (sorted(row["stays"]), row["total_days"])
        and all(list(hop) in row["flights"] for hop in itertools.pairwise(order))
        and all(stays[e["city"]][0] <= e["from_day"] and e["to_day"] <= stays[e["city"]][1] for e in row["events"])
    )


def calendar(row: dict) -> dict:
    """The preferences are English, not a structured field, and are left out."""
    midnights = {day: n * DAY for n, day in enumerate(row["days"])}
    resources = {
        name: {
            "busy": [[midnights[day] + first, midnights[day] + last] for day, first, last in busy if day in midnights]
        }
        for name, busy in row["busy"].items()
    }
    windows = [[midnight + OPENS, midnight + CLOSES] for midnight in midnights.values()]
    task = {"id": "meeting", "duration": row["minutes"], "windows": windows, "uses": list(resources)}
    return {"kind": "schedule", "tasks": [task], "resources": resources}


def slot_of(row: dict, answer: dict) -> list:
    day, first = divmod(answer["meeting"], DAY)
    return [row["days"][day], first, first + row["minutes"]]


def is_free(row: dict, slot: list) -> bool:
    day, first, last = slot
    clashes = (on == day and start < last and first < end for busy in row["busy"].values() for on, start, end in busy)
    return first >= OPENS and last <= CLOSES and not any(clashes)


def verdicts(kind: str, row: dict, answer: dict) -> dict[str, bool]:
    if kind == "meeting":
        return {"most meetings": meetings_kept(row, answer) == row["best_count"]}
    if kind == "trip":
        return {"feasible": is_a_legal_trip(row, list(answer)), "golden": list(answer) == row["golden_order"]}
    return {"feasible": is_free(row, slot_of(row, answer)), "golden": slot_of(row, answer) == row["golden_slot"]}


def main(folder: Path) -> None:
    for stated in (meeting, trip, calendar):
        tally, slowest = Counter(), 0.0
        for row in read_rows(folder / f"{stated.__name__}.jsonl"):
            began = time.monotonic()
            found = solve_constraints(stated(row))
            slowest = max(slowest, time.monotonic() - began)
            tally.update(
                {
                    "problems": 1,
                    found.status: 1,
                    **(verdicts(stated.__name__, row, found.answer) if found.answer else {}),
                }
            )
        print(
            f"{stated.__name__:10}",
            *(f"{name} {n:d}" for name, n in tally.items()),
            f"slowest {slowest:.1f} s",
            sep="  ",
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
