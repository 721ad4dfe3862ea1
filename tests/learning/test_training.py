"""A few real steps of each kind of training, on a real model, whose result then plans."""

import json
from pathlib import Path

import pytest
from support import Host, cli_here, save, step

from planrail.models import local
from planrail.testing import ScriptedModel

pytestmark = pytest.mark.train

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
SUITE = "from planrail.evaluation import generated_cases\ncases = generated_cases(2, levels=['short'])\n"


def ok(*words):
    done = cli_here(*words, "--json")
    assert done.status == 0, done.err
    return done.json


def test_a_model_is_tuned_reinforced_and_bundled():
    Path("suite.py").write_text(SUITE)
    save({"planner": "plan", "model_settings": {"max_tokens": 24}, "budget": {"max_replans": 0}}, "planrail.yaml")
    ok("dataset", "data", "--suite", "suite.py", "--planner", "solver", "--test-share", "0")
    tuned = ok("train", "sft", "data", "--base", BASE, "--out", "sft", "--steps", "4", "--batch", "2", "--short-prompt")
    assert tuned["curve"][-1]["loss"] < tuned["curve"][0]["loss"]

    reinforced = ok("train", "rl", "suite.py", "--base", "sft", "--out", "rl", "--steps", "1", "--batch", "2")
    assert -1 <= reinforced["curve"][0]["reward"] <= 1

    bundle = ok("bundle", "create", "v1", "--model", "local:rl", "--suite", "suite.py")
    assert list(bundle["weights"]) == [str(Path("rl").resolve())]
    trials = cli_here("bundle", "evaluate", "v1", "--json").json["report"]["trials"]
    assert [trial["measures"]["model_calls"] > 0 for trial in trials] == [True, True]
    Path("rl/adapter_model.safetensors").write_bytes(b"other weights")
    assert "has changed since" in cli_here("rollout", "shadow", "v1").err


@pytest.mark.parametrize(("kind", "trainer"), [("calls", "SFT"), ("pairs", "DPO")])
def test_trl_takes_the_other_formats_as_they_are(kit, kind, trainer):
    import datasets
    import trl

    replies = [json.dumps({"steps": [step("b", name, room="a")]}) for name in ("reserve", "book")]
    Host([kit.by_name["book"]], planner="plan", model=ScriptedModel(*replies)).run("Book a", achieve=["booked(a)"])
    ok("dataset", "data", "--store", "runs.db", "--test-share", "0")
    rows = datasets.load_dataset("json", data_files=f"data/{kind}/train.jsonl", cache_dir="cache")["train"]
    model, tokenizer = local.load(BASE)
    settings = getattr(trl, f"{trainer}Config")("out", use_cpu=True, bf16=False, report_to="none")
    made = getattr(trl, f"{trainer}Trainer")(model, args=settings, train_dataset=rows, processing_class=tokenizer)
    assert len(made.train_dataset) == 1


def test_a_model_that_is_not_there_is_named():
    Path("empty").mkdir()
    assert "Cannot load the model" in cli_here("train", "rl", "generated:train", "--base", "empty", "--out", "o").err
