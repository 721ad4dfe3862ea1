"""Writes runs' examples to a folder: KIND/train.jsonl and KIND/test.jsonl.

They are in TRL's conversational formats. Each kind's fields, what it is made from, and what it is for:
- `plans`: `prompt`, `completion`; the `plan` planner's prompt, and the plan that worked; `planrail train sft`
- `calls`: `prompt`, `completion`, `tools`; the calls and results so far, and the next call; TRL's `SFTTrainer`
- `pairs`: `prompt`, `chosen`, `rejected`; a repair, and the reply that the check refused; TRL's `DPOTrainer`
"""

import contextlib
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, TextIO

from planrail import values
from planrail.errors import InputError
from planrail.evaluation.case import Case
from planrail.journal.records import History
from planrail.learning.examples import KINDS, examples, is_worth_learning
from planrail.runtime.secrets import Secrets

SPLITS = ("train", "test")


def task_of(goal: str) -> str:
    """Identifies a task by its goal, whatever the run's inputs, facts and tools, or the goal's case and spacing."""
    return values.digest(" ".join(goal.casefold().split()).rstrip(".!?。"))


def write_dataset(
    histories: Iterable[History], folder: Path, test_share: float, held_out: Collection[Case], secrets: Secrets
) -> dict[str, Any]:
    """Writes the dataset. The folder appears whole or not at all, and a task's split never changes."""
    require_empty_folder(folder)
    reserved = {task_of(case.goal or ", ".join(case.achieve)) for case in held_out}
    written: Counter[tuple[str, str]] = Counter()
    left_out: Counter[str] = Counter()
    seen: set[str] = set()
    runs = 0
    draft = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent))
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, draft, ignore_errors=True)
        files: dict[tuple[str, str], TextIO] = {}
        for history in histories:
            state = history.state()
            if not is_worth_learning(state):
                left_out["unverified_runs"] += 1
                continue
            task = task_of(state.objective.goal)
            if task in reserved:
                left_out["held_out_runs"] += 1
                continue
            runs += 1
            split = "test" if int(task[:8], 16) / 16**8 < test_share else "train"
            for kind, row, is_sensitive in examples(history, state):
                line = values.dumps(row)
                if is_sensitive or "[secret:" in line or secrets.scrub(row) != row:
                    left_out["sensitive_examples"] += 1
                elif (mark := values.digest(row)) in seen:
                    left_out["duplicate_examples"] += 1
                else:
                    if (kind, split) not in files:
                        (draft / kind).mkdir(exist_ok=True)
                        files[kind, split] = stack.enter_context(
                            open(draft / kind / f"{split}.jsonl", "w", encoding="utf-8")
                        )
                    files[kind, split].write(line + "\n")
                    seen.add(mark)
                    written[kind, split] += 1
        for file in files.values():
            file.close()
        if written:
            os.replace(draft, folder)
    counts = {kind: {split: written[kind, split] for split in SPLITS} for kind in KINDS}
    return {"runs": runs, "examples": counts, "left_out": dict(left_out)}


def require_empty_folder(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not os.listdir(folder)):
        raise InputError(f"{folder} is there already.", "Name an empty or a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
