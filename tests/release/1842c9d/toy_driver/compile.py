"""The toy chip's compiler: writes a small random network for `berth pack` into a folder."""

import argparse
import itertools
import json
import struct
from pathlib import Path

import numpy as np

WIDTHS = [16, 48, 32, 4]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(1)

    def save(name: str, values: np.ndarray) -> str:
        np.save(folder / name, values.astype(np.float32))
        return name

    # The binary has the layers of chip.h. NumPy computes the goldens alongside.
    binary = b"TOY1"
    parameters: list[str] = []
    x = y = random.normal(size=(2, 1, WIDTHS[0]))
    for i, (inputs, outputs) in enumerate(itertools.pairwise(WIDTHS)):
        weights = random.normal(size=(outputs, inputs)) / np.sqrt(inputs)
        biases = random.normal(size=outputs)
        binary += struct.pack("<4I", inputs, outputs, len(parameters), len(parameters) + 1)
        parameters += [save(f"w{i}.npy", weights), save(f"b{i}.npy", biases)]
        y = (np.maximum(y, 0) if i > 0 else y) @ weights.T + biases
    (folder / "classify.toy").write_bytes(binary)

    program = {
        "name": "classify",
        "binary": "classify.toy",
        "inputs": [{"name": "x", "type": "f32", "shape": [1, WIDTHS[0]]}],
        "outputs": [{"name": "y", "type": "f32", "shape": [1, WIDTHS[-1]]}],
    }
    goldens = [
        {
            "program": "classify",
            "inputs": {"x": save(f"x{i}.npy", x[i])},
            "outputs": {"y": save(f"y{i}.npy", y[i])},
            "tolerance": 1e-4,
        }
        for i in range(len(x))
    ]
    manifest = {
        "driver": "toy",
        "workspace_bytes": 4 * sum(WIDTHS[1:-1]),
        "parameters": parameters,
        "programs": [program],
        "goldens": goldens,
    }
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")


if __name__ == "__main__":
    main()
