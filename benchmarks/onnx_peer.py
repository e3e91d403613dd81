"""Times an ONNX file on ONNX Runtime or OpenVINO, and prints the keys that `berth bench` does."""

import argparse
import json
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy

Run = Callable[[dict[str, Any]], Any]


def onnx_runtime(model: Path, threads: int, precision: str, inputs: dict[str, Any]) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda given: session.run(None, given)


def open_vino(model: Path, threads: int, precision: str, inputs: dict[str, Any]) -> Run:
    # Without this package, OpenVINO uses a stand-in that sends nothing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    # It is faster with fixed shapes, which Berth has too.
    network.reshape({name: list(value.shape) for name, value in inputs.items()})
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda given: request.infer(given, share_inputs=True, share_outputs=True)


PEERS = {"ONNX Runtime": onnx_runtime, "OpenVINO": open_vino}


def peak_memory_bytes() -> int:
    """getrusage() would count the memory of the process that started this one."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("model", type=Path)
    parser.add_argument("--input", action="append", required=True, metavar="PORT=FILE.npy")
    parser.add_argument("--precision", default="f32")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    inputs = {name: numpy.load(file) for name, file in (x.split("=", 1) for x in arguments.input)}
    run = PEERS[arguments.peer](arguments.model, arguments.threads, arguments.precision, inputs)
    run(inputs)
    times = []
    for _ in range(arguments.rounds):
        start = time.perf_counter()
        run(inputs)
        times.append(1000 * (time.perf_counter() - start))
    print(json.dumps({"call_ms": {"p50": median(times)}, "peak_memory_bytes": peak_memory_bytes()}))


if __name__ == "__main__":
    main()
