"""What Planrail sets on a Pydantic AI model, and what it can tell of one."""

import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

SMALL_BILLIONS = 20  # of parameters
_SIZE = re.compile(r"(?<![a-z0-9.])(?:(\d+)x|e)?(\d+(?:\.\d+)?)([mbt])(?![a-z0-9])")
_BILLIONS = {"m": 0.001, "b": 1, "t": 1000}
_NAMED_BY_ACTIVE_SIZE = re.compile(r"llama-?4(?![\d.]*b)")  # its "17b" is of over 100B
_SAMPLING = ("temperature", "top_p", "top_k")
_NO_CREDIT = re.compile(
    rb"insufficient_quota|billing_(error|hard_limit)|credit_balance_exhausted|(spend|usage)_limit_(exceeded|reached)"
)


def is_pydantic_ai_model(given: object) -> bool:
    """Without importing Pydantic AI."""
    return any(kind.__name__ == "Model" and kind.__module__ == "pydantic_ai.models" for kind in type(given).__mro__)


def is_small(name: str) -> bool:
    """By the size in its name. With none there, only a model that Ollama runs locally is taken for small."""
    if _NAMED_BY_ACTIVE_SIZE.search(name := name.lower()):
        return False
    sizes = [int(experts or 1) * float(number) * _BILLIONS[unit] for experts, number, unit in _SIZE.findall(name)]
    if sizes := [size for size in sizes if size >= 0.1]:  # "1m" is the size of a context
        return max(sizes) < SMALL_BILLIONS
    return name.startswith("ollama:") and not name.endswith("cloud")


def members(model: Any) -> Iterator[Any]:
    """The models that a wrapper or a FallbackModel may send a request to."""
    inner = vars(model).get("models") or ([vars(model)["wrapped"]] if "wrapped" in vars(model) else [])
    if not inner:
        yield model
    for each in inner:
        yield from members(each)


def defaults_for(model: Any, *, grows: bool) -> dict[str, Any]:
    """`grows`: the next request will repeat this one, so the messages are worth caching too."""
    defaults: dict[str, Any] = {}
    if not own_values(model, "cache"):
        defaults["cache"] = True if grows else {"messages": False}
    # The Responses API stores prompts unless told not to. Other hosts' chat completions may not know the field.
    if any("OpenAIResponsesModel" in _class_names(it) and not own_values(it, "openai_store") for it in members(model)):
        defaults["openai_store"] = False
    return defaults


def own_values(model: Any, name: str) -> list[Any]:
    """What the user's Model objects set themselves. A request's setting would override it."""
    return [member.settings[name] for member in members(model) if name in (member.settings or {})]


def has_no_retries(model: Any) -> bool:
    """Google's library is the one that does not try again by itself."""
    return "GoogleModel" in _class_names(model)


def takes_loose_schemas(model: Any) -> bool:
    """Whether the model takes a non-strict schema. Anthropic's have only a strict mode, so they go by the prompt."""
    return all(
        any(name.startswith("OpenAI") for name in _class_names(member))
        and member.profile.get("supports_json_schema_output")
        for member in members(model)
    )


def dropped(model: Any, settings: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """The settings that would have no effect: misspelt or other providers', and those that this model lacks."""
    unknown: dict[str, bool] = {}
    lacking: dict[str, bool] = {}
    for member in members(model):
        given = {**(member.settings or {}), **(model.settings or {}), **settings}
        known, ignored = _settings_of(member), _ignored_by(member, given)
        for name in given:  # one is dropped only if each model that gets it drops it
            unknown[name] = unknown.get(name, True) and name not in known
            lacking[name] = lacking.get(name, True) and (name in ignored or name not in known)
    return [name for name in unknown if unknown[name]], [name for name in lacking if lacking[name] > unknown[name]]


def _settings_of(model: Any) -> set[str]:
    from pydantic_ai.settings import ModelSettings

    known = set(ModelSettings.__annotations__)
    for kind in type(model).__mro__:
        name = f"{kind.__name__.replace('Converse', '')}Settings"
        known.update(getattr(getattr(sys.modules.get(kind.__module__), name, None), "__annotations__", ()))
    return known


def _ignored_by(model: Any, given: dict[str, Any]) -> set[str]:
    """Prepares a request that is never sent, to see what Pydantic AI takes out of it."""
    from pydantic_ai.models import ModelRequestParameters

    ignored = {*model.unsupported_settings, *model.profile.get("openai_unsupported_model_settings", ())}
    if not given:
        return ignored
    with warnings.catch_warnings(action="ignore"):
        kept, parameters = model.prepare_request(dict(given), ModelRequestParameters())
    if given.get("thinking") and parameters.thinking is None:
        ignored.add("thinking")
    return ignored | {name for name in _SAMPLING if name not in (kept or {})}


def _class_names(model: Any) -> list[str]:
    return [kind.__name__ for kind in type(model).__mro__]


def stop_retrying_without_credit(model: Any) -> None:
    """OpenAI says with a 429 that an account is empty, and its SDK sends any request that gets a 429 twice more."""

    async def mark(response: Any) -> None:
        if response.status_code == 429 and _NO_CREDIT.search(await response.aread()):
            response.headers["x-should-retry"] = "false"

    if hooks := getattr(getattr(getattr(model, "client", None), "_client", None), "event_hooks", None):
        hooks["response"].append(mark)
