"""What Planrail sets on a Pydantic AI model, and what it can tell of one."""

import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

SMALL_BILLIONS = 20  # of parameters
_SIZE = re.compile(r"(?<![a-z0-9.])e?(\d+(?:\.\d+)?)([bm])(?![a-z0-9])")


def is_pydantic_ai_model(given: object) -> bool:
    """Without importing Pydantic AI."""
    return any(kind.__name__ == "Model" and kind.__module__ == "pydantic_ai.models" for kind in type(given).__mro__)


def is_small(name: str) -> bool:
    """By the size in its name. With none there, only a model that Ollama runs locally is taken for small."""
    sizes = [float(number) / (1000 if unit == "m" else 1) for number, unit in _SIZE.findall(name.lower())]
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
    defaults: dict[str, Any] = {"cache": True if grows else {"messages": False}}
    # The Responses API stores prompts unless told not to. Other hosts' chat completions may not know the field.
    if any("OpenAIResponsesModel" in _class_names(member) for member in members(model)):
        defaults["openai_store"] = False
    return defaults


def takes_loose_schemas(model: Any) -> bool:
    """Whether the model takes a non-strict schema. Anthropic's have only a strict mode, so they go by the prompt."""
    return all(
        any(name.startswith("OpenAI") for name in _class_names(member))
        and member.profile.get("supports_json_schema_output")
        for member in members(model)
    )


def dropped(model: Any, settings: Mapping[str, Any]) -> list[str]:
    """The settings that would have no effect: misspelt ones, other providers', and those that this one lacks."""
    return [name for name in settings if not any(name in _settings_of(member) for member in members(model))]


def _settings_of(model: Any) -> set[str]:
    from pydantic_ai.settings import ModelSettings

    known = set(ModelSettings.__annotations__)
    for kind in type(model).__mro__:
        known.update(getattr(vars(sys.modules[kind.__module__]).get(f"{kind.__name__}Settings"), "__annotations__", ()))
    return known - {*model.unsupported_settings, *model.profile.get("openai_unsupported_model_settings", ())}


def _class_names(model: Any) -> list[str]:
    return [kind.__name__ for kind in type(model).__mro__]


def stop_retrying_without_credit(model: Any) -> None:
    """OpenAI says with a 429 that an account is empty, and its SDK sends any request that gets a 429 twice more."""

    async def mark(response: Any) -> None:
        if response.status_code == 429 and re.search(rb"insufficient_quota|billing_error", await response.aread()):
            response.headers["x-should-retry"] = "false"

    if hooks := getattr(getattr(getattr(model, "client", None), "_client", None), "event_hooks", None):
        hooks["response"].append(mark)
