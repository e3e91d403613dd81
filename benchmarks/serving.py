"""Concurrent serving, with q8 at the Qwen3-0.6B shape. Each row is a ratio within a round."""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks import peer
from benchmarks.command import berth
from benchmarks.shapes import CACHE, SHAPES, prepare

THREADS = len(os.sched_getaffinity(0))
# A measure, and what it is compared with.
Pair = tuple[float, float]


@contextmanager
def serving(source: object) -> Iterator[str]:
    """Commands reach it through BERTH_ADDRESS. It has the model `model`, whose calbin it gives."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.environ["BERTH_ADDRESS"] = f"unix:{folder}/socket"
        command = ["berth", "serve", "--json", "--probe-interval=0", f"--load=model={source}"]
        command.append(f"--model-root={CACHE.parent}")
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            assert server.stdout is not None
            server.stdout.readline()
            try:
                yield berth("models")["models"][0]["path"]
            finally:
                server.terminate()


def decode_rate(subject: object, sequences: int, prompt: int, new: int, *options: object) -> float:
    sizes = ("--sequences", sequences, "--prompt-tokens", prompt, "--new-tokens", new)
    return float(berth("bench", subject, *sizes, *options)["decode_tokens_per_s"])


def batching(calbin: Path, context: int) -> dict[str, Pair]:
    # The first sequence decodes while the others prefill, and must outlast them.
    new = 32 + 16 * context // 256
    many = decode_rate(calbin, 16, context, new)
    theirs = peer.Peers(calbin.with_suffix(".gguf"), THREADS, context, 32).add_binding(16).run()
    label = f"16 sequences at a context of {context:,}"
    return {
        f"{label}, to one (tokens/s)": (many, decode_rate(calbin, 1, context, 32)),
        f"{label}, to llama.cpp (tokens/s)": (many, theirs["decode_tokens_per_s"]),
    }


def streaming(calbin: Path) -> dict[str, Pair]:
    local = {count: decode_rate(calbin, count, 128, 64) for count in (1, 16)}
    with serving(calbin):
        return {
            f"{count} through gRPC, to in process (tokens/s)": (
                decode_rate("--model=model", count, 128, 64),
                rate,
            )
            for count, rate in local.items()
        }


def ping_pong(calbin: Path) -> dict[str, Pair]:
    """Compute takes 100 ms, which is more than the host needs, and each transfer 50."""
    (program,) = berth("inspect", calbin, "--program", "decode_b16")["programs"]
    profile = dict.fromkeys(("tops", "memory_gb_per_s", "host_link_gb_per_s"), 1e6)
    profile |= {"command_overhead_us": 1e5 / program["commands"], "host_link_latency_us": 5e4}
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(profile, file)
        file.flush()
        driver = f"--driver=sim:pace=1,profile={file.name}"
        two, one = (decode_rate(calbin, 32, 1, 24, driver, f"--jobs-in-flight={n}") for n in (2, 1))
    return {"two slots to one, paced (modelled tokens/s)": (two, one)}


def long_prompt(calbin: Path) -> dict[str, Pair]:
    with serving(calbin), tempfile.NamedTemporaryFile() as trace:
        command = ["berth", "generate", "model", "--tokens=1", "--max-tokens=100", "--ignore-eos"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL):
            time.sleep(0.5)
            berth(
                "generate", "model", "--max-tokens=1", "--tokens", ",".join(map(str, range(2048)))
            )
        berth("timeline", "-o", trace.name)
        events: list[Any] = json.loads(Path(trace.name).read_text())["traceEvents"]
    jobs = [event for event in events if "lanes" in event["args"]]
    ends = sorted(job["ts"] + job["dur"] for job in jobs if job["name"].startswith("decode"))
    gaps = [later - earlier for earlier, later in itertools.pairwise(ends)]
    delay = max(gaps) - statistics.median(gaps)
    chunk = max(event["dur"] for event in events if event["name"] == "compute")
    return {
        "a token's delay by a 2,048-token prompt, to its longest chunk (ms)": (
            delay / 1e3,
            chunk / 1e3,
        )
    }


PARTS: dict[str, Callable[[Path], dict[str, Pair]]] = {
    "short": lambda calbin: batching(calbin, 128),
    "long": lambda calbin: batching(calbin, 1024),
    "streaming": streaming,
    "slots": ping_pong,
    "prompt": long_prompt,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=PARTS, action="append")
    options = parser.parse_args()
    calbin = prepare(SHAPES[1])
    print("| Measure | Berth | Beside | Ratio |\n|---|---|---|---|")
    for part in options.only or PARTS:
        rounds = [PARTS[part](calbin) for _ in range(options.rounds)]
        for label in rounds[0]:
            pairs = [one[label] for one in rounds]
            ours, other = (statistics.median(side) for side in zip(*pairs, strict=True))
            ratios = [left / right for left, right in pairs]
            spread = f"**{statistics.median(ratios):.2f}** ({min(ratios):.2f}-{max(ratios):.2f})"
            print(f"| {label} | {ours:.0f} | {other:.0f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
