"""Runs llama.cpp: llama-cpp-python, which pip compiles for this host on first use, or any
llama-bench. It runs with and without flash attention, and its better figure counts."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.command import json_of
from benchmarks.shapes import CACHE

PACKAGE = "llama-cpp-python==0.3.38"
RATES = ("prefill_tokens_per_s", "decode_tokens_per_s")


def _install() -> None:
    folder = CACHE / PACKAGE.replace("==", "-")
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(folder)]
        subprocess.run([*pip, PACKAGE], check=True)
    if str(folder) not in os.environ["PYTHONPATH"]:
        os.environ["PYTHONPATH"] += f":{folder}"


def _check_host_tuned(system_info: str) -> None:
    flags = Path("/proc/cpuinfo").read_text().split()
    for flag, feature in [("avx2", "AVX2"), ("avx512f", "AVX512"), ("avx512_vnni", "AVX512_VNNI")]:
        if flag in flags and f"{feature} = 1" not in system_info:
            sys.exit(f"The peer lacks this host's {feature}, so it is no peer: {system_info}")


def _best(runs: list[Any]) -> dict[str, float]:
    return {rate: max(run[rate] for run in runs) for rate in RATES}


def run_binding(
    model: Path, threads: int, prompt: int, new: int, sequences: int = 1
) -> dict[str, float]:
    _install()
    script = Path(__file__).with_name("llama_cpp_peer.py")
    runs = [
        json_of(sys.executable, script, model, threads, prompt, new, sequences, flash)
        for flash in (0, 1)
    ]
    _check_host_tuned(runs[0]["device"])
    return _best(runs)


def run_llama_bench(
    program: str, model: Path, threads: int, prompt: int, new: int
) -> dict[str, float]:
    runs = []
    for flash in (0, 1):
        command = (program, "-m", model, "-t", threads, "-fa", flash, "-r", 1, "-o", "json")
        prefill = json_of(*command, "-p", prompt, "-n", 0)
        decode = json_of(*command, "-p", 0, "-n", new, "-d", prompt)
        runs.append(dict(zip(RATES, (prefill[0]["avg_ts"], decode[0]["avg_ts"]), strict=True)))
    return _best(runs)
