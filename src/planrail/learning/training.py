"""Fine-tuning and GRPO, as TRL does them, of a LoRA adapter."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from planrail import values
from planrail.errors import InputError, require
from planrail.evaluation.case import Case
from planrail.evaluation.suites import read_rows
from planrail.learning.dataset import require_empty_folder
from planrail.learning.refusals import solvers_plans
from planrail.learning.rewards import play, reward
from planrail.models import local

OnProgress = Callable[[int, int, dict[str, float]], None]
_LONGEST_EXAMPLE, _LONGEST_REPLY = 4096, 256
# In the tokenizer's own template, so that any server that loads the adapter does the same.
_WITHOUT_INSTRUCTIONS = (
    "{%- if messages[0]['role'] == 'system' and messages[0]['content'].startswith('Write a plan') -%}"
    "{%- set tools_only = messages[0]['content'].split('\\nTools:\\n', 1)[-1] -%}"
    "{%- set messages = [{'role': 'system', 'content': tools_only}] + messages[1:] -%}"
    "{%- endif -%}"
)


@dataclass(frozen=True)
class Recipe:
    model: str
    out: Path
    steps: int | None = None  # by default, one pass over the data
    batch: int = 8
    learning_rate: float | None = None
    seed: int = 0
    short_prompt: bool = False


def fine_tune(dataset: Path, recipe: Recipe, on_progress: OnProgress) -> dict[str, Any]:
    file = dataset if dataset.is_file() else dataset / "plans" / "train.jsonl"
    rows = read_rows(file)
    if not rows or not all(isinstance(row, dict) and row.keys() == {"prompt", "completion"} for row in rows):
        raise InputError(f"{file} does not hold plans to learn from.", "Make them with: planrail dataset FOLDER")
    trl, model = _prepared(recipe)
    tokenizer = model["processing_class"]
    sizes = [len(tokenizer.apply_chat_template(row["prompt"] + row["completion"])["input_ids"]) for row in rows]
    # Cutting one short would teach the model not to finish its plans.
    if not (fitting := [row for row, size in zip(rows, sizes, strict=True) if size <= _LONGEST_EXAMPLE]):
        raise InputError(f"Every example has over {_LONGEST_EXAMPLE:,} tokens.", "Export runs with fewer tools.")
    settings = trl.SFTConfig(**_settings(recipe, 1e-3), max_length=None, warmup_steps=0.05)
    trainer = trl.SFTTrainer(**model, args=settings, train_dataset=_dataset(fitting))
    return _train(
        trainer, recipe, on_progress, {"method": "sft", "examples": len(fitting), "too_long": len(rows) - len(fitting)}
    )


def reinforce(
    cases: Sequence[Case], recipe: Recipe, policy: Any, on_progress: OnProgress, language: str | None = None
) -> dict[str, Any]:
    """Trains with GRPO. Each step samples `batch` replies to one case, and the steps are spread evenly, in order."""
    trl, model = _prepared(recipe)
    steps = recipe.steps or len(cases)
    numbers = [step * len(cases) // steps for step in range(steps)]
    rows = [_problem(cases[number], policy, language) | {"case": number} for number in numbers]

    def plan_reward(completions: list[Any], case: list[int], earlier: list[str], **_: Any) -> list[float]:
        return [
            reward(cases[number], completion[0]["content"], earlier=json.loads(before), policy=policy).value
            for completion, number, before in zip(completions, case, earlier, strict=True)
        ]

    settings = trl.GRPOConfig(
        **_settings(replace(recipe, steps=steps), 5e-5),
        num_generations=recipe.batch,
        max_completion_length=_LONGEST_REPLY,
        shuffle_dataset=False,
    )
    trainer = trl.GRPOTrainer(**model, args=settings, reward_funcs=plan_reward, train_dataset=_dataset(rows))
    return _train(trainer, recipe, on_progress, {"method": "grpo", "examples": len({row["case"] for row in rows})})


def _problem(case: Case, policy: Any, language: str | None = None) -> dict[str, Any]:
    """Builds a case's prompt. If its world changes, the solver writes the plans that fail, and the model the last."""
    earlier = [values.dumps(plan) for plan in solvers_plans(case, policy)[:-1]]
    requests = play(case, earlier, policy, {"plan_language": language})[1].requests
    if len(requests) <= len(earlier):
        raise InputError(f'Case "{case.id}" ends before a plan is asked for.', "Leave it out of the suite.")
    prompt = [{"role": message.role, "content": message.text} for message in requests[len(earlier)]]
    return {"prompt": prompt, "earlier": json.dumps(earlier)}


def _prepared(recipe: Recipe) -> tuple[Any, dict[str, Any]]:
    """Returns TRL, and a trainer's arguments for the model. An adapter is trained further; others get a new one."""
    require_empty_folder(recipe.out)
    local.transformers().set_seed(recipe.seed)
    trl = require("trl", "train")
    source = local.with_whole_path(local.PREFIX + recipe.model).removeprefix(local.PREFIX)
    require("datasets", "train").disable_progress_bars()
    model, tokenizer = local.load(source, to_train=True)
    if recipe.short_prompt and not tokenizer.chat_template.startswith(_WITHOUT_INSTRUCTIONS):
        tokenizer.chat_template = _WITHOUT_INSTRUCTIONS + tokenizer.chat_template
    lora = require("peft", "train").LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
    return trl, {
        "model": model,
        "processing_class": tokenizer,
        "peft_config": None if local.is_adapter(source) else lora,
    }


def _settings(recipe: Recipe, learning_rate: float) -> dict[str, Any]:
    has_gpu = require("torch", "train").cuda.is_available()
    return {
        "output_dir": str(recipe.out),
        "max_steps": recipe.steps or -1,
        "num_train_epochs": 1,
        "per_device_train_batch_size": 1,  # no padding, and little memory
        "gradient_accumulation_steps": recipe.batch,
        "learning_rate": recipe.learning_rate or learning_rate,
        "seed": recipe.seed,
        "use_cpu": not has_gpu,
        "bf16": local.is_quick_at_bfloat16(),
        "activation_checkpointing": has_gpu,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


def _dataset(rows: list[dict[str, Any]]) -> Any:
    return require("datasets", "train").Dataset.from_list(rows)


def _train(trainer: Any, recipe: Recipe, on_progress: OnProgress, about: dict[str, Any]) -> dict[str, Any]:
    library = local.transformers()
    curve = []

    class Progress(library.TrainerCallback):  # type: ignore[name-defined,misc]
        def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
            if shown := {name: round(value, 4) for name, value in logs.items() if name in ("loss", "reward")}:
                curve.append(shown)
                on_progress(state.global_step, state.max_steps, shown)

    trainer.remove_callback(library.PrinterCallback)
    trainer.add_callback(Progress())
    was_stopped = False
    seconds = None
    try:
        seconds = round(trainer.train().metrics["train_runtime"])
    except KeyboardInterrupt:  # hours of work are worth keeping
        was_stopped = True
    trainer.model.save_pretrained(recipe.out)
    trainer.processing_class.save_pretrained(recipe.out)
    summary = {**about, **asdict(recipe), "out": os.fspath(recipe.out), "steps": len(curve), "seconds": seconds}
    summary |= {"learning_rate": trainer.args.learning_rate, "stopped_early": was_stopped, "curve": curve}
    (recipe.out / "training.json").write_text(json.dumps(summary, ensure_ascii=False) + "\n", encoding="utf-8")
    return summary
