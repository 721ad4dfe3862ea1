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
        self.name = with_whole_path(name)
        self._settings = {**_DEFAULTS, **(settings or {})}
        for key, value in self._settings.items():
            if key not in _DEFAULTS:
                raise InputError(f'A local model has no setting "{key}".', suggest(key, _DEFAULTS))
            types, least = ((int,), 1) if key == "max_tokens" else ((int, float), 0)
            if type(value) not in types or value < least:
                raise InputError(f"model_settings: {key} cannot be {value!r}.", "Give a number above 0.")

    async def complete(
        self, messages: Sequence[Message], schema: dict[str, Any] | None = None, max_tokens: int | None = None
    ) -> Reply:
        most = min(self._settings["max_tokens"], max_tokens or self._settings["max_tokens"])
        cancelled = threading.Event()
        try:
            return await asyncio.to_thread(self._generate, messages, most, cancelled)
        finally:
            cancelled.set()

    async def aclose(self) -> None:
        """Does nothing: the weights stay in memory, for the next runtime in this process."""

    def _generate(self, messages: Sequence[Message], most: int, cancelled: threading.Event) -> Reply:
        with _one_at_a_time:
            model, tokenizer = _for_inference(self.name.removeprefix(PREFIX))
            chat = [{"role": message.role, "content": message.text} for message in messages]
            prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
            read = prompt["input_ids"].shape[1]
            context_size = getattr(model.config, "max_position_embeddings", 2**31)
            if read >= context_size:
                raise ModelError(
                    f"The prompt has {read:,} tokens, and {self.name} takes {context_size:,}.", "Lower max_tools."
                )
            temperature = self._settings["temperature"]
            # Plans repeat their prompt's words, so guessing ahead from it is much quicker, and picks the same tokens.
            decoding = (
                {"do_sample": True, "temperature": temperature} if temperature else {"prompt_lookup_num_tokens": 8}
            )
            most = min(most, context_size - read)
            written = model.generate(
                **prompt.to(model.device),
                **{"do_sample": False, **decoding},
                max_new_tokens=most,
                stopping_criteria=[lambda *_, **__: cancelled.is_set()],
            )[0, read:]
            text = tokenizer.decode(written, skip_special_tokens=True)
            return Reply(text, read, len(written), 0, cut_off=len(written) >= most)


def with_whole_path(name: str) -> str:
    """Makes a local model's folder absolute, since trials and resumed runs work in other folders."""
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
    """Whether the hardware supports bfloat16. A processor that does not is fifty times slower than on float32."""
    torch = require("torch", "train")
    if torch.cuda.is_available():
        return bool(torch.cuda.is_bf16_supported())
    return any(map(torch.cpu.get_capabilities().get, ("amx_bf16", "avx512_bf16")))


def is_adapter(source: str) -> bool:
    return os.path.isfile(os.path.join(source, "adapter_config.json"))


def load(source: str, *, to_train: bool = False) -> tuple[Any, Any]:
    """Loads a model and its tokenizer. No code that comes with a model is run."""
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
        reason = shorten(describe(error).split("\n")[0], 200).rstrip(".")
        hint = "Name a model's folder, or a model on Hugging Face."
        raise ModelError(f"Cannot load the model {source}: {reason}.", hint) from None
    if not tokenizer.chat_template:
        raise ModelError(f"{source} has no chat template.", "Use an instruction-tuned model.")
    return model, tokenizer


@lru_cache(2)
def _for_inference(source: str) -> tuple[Any, Any]:
    model, tokenizer = load(source)
    model = model.merge_and_unload() if is_adapter(source) else model
    return (model.cuda() if require("torch", "train").cuda.is_available() else model).eval(), tokenizer
