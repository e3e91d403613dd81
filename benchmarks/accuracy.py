"""KL divergence and top-1 agreement of each weight type, against transformers in float32.

Berth samples a continuation of each prompt and reports its logits. transformers then
reads the same tokens, and the two distributions are compared at every position.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks.command import berth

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


def compare(
    reference: transformers.PreTrainedModel, calbin: Path, prompt: str, seed: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The divergence in nats at each position, and whether the likeliest tokens agree."""
    tokens = berth("tokenize", calbin, "--text", prompt)["tokens"]
    logits = calbin.with_suffix(".npy")
    request = ["--tokens", ",".join(map(str, tokens)), "--max-tokens", TOKENS_PER_PROMPT]
    sampling = ["--temperature", 0.8, "--seed", seed, "--ignore-eos"]
    generated = berth("run", calbin, *request, *sampling, "--logits", logits)["tokens"]
    actual = torch.tensor(np.load(logits)).double().log_softmax(-1)
    with torch.no_grad():
        read = reference(torch.tensor([tokens + generated[:-1]])).logits
    expected = read[0, len(tokens) - 1 :].double().log_softmax(-1)
    return (expected.exp() * (expected - actual)).sum(-1), expected.argmax(-1) == actual.argmax(-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    source = parser.parse_args().source
    reference = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    print("| Weights | File (MiB) | Mean KL (nats) | Top-1 agreement |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        calbin = Path(folder) / "model.calbin"
        for weights in ("bf16", "q8", "q4"):
            size = berth("compile", source, "-o", calbin, "--weights", weights)["file_bytes"]
            results = [compare(reference, calbin, text, i) for i, text in enumerate(PROMPTS)]
            divergence, agreement = (torch.cat(part) for part in zip(*results, strict=True))
            print(
                f"| `{weights}` | {size / 2**20:.0f} | {divergence.mean():.2g} "
                f"| {agreement.double().mean():.1%} |"
            )


if __name__ == "__main__":
    main()
