"""The families with windows, latent attention and recurrent state, against transformers."""

import random

import numpy as np
import pytest
import torch
import transformers

from tests.checkpoints import (
    RECENT_FAMILIES,
    VOCABULARY,
    config_of,
    randomize,
    reference_logits,
    worst_error,
    write_model,
)
from tests.harness import berth, compiled, invoke, refusal, run_with_logits

# Chunks of prefill that end inside a block, and then decode steps that cross into a new page.
PROMPT = random.Random(1).choices(range(VOCABULARY), k=315)
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 100}
LONG_ROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0, 1.5, 2.0],
    "long_factor": [2.0, 5.0, 9.0],
}
VARIANTS = {family: (family, {}) for family in RECENT_FAMILIES} | {
    "deepseek_v3 yarn, one query projection": (
        "deepseek_v3",
        {
            "q_lora_rank": None,
            "rope_interleave": False,
            "attention_bias": True,
            "norm_topk_prob": False,
            "n_shared_experts": 2,
            "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
        },
    ),
    "deepseek_v4 yarn, long blocks, names of transformers": (
        "deepseek_v4",
        {"rope_parameters": YARN, "compress_rates": None, "original_format": False},
    ),
    "gemma3 scaled, capped": (
        "gemma3_text",
        {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "final_logit_softcapping": 3.0},
    ),
    "gemma4 experts, keys as values": (
        "gemma4_text",
        {
            "num_kv_shared_layers": 0,
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "enable_moe_block": True,
            "num_experts": 7,
            "top_k_experts": 2,
            "moe_intermediate_size": 37,
        },
    ),
    "gpt_oss clamped": ("gpt_oss", {"deviation": 0.4, "num_hidden_layers": 2}),
    "mistral without a window": ("mistral", {"sliding_window": None}),
    "phi3 long, with a window": (
        "phi3",
        {
            "rope_parameters": LONG_ROPE,
            "original_max_position_embeddings": 100,
            "sliding_window": 64,
        },
    ),
    "smollm3 with windows": ("smollm3", {"use_sliding_window": True, "sliding_window": 65}),
}


def logits_of(source, folder, *options, prompt=PROMPT):
    calbin = compiled(source, folder, "--batch=1", *options)
    berth("verify", calbin, "--run", "--driver", "sim:chips=3")
    return run_with_logits(calbin, prompt, 8, "--driver", "sim:chips=3")


def error_of(source, folder, *options, prompt=PROMPT, reference=None):
    tokens, logits = logits_of(source, folder, *options, prompt=prompt)
    return worst_error(logits, reference_logits(reference or source, prompt, tokens))


@pytest.mark.parametrize("name", VARIANTS)
def test_tiny_models_match_however_they_are_split(name, tmp_path):
    family, settings = VARIANTS[name]
    source = write_model(tmp_path / "model", family, **settings)
    exact = ("--weights=f32", "--context=400")
    tokens, logits = logits_of(source, tmp_path, *exact)
    error = worst_error(logits, reference_logits(source, PROMPT, tokens))
    print(f"{name}: {error:.1e}")
    assert error < 1e-4
    plan = berth("plan", source, "--chips=3", "--batch=1")
    applies = {row["parallel"] for row in plan["partitions"] if not row["refusal"]}
    assert "tensor" in applies
    assert ("sequence" in applies) != family.startswith(("deepseek", "qwen3_5"))
    for parallel in applies:
        split = logits_of(source, tmp_path, *exact, "--chips=3", "--parallel", parallel)[1]
        assert worst_error(split, logits) < 1e-4, parallel
        assert parallel not in ("pipeline", "sequence") or np.array_equal(split, logits), parallel


def test_an_8_bit_cache_is_close_and_takes_half_the_room(tmp_path):
    source = write_model(tmp_path / "model", "qwen3", head_dim=96)
    assert error_of(source, tmp_path, "--weights=f16") < 0.005
    assert error_of(source, tmp_path, "--weights=f16", "--kv=q8") < 0.03
    wide, narrow = (
        berth("inspect", compiled(source, tmp_path, "--kv", kv))["chips"][0]["kv_page_bytes"]
        for kv in ("f16", "q8")
    )
    assert narrow * 64 == wide * 34
    assert "everything is f32" in refusal("run", source, "--tokens=1", "--weights=f32", "--kv=q8")
    latent = write_model(tmp_path / "latent", "deepseek_v3")
    assert "keeps no keys and values" in refusal("run", latent, "--tokens=1", "--kv=q8")


@pytest.mark.parametrize(
    ("family", "kv"), [(family, "f16") for family in RECENT_FAMILIES] + [("gpt_oss", "q8")]
)
def test_prefill_and_decode_agree_bit_for_bit(family, kv, tmp_path):
    source = write_model(tmp_path / "model", family)
    calbin = compiled(source, tmp_path, "--context=400", "--kv", kv)
    tokens, decoded = run_with_logits(calbin, PROMPT[:3], 330, "--temperature=2", "--seed=1")
    for length in (14, 61, 62, 200, 329):
        prefilled = run_with_logits(calbin, PROMPT[:3] + tokens[:length], 1)[1]
        assert np.array_equal(prefilled[0], decoded[length]), length


def test_long_rope_keeps_to_the_short_context_unless_it_is_asked_for_more(tmp_path):
    family, settings = VARIANTS["phi3 long, with a window"]
    source = write_model(tmp_path / "model", family, **settings)
    assert error_of(source, tmp_path, "--weights=f32", prompt=PROMPT[:90]) < 1e-4
    longer = invoke("compile", source, "-o", tmp_path / "long.calbin", "--context=101")
    assert "rotary settings for long texts" in longer.stderr


@pytest.mark.parametrize("family", ["gemma3", "gemma4", "qwen3_5", "qwen3_5_moe"])
def test_the_text_part_of_a_multimodal_model_is_compiled(family, tmp_path):
    vision = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "depth": 1,
        "num_hidden_layers": 1,
        "num_heads": 2,
        "num_attention_heads": 2,
    }
    text = config_of(family + "_text", pad_token_id=0)
    config = transformers.AutoConfig.for_model(
        family, text_config=text.to_dict(), vision_config=vision
    )
    model = transformers.AutoModelForImageTextToText.from_config(
        config, experts_implementation="eager"
    )
    randomize(model)
    model.save_pretrained(tmp_path / "model")
    tokens, logits = logits_of(tmp_path / "model", tmp_path, "--weights=f32")
    with torch.no_grad():
        expected = model.eval()(input_ids=torch.tensor([PROMPT + tokens[:-1]])).logits[0, -8:]
    assert worst_error(logits, expected.numpy()) < 1e-4
    said = invoke("compile", tmp_path / "model", "-o", tmp_path / "again.calbin").stderr
    assert "leaves out the parts for images" in said


def test_state_is_as_small_as_the_architecture_allows(tmp_path):
    def sequence_bytes(config, tokens):
        config.max_position_embeddings = 1 << 20
        config.save_pretrained(tmp_path)
        plan = berth("plan", tmp_path, "--chips=1", "--batch=1", "--context", tokens)
        return int(plan["partitions"][0]["reservations"][0]["sequence_bytes"])

    for bounded in (
        config_of("mistral"),
        config_of("qwen3_5_text", layer_types=["linear_attention"] * 3),
    ):
        assert sequence_bytes(bounded, 256) == sequence_bytes(bounded, 65536) > 0
    # A latent and a rotary row, in 16 bits, for each of three layers.
    assert sequence_bytes(config_of("deepseek_v3"), 1024) == 1024 * (35 + 6) * 2 * 3
    # DeepSeek V4-Pro has 30 layers with short blocks and 31 with long ones, in 9.62 GiB.
    pro = transformers.AutoConfig.for_model(
        "deepseek_v4",
        hidden_size=7168,
        num_hidden_layers=61,
        num_attention_heads=128,
        n_routed_experts=8,
        compress_ratios=[128, 128] + [4, 128] * 29 + [4],
    )
    assert sequence_bytes(pro, 1 << 20) / 2**30 == pytest.approx(9.62, rel=0.05)
