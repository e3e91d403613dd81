"""Berth against the faster of ONNX Runtime and OpenVINO, on the same file, inputs and threads."""

import argparse
import itertools
import sys
import tempfile
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy

from benchmarks import onnx_peer
from benchmarks.command import berth, json_of
from benchmarks.onnx_models import MODELS, onnx_file
from benchmarks.ratios import HEADER, Pairs
from benchmarks.shapes import CACHE

# How many items a side runs in one round, which takes about a second.
ITEMS = {"resnet-50": 24, "vit-base": 6, "minilm": 48}
PRECISIONS = ("f32", "bf16", "int8")


def inputs_for(name: str, batch: int) -> dict[str, Any]:
    model, random = MODELS[name], numpy.random.default_rng(batch)
    shape = (batch, *model.shape[1:])
    if model.input != "input_ids":
        return {model.input: random.standard_normal(shape, dtype=numpy.float32)}
    return {
        "input_ids": random.integers(1000, 30000, shape),
        "attention_mask": numpy.ones(shape, numpy.int64),
        "token_type_ids": numpy.zeros(shape, numpy.int64),
    }


def quantized(name: str, source: Path) -> Path:
    """A QDQ file. It is calibrated on random inputs, so it is good for timing only."""
    path = source.with_name("int8.onnx")
    if path.exists():
        return path
    import onnxruntime
    from onnxruntime import quantization

    onnxruntime.disable_telemetry_events()

    samples = iter([inputs_for(name, 1)])

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Any:
            return next(samples, None)

    quantization.quantize_static(
        source,
        path,
        Reader(),
        # That needs opset 13, and the published MiniLM file is older.
        per_channel=name != "minilm",
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=None if name == "resnet-50" else ["MatMul"],
        extra_options={"MatMulConstBOnly": True},
    )
    return path


@dataclass(frozen=True)
class Case:
    name: str
    precision: str
    batch: int
    source: Path


def compiled(case: Case, calbin: Path) -> Path:
    """At the fixed shapes of the whole batch, so that a call is one job."""
    flags = ["--weights", "bf16" if case.precision == "bf16" else "f32", "--batch", "1"]
    for port, value in inputs_for(case.name, case.batch).items():
        flags += ["--shape", f"{port}={'x'.join(map(str, value.shape))}"]
    berth("compile", case.source, "-o", calbin, *flags)
    return calbin


def compare(case: Case, calbin: Path, threads: int, round_count: int) -> Pairs:
    """The inputs are saved beside the calbin."""
    name, precision, batch, source = astuple(case)
    flags: list[object] = ["--threads", threads, "--rounds", max(ITEMS[name] // batch, 2)]
    for port, value in inputs_for(name, batch).items():
        numpy.save(calbin.parent / f"{port}.npy", value)
        flags += ["--input", f"{port}={calbin.parent}/{port}.npy"]
    sides = {"Berth": partial(berth, "bench", calbin, *flags)}
    # ONNX Runtime has no bf16 on x86.
    peers = ["OpenVINO"] if precision == "bf16" else list(onnx_peer.PEERS)
    for peer in peers:
        command = (sys.executable, onnx_peer.__file__, peer, source, "--precision", precision)
        sides[peer] = partial(json_of, *command, *flags)
    rounds = [{side: run() for side, run in sides.items()} for _ in range(round_count)]
    rates = {side: [1000 * batch / one[side]["call_ms"]["p50"] for one in rounds] for side in sides}
    fastest = max(peers, key=lambda peer: median(rates[peer]))
    peaks = " and ".join(
        f"{max(int(one[side]['peak_memory_bytes']) for one in rounds) / 2**20:.0f}"
        for side in ("Berth", peers[0])
    )
    title = f"{name} {precision}, batch {batch}"
    return Pairs(title, rates["Berth"], rates[fastest], 1, f"{fastest}; {peaks} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=ITEMS, default=list(ITEMS))
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--models-folder", type=Path, default=CACHE / "onnx")
    arguments = parser.parse_args()
    print(HEADER)
    for precision, name, batch in itertools.product(
        arguments.precisions, arguments.models, arguments.batches
    ):
        source = onnx_file(name, arguments.models_folder)
        case = Case(
            name, precision, batch, quantized(name, source) if precision == "int8" else source
        )
        with tempfile.TemporaryDirectory() as folder:
            calbin = compiled(case, Path(folder) / "model.calbin")
            print(compare(case, calbin, arguments.threads, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
