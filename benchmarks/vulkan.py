"""The Vulkan driver and llama.cpp's Vulkan back end in turn, on the same device and GGUF file."""

import argparse
import os
from pathlib import Path

from benchmarks.command import berth
from benchmarks.peer import RATES, Peers
from benchmarks.ratios import HEADER, Pairs
from benchmarks.shapes import SHAPES, prepare
from tests.lavapipe import use_lavapipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "llama_bench", metavar="PATH", help="a llama-bench with Vulkan, by absolute path"
    )
    parser.add_argument(
        "--lavapipe", action="store_true", help="use the software device, and a short prompt"
    )
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    spec, prompt, new = "vulkan", 512, 64
    if options.lavapipe:
        spec, variables = use_lavapipe(Path(Path("../lavapipe/prefix").read_text()))
        os.environ.update(variables)
        prompt, new = 32, 8
    os.environ.setdefault("GGML_VK_VISIBLE_DEVICES", "0")

    calbin = prepare(SHAPES[0])
    peers = Peers(calbin.with_suffix(".gguf"), 1, prompt, new).add_llama_bench(options.llama_bench)
    command = ("bench", calbin, "--driver", spec, "--prompt-tokens", prompt, "--new-tokens", new)
    runs = [(berth(*command), peers.run()) for _ in range(options.rounds)]
    print(f"{runs[0][0]['device']}\n\n{HEADER}")
    for phase, rate in zip(("prefill", "decode"), RATES, strict=True):
        ours, theirs = ([pair[side][rate] for pair in runs] for side in (0, 1))
        print(Pairs(f"{SHAPES[0].name} Q8_0 {phase}", ours, theirs, 1, f"`{peers.fastest[rate]}`"))


if __name__ == "__main__":
    main()
