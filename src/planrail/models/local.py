"""A model that runs in this process, through Transformers: a folder, a LoRA adapter, or a name on Hugging Face."""

import asyncio
import os
import threading
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from planrail.errors import InputError, ModelError, describe, require
from planrail.models.base import Message, Reply
from planrail.text import shorten, suggest

PREFIX = "local:"
_DEFAULTS = {"max_tokens": 1024, "temperature": 0}
_one_at_a_time = threading.Lock()


class LocalModel:
    def __init__(self, name: str, settings: Mapping[str, Any] | None = None) -> None:
        self.name, self._settings = with_whole_path(name), {**_DEFAULTS, **(settings or {})}
        for key, value in self._settings.items():
            if key not in _DEFAULTS:
                raise InputError(f'A local model has no setting "{key}".', suggest(key, _DEFAULTS))
            if type(value) not in ((int,) if key == "max_tokens" else (int, float)) or value < (key == "max_tokens"):
                raise InputError(f"model_settings: {key} cannot be {value!r}.", "Give a number above 0.")

    async def complete(
        self, messages: Sequence[Message], schema: dict[str, Any] | None = None, max_tokens: int | None = None
    ) -> Reply:
        most, unwanted = (
            min(self._settings["max_tokens"], max_tokens or self._settings["max_tokens"]),
            threading.Event(),
        )
        try:
            return await asyncio.to_thread(self._generate, messages, most, unwanted)
        finally:
            unwanted.set()

    async def aclose(self) -> None:
        """The weights stay in memory, for the next runtime in this process."""

    def _generate(self, messages: Sequence[Message], most: int, unwanted: threading.Event) -> Reply:
        with _one_at_a_time:
            model, tokenizer = _for_inference(self.name.removeprefix(PREFIX))
            chat = [{"role": message.role, "content": message.text} for message in messages]
            prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
            read, room = prompt["input_ids"].shape[1], getattr(model.config, "max_position_embeddings", 2**31)
            if read >= room:
                raise ModelError(f"The prompt has {read:,} tokens, and {self.name} takes {room:,}.", "Lower max_tools.")
            heat = self._settings["temperature"]
            # Plans repeat their prompt's words, so guessing ahead from it is much quicker, and picks the same tokens.
            how = {"do_sample": True, "temperature": heat} if heat else {"prompt_lookup_num_tokens": 8}
            written = model.generate(
                **prompt.to(model.device),
                **{"do_sample": False, **how},
                max_new_tokens=(most := min(most, room - read)),
                stopping_criteria=[lambda *_, **__: unwanted.is_set()],
            )[0, read:]
            text = tokenizer.decode(written, skip_special_tokens=True)
            return Reply(text, read, len(written), 0, cut_off=len(written) >= most)


def with_whole_path(name: str) -> str:
    """Trials and resumed runs work in other folders."""
    path = os.path.expanduser(name.removeprefix(PREFIX))
    return PREFIX + os.path.abspath(path) if name.startswith(PREFIX) and os.path.isdir(path) else name


def transformers() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    for module in ("torch", "peft"):
        require(module, "train")
    library = require("transformers", "train")
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library


def is_quick_at_bfloat16() -> bool:
    """A processor without instructions for it takes fifty times as long as it does over float32."""
    torch = require("torch", "train")
    if torch.cuda.is_available():
        return bool(torch.cuda.is_bf16_supported())
    return any(map(torch.cpu.get_capabilities().get, ("amx_bf16", "avx512_bf16")))


def is_adapter(source: str) -> bool:
    return os.path.isfile(os.path.join(source, "adapter_config.json"))


def load(source: str, *, to_train: bool = False) -> tuple[Any, Any]:
    """The model and its tokenizer. No code that comes with a model is run."""
    library = transformers()
    options = {"dtype": "auto" if is_quick_at_bfloat16() else "float32", "trust_remote_code": False}
    try:
        tokenizer = library.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        if is_adapter(source):
            model = require("peft", "train").AutoPeftModelForCausalLM.from_pretrained(
                source, is_trainable=to_train, **options
            )
        else:
            model = library.AutoModelForCausalLM.from_pretrained(source, **options)
    except Exception as error:
        said = shorten(describe(error).split("\n")[0], 200).rstrip(".")
        hint = "Name a model's folder, or a model on Hugging Face."
        raise ModelError(f"Cannot load the model {source}: {said}.", hint) from None
    if not tokenizer.chat_template:
        raise ModelError(f"{source} has no chat template.", "Use an instruction-tuned model.")
    return model, tokenizer


@lru_cache(2)
def _for_inference(source: str) -> tuple[Any, Any]:
    model, tokenizer = load(source)
    model = model.merge_and_unload() if is_adapter(source) else model
    return (model.cuda() if require("torch", "train").cuda.is_available() else model).eval(), tokenizer
