"""What silent corruption costs: wrong tokens without --hold-answers, and throughput with it."""

import argparse
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.harness import SMOLLM, Server, compiled, ids

MODEL = "chat"
PROMPT_TOKENS = 32


def generate(server: Server, seed: int, tokens: int) -> list[int]:
    prompt = ids(random.Random(seed).choices(range(100, 5000), k=PROMPT_TOKENS))
    sampling = ("--temperature", 1, "--seed", seed, "--ignore-eos", "--max-tokens", tokens)
    # With an owner of its own, no request finds its prompt in the cache.
    request = ("--tokens", prompt, "--owner", time.monotonic_ns())
    return list(server("generate", MODEL, *request, *sampling)["tokens"])


def set_holding(server: Server, holds: bool) -> None:
    server("load", MODEL, "--replace", "--hold-answers" if holds else "--no-hold-answers")


def throughput(server: Server, holds: bool, clients: int) -> float:
    """Each client sends its next request when the last has ended. Their lengths vary."""
    set_holding(server, holds)
    lengths = random.Random(1).choices(range(64, 193), k=max(4, 3 * clients))
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(lambda job: generate(server, *job), enumerate(lengths)))
    return sum(lengths) / (time.perf_counter() - start)


def wrong_tokens(server: Server, holds: bool, faults: int, clients: int, tokens: int) -> list[int]:
    """For each fault: the tokens that differ from an undisturbed run's, until the chip is reset."""

    def answers() -> list[int]:
        with ThreadPoolExecutor(clients) as pool:
            lists = pool.map(lambda seed: generate(server, seed, tokens), range(clients))
        return [token for one in lists for token in one]

    set_holding(server, holds)
    expected = answers()
    delays = random.Random(2)
    counts = []
    for _ in range(faults):
        resets = server("health")["chips"][0]["resets"]
        server("fault", "sim0-0", "silent-corruption", "--after-jobs", delays.randrange(tokens))
        counts.append(0)
        while server("health")["chips"][0]["resets"] == resets:
            counts[-1] += sum(a != b for a, b in zip(answers(), expected, strict=True))
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=SMOLLM)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--faults", type=int, default=100, help="with answers held")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        calbin = compiled(arguments.model, Path(folder), "--context", 256)
        with Server("--model-root", folder, "--allow-faults", "--reset-budget", 10_000) as server:
            server("load", MODEL, calbin, "--chips", "sim0-0", "--kv-tokens", 4096)
            for clients in (1, 16):
                ratios = []
                for turn in range(arguments.rounds):
                    order = (True, False) if turn % 2 else (False, True)
                    rates = {holds: throughput(server, holds, clients) for holds in order}
                    ratios.append(rates[True] / rates[False])
                print(
                    f"{clients} clients: held answers keep {statistics.median(ratios):.0%} of the "
                    f"throughput ({min(ratios):.0%} to {max(ratios):.0%})",
                    flush=True,
                )
            held = wrong_tokens(server, True, arguments.faults, clients=4, tokens=24)
            print(f"Held: {sum(held)} wrong tokens over {len(held)} corruptions", flush=True)
            for clients in (1, 16):
                counts = wrong_tokens(server, False, 10, clients, tokens=32)
                print(
                    f"Not held, {clients} clients: {statistics.median(counts):.0f} wrong tokens "
                    f"for each corruption, and {max(counts)} at most"
                )


if __name__ == "__main__":
    main()
