"""Models with random weights in the shapes of real ones, for Berth and for llama.cpp."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors.numpy

from benchmarks.command import berth

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth/benchmarks"


@dataclass(frozen=True)
class Shape:
    name: str
    family: str
    layers: int
    width: int
    ffn_width: int
    heads: int
    kv_heads: int
    head_width: int
    vocabulary: int


# Both tie their output head to the embedding.
SHAPES = [
    Shape("SmolLM2-135M", "llama", 30, 576, 1536, 9, 3, 64, 49152),
    Shape("Qwen3-0.6B", "qwen3", 28, 1024, 3072, 16, 8, 128, 151936),
]
CONTEXT = 8192


def _tensors(shape: Shape) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """Each tensor's name in safetensors and in GGUF, and its dimensions."""
    queries, keys = shape.heads * shape.head_width, shape.kv_heads * shape.head_width
    layer: list[tuple[str, str, tuple[int, ...]]] = [
        ("input_layernorm", "attn_norm", (shape.width,)),
        ("self_attn.q_proj", "attn_q", (queries, shape.width)),
        ("self_attn.k_proj", "attn_k", (keys, shape.width)),
        ("self_attn.v_proj", "attn_v", (keys, shape.width)),
        ("self_attn.o_proj", "attn_output", (shape.width, queries)),
        ("post_attention_layernorm", "ffn_norm", (shape.width,)),
        ("mlp.gate_proj", "ffn_gate", (shape.ffn_width, shape.width)),
        ("mlp.up_proj", "ffn_up", (shape.ffn_width, shape.width)),
        ("mlp.down_proj", "ffn_down", (shape.width, shape.ffn_width)),
    ]
    if shape.family == "qwen3":
        layer += [(f"self_attn.{x}_norm", f"attn_{x}_norm", (shape.head_width,)) for x in "qk"]
    yield "embed_tokens", "token_embd", (shape.vocabulary, shape.width)
    yield "norm", "output_norm", (shape.width,)
    for index in range(shape.layers):
        for ours, theirs, dimensions in layer:
            yield f"layers.{index}.{ours}", f"blk.{index}.{theirs}", dimensions


def write_model(shape: Shape, folder: Path) -> None:
    """Writes a Hugging Face folder, and the same weights as Q8_0 in model.gguf."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "model_type": shape.family,
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.width,
        "intermediate_size": shape.ffn_width,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_width,
        "vocab_size": shape.vocabulary,
        "max_position_embeddings": CONTEXT,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config))

    writer = gguf.GGUFWriter(folder / "model.gguf.part", shape.family)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.ffn_width)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_width)
    writer.add_value_length(shape.head_width)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_context_length(CONTEXT)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("none")

    random = np.random.default_rng(1)
    kind = gguf.GGMLQuantizationType.Q8_0
    stored: dict[str, object] = {}
    values: Any
    for ours, theirs, dimensions in _tensors(shape):
        if len(dimensions) == 1:
            values = np.ones(dimensions, np.float32)
            writer.add_tensor(f"{theirs}.weight", values)
        else:
            values = (random.random(dimensions, np.float32) - 0.5) * 0.07
            writer.add_tensor(f"{theirs}.weight", gguf.quantize(values, kind), raw_dtype=kind)
        stored[f"model.{ours}.weight"] = values.astype(np.float16)
    safetensors.numpy.save_file(stored, folder / "model.safetensors")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    (folder / "model.gguf.part").rename(folder / "model.gguf")


def prepare(shape: Shape) -> Path:
    """The shape's q8 calbin, beside a GGUF file of the same name and weights."""
    folder = CACHE / shape.name
    if not (folder / "model.gguf").exists():
        write_model(shape, folder)
    calbin = folder / "model.calbin"
    berth("compile", folder, "-o", calbin, "--weights", "q8")
    return calbin
