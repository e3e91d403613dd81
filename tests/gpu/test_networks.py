"""ONNX models, which are made of the general ops."""

import numpy as np
import onnx
import onnx.parser
import pytest

from tests.harness import Server, berth, compiled, refusal

HEADER = '<ir_version: 10, opset_import: ["" : 18]>'
NETWORK = """
network (float[1, 3, 20, 20] x) => (float[1, 10] y) {
    stem = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, stem_weight, stem_bias)
    active = Relu(stem)
    pooled = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (active)
    depthwise = Conv <group = 16, pads = [1, 1, 1, 1]> (pooled, depthwise_weight)
    gated = HardSwish(depthwise)
    mixed = Conv(gated, mix_weight)
    joined = Add(mixed, pooled)
    mean = GlobalAveragePool(joined)
    flat = Flatten(mean)
    logits = Gemm <transB = 1> (flat, head_weight)
    y = Softmax(logits)
}
"""
WEIGHTS = {
    "stem_weight": (16, 3, 3, 3),
    "stem_bias": (16,),
    "depthwise_weight": (16, 1, 3, 3),
    "mix_weight": (16, 16, 1, 1),
    "head_weight": (10, 16),
}


def compile_text(text, folder, weights, input_shape):
    """Returns the calbin, and the flags that give it a random x and write its y to y.npy."""
    random = np.random.default_rng(1)
    model = onnx.parser.parse_model(HEADER + text)
    for name, shape in weights.items():
        values = random.normal(0, 0.2, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "x.npy", random.normal(size=input_shape).astype(np.float32))
    flags = ("--input", f"x={folder}/x.npy", "--output", f"y={folder}/y.npy")
    return compiled(folder / "model.onnx", folder, "--weights", "f32"), flags


@pytest.mark.parametrize("name", ["vulkan", "cuda", "metal"])
def test_a_convolutional_network_gives_the_simulators_result_across_a_loss(name, specs, tmp_path):
    calbin, flags = compile_text(NETWORK, tmp_path, WEIGHTS, (1, 3, 20, 20))
    berth("run", calbin, *flags)
    expected = np.load(tmp_path / "y.npy")
    (tmp_path / "y.npy").unlink()
    with Server("--driver", specs[name], "--model-root", tmp_path, "--allow-faults") as server:
        server("load", "network", calbin, "--chips", f"{name}0-0")
        server("fault", f"{name}0-0", "device-lost", "--after-jobs", 0)
        server("infer", "network", *flags)
        assert server("health")["chips"][0]["resets"] == 1
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, rtol=1e-4)


def test_what_lavapipe_would_cut_short_is_refused_by_name(specs, tmp_path):
    text = """
    best (float[1, 30000] x) => (float[1, 300] y) <int64[1] k = {300}> {
        y, indices = TopK(x, k)
    }
    """
    calbin, flags = compile_text(text, tmp_path, {}, (1, 30000))
    message = refusal("run", calbin, *flags, "--driver", specs["vulkan"])
    assert "lacks the op top_k" in message and "this device allows 65000" in message
