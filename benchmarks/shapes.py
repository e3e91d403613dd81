"""Models with random weights in the shapes of real ones, for Berth and for llama.cpp."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors.numpy

from benchmarks.command import berth
from tests.gguf_files import Type, write_gguf
from tests.harness import environment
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
    experts: int = 0  # Each has `ffn_width` channels, and a token chooses a quarter of them.


# All tie their output head to the embedding.
SHAPES = [
    Shape("SmolLM2-135M", "llama", 30, 576, 1536, 9, 3, 64, 49152),
    Shape("Qwen3-0.6B", "qwen3", 28, 1024, 3072, 16, 8, 128, 151936),
]
LARGE_SHAPES = [
    Shape("Llama-3.2-3B", "llama", 28, 3072, 8192, 24, 8, 128, 128256),
    Shape("MoE-1B-A400M", "qwen3_moe", 24, 1024, 512, 16, 8, 64, 49152, experts=32),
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
    ]
    for mlp in [f"mlp.experts.{i}" for i in range(shape.experts)] or ["mlp"]:
        layer += [(f"{mlp}.{x}_proj", (shape.ffn_width, shape.width)) for x in ("gate", "up")]
        layer += [(f"{mlp}.down_proj", (shape.width, shape.ffn_width))]
    if shape.experts:
        layer += [("mlp.gate", (shape.experts, shape.width))]
    if shape.family.startswith("qwen3"):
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
    if shape.experts:
        config["num_experts"], config["num_experts_per_tok"] = shape.experts, shape.experts // 4
        config["moe_intermediate_size"] = shape.ffn_width
    (folder / "config.json").write_text(json.dumps(config))


def _repeat_layer(source: Path, path: Path, layers: int) -> Path:
    """Copies a file of one layer, with that layer so many times."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.architecture")):
            value = layers if name.endswith(".block_count") else field.contents()
            writer.add_key_value(name, value, field.types[0])
    for tensor in reader.tensors:
        for index in range(layers if tensor.name.startswith("blk.") else 1):
            name = tensor.name.replace("blk.0.", f"blk.{index}.")
            writer.add_tensor(name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _gguf(shape: Shape, kind: str) -> Path:
    folder = CACHE / shape.name
    file, part = folder / f"{kind}.gguf", folder / "part"
    if file.exists():
        return file
    if kind not in Type.__members__:  # A mixture of types.
        program = environment("llama") / "bin/llama-quantize"
        command = [str(program), "--allow-requantize", str(_gguf(shape, "Q8_0")), str(part), kind]
        subprocess.run(command, check=True, capture_output=True)
        return part.rename(file)
    # A large model's layers are all alike, or writing it would take more memory than running it.
    is_large = shape in LARGE_SHAPES
    if not (folder / "config.json").exists():
        _write_folder(replace(shape, layers=1) if is_large else shape, folder)
    if not is_large:
        return Path(write_gguf(folder, part, Type[kind])).rename(file)
    layer = write_gguf(folder, folder / "layer", Type[kind])
    return _repeat_layer(layer, part, shape.layers).rename(file)


def prepare(shape: Shape, kind: str = "Q8_0") -> Path:
    """A calbin, beside the GGUF file of the same name that it is compiled from."""
    file = _gguf(shape, kind)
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
