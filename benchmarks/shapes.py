"""Models with random weights in the shapes of real ones, for Berth and for llama.cpp."""

import json
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from benchmarks.command import berth
from tests.gguf_files import Type, write_gguf
from tests.llama_convert import convert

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

# The settings of transformers for each. These are written by llama.cpp's converter, as Q8_0.
RECENT_SHAPES: dict[str, dict[str, Any]] = {
    "Gemma-3-270M": {
        "model_type": "gemma3_text",
        "num_hidden_layers": 18,
        "hidden_size": 640,
        "intermediate_size": 2048,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "head_dim": 256,
        "sliding_window": 512,
        "vocab_size": 262144,
    },
    "Granite-4.0-350M": {
        "model_type": "granite",
        "num_hidden_layers": 28,
        "hidden_size": 1024,
        "intermediate_size": 2048,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "attention_multiplier": 0.015625,
        "vocab_size": 100352,
    },
    "Qwen3.5-0.8B": {
        "model_type": "qwen3_5_text",
        "num_hidden_layers": 24,
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
        "vocab_size": 248320,
    },
}
RECENT_CONTEXT = 16384 + 256


def _tensors(shape: Shape) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each tensor's name and its dimensions."""
    queries, keys = shape.heads * shape.head_width, shape.kv_heads * shape.head_width
    layer: list[tuple[str, tuple[int, ...]]] = [
        ("input_layernorm", (shape.width,)),
        ("self_attn.q_proj", (queries, shape.width)),
        ("self_attn.k_proj", (keys, shape.width)),
        ("self_attn.v_proj", (keys, shape.width)),
        ("self_attn.o_proj", (shape.width, queries)),
        ("post_attention_layernorm", (shape.width,)),
        ("mlp.gate_proj", (shape.ffn_width, shape.width)),
        ("mlp.up_proj", (shape.ffn_width, shape.width)),
        ("mlp.down_proj", (shape.width, shape.ffn_width)),
    ]
    if shape.family == "qwen3":
        layer += [(f"self_attn.{x}_norm", (shape.head_width,)) for x in "qk"]
    yield "embed_tokens", (shape.vocabulary, shape.width)
    yield "norm", (shape.width,)
    for index in range(shape.layers):
        for name, dimensions in layer:
            yield f"layers.{index}.{name}", dimensions


def _write_folder(shape: Shape, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(1)
    stored: dict[str, object] = {}
    for name, dimensions in _tensors(shape):
        values = (random.random(dimensions, np.float32) - 0.5) * 0.07
        stored[f"model.{name}.weight"] = (values + (len(dimensions) == 1)).astype(np.float16)
    safetensors.numpy.save_file(stored, folder / "model.safetensors")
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
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config))


def prepare(shape: Shape, kind: str = "Q8_0") -> Path:
    """A calbin, beside the GGUF file of the same name that it is compiled from."""
    folder = CACHE / shape.name
    if not (folder / "config.json").exists():
        _write_folder(shape, folder)
    file = folder / f"{kind}.gguf"
    if not file.exists():
        write_gguf(folder, folder / "part", Type[kind]).rename(file)
    berth("compile", file, "-o", file.with_suffix(".calbin"))
    return file.with_suffix(".calbin")


def _write_recent(settings: dict[str, Any], folder: Path) -> None:
    import torch  # These two are slow to import.
    import transformers

    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(
        **settings, tie_word_embeddings=True, max_position_embeddings=RECENT_CONTEXT
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    # The converter counts Gemma's tokens.
    words = {"model": {"vocab": [0] * config.vocab_size}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(words))


def prepare_recent(name: str) -> Path:
    """As prepare(), for one of RECENT_SHAPES."""
    file = CACHE / name / "Q8_0.gguf"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            _write_recent(RECENT_SHAPES[name], Path(scratch))
            convert({Path(scratch): Path(scratch) / "part"}, "MOSTLY_Q8_0")
            (Path(scratch) / "part").rename(file)
    berth("compile", file, "-o", file.with_suffix(".calbin"), "--context", RECENT_CONTEXT)
    return file.with_suffix(".calbin")
