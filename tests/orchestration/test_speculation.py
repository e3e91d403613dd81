"""Speculation changes how many steps an answer takes, and nothing else."""

import numpy as np
import pytest

from tests.checkpoints import write_model
from tests.harness import Server, berth, compiled, ids, refusal, run_with_logits

PROMPT = [5, 9, 2, 7] * 4
COUNT = 300
CHIPS = "--driver=sim:chips=3"
# Full, windowed, shared and latent state, and experts.
FAMILIES = ["llama", "gemma4_text", "gpt_oss", "deepseek_v3"]


def steps(model):
    return sum(one["jobs"] for one in model["programs"] if one["phase"] == "decode")


@pytest.mark.parametrize(
    ("family", "options"),
    [(family, ()) for family in FAMILIES]
    + [("llama", ("--chips=3", f"--parallel={how}")) for how in ("tensor", "sequence")]
    + [("llama", ("--chips=2", "--parallel=pipeline")), ("gemma4_text", ("--kv=q8",))],
)
def test_every_logit_is_that_of_plain_decoding(family, options, tmp_path):
    calbin = compiled(write_model(tmp_path / "model", family), tmp_path, "--context=400", *options)
    for sampling in (["--temperature=0"], ["--temperature=0.1", "--seed=3"]):
        sampling.append(CHIPS)
        plain = run_with_logits(calbin, PROMPT, COUNT, *sampling)
        drafted = run_with_logits(calbin, PROMPT, COUNT, *sampling, "--speculate=7")
        assert drafted[0] == plain[0] and np.array_equal(drafted[1], plain[1])
    with Server("--model-root", tmp_path, CHIPS) as server:
        server("load", "chat", calbin, "--speculate=7")
        server(
            "generate", "chat", "--tokens", ids(PROMPT), "--max-tokens", COUNT, "--temperature=0"
        )
        [model] = server("models")["models"]
        assert model["drafted_tokens"] >= model["accepted_tokens"] > 0
        assert steps(model) < COUNT - 1


def test_it_survives_faults_restarts_and_swaps(root, tmp_path):
    request = ("--tokens", ids(PROMPT), "--max-tokens", 200, "--ignore-eos", "--temperature=0")
    expected = berth("run", root / "chat.calbin", *request)["tokens"]
    options = ("--model-root", root, "--state-dir", tmp_path / "state", "--allow-faults")
    with Server(*options) as server:
        server("load", "chat", "--speculate=5", "--chips=sim0-0")
        for fault in ("corrupt-output", "device-lost"):
            server("fault", "sim0-0", fault, "--after-jobs=20")
            assert server("generate", "chat", *request)["tokens"] == expected
        assert server("health")["chips"][0]["resets"] > 0
    with Server(*options) as server:
        assert server("load", "chat", "--replace")["speculate"] == 5
        assert server("load", "chat", "--replace", "--speculate=0")["speculate"] == 0
        assert server("rollback", "chat")["speculate"] == 5


@pytest.mark.parametrize(
    ("family", "batch", "reason"),
    [("qwen3_5_text", "1,4", "recurrent state"), ("llama", "1", "no batch larger than 1")],
)
def test_a_model_that_cannot_is_refused_by_name(family, batch, reason, tmp_path):
    calbin = compiled(write_model(tmp_path / "model", family), tmp_path, "--batch", batch)
    assert reason in refusal("run", calbin, "--tokens=1", "--speculate=3")
