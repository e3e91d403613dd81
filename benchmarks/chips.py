"""Several chips against one, on the simulator. The peer is always Berth on one chip."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.command import berth
from benchmarks.peer import RATES
from benchmarks.ratios import HEADER, Pairs
from benchmarks.shapes import SHAPES, Shape, prepare

PREFILL, DECODE = RATES


def pairs(
    name: str, rate: str, target: float, sides: tuple[list[object], list[object]], rounds: int
) -> Pairs:
    runs = [[berth("bench", *side, "--threads", 2)[rate] for side in sides] for _ in range(rounds)]
    return Pairs(name, [run[0] for run in runs], [run[1] for run in runs], target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print(HEADER)
    with tempfile.TemporaryDirectory() as folder:
        other = Path(folder) / "other.calbin"
        whole = prepare(SHAPES[1])
        for parallel in ("tensor", "pipeline"):
            berth(
                "compile",
                whole.with_suffix(".gguf"),
                "-o",
                other,
                "--chips",
                2,
                "--parallel",
                parallel,
            )
            print(
                pairs(
                    f"{SHAPES[1].name} decode, 2 chips, {parallel}",
                    DECODE,
                    0.9,
                    ([other], [whole]),
                    rounds,
                ),
                flush=True,
            )

        # Slow enough that the host computes both chips' work within the pace.
        profile = Path(folder) / "paced.json"
        profile.write_text('{"tops": 0.1}')
        whole = prepare(SHAPES[0])
        berth("compile", whole.with_suffix(".gguf"), "-o", other, "--assist")
        paced: list[object] = ["--driver", f"sim:pace=1,profile={profile}", "--new-tokens", 2]
        sides = ([other, *paced, "--assist", "sim0-1"], [whole, *paced])
        print(pairs(f"{SHAPES[0].name} prefill with a helper, paced", PREFILL, 1.4, sides, rounds))

        # SmolLM2-135M's nine heads cannot be shared among four chips.
        profile.write_text('{"tops": 0.02}')
        whole = prepare(Shape("Llama-20M", "llama", 6, 512, 1536, 8, 4, 64, 4096))
        source = whole.with_suffix(".gguf")
        berth("compile", source, "-o", other, "--chips", 4, "--parallel", "sequence")
        driver = f"sim:chips=4,pace=1,profile={profile}"
        paced = ["--driver", driver, "--prompt-tokens", 2048, "--new-tokens", 2]
        sides = ([other, *paced], [whole, *paced])
        print(
            pairs("Llama-20M prefill of 2,048, 4 chips, sequence, paced", PREFILL, 3, sides, rounds)
        )


if __name__ == "__main__":
    main()
