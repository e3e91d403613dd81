"""Runs llama.cpp: llama-cpp-python, which pip compiles for this host on first use, or any
llama-bench."""

import itertools
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.command import json_of
from benchmarks.shapes import CACHE

PACKAGE = "llama-cpp-python==0.3.38"
RATES = ("prefill_tokens_per_s", "decode_tokens_per_s")
_AVX2 = "-DGGML_NATIVE=OFF " + " ".join(
    f"-DGGML_{x}=ON" for x in ("AVX", "AVX2", "BMI2", "F16C", "FMA")
)


def binding(avx2: bool = False) -> dict[str, str]:
    """The environment in which this Python has llama_cpp."""
    folder = CACHE / (PACKAGE.replace("==", "-") + "-avx2" * avx2)
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-cache-dir"]
        settings = {"CMAKE_ARGS": "-DLLAVA_BUILD=OFF " + _AVX2 * avx2}
        subprocess.run([*pip, "--target", folder, PACKAGE], check=True, env=os.environ | settings)
    # The system's libstdc++, which it would load first, may be too old for Python's own modules.
    newer = f"{sys.prefix}/lib/libstdc++.so.6"
    return {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{folder}", "LD_PRELOAD": newer}


def _check_instructions(system_info: str, avx2: bool) -> None:
    flags = ["avx2"] if avx2 else Path("/proc/cpuinfo").read_text().split()
    for flag, feature in [("avx2", "AVX2"), ("avx512f", "AVX512"), ("avx512_vnni", "AVX512_VNNI")]:
        if (flag in flags) != (f"{feature} = 1" in system_info):
            sys.exit(f"The peer's use of {feature} is not what was asked for: {system_info}")


def run_binding(*arguments: object, avx2: bool = False) -> Any:
    """The arguments are those of llama_cpp_peer.py."""
    script = Path(__file__).with_name("llama_cpp_peer.py")
    result = json_of(sys.executable, script, *arguments, env=binding(avx2))
    _check_instructions(result["device"], avx2)
    return result


def _run_llama_bench(command: tuple[object, ...], prompt: int, new: int, is_fork: bool) -> Any:
    # ik_llama.cpp has its own way to decode after a prompt.
    if is_fork:
        runs = json_of(*command, "-p", prompt, "-n", 0, "-gp", f"{prompt},{new}", quiet=True)
    else:
        runs = json_of(*command, "-p", prompt, "-n", 0, quiet=True)
        runs += json_of(*command, "-p", 0, "-n", new, "-d", prompt, quiet=True)
    return {rate: run["avg_ts"] for rate, run in zip(RATES, runs, strict=True)}


class Peers:
    """The fastest of several programs and settings. Only the first run tries them all."""

    def __init__(self, model: Path, threads: int, prompt: int, new: int) -> None:
        self._model, self._threads, self._prompt, self._new = model, threads, prompt, new
        self._ways: dict[str, Callable[[], Any]] = {}
        # Without flash attention, a long context is far slower.
        self._flashes = (0, 1) if prompt <= 1024 else (1,)
        self.fastest: dict[str, str] = {}

    def add_binding(self, sequences: int = 1, avx2: bool = False) -> "Peers":
        sizes = (self._model, self._threads, self._prompt, self._new, sequences)
        for flash in self._flashes:
            self._ways[f"llama.cpp -fa {flash}"] = partial(run_binding, *sizes, flash, avx2=avx2)
        return self

    def add_llama_bench(self, program: str) -> "Peers":
        usage = subprocess.run([program, "--help"], capture_output=True, text=True).stdout
        is_fork = "-rtr" in usage
        common = (program, "-m", self._model, "-t", self._threads, "-r", 1, "-o", "json")
        repackings = ["-rtr 0", "-rtr 1"] if is_fork else [""]
        for flash, repacking in itertools.product(self._flashes, repackings):
            name = f"{'ik_llama.cpp' if is_fork else 'llama-bench'} -fa {flash} {repacking}".strip()
            command = (*common, *name.split()[1:])
            self._ways[name] = partial(_run_llama_bench, command, self._prompt, self._new, is_fork)
        return self

    def run(self) -> dict[str, float]:
        runs = {name: way() for name, way in self._ways.items()}
        self.fastest = {
            rate: max((run[rate], name) for name, run in runs.items())[1] for rate in RATES
        }
        self._ways = {name: self._ways[name] for name in self.fastest.values()}
        return {rate: runs[name][rate] for rate, name in self.fastest.items()}
