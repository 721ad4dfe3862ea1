"""How many chores, written with no knowledge of the subset, compile unchanged and do what CPython does with them."""

import argparse
import importlib
import json
import logging
import sys
import time
import typing
from pathlib import Path
from unittest import mock

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from planrail import BlockingRuntime, InputError, Plan
from planrail.testing import ScriptedModel

HERE = Path(__file__).parent
SETS = ("first", "second")
POLICY = {"rules": [{"tool": "*", "effect": "allow"}]}


def cases_of(name):
    return json.loads((HERE / f"{name}.json").read_text(encoding="utf-8"))


def in_cpython(module, case):
    def wait(seconds=None, event=None, timeout=None):
        if event and event not in case.get("events", {}):
            raise TimeoutError
        return case["events"][event] if event else None

    def ask(prompt, returns=str):
        return TypeAdapter(returns).validate_python(case["answers"][0])

    function = getattr(module, module.__name__)
    types = typing.get_type_hints(function)
    inputs = {name: TypeAdapter(types[name]).validate_python(value) for name, value in case["inputs"].items()}
    with mock.patch.multiple(module, ask=ask, wait=wait, create=True):
        return to_jsonable_python(function(**inputs))


def without_timers(steps):
    for step in steps:
        if "seconds" in step.get("wait", {}):
            step["wait"]["seconds"] = 0.001
        without_timers(step.get("steps", []))


def as_a_plan(plan, tools, case):
    document = plan.to_dict()
    without_timers(document["steps"])
    model = ScriptedModel(*case.get("answers", [])[:1] * 100)
    with BlockingRuntime(tools, store=":memory:", model=model, policy=POLICY) as runtime:
        run = runtime.run(plan=document, inputs=case["inputs"])
        while run.requests:
            request, now = run.requests[0], time.time
            event = request.details.get("event")
            if event is None:
                runtime.approve(request.id, by="approver")
            elif event in case.get("events", {}):
                runtime.signal(event, case["events"][event], key=request.id)
            else:
                with mock.patch("time.time", lambda at=request.expires_at, now=now: max(at + 1, now())):
                    run = runtime.resume(run.id)
            run = runtime.resume(run.id)
    return run


def outcome_of(name, case):
    """The word "same", or else what was refused or differed."""
    folder, chore = name.split("/")
    with mock.patch.object(sys, "path", [str(HERE / folder), *sys.path]):
        catalog, module = importlib.import_module(f"{folder}_tools"), importlib.import_module(chore)
    try:
        plan = Plan.from_python(HERE / f"{name}.py", catalog.TOOLS)
    except InputError as error:
        return f"refused: {error}"
    catalog.reset()
    expected = in_cpython(module, case), to_jsonable_python(catalog.LOG)
    catalog.reset()
    run = as_a_plan(plan, catalog.TOOLS, case)
    if run.reason == "invalid_plan":
        return f"refused: {run.diagnostics[0]}"
    found = run.output, to_jsonable_python(catalog.LOG)
    return "same" if found == expected else f"differs: {run!r} after {found[1]}, and not {expected}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS)
    logging.disable(logging.CRITICAL)
    for name in parser.parse_args().sets:
        outcomes = {chore: outcome_of(chore, case) for chore, case in cases_of(name).items()}
        for chore, outcome in outcomes.items():
            if outcome != "same":
                print(f"{chore} {outcome}\n")
        print(f"{name}: {list(outcomes.values()).count('same')} of {len(outcomes)} compile and do the same.\n")


if __name__ == "__main__":
    main()
