"""What Berth gains from a feature, against itself without it. Each pair runs in turn."""

import time
from collections.abc import Iterator

from benchmarks.command import berth, json_of
from benchmarks.ratios import Pairs
from benchmarks.serving import decode_rate, serving
from benchmarks.shapes import SHAPES, prepare

SPECULATING_MODEL = "ibm-granite/granite-4.0-350m"
CODE = """def read_settings(path):
    result = {}
    with open(path) as file:
        for number, line in enumerate(file, start=1):
            line = line.strip()
            if not line or line.startswith("#"):
                continue
            if "=" not in line:
                raise ValueError(f"line {number} of {path} has no equals sign")
            key, value = line.split("=", 1)
            if key.strip() in result:
                raise ValueError(f"line {number} of {path} repeats the key {key}")
            result[key.strip()] = value.strip()
    return result
"""
# Each with its target.
PROMPTS = {
    "editing code": (f"Rewrite this function with `result` renamed to `settings`:\n\n{CODE}", 2.0),
    "open-ended chat": ("Tell me a long story about a lighthouse keeper and her cat.", 0.97),
}


def batches(rounds: int) -> Iterator[Pairs]:
    for kind in ("Q8_0", "Q4_0"):
        calbin = prepare(SHAPES[1], kind)
        runs = [[decode_rate(calbin, count, 128, 40) for count in (16, 1)] for _ in range(rounds)]
        target = 4 if "AVX2" in berth("bench", calbin, "--prompt-tokens=1")["device"] else 8
        yield Pairs.of(f"{SHAPES[1].name} {kind}, 16 sequences to one", runs, target)


def _decoding(rounds: int, count: int, *request: object) -> tuple[list[list[float]], bool]:
    """The decode rates of the models `other` and `model`, and whether their answers are equal."""
    answers = set()

    def seconds(name: str, tokens: int) -> tuple[float, list[int]]:
        start = time.perf_counter()
        answer = berth("generate", name, *request, "--temperature=0", "--max-tokens", tokens)
        return time.perf_counter() - start, answer["tokens"]

    def rate(name: str) -> float:
        seconds(name, 1)  # So that both of the next two reuse the prompt's pages.
        (first, _), (whole, tokens) = seconds(name, 1), seconds(name, count)
        if len(tokens) < count / 2:
            raise SystemExit(f"An answer of {len(tokens)} tokens is too short to time.")
        answers.add(tuple(tokens))
        return (len(tokens) - 1) / (whole - first)

    return [[rate("other"), rate("model")] for _ in range(rounds)], len(answers) == 1


def speculation(rounds: int) -> Iterator[Pairs]:
    with serving(SPECULATING_MODEL) as calbin:
        berth("load", "other", calbin, "--speculate=7")
        for task, (prompt, target) in PROMPTS.items():
            runs, are_equal = _decoding(rounds, 200, "--chat", "--prompt", prompt)
            if not are_equal:
                raise SystemExit(f"Speculation changed the answer for {task}.")
            yield Pairs.of(f"speculation, {task}", runs, target)


def small_cache(rounds: int) -> Iterator[Pairs]:
    wide = prepare(SHAPES[1])
    narrow = wide.with_name("kv.calbin")
    berth("compile", wide.with_suffix(".gguf"), "-o", narrow, "--kv=q8")
    prompt = ",".join(map(str, range(8192 - 127)))
    with serving(wide):
        berth("load", "other", narrow)
        runs = _decoding(rounds, 48, "--ignore-eos", "--tokens", prompt)[0]
    yield Pairs.of(f"{SHAPES[1].name} Q8_0 decode, 8,192, q8 KV to f16", runs, 1.3)


def recovery(_rounds: int) -> Iterator[Pairs]:
    times = json_of("benchmarks/recovery", "--json", env={"BERTH_DRIVER_PATH": "lib/berth/drivers"})
    gaps, prefills = ([1000 / one for one in times[key]] for key in ("gaps_ms", "prefills_ms"))
    yield Pairs("recoveries from a lost chip, to prefills of 128", gaps, prefills, 1 / 1.3)


PARTS = {"batch": batches, "speculation": speculation, "kv": small_cache, "recovery": recovery}
