"""Loads a model through a worker process and in process, in turn."""

import os
from pathlib import Path

from benchmarks.command import berth
from benchmarks.ratios import HEADER, Pairs
from benchmarks.shapes import SHAPES, prepare
from tests.lavapipe import use_lavapipe


def loads_per_second(calbin: Path, spec: str) -> float:
    """Without the weight cache, which a worker does not use."""
    sizes = ("--prompt-tokens", 1, "--new-tokens", 1, "--weight-cache", 0)
    return 1000 / float(berth("bench", calbin, "--driver", spec, *sizes)["load_ms"])


def main() -> None:
    vulkan, variables = use_lavapipe(Path(Path("../lavapipe/prefix").read_text()))
    os.environ.update(variables)
    print(HEADER)
    for shape, spec, rounds in ((SHAPES[1], "sim:chips=1", 7), (SHAPES[0], vulkan, 3)):
        calbin = prepare(shape, "Q8_0")
        runs = [
            [loads_per_second(calbin, f"{spec},isolate={side}") for side in ("true", "false")]
            for _ in range(rounds)
        ]
        print(Pairs.of(f"{shape.name} Q8_0 loads, {spec.split(':')[0]}", runs, 1 / 1.3), flush=True)


if __name__ == "__main__":
    main()
