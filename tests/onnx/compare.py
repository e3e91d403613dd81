"""Runs one ONNX file on Berth and on ONNX Runtime."""

import collections
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from tests.harness import berth

onnxruntime.disable_telemetry_events()


def written(folder, text, **constants):
    """A file of a graph in ONNX's text form, with arrays as further initializers."""
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 18, "own": 1]>' + text)
    for name, array in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def input_flags(folder, inputs):
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array)
    return [f"--input={name}={folder / name}.npy" for name in inputs]


def run(calbin, **inputs):
    """The output `y`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        berth("run", calbin, *input_flags(folder, inputs), f"--output=y={folder / 'y.npy'}")
        return np.load(folder / "y.npy")


def expected(model, **inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Its fused int8 kernels saturate on some CPUs.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options).run(["y"], inputs)[0]


def error(found, wanted):
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def error_of(calbin, model, **inputs):
    return error(run(calbin, **inputs), expected(model, **inputs))


def programs(dump):
    return {folder.name for folder in dump.iterdir()}


def last_graph(dump, program="run"):
    return max((dump / program).iterdir()).read_text()


def op_counts(dump, program="run"):
    """How often each op is in the graph after the last pass."""
    return collections.Counter(re.findall(r"\] = (\w+)", last_graph(dump, program)))
