"""Berth's logits against those of transformers."""

import random

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from tests.checkpoints import VOCABULARY, edit_json, reference_logits, worst_error, write_model
from tests.harness import GPT2, SMOLLM, berth, compiled, ids, run_with_logits

# Two chunks of prefill, and then decode steps that cross into a new page.
PROMPT = random.Random(1).choices(range(VOCABULARY), k=315)
LLAMA3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 100}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 100}

MODELS = {
    "gpt2": ("gpt2", {}),
    "gpt2 erf, scaled by layer": (
        "gpt2",
        {"activation_function": "gelu", "scale_attn_by_inverse_layer_idx": True},
    ),
    "gpt2 relu, unscaled, untied": (
        "gpt2",
        {"activation_function": "relu", "scale_attn_weights": False, "tie_word_embeddings": False},
    ),
    "granite biased": ("granite", {"attention_bias": True, "mlp_bias": True}),
    "granite 4 tied": (
        "granitemoehybrid",
        {"position_embedding_type": "rope", "tie_word_embeddings": True},
    ),
    "granite 4 without positions": ("granitemoehybrid", {"position_embedding_type": "nope"}),
    "llama": ("llama", {}),
    "llama biased, tied, one kv head": (
        "llama",
        {
            "attention_bias": True,
            "mlp_bias": True,
            "tie_word_embeddings": True,
            "num_key_value_heads": 1,
        },
    ),
    "llama linear": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 3.0}}),
    "llama llama3": (
        "llama",
        {"head_dim": 32, "rope_parameters": {"rope_type": "llama3", "factor": 8.0} | LLAMA3},
    ),
    "qwen2 sharded f16": ("qwen2", {"dtype": torch.float16, "shard_size": "40KB"}),
    "qwen2 yarn": ("qwen2", {"head_dim": 32, "rope_parameters": YARN}),
    "qwen3 bf16": ("qwen3", {"dtype": torch.bfloat16, "attention_bias": True}),
    "qwen3 yarn tuned": (
        "qwen3",
        {
            "rope_parameters": YARN
            | {"beta_fast": 8, "beta_slow": 2, "mscale": 2.0, "mscale_all_dim": 0.5}
            | {"truncate": False, "rope_theta": 500.0}
        },
    ),
}


def error_against_transformers(source, folder, *options, prompt=PROMPT):
    calbin = compiled(source, folder, *options)
    tokens, logits = run_with_logits(calbin, prompt, 8, "--driver", "sim:chips=4")
    calbin.unlink()
    assert tokens == logits.argmax(axis=1).tolist()
    return worst_error(logits, reference_logits(source, prompt, tokens))


@pytest.mark.parametrize("name", MODELS)
def test_tiny_models_match_on_one_chip_and_split(name, tmp_path):
    family, settings = MODELS[name]
    source = write_model(tmp_path / "model", family, **settings)
    # Three groups of heads do not divide over two chips, and are copied for four.
    for chips in (1, 2) if family == "gpt2" else (1, 2, 4):
        options = ("--weights", "f32", "--chips", chips)
        assert error_against_transformers(source, tmp_path, *options) < 1e-4, chips


@pytest.mark.parametrize(("source", "chips"), [(SMOLLM, 1), (SMOLLM, 2), (GPT2, 1)])
def test_real_models_match(source, chips, tmp_path):
    text = "A harbour is a sheltered body of water where ships, boats and barges can be moored. "
    prompt = berth("tokenize", source, "--text", text * 15)["tokens"]
    options = ("--weights", "f32", "--chips", chips)
    error = error_against_transformers(source, tmp_path, *options, prompt=prompt)
    print(f"{source} on {chips}: {error:.1e}")
    assert error < 1e-4


@pytest.mark.parametrize("weights", ["q8", "q4"])
def test_quantized_weights_are_the_blocks_of_gguf(weights, tmp_path):
    source = write_model(tmp_path / "model", "llama", hidden_size=72, intermediate_size=96)
    down = safetensors.torch.load_file(source / "model.safetensors")
    down = down["model.layers.1.mlp.down_proj.weight"].numpy()
    kind = gguf.GGMLQuantizationType[f"{weights.upper()}_0"]
    blocks = gguf.quantize(down, kind).tobytes()
    assert blocks in compiled(source, tmp_path, "--weights", weights).read_bytes()


@pytest.mark.parametrize(("weights", "limit"), [("bf16", 0.03), ("q8", 0.08), ("q4", 0.6)])
@pytest.mark.parametrize("family", ["gpt2", "qwen3"])
def test_narrow_weights_stay_near_at_odd_sizes(family, weights, limit, tmp_path):
    source = write_model(tmp_path / "model", family)
    assert 0 < error_against_transformers(source, tmp_path, "--weights", weights) < limit


@pytest.mark.parametrize("key", ["type", "rope_type"])
def test_older_spellings_of_rope_scaling_give_the_same_calbin(key, tmp_path):
    scaling = {"factor": 4.0, "original_max_position_embeddings": 100}
    newer = scaling | {"rope_type": "yarn", "rope_theta": 777.0}
    source = write_model(tmp_path / "model", "llama", rope_parameters=newer)
    expected = compiled(source, tmp_path).read_bytes()
    older = {"rope_parameters": None, "rope_theta": 777, "rope_scaling": scaling | {key: "yarn"}}
    edit_json(source / "config.json", **older)
    assert compiled(source, tmp_path).read_bytes() == expected


def test_gpt2_takes_the_names_that_other_families_have_for_its_sizes(tmp_path):
    source = write_model(tmp_path / "model", "gpt2")
    edit_json(source / "config.json", num_attention_heads=5)
    assert error_against_transformers(source, tmp_path, "--weights", "f32") < 1e-4


def test_a_tied_head_may_be_stored_under_either_name_or_both(tmp_path):
    source = write_model(tmp_path / "model", "qwen3", tie_word_embeddings=True)
    expected = run_with_logits(compiled(source, tmp_path), [1, 2], 2)[1]
    size = compiled(source, tmp_path).stat().st_size
    tensors = safetensors.torch.load_file(source / "model.safetensors")
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    for _ in ("both", "the head alone"):
        safetensors.torch.save_file(tensors, source / "model.safetensors")
        calbin = compiled(source, tmp_path)
        assert np.array_equal(run_with_logits(calbin, [1, 2], 2)[1], expected)
        assert calbin.stat().st_size <= size
        tensors.pop("model.embed_tokens.weight", None)


def test_sampling_keeps_the_tokens_that_transformers_keeps(tmp_path):
    calbin = compiled(write_model(tmp_path / "model", "llama"), tmp_path)
    options = ("--temperature", 2, "--top-k", 30, "--top-p", 0.3, "--seed", 5)
    tokens, logits = run_with_logits(calbin, [1], 300, *options)
    scores = transformers.LogitsProcessorList(
        [
            transformers.TemperatureLogitsWarper(2.0),
            transformers.TopKLogitsWarper(30),
            transformers.TopPLogitsWarper(0.3),
        ]
    )(None, torch.tensor(logits))
    chosen = scores[range(300), tokens]
    assert chosen.isfinite().all()
    # The least likely of those that are kept is drawn too, so no more is cut.
    assert (chosen == scores.nan_to_num(neginf=1e9).min(dim=1).values).sum() > 10
    again = berth("run", calbin, "--tokens", ids([1]), "--max-tokens", 300, *options)
    assert again["tokens"] == tokens


def test_two_chips_match_one(tmp_path):
    source = write_model(tmp_path / "model", "qwen2")
    one, two = (
        run_with_logits(compiled(source, tmp_path, "--weights=f32", "--chips", n), PROMPT, 8)[1]
        for n in (1, 2)
    )
    assert worst_error(two, one) < 1e-4
