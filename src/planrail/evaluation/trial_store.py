"""An evaluation's folder. Each trial is written as it ends, so an interrupted evaluation goes on from there."""

import json
import os
import re
import shutil
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from planrail import values
from planrail.errors import InputError, RunBusy

FORMAT = 1
_SETUP, _TRIALS, _WORK = "setup.json", "trials.jsonl", "trials"


class TrialStore:
    def __init__(self, folder: Path, setup: dict[str, Any], *, restart: bool) -> None:
        self.folder = folder.resolve()
        self._setup = {"planrail_eval": FORMAT, **setup}
        self._restart = restart
        self._lock = FileLock(self.folder / ".lock", timeout=0)
        self.trials: list[dict[str, Any]] = []

    def __enter__(self) -> Self:
        is_ours = (self.folder / _SETUP).is_file() and "planrail_eval" in (self.folder / _SETUP).read_text("utf-8")
        if not is_ours and self.folder.exists() and set(os.listdir(self.folder)) - {".lock"}:
            raise InputError(f"{self.folder} holds other files.", "Name an empty or a new folder with --out.")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise RunBusy(
                f"Another evaluation is writing to {self.folder}.", "Wait, or name another with --out."
            ) from None
        try:
            if is_ours and not self._restart:
                self._resume()
            else:
                self._begin()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _begin(self) -> None:
        shutil.rmtree(self.folder / _WORK, ignore_errors=True)
        (self.folder / _TRIALS).unlink(missing_ok=True)
        self.write(_SETUP, json.dumps(self._setup, ensure_ascii=False, indent=2))

    def _resume(self) -> None:
        hint = "Pass --restart to discard its trials, or name another folder with --out."
        file = self.folder / _TRIALS
        # A last line with no end was being written when its process died.
        whole = file.read_bytes().rpartition(b"\n")[0] if file.exists() else b""
        try:
            earlier = json.loads((self.folder / _SETUP).read_text(encoding="utf-8"))
            self.trials = [json.loads(line) for line in whole.split(b"\n") if line]
        except ValueError as error:
            raise InputError(f"The evaluation in {self.folder} is damaged: {error}.", hint) from None
        if not self.trials:
            self._begin()
            return
        if changed := [name for name, value in self._setup.items() if earlier.get(name) != value]:
            raise InputError(f"{self.folder} holds an evaluation with another {changed[0]}.", hint)
        os.truncate(file, len(whole) + 1)

    def add(self, trial: dict[str, Any]) -> None:
        self.trials.append(trial)
        with open(self.folder / _TRIALS, "a", encoding="utf-8") as file:
            file.write(json.dumps(trial) + "\n")
            file.flush()
            os.fsync(file.fileno())

    def write(self, name: str, text: str) -> Path:
        draft = self.folder / f"{name}.part"
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        return draft.replace(self.folder / name)

    def place(self, *names: str) -> Path:
        """Returns a trial's folder, under a name that is safe on any file system whatever the ids hold."""
        safe = [
            name if re.fullmatch(r"[a-z0-9][a-z0-9_+-]{0,60}", name) else values.digest(name)[:12] for name in names
        ]
        return self.folder.joinpath(_WORK, *safe)
