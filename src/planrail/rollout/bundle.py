"""A bundle: all that decides how runs are planned, frozen under a name."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Self

from planrail import values
from planrail.documents.files import read_document
from planrail.errors import InputError
from planrail.journal.rollouts import Json, RolloutStore
from planrail.models.local import PREFIX, with_whole_path
from planrail.models.providers import model_named
from planrail.planners import registry
from planrail.rollout import digests
from planrail.text import shorten, suggest

_NAME = re.compile(r"\w[\w.-]{0,63}")
_CREDENTIAL = re.compile(
    r"auth|secret|password|cookie|credential|(?<!cache_)key$|(^|-|(access|api|bearer|refresh|session)_?)token$", re.I
)
_NAMING_A_PLANNER = ("milestone_planner", "planner")
_CODE = ("use", "policy", "critics", "simulator", "feasibility")


@dataclass(frozen=True)
class Bundle:
    """A frozen version of the planner. Its fields are the stored format."""

    name: str
    planner: str
    model: Json | None  # name, settings and price
    planning: Json  # with each saved plan and state machine written in
    planners: Json
    code: dict[str, str]  # digests, by module:name
    weights: dict[str, str]  # digests, by folder
    suite: str
    suite_digest: str
    pass_rate: float
    planrail: str  # the release that made it, whose built-in prompts it was evaluated with
    created: float
    created_by: str

    @classmethod
    def load(cls, releases: RolloutStore, name: str) -> Self:
        if found := releases.bundles(str(name)):
            return cls(**found[0])
        hint = suggest(str(name), [bundle["name"] for bundle in releases.bundles()], "")
        message = f'There is no bundle "{shorten(str(name), 64)}".'
        raise InputError(message, hint or "Make one: planrail bundle create", code="no_bundle")

    @property
    def digest(self) -> str:
        return values.digest({k: v for k, v in vars(self).items() if k not in ("name", "created", "created_by")})[:12]

    def arguments(self) -> dict[str, Any]:
        """Returns Runtime's arguments. Raises InputError if the code or the weights have changed since bundling."""
        changed = [name for name, digest in self.code.items() if digests.of_code(name) != digest]
        changed += [path for path, digest in self.weights.items() if digests.of_files(path) != digest]
        if changed:
            hint = "Put it back as it was. Give a changed version a new name, and a new bundle."
            raise InputError(f'{changed[0]} has changed since the bundle "{self.name}" was made.', hint)
        given = self.model
        price = (self.model or {}).get("price")
        model = given and model_named(given["name"], given["settings"], price and (price["input"], price["output"]))
        return {"planner": self.planner, "model": model, "planning": self.planning, "planners": self.planners}

    def fault(self) -> str | None:
        """Says why the bundle cannot be loaded here, or returns None."""
        try:
            self.arguments()
        except InputError as error:
            return error.message
        return None

    def verdict(self, rates: Mapping[str, float]) -> Json:
        """Judges an evaluation. `rates` are the shares of the suite completed by this bundle, and by any live one."""
        own = rates[self.name]
        bars = {"the pass rate is": self.pass_rate} | {
            f"{name} completed": r for name, r in rates.items() if name != self.name
        }
        why = f"it completed {own:.1%} of its suite; " + ", and ".join(
            f"{label} {bar:.1%}" for label, bar in bars.items()
        )
        return {"passed": own >= max(bars.values()) - 1e-9, "why": why.replace(".0%", "%")}


def freeze(
    name: str, given: Mapping[str, Any], folder: str, suite: tuple[str, str], pass_rate: float, by: str
) -> Bundle:
    """Makes a bundle.

    `given` holds planner, model, planning and planners as the configuration in `folder` spells them. `suite` comes with
    its digest.
    """
    if not _NAME.fullmatch(name):
        raise InputError(f'"{shorten(name, 70)}" cannot name a bundle.', 'Use up to 64 letters, digits, ".", "_", "-".')
    if not 0 < pass_rate <= 1:
        raise InputError(f"The pass rate cannot be {pass_rate}.", "Give a share above 0, and up to 1.")
    planning = _with_files_inlined(given["planning"] or {}, folder)
    defined = {name: _with_files_inlined(definition, folder) for name, definition in (given["planners"] or {}).items()}
    planners = _reachable(given["planner"], planning, defined)
    model = given["model"] and _model(given["model"])
    settings = [planning, *planners.values()]
    models = [*filter(None, [model]), *(each for s in settings for each in s.get("models", {}).values())]
    for each in models:
        for key, _ in _pairs(each.get("settings")):
            if _CREDENTIAL.search(key):
                hint = "Keep keys in the environment."
                raise InputError(f'The model setting "{key}" would be stored in the bundle.', hint)
    named = [given["planner"], *(each for s in settings for key in _CODE for each in _as_list(s.get(key)))]
    code = [each for each in named if ":" in each or (each in registry.installed() and each not in planners)]
    folders = [each["name"].removeprefix(PREFIX) for each in models if each["name"].startswith(PREFIX)]
    suite_name, suite_digest = suite
    return Bundle(
        name=name,
        planner=given["planner"],
        model=model,
        planning=planning,
        planners=planners,
        code={each: digests.of_code(each) for each in code},
        weights={each: digests.of_files(each) for each in folders if os.path.isdir(each)},
        suite=suite_name,
        suite_digest=suite_digest,
        pass_rate=pass_rate,
        planrail=version("planrail"),
        created=time.time(),
        created_by=by,
    )


def _reachable(chosen: str, planning: Json, defined: Json) -> Json:
    """Keeps the chosen planner, the sub-planners and any that those name, so that no other's code is pinned."""
    kept = {name for name, own in defined.items() if name == chosen or own.get("description")}
    while True:
        pairs = _pairs([planning, *(defined[name] for name in kept)])
        named = {value for key, value in pairs if key in _NAMING_A_PLANNER and isinstance(value, str)}
        if not (more := (named & defined.keys()) - kept):
            return {name: own for name, own in defined.items() if name in kept}
        kept |= more


def _with_files_inlined(settings: Mapping[str, Any], folder: str) -> Json:
    def read(part: Any) -> Any:
        return read_document(os.path.join(folder, os.path.expanduser(part))).value if isinstance(part, str) else part

    whole = {key: value for key, value in settings.items() if value is not None}
    if "plans" in whole:
        whole["plans"] = [*map(read, _as_list(whole["plans"]))]
    if "machine" in whole:
        whole["machine"] = read(whole["machine"])
    if "models" in whole:
        whole["models"] = {role: _model(model) for role, model in whole["models"].items()}
    return whole


def _model(given: str | Json) -> Json:
    choice = {"name": given} if isinstance(given, str) else given
    return {**choice, "name": with_whole_path(choice["name"])}


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _pairs(value: Any) -> Iterator[tuple[str, Any]]:
    """Yields every key and its value, however deep."""
    if isinstance(value, dict):
        yield from value.items()
        yield from _pairs(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _pairs(item)
