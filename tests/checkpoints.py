"""Tiny checkpoints, written by transformers: odd sizes, and every tensor random."""

import copy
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
_EXPERTS = {"num_experts_per_tok": 3, "moe_intermediate_size": 37}
_GEMMA = _LLAMA_LIKE | {"head_dim": 22, "sliding_window": 70, "pad_token_id": None}
_QWEN35 = _LLAMA_LIKE | {
    "head_dim": 24,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 9,
    "linear_value_head_dim": 21,
}
# Those whose state is more than every key and value, and their plain relatives.
RECENT_FAMILIES = {
    "deepseek_v3": _LLAMA_LIKE
    | _EXPERTS
    | {
        "num_key_value_heads": 9,
        "q_lora_rank": 25,
        "kv_lora_rank": 35,
        "qk_nope_head_dim": 11,
        "qk_rope_head_dim": 6,
        "v_head_dim": 13,
        "n_routed_experts": 12,
        "n_group": 4,
        "topk_group": 2,
        "first_k_dense_replace": 1,
    },
    "deepseek_v4": _EXPERTS
    | {
        "hidden_size": 54,
        "num_hidden_layers": 3,
        "layer_types": [
            "heavily_compressed_attention",
            "compressed_sparse_attention",
            "sliding_attention",
        ],
        "mlp_layer_types": ["hash_moe", "moe", "moe"],
        "num_attention_heads": 6,
        "max_position_embeddings": 400,
        "head_dim": 24,
        "partial_rotary_factor": 0.25,
        "q_lora_rank": 25,
        "o_groups": 2,
        "o_lora_rank": 19,
        "sliding_window": 8,
        "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 32},
        "index_n_heads": 16,
        "index_head_dim": 10,
        "index_topk": 5,
        "n_routed_experts": 7,
        "hc_mult": 3,
        "hc_sinkhorn_iters": 3,
        "swiglu_limit": 1.0,
    },
    "gemma3_text": _GEMMA
    | {
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
        "query_pre_attn_scalar": 30,
    },
    "gemma4_text": _GEMMA
    | {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "global_head_dim": 40,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 7,
        "vocab_size_per_layer_input": VOCABULARY,
        "final_logit_softcapping": 2.0,
    },
    "gpt_oss": _LLAMA_LIKE
    | {
        "head_dim": 22,
        "intermediate_size": 37,
        "num_local_experts": 7,
        "num_experts_per_tok": 3,
        "sliding_window": 20,
    },
    "mistral": _LLAMA_LIKE | {"sliding_window": 100},
    "phi3": _LLAMA_LIKE | {"hidden_size": 72, "partial_rotary_factor": 0.75, "pad_token_id": None},
    "qwen3_5_text": _QWEN35,
    "qwen3_5_moe_text": {key: _QWEN35[key] for key in _QWEN35 if key != "intermediate_size"}
    | _EXPERTS
    | {"num_experts": 7, "shared_expert_intermediate_size": 29},
    "smollm3": _LLAMA_LIKE | {"no_rope_layer_interval": 2, "pad_token_id": None},
}
_SIZES = RECENT_FAMILIES | {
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


def randomize(model, deviation=0.15):
    """Every tensor that is saved: left as they are, many buffers would have no effect."""
    for name, tensor in model.named_parameters():
        is_gain = tensor.dim() == 1 and name.endswith(("weight", "scale"))
        tensor.data.normal_(1.0 if is_gain else 0.0, 0.3 if tensor.dim() == 1 else deviation)
    for name, tensor in model.named_buffers():
        if name.endswith("tid2eid"):
            count = model.config.n_routed_experts
            tensor.copy_(torch.rand(len(tensor), count).argsort()[:, : tensor.shape[1]])
        elif name.endswith(("e_score_correction_bias", "layer_scalar")):
            tensor.normal_(1.0, 0.2)


def config_of(family, **settings):
    no_stops = {"bos_token_id": None, "eos_token_id": None}
    sizes = copy.deepcopy((_SIZES | _ENCODER_SIZES)[family] | settings)
    return transformers.AutoConfig.for_model(
        family, **({"vocab_size": VOCABULARY} | no_stops | sizes)
    )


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
    config = config_of(family, **settings)
    auto = transformers.AutoModel if family in _ENCODER_SIZES else transformers.AutoModelForCausalLM
    model = auto.from_config(config)
    randomize(model, deviation)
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
