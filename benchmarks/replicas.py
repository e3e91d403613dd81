"""Replicas and shares on paced chips. The peer is always Berth itself, so all of it is modelled."""

import argparse
import json
import random
import tempfile
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.shapes import Shape, prepare
from tests import harness

# The tests' harness has no types.
Server: Callable[..., Any] = harness.Server
SHAPE = Shape("Llama-1M", "llama", 4, 128, 384, 4, 2, 32, 1024)
CONTEXT = 512


def seconds_of(server: Any, model: str, prompt_tokens: int, new_tokens: int) -> float:
    prompt = random.choices(range(SHAPE.vocabulary), k=prompt_tokens)
    body = {"model": model, "prompt": prompt, "max_tokens": new_tokens, "temperature": 0}
    url = f"http://{server.started['http_address']}/v1/completions"
    request = urllib.request.Request(
        url, json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    start = time.perf_counter()
    urllib.request.urlopen(request).read()
    return time.perf_counter() - start


def keep_busy(server: Any, models: list[str], seconds: float) -> None:
    """Runs a client for each entry of `models`."""
    end = time.monotonic() + seconds

    def ask(model: str) -> None:
        while time.monotonic() < end:
            seconds_of(server, model, 4, 40)

    with ThreadPoolExecutor(len(models)) as pool:
        list(pool.map(ask, models))


def print_faults(server: Any, calbin: Path, rounds: int) -> None:
    server("load", "a", calbin, "--replicas", 2, "--replace")
    prefill = median(seconds_of(server, "a", CONTEXT, 1) for _ in range(3))
    # The fault strikes when the context is whole: after its 2 chunks, and 12 tokens.
    calm = median(seconds_of(server, "a", CONTEXT - 12, 24) for _ in range(3))
    for fault in ("device-lost", "hang"):
        costs = []
        for _ in range(rounds):
            server("fault", "sim0-0", fault, "--after-jobs", 13)
            costs.append(seconds_of(server, "a", CONTEXT - 12, 24) - calm)
            server("reset", "sim0-0")
        cost = median(costs)
        print(f"{fault}: {cost * 1e3:.0f} ms, or {cost / prefill:.2f} times a prefill")


def print_throughput(server: Any, calbin: Path) -> None:
    rates = []
    for replicas in (1, 2):
        server(
            "load", "a", calbin, "--replicas", replicas, "--replace", "--kv-tokens", 4096 + replicas
        )
        start = time.perf_counter()
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(lambda _: seconds_of(server, "a", 32, 16), range(192)))
        rates.append(192 / (time.perf_counter() - start))
    print(f"Two replicas give {rates[1] / rates[0]:.2f} times the throughput of one")
    server("unload", "a")


def print_shares(server: Any, calbin: Path) -> None:
    for name, share in (("large", 3), ("small", 1)):
        server("vdevice", "create", name, "--chips", "sim0-0", "--share", share)
    names = [f"m{i}" for i in range(9)]
    for count in (1, 8):
        for i, name in enumerate(names):
            server(
                "load", name, calbin, "--replace", "--vdevice", "large" if i < count else "small"
            )
        keep_busy(server, names * 3, 4)
        # The jobs at either end, when some clients are idle, are left out.
        server("timeline", "-o", calbin.with_suffix(".json"))
        events = json.loads(calbin.with_suffix(".json").read_text())["traceEvents"]
        jobs = sorted(
            (e for e in events if "modelled_ns" in e.get("args", {})), key=lambda e: e["ts"]
        )
        jobs = jobs[len(jobs) // 10 :]
        tracks = {
            e["tid"]: e["args"]["name"].split()[0] for e in events if e["name"] == "thread_name"
        }
        end = min(max(e["ts"] for e in jobs if tracks[e["tid"]] == name) for name in names) - 2e5
        jobs = [e for e in jobs if end - 3e6 < e["ts"] < end]
        times = [(tracks[e["tid"]] in names[:count], int(e["args"]["modelled_ns"])) for e in jobs]
        part = sum(ns for is_large, ns in times if is_large) / sum(ns for _, ns in times)
        print(
            f"A share of 3 with {count} models, beside 1 with {9 - count}: {part:.1%} of the chip"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    calbin = prepare(SHAPE)
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder) / "paced.json"
        profile.write_text('{"tops": 0.003}')
        options = (
            "--http",
            "127.0.0.1:0",
            "--allow-faults",
            "--probe-interval",
            0,
            "--model-root",
            calbin.parent,
        )
        with Server("--driver", f"sim:pace=1,profile={profile}", *options) as server:
            print_faults(server, calbin, rounds)
            print_throughput(server, calbin)
            print_shares(server, calbin)


if __name__ == "__main__":
    main()
