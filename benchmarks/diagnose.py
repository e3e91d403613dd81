"""`berth diagnose` on a sound chip that is under load, and how much of a job a profile explains."""

import argparse
import json
import statistics
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.harness import SMOLLM, Server, compiled, invoke

CLIENTS = 4
REQUEST = ("--prompt", "The ship", "--max-tokens", 64, "--ignore-eos")


def diagnose(server: Server) -> tuple[str, float]:
    start = time.perf_counter()
    result = invoke("diagnose", "sim0-0", "--json", "--address", server.address)
    report = json.loads(result.stdout)
    return f"{report['verdict']} {report['failing_part']}".strip(), time.perf_counter() - start


def keep_busy(server: Server, is_done: threading.Event) -> None:
    while not is_done.is_set():
        server("generate", "chat", *REQUEST)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=SMOLLM)
    parser.add_argument("--runs", type=int, default=200)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        calbin = compiled(arguments.model, Path(folder), "--context", 256)
        with Server("--model-root", folder) as server, ThreadPoolExecutor(CLIENTS) as pool:
            # So the chip's history begins with the rates that it has while it is idle.
            print("Idle: {} in {:.2f} s".format(*diagnose(server)))
            server("load", "chat", calbin, "--chips", "sim0-0")
            for job in server("profile", "--model", "chat")["jobs"]:
                share = job["total"]["seconds"] / job["seconds"]
                print(f"The commands of {job['program']} add up to {share:.1%} of the job")
            is_done = threading.Event()
            clients = [pool.submit(keep_busy, server, is_done) for _ in range(CLIENTS)]
            try:
                verdicts, times = zip(
                    *(diagnose(server) for _ in range(arguments.runs)), strict=True
                )
            finally:
                is_done.set()
            for client in clients:
                client.result()
    print(f"Under load: {dict(Counter(verdicts))}")
    print(f"A run takes {statistics.median(times):.2f} s, and {max(times):.2f} s at most")


if __name__ == "__main__":
    main()
