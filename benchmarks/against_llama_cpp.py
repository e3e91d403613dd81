"""Berth and llama.cpp in turn, on the same weights at 8 bits and the same threads.

The peer is llama-cpp-python, which pip compiles for this host on first use, or any
llama-bench. It runs with and without flash attention, and its better figure counts.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.command import berth, json_of
from benchmarks.shapes import SHAPES, Shape, write_model

PEER_PACKAGE = "llama-cpp-python==0.3.38"
PROMPT_TOKENS, NEW_TOKENS = 512, 64
RATES = ("prefill_tokens_per_s", "decode_tokens_per_s")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth/benchmarks"


def install_peer() -> None:
    folder = CACHE / PEER_PACKAGE.replace("==", "-")
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(folder)]
        subprocess.run([*pip, PEER_PACKAGE], check=True)
    os.environ["PYTHONPATH"] += f":{folder}"


def check_host_tuned(system_info: str) -> None:
    flags = Path("/proc/cpuinfo").read_text().split()
    for flag, feature in [("avx2", "AVX2"), ("avx512f", "AVX512"), ("avx512_vnni", "AVX512_VNNI")]:
        if flag in flags and f"{feature} = 1" not in system_info:
            sys.exit(f"The peer lacks this host's {feature}, so it is no peer: {system_info}")


def run_peer(model: Path, threads: int, flash_attention: int, llama_bench: str | None) -> Any:
    if not llama_bench:
        script = Path(__file__).with_name("llama_cpp_peer.py")
        sizes = (threads, PROMPT_TOKENS, NEW_TOKENS, flash_attention)
        result = json_of(sys.executable, script, model, *sizes)
        check_host_tuned(result["device"])
        return result
    command = (llama_bench, "-m", model, "-t", threads, "-fa", flash_attention, "-r", 1)
    prefill = json_of(*command, "-o", "json", "-p", PROMPT_TOKENS, "-n", 0)
    decode = json_of(*command, "-o", "json", "-p", 0, "-n", NEW_TOKENS, "-d", PROMPT_TOKENS)
    return dict(zip(RATES, (prefill[0]["avg_ts"], decode[0]["avg_ts"]), strict=True))


def compare(shape: Shape, threads: int, rounds: int, llama_bench: str | None) -> str:
    folder = CACHE / shape.name
    if not (folder / "model.gguf").exists():
        write_model(shape, folder)
    calbin = folder / "model.calbin"
    berth("compile", folder, "-o", calbin, "--weights", "q8")
    sizes = ("--prompt-tokens", PROMPT_TOKENS, "--new-tokens", NEW_TOKENS)
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(berth("bench", calbin, "--threads", threads, *sizes))
        runs = [run_peer(folder / "model.gguf", threads, flash, llama_bench) for flash in (0, 1)]
        theirs.append({rate: max(run[rate] for run in runs) for rate in RATES})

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
    if not options.llama_bench:
        install_peer()
    print("| Shape | Prefill | Peer | Ratio | Decode | Peer | Ratio | Peak memory (MiB) |")
    print("|---|---|---|---|---|---|---|---|")
    for shape in SHAPES:
        print(compare(shape, options.threads, options.rounds, options.llama_bench), flush=True)


if __name__ == "__main__":
    main()
