"""Published models on Berth and on ONNX Runtime: the relative error of each output."""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from benchmarks.onnx_models import MODELS, Model, onnx_file
from tests.harness import berth

LIMIT = 1e-4


def inputs_of(model: Model) -> dict[str, Any]:
    random = np.random.default_rng(0)
    if model.input != "input_ids":
        return {model.input: random.standard_normal(model.shape, np.float32)}
    # Shorter than its bucket, so that it is padded.
    ids = random.integers(1000, 20000, (1, model.shape[1] - 7))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def errors_of(model: Model, path: Path, scratch: Path) -> list[float]:
    inputs = inputs_of(model)
    flags = ["--range", "sequence_length=1..512"] if model.input == "input_ids" else []
    berth("compile", path, "-o", scratch / "model.calbin", *flags)
    for name, array in inputs.items():
        np.save(scratch / f"{name}.npy", array)
    berth(
        "run",
        scratch / "model.calbin",
        *(f"--input={name}={scratch / name}.npy" for name in inputs),
        *(f"--output={name}={scratch / name}.npy" for name in model.outputs),
    )
    wanted = onnxruntime.InferenceSession(path).run(list(model.outputs), inputs)
    return [
        float(np.linalg.norm(np.load(scratch / f"{name}.npy") - array) / np.linalg.norm(array))
        for name, array in zip(model.outputs, wanted, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the exported models are kept")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--dynamo", action="store_true", help="use PyTorch's newer exporter")
    options = parser.parse_args()
    onnxruntime.disable_telemetry_events()
    passes = True
    for name in options.models:
        path = onnx_file(name, options.folder, options.dynamo)
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as scratch:
            errors = errors_of(MODELS[name], path, Path(scratch))
        figures = ", ".join(f"{error:.1e}" for error in errors)
        print(f"{name}: {figures} ({time.monotonic() - start:.0f} s)", flush=True)
        passes = passes and all(error <= LIMIT for error in errors)
    sys.exit(0 if passes else f"An error is above {LIMIT}.")


if __name__ == "__main__":
    main()
