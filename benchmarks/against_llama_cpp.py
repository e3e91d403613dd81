"""Berth and the fastest llama.cpp in turn, on the same GGUF file and threads."""

import argparse
import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import accuracy, own_ratios
from benchmarks.command import berth, json_of
from benchmarks.peer import RATES, Peers, run_binding
from benchmarks.ratios import HEADER, Pairs, chart
from benchmarks.shapes import LARGE_SHAPES, RECENT_SHAPES, SHAPES, prepare, prepare_recent

THREADS = len(os.sched_getaffinity(0))
NEW_TOKENS = 64
KINDS = ["Q8_0", "Q4_0", "Q4_K_M"]
USUAL_PARTS = ["512", "start", "large", *own_ratios.PARTS]
PARTS = [*USUAL_PARTS, "4096", "avx2", "recent", "16384", "accuracy", "kernels"]
# Of prefill and of decode. Other parts must only keep up.
TARGETS = {"512": (2.0, 1.1), "large": (1.5, 1.1)}


def rates(
    name: str, calbin: Path, part: str, options: argparse.Namespace, bandwidth: float
) -> Iterator[Pairs]:
    prompt, avx2 = int(part) if part.isdigit() else 512, part == "avx2"
    peers = Peers(calbin.with_suffix(".gguf"), THREADS, prompt, NEW_TOKENS).add_binding(avx2=avx2)
    if options.llama_bench and not avx2:
        peers.add_llama_bench(options.llama_bench)
    command = ("bench", calbin, "--prompt-tokens", prompt, "--new-tokens", NEW_TOKENS)
    # The first prompt also pays for touching its KV pages, which the peers have cleared by then.
    rounds = ("--rounds", 3 if prompt == 512 and part != "large" else 1)
    env = {"BERTH_INSTRUCTIONS": "AVX2"} if avx2 else {}
    count = options.rounds if prompt <= 4096 else 1
    runs = [(berth(*command, *rounds, env=env), peers.run()) for _ in range(count)]

    sizes = berth("inspect", calbin)
    chip = sizes["chips"][0]
    # This leaves out windows and recurrent state, which are small.
    read = (
        chip["parameter_bytes"]
        + chip["kv_page_bytes"] * (prompt + NEW_TOKENS / 2) / sizes["kv_page_tokens"]
    )
    targets = TARGETS.get(part, (1, 1))
    for phase, rate, target in zip(("prefill", "decode"), RATES, targets, strict=True):
        ours, theirs = ([pair[side][rate] for pair in runs] for side in (0, 1))
        note = f"`{peers.fastest[rate]}`"
        if phase == "decode" and "MoE" not in name:
            note += f"; {median(ours) * read / bandwidth:.0%} of the bandwidth"
        elif part == "512":
            note += f"; peak {max(own['peak_memory_bytes'] for own, _ in runs) / 2**20:.0f} MiB"
        yield Pairs(f"{name} {phase}, {'AVX2' if avx2 else prompt}", ours, theirs, target, note)


def starts(name: str, calbin: Path, rounds: int) -> Pairs:
    """All of Berth's process, against the peer's load and prompt without Python's own start."""
    ours, theirs = [], []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        berth("run", calbin, "--tokens", "1,2,3,4,5,6,7,8", "--max-tokens", 1, "--kv-tokens", 256)
        ours.append(1 / (time.perf_counter() - start))
        theirs.append(1 / run_binding(calbin.with_suffix(".gguf"), THREADS, 8, 0, 1, 1)["seconds"])
    return Pairs(f"{name} starts", ours[1:], theirs[1:], 1, "`llama.cpp` without repacking")


def print_kernels() -> None:
    print("\n| Kernel | µs | GOP/s | Share of one core's peak |\n|---|---|---|---|")
    for run in json_of("benchmarks/kernels", "--benchmark_format=json")["benchmarks"]:
        shares = f"{run['OP/s'] / 1e9:.0f} | {run['share_of_peak']:.0%}" if "OP/s" in run else "|"
        print(f"| `{run['name']}` | {run['real_time'] / 1e3:.1f} | {shares} |")


def measure(options: argparse.Namespace, bandwidth: float) -> Iterator[Pairs]:
    parts = options.parts
    for shape, kind, part in itertools.product(SHAPES, KINDS, ("512", "4096", "avx2", "start")):
        name = f"{shape.name} {kind}"
        if part == "start" and part in parts:
            yield starts(name, prepare(shape, kind), options.rounds)
        elif part in parts:
            yield from rates(name, prepare(shape, kind), part, options, bandwidth)
    for shape in LARGE_SHAPES if "large" in parts else []:
        yield from rates(
            f"{shape.name} Q4_K_M", prepare(shape, "Q4_K_M"), "large", options, bandwidth
        )
    for name, part in itertools.product(RECENT_SHAPES, ("recent", "16384")):
        if part in parts:
            yield from rates(f"{name} Q8_0", prepare_recent(name), part, options, bandwidth)
    for part, rows in own_ratios.PARTS.items():
        if part in parts:
            yield from rows(options.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--llama-bench", metavar="PATH", help="a further peer, by absolute path")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="by absolute path")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=USUAL_PARTS)
    options = parser.parse_args()
    probe = json_of(
        "benchmarks/kernels",
        "--benchmark_format=json",
        "--benchmark_filter=AllReduce/rows:1/fused:1",
    )
    bandwidth = float(probe["context"]["read_bytes_per_s"])
    print(f"{THREADS} threads read {bandwidth / 1e9:.1f} GB/s.\n\n{HEADER}")
    rows: list[Pairs] = []
    for row in measure(options, bandwidth):
        print(row, flush=True)
        rows.append(row)
    if options.chart and rows:
        options.chart.write_text(chart(rows))
    if "accuracy" in options.parts:
        accuracy.print_against_llama_cpp()
    if "kernels" in options.parts:
        print_kernels()


if __name__ == "__main__":
    main()
