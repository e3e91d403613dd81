"""GGUF files, against llama.cpp and the `gguf` package."""

import json
import random
import shutil
import subprocess

import gguf
import numpy as np
import pytest

from tests.checkpoints import VOCABULARY, reference_logits, worst_error, write_model
from tests.gguf_files import Type, write_gguf
from tests.harness import berth, compiled, environment, ids, refusal, run_with_logits

PROMPT = random.Random(1).choices(range(VOCABULARY), k=40)
# The K types need rows of 256.
WIDE = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "deviation": 0.04,
}
FAMILIES = {
    "gpt2": {"n_embd": 64, "n_head": 2, "n_inner": 128},
    "llama": WIDE,
    "qwen2": WIDE,
    "qwen3": WIDE | {"tie_word_embeddings": True},
    "qwen3_moe": WIDE | {"moe_intermediate_size": 64, "norm_topk_prob": True},
}


def llama(program, *arguments):
    command = [environment("llama") / "bin" / program, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr
    return result.stdout


def llama_logits(file, generated):
    output = file.with_suffix(".npy")
    tokens = PROMPT + generated[:-1]
    llama("python", "tests/llama_logits.py", file, output, VOCABULARY, len(PROMPT), *tokens)
    return np.load(output)


def dequantized(file, path):
    """The same file with the values that the `gguf` package reads from it, as F32."""
    reader = gguf.GGUFReader(file)
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.")):
            writer.add_key_value(name, field.contents(), field.types[0])
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, gguf.dequantize(tensor.data, tensor.tensor_type))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def values_of(calbin):
    """All between the header and the manifest, as floats."""
    data = calbin.read_bytes()
    return np.frombuffer(data[4096 : int.from_bytes(data[16:24], "little")], np.float32)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return write_gguf(write_model(folder / "source", "llama", **WIDE), folder / "whole.gguf")


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_matches_llama_cpp_and_transformers(family, tmp_path):
    source = write_model(tmp_path / "source", family, **FAMILIES[family])
    file = write_gguf(source, tmp_path / "model.gguf")
    tokens, logits = run_with_logits(compiled(file, tmp_path), PROMPT, 6)
    assert worst_error(logits, reference_logits(source, PROMPT, tokens)) < 1e-4
    # llama.cpp keeps its KV as f16.
    assert worst_error(logits, llama_logits(file, tokens)) < 1e-2


@pytest.mark.parametrize(
    "kind", ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K_M", "Q5_K_M", "Q6_K"]
)
def test_every_type_keeps_its_values_and_its_size(kind, whole, tmp_path):
    file = tmp_path / "model.gguf"
    llama("llama-quantize", whole, file, kind)
    plain = compiled(dequantized(file, tmp_path / "plain.gguf"), tmp_path)
    widened = compiled(file, tmp_path, "--weights", "f32")
    assert np.array_equal(values_of(widened), values_of(plain), equal_nan=True)

    kept = compiled(file, tmp_path)
    rotations = 400 * 64 * 4
    stored = berth("inspect", kept)["chips"][0]["parameter_bytes"] - rotations
    assert stored == sum(tensor.n_bytes for tensor in gguf.GGUFReader(file).tensors)
    tokens, logits = run_with_logits(kept, PROMPT, 6)
    # Both round their activations to 8 bits, and a second quantization would cost far more.
    exact = llama_logits(tmp_path / "plain.gguf", tokens)
    theirs = llama_logits(file, tokens)
    assert worst_error(logits, exact) < max(1.5 * worst_error(theirs, exact), 0.01)
    assert worst_error(logits, theirs) < 0.05


def test_a_file_is_known_by_its_magic_and_a_split_one_by_any_part(whole, tmp_path):
    digest = berth("verify", compiled(whole, tmp_path))["digest"]
    blob = shutil.copy(whole, tmp_path / "sha256-0123")
    assert berth("verify", compiled(blob, tmp_path))["digest"] == digest
    assert (
        len(
            berth(
                "run",
                blob,
                "--tokens",
                "1,2",
                "--max-tokens",
                3,
                env={"XDG_CACHE_HOME": str(tmp_path)},
            )["tokens"]
        )
        == 3
    )

    (tmp_path / "parts").mkdir()
    llama("llama-gguf-split", "--split-max-tensors", 8, whole, tmp_path / "parts/model")
    parts = sorted((tmp_path / "parts").iterdir())
    assert len(parts) == 3
    for source in [parts[0], parts[2], tmp_path / "parts"]:
        assert berth("verify", compiled(source, tmp_path))["digest"] == digest
    parts[1].unlink()
    assert f'"{parts[1].name}" is missing' in refusal("compile", parts[0], "-o", tmp_path / "out")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:-100], "is truncated"),
        (lambda data: data[:90_000] + data[50_000:], "40000 bytes more than its header"),
        (lambda data: data[:300], "is truncated"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: data[:4] + b"\x09" + data[5:], "version 9"),
        (lambda data: data[:8] + b"\xff" * 8 + data[16:], "limit"),
        (lambda data: data[:24] + b"\xff" * 7 + data[31:], "claims to be over"),
    ],
)
def test_a_damaged_file_is_named_with_the_cause(damage, message, whole, tmp_path):
    file = tmp_path / "model.gguf"
    file.write_bytes(damage(whole.read_bytes()))
    error = refusal("compile", file, "-o", tmp_path / "out.calbin")
    assert message in error and str(file) in error
    assert list(tmp_path.iterdir()) == [file]


def test_a_generation_stops_at_the_tokens_that_llama_cpp_stops_at(whole, tmp_path):
    first = run_with_logits(compiled(whole, tmp_path), PROMPT, 1)[0][0]
    control, normal = gguf.TokenType.CONTROL, gguf.TokenType.NORMAL
    spellings = [
        *((text, control) for text in ("<|endoftext|>", "<|eot_id|>", "<|fim_pad|>", "<|other|>")),
        *((text, normal) for text in ("<|endoftext|>", "word")),
    ]
    files, stops = [], []
    for spelling, kind in spellings:
        tokens = [(f"t{i}", normal) for i in range(VOCABULARY)]
        tokens[:4] = [("<|im_end|>", control), ("a", normal), ("b", normal), ("ab", normal)]
        tokens[first] = (spelling, kind)
        keys = {
            "model": "gpt2",
            "tokens": [text for text, _ in tokens],
            "token_type": [int(kind) for _, kind in tokens],
            "merges": ["a b"],
            "eos_token_id": 0,
        }
        keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
        files.append(
            write_gguf(whole.parent / "source", tmp_path / f"{len(files)}.gguf", keys=keys)
        )
        request = ("--tokens", ids(PROMPT), "--max-tokens", 2, "--temperature", 0)
        stops.append(berth("run", compiled(files[-1], tmp_path), *request)["tokens"] == [first])
    assert stops == json.loads(llama("python", "tests/llama_stop_tokens.py", first, *files))
    assert set(stops) == {True, False}


def test_an_unknown_type_or_architecture_is_refused_by_name(whole, tmp_path):
    llama("llama-quantize", whole, tmp_path / "small.gguf", "Q2_K")
    assert "Q2_K" in refusal("compile", tmp_path / "small.gguf", "-o", tmp_path / "out")
    other = write_gguf(whole.parent / "source", tmp_path / "other.gguf", Type.F16, "mamba")
    assert 'architecture "mamba"' in refusal("compile", other, "-o", tmp_path / "out")
