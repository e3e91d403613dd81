"""LoRA adapters, against peft."""

import random
import shutil

import peft
import pytest
import safetensors.torch
import torch
import transformers

from tests.checkpoints import (
    VOCABULARY,
    edit_json,
    reference_logits,
    worst_error,
    write_adapter,
    write_model,
    write_tokenizer,
)
from tests.harness import berth, compiled, refusal, run_with_logits

PROMPT = random.Random(1).choices(range(VOCABULARY), k=20)
TIED = {"tie_word_embeddings": True}
PATTERNS = {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"1\.self_attn\.q_proj": 3}}

CASES = {
    "every projection": ("llama", {}, {"target_modules": "all-linear"}),
    "a bf16 base": ("qwen3", {"dtype": torch.bfloat16}, {"target_modules": ["q_proj", "up_proj"]}),
    "rslora and patterns": ("qwen2", {}, PATTERNS | {"use_rslora": True}),
    "dora": ("llama", {}, {"target_modules": "all-linear", "use_dora": True}),
    "transposed": ("gpt2", {}, {"target_modules": "all-linear", "fan_in_fan_out": True}),
    "transposed dora": ("gpt2", {}, {"use_dora": True, "fan_in_fan_out": True}),
    "biases": ("qwen2", {}, {"bias": "all"}),
    "embedding and head": ("llama", {}, {"target_modules": ["embed_tokens", "lm_head"]}),
    "a tied embedding": ("llama", TIED, {"target_modules": ["embed_tokens"]}),
    "whole modules": ("llama", TIED, {"modules_to_save": ["lm_head", "norm"]}),
}


def peft_logits(base, adapter, generated):
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    with torch.no_grad():
        tokens = torch.tensor([PROMPT + generated[:-1]])
        logits = peft.PeftModel.from_pretrained(model, adapter)(tokens).logits
    return logits[0, len(PROMPT) - 1 :].numpy()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CASES)
def test_an_adapter_is_merged_as_peft_applies_it(name, tmp_path):
    family, settings, lora = CASES[name]
    base = write_model(tmp_path / "base", family, **settings)
    adapter = write_adapter(base, tmp_path / "adapter", **lora)
    # Two chips cut some matrices by rows and others by columns.
    calbin = compiled(adapter, tmp_path, "--weights", "f32", "--chips", 2)
    tokens, logits = run_with_logits(calbin, PROMPT, 3)
    assert worst_error(logits, peft_logits(base, adapter, tokens)) < 1e-4
    assert worst_error(logits, reference_logits(base, PROMPT, tokens)) > 0.01


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder with the base model's files and an adapter's."""
    folder = tmp_path_factory.mktemp("adapted")
    base = write_tokenizer(write_model(folder / "base", "llama"))
    return shutil.copytree(write_adapter(base, folder / "adapter"), base, dirs_exist_ok=True)


def test_an_adapter_beside_its_base_is_what_transformers_loads(saved, tmp_path):
    source = shutil.copytree(saved, tmp_path / "model")
    edit_json(source / "adapter_config.json", base_model_name_or_path="/absent")
    tokens, logits = run_with_logits(compiled(source, tmp_path, "--weights", "f32"), PROMPT, 3)
    assert worst_error(logits, reference_logits(source, PROMPT, tokens)) < 1e-4

    def run():
        request = ("--prompt", "the ship", "--max-tokens", 8, "--temperature", 0)
        return berth("run", source, *request, env={"XDG_CACHE_HOME": str(tmp_path)})["tokens"]

    before = run()
    tensors = safetensors.torch.load_file(source / "adapter_model.safetensors")
    tensors = {name: 3 * tensor for name, tensor in tensors.items()}
    safetensors.torch.save_file(tensors, source / "adapter_model.safetensors")
    assert run() != before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"peft_type": "PREFIX_TUNING"}, '"peft_type" is "PREFIX_TUNING"'),
        ({"task_type": "SEQ_CLS"}, '"task_type" is "SEQ_CLS"'),
        ({"init_lora_weights": "pissa"}, '"init_lora_weights" is "pissa"'),
        ({"layer_replication": [[0, 2]]}, '"layer_replication"'),
        ({"alora_invocation_tokens": [1]}, '"alora_invocation_tokens"'),
        ({"lora_bias": True}, '"lora_bias"'),
        ({"use_qalora": True}, '"use_qalora"'),
        ({"r": 5}, "its rank and the model call for [5, 54]"),
        ({"use_dora": True}, "has no lora_magnitude_vector"),
    ],
)
def test_what_cannot_be_merged_is_refused_before_the_base_is_read(change, message, saved, tmp_path):
    source = shutil.copytree(saved, tmp_path / "model")
    edit_json(source / "adapter_config.json", **change)
    (source / "model.safetensors").write_bytes(b"")
    assert message in refusal("compile", source, "-o", tmp_path / "out")


def test_an_adapter_for_another_model_or_in_another_format_is_refused(saved, tmp_path):
    source = shutil.copytree(saved, tmp_path / "model")
    edit_json(source / "config.json", num_hidden_layers=2)
    assert 'the adapter changes "model.layers.2.' in refusal(
        "compile", source, "-o", tmp_path / "o"
    )
    (source / "adapter_model.safetensors").rename(source / "adapter_model.bin")
    assert "adapter_model.bin" in refusal("compile", source, "-o", tmp_path / "o")
