"""Writes a Hugging Face folder as a GGUF file, with the `gguf` package."""

import json
import re
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors.torch

Type = gguf.GGMLQuantizationType


def _add_settings(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_vocab_size(config["vocab_size"])
    if config["model_type"] == "gpt2":
        writer.add_block_count(config["n_layer"])
        writer.add_context_length(config["n_positions"])
        writer.add_embedding_length(config["n_embd"])
        writer.add_feed_forward_length(config["n_inner"])
        writer.add_head_count(config["n_head"])
        writer.add_layer_norm_eps(config["layer_norm_epsilon"])
        return
    heads = config["num_attention_heads"]
    head_width = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_width)
    writer.add_value_length(head_width)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config).get("rope_theta", 1e4))
    if "moe_intermediate_size" in config:
        writer.add_expert_count(config.get("num_experts") or config["num_local_experts"])
        writer.add_expert_used_count(config["num_experts_per_tok"])
        writer.add_expert_feed_forward_length(config["moe_intermediate_size"])


def _tensors(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    """As llama.cpp arranges them, under the names of transformers."""
    stored = safetensors.torch.load_file(folder / "model.safetensors")
    tensors = {name: tensor.float().numpy() for name, tensor in stored.items()}
    for name, values in list(tensors.items()):
        if config["model_type"] == "gpt2" and re.search(r"\.c_\w+\.weight", name):
            tensors[name] = values.T
        elif config["model_type"] == "llama" and re.search("[qk]_proj", name):
            heads = config["num_attention_heads" if "q_proj" in name else "num_key_value_heads"]
            halves = values.reshape(heads, 2, -1, *values.shape[1:])
            tensors[name] = halves.swapaxes(1, 2).reshape(values.shape)
        elif ".experts.0." in name:
            count = config.get("num_experts") or config["num_local_experts"]
            stack = [tensors.pop(name.replace("experts.0", f"experts.{i}")) for i in range(count)]
            tensors[name.replace("experts.0", "experts")] = np.stack(stack)
    return tensors


def write_gguf(
    folder: Path,
    path: Path,
    kind: Type = Type.F32,
    architecture: str = "",
    keys: dict[str, Any] | None = None,
) -> Path:
    """Every matrix but a router gets the type `kind`. A tokenizer can only come from `keys`."""
    config = json.loads((folder / "config.json").read_text())
    family = config["model_type"].replace("_", "")
    writer = gguf.GGUFWriter(path, architecture or family)
    _add_settings(writer, config)
    for key, value in ({"tokenizer.ggml.model": "none"} | (keys or {})).items():
        if isinstance(value, int):
            writer.add_uint32(key, value)
        else:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    known = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    names = gguf.get_tensor_name_map(known, config.get("n_layer") or config["num_hidden_layers"])
    for name, values in _tensors(folder, config).items():
        own = kind if values.ndim > 1 and not re.search(r"mlp\.gate\.|wpe", name) else Type.F32
        encoded = gguf.quantize(np.ascontiguousarray(values), own)
        suffixes = (".weight", ".bias")
        theirs = names.get_name(name, suffixes) or names.get_name("model." + name, suffixes)
        writer.add_tensor(str(theirs), encoded, raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
