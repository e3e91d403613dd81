"""Tiny checkpoints, written by transformers: odd sizes, and every tensor random."""

import json
import tempfile
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers

VOCABULARY = 311

_LLAMA_LIKE = {
    "hidden_size": 54,
    "intermediate_size": 107,
    "num_hidden_layers": 3,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 400,
}
_GRANITE = _LLAMA_LIKE | {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.25,
    "residual_multiplier": 0.6,
    "logits_scaling": 4.0,
}
_SIZES = {
    "gpt2": {"n_embd": 45, "n_head": 3, "n_layer": 3, "n_inner": 101, "n_positions": 400},
    "granite": _GRANITE,
    "granitemoehybrid": _GRANITE
    | {
        "layer_types": ["attention"] * 3,
        "num_local_experts": 0,
        "shared_intermediate_size": 70,
        "mamba_n_heads": 4,
    },
    "llama": _LLAMA_LIKE,
    "qwen2": _LLAMA_LIKE,
    "qwen3": _LLAMA_LIKE | {"head_dim": 22},
    "qwen3_moe": _LLAMA_LIKE
    | {"head_dim": 22, "num_experts": 11, "num_experts_per_tok": 3, "moe_intermediate_size": 37},
}
_BERT_LIKE = {
    "hidden_size": 45,
    "intermediate_size": 101,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "max_position_embeddings": 50,
}
_ENCODER_SIZES = {
    "bert": _BERT_LIKE,
    "distilbert": {"dim": 45, "hidden_dim": 101, "n_layers": 2, "n_heads": 3},
    "mpnet": _BERT_LIKE | {"max_position_embeddings": 202},
    "roberta": _BERT_LIKE | {"max_position_embeddings": 202},
}


def write_model(
    folder,
    family,
    dtype=torch.float32,
    shard_size="1GB",
    deviation=0.15,
    original_format=True,
    **settings,
):
    torch.manual_seed(1)
    no_stops = {"bos_token_id": None, "eos_token_id": None}
    config = transformers.AutoConfig.for_model(
        family,
        **({"vocab_size": VOCABULARY} | no_stops | (_SIZES | _ENCODER_SIZES)[family] | settings),
    )
    auto = transformers.AutoModel if family in _ENCODER_SIZES else transformers.AutoModelForCausalLM
    model = auto.from_config(config)
    for name, tensor in model.named_parameters():
        is_gain = tensor.dim() == 1 and name.endswith("weight")
        tensor.data.normal_(1.0 if is_gain else 0.0, 0.3 if tensor.dim() == 1 else deviation)
    model.to(dtype).save_pretrained(
        folder, max_shard_size=shard_size, save_original_format=original_format
    )
    return folder


def write_tokenizer(folder):
    """A byte-level BPE that fits the tiny vocabulary."""
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    corpus = ["the ship is in the harbour and the sea is calm"] * 4
    tokenizer.train_from_iterator(corpus, VOCABULARY, show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def write_embedder(folder, family, pooling):
    """As sentence-transformers saves a model that pools and normalizes. Case matters to it."""
    from sentence_transformers import SentenceTransformer  # It is slow to import.
    from sentence_transformers.sentence_transformer import modules

    with tempfile.TemporaryDirectory() as scratch:
        body = write_tokenizer(write_model(Path(scratch), family))
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_file=str(body / "tokenizer.json"), pad_token="<pad>"
        )
        tokenizer.save_pretrained(body)
        first = modules.Transformer(scratch)
        last = [modules.Pooling(first.get_embedding_dimension(), pooling), modules.Normalize()]
        model = SentenceTransformer(modules=[first, *last], device="cpu")
        model.save(str(folder), create_model_card=False)
    return folder


def write_adapter(base, folder, **settings):
    """A LoRA adapter for the model in `base`, in which all that peft trains is random."""
    import peft  # It is slow to import.

    torch.manual_seed(2)
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=6, **settings)
    adapted = peft.get_peft_model(model, config)
    for tensor in adapted.parameters():
        if tensor.requires_grad:
            tensor.data += 0.1 * torch.randn_like(tensor)
    adapted.save_pretrained(folder)
    return folder


def edit_json(path, **changes):
    """A change to None removes the key."""
    merged = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in merged.items() if value is not None}))


def reference_logits(source, prompt, generated):
    """What transformers gives in float32 before each generated token."""
    # Its grouped experts cannot have odd sizes.
    model = transformers.AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, experts_implementation="eager"
    )
    with torch.no_grad():
        logits = model(torch.tensor([list(prompt) + generated[:-1]])).logits
    return logits[0, len(prompt) - 1 :].numpy()


def worst_error(actual, expected):
    assert actual.shape == expected.shape
    return (np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()
