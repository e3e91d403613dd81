"""Berth and llama.cpp in turn, on the same weights at 8 bits and the same threads."""

import argparse
import os
import statistics

from benchmarks.command import berth
from benchmarks.peer import RATES, run_binding, run_llama_bench
from benchmarks.shapes import SHAPES, Shape, prepare

PROMPT_TOKENS, NEW_TOKENS = 512, 64


def compare(shape: Shape, threads: int, rounds: int, llama_bench: str | None) -> str:
    calbin = prepare(shape)
    sizes = ("--prompt-tokens", PROMPT_TOKENS, "--new-tokens", NEW_TOKENS)
    run = (calbin.with_suffix(".gguf"), threads, PROMPT_TOKENS, NEW_TOKENS)
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(berth("bench", calbin, "--threads", threads, *sizes))
        theirs.append(run_llama_bench(llama_bench, *run) if llama_bench else run_binding(*run))

    cells = [shape.name]
    for rate in RATES:
        ratios = [one[rate] / other[rate] for one, other in zip(ours, theirs, strict=True)]
        cells += [f"{statistics.median(run[rate] for run in side):.1f}" for side in (ours, theirs)]
        cells.append(f"**{statistics.median(ratios):.2f}** ({min(ratios):.2f}-{max(ratios):.2f})")
    peak = max(run["peak_memory_bytes"] for run in ours) / 2**20
    cells.append(f"{peak:.0f} of {1.15 * ours[0]['reserved_bytes'] / 2**20 + 100:.0f}")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--llama-bench", metavar="PATH", help="an absolute path")
    options = parser.parse_args()
    print("| Shape | Prefill | Peer | Ratio | Decode | Peer | Ratio | Peak memory (MiB) |")
    print("|---|---|---|---|---|---|---|---|")
    for shape in SHAPES:
        print(compare(shape, options.threads, options.rounds, options.llama_bench), flush=True)


if __name__ == "__main__":
    main()
