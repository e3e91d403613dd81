"""KL divergence and top-1 agreement of each weight type, against transformers in float32.

Berth samples a continuation of each prompt and reports its logits. transformers then
reads the same tokens, and the two distributions are compared at every position.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

from benchmarks.command import berth
from benchmarks.peer import binding
from tests.gguf_files import Type, write_gguf

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "The history of the steam engine begins",
    "Here is a simple recipe for bread.",
    "def merge_sort(items):",
    "In mathematics, a prime number is",
    "Once upon a time, in a village by the sea,",
    "The main causes of inflation are",
    "Dear colleagues, I am writing to",
    "Photosynthesis is the process by which",
]
TOKENS_PER_PROMPT = 256


def divergence(expected: torch.Tensor, logits: Path) -> torch.Tensor:
    """At each position: the divergence in nats, and whether the likeliest tokens agree."""
    actual = torch.tensor(np.load(logits)).double().log_softmax(-1)
    nats = (expected.exp() * (expected - actual)).sum(-1)
    return torch.stack([nats, (expected.argmax(-1) == actual.argmax(-1)).double()])


def compare(source: str, calbin: Path, gguf: Path | None = None) -> list[torch.Tensor]:
    """The means of divergence() for Berth, and then for llama.cpp if it is given a file."""
    reference = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    logits = calbin.with_suffix(".npy")
    ours, theirs = [], []
    for seed, prompt in enumerate(PROMPTS):
        tokens = berth("tokenize", source, "--text", prompt)["tokens"]
        request = ["--tokens", ",".join(map(str, tokens)), "--max-tokens", TOKENS_PER_PROMPT]
        sampling = ["--temperature", 0.8, "--seed", seed, "--ignore-eos"]
        read = tokens + berth("run", calbin, *request, *sampling, "--logits", logits)["tokens"][:-1]
        with torch.no_grad():
            expected = (
                reference(torch.tensor([read]))
                .logits[0, len(tokens) - 1 :]
                .double()
                .log_softmax(-1)
            )
        ours.append(divergence(expected, logits))
        if gguf:
            words = [
                sys.executable,
                "tests/llama_logits.py",
                gguf,
                logits,
                expected.shape[1],
                len(tokens),
                *read,
            ]
            subprocess.run(list(map(str, words)), env=os.environ | binding(), check=True)
            theirs.append(divergence(expected, logits))
    return [torch.cat(side, 1).mean(1) for side in (ours, theirs) if side]


def print_against_llama_cpp() -> None:
    print("\n| SmolLM2-135M | Berth's KL | llama.cpp's | Ratio |\n|---|---|---|---|")
    source = Path(hf_hub_download(SMOLLM, "model.safetensors")).parent
    hf_hub_download(SMOLLM, "config.json")
    with tempfile.TemporaryDirectory() as folder:
        for kind in (Type.Q8_0, Type.Q4_0):
            file = write_gguf(source, Path(folder) / "model.gguf", kind)
            berth("compile", file, "-o", file.with_suffix(".calbin"))
            (ours, _), (theirs, _) = compare(SMOLLM, file.with_suffix(".calbin"), file)
            print(
                f"| {kind.name} | {ours:.3g} | {theirs:.3g} | **{ours / theirs:.2f}** |", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default=SMOLLM)
    source = parser.parse_args().source
    print("| Weights | File (MiB) | Mean KL (nats) | Top-1 agreement |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        calbin = Path(folder) / "model.calbin"
        for weights in ("bf16", "bf16 --kv q8", "q8", "q8 --kv q8", "q4"):
            options = ("--weights", *weights.split())
            size = berth("compile", source, "-o", calbin, *options)["file_bytes"]
            nats, agreement = compare(source, calbin)[0]
            print(f"| `{weights}` | {size / 2**20:.0f} | {nats:.2g} | {agreement:.1%} |")


if __name__ == "__main__":
    main()
