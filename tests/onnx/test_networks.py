"""Whole networks from PyTorch's two exporters, against ONNX Runtime."""

import pytest
from onnxruntime import quantization

from tests.harness import compiled
from tests.onnx import networks
from tests.onnx.compare import error_of, last_graph, normal, op_counts, programs

IMAGE = normal(1, 3, 32, 32)


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    ("kind", "most"),
    [
        # The input's transpose, and the product with the excitation.
        (networks.MobileNet, {"copy": 1, "elementwise": 1}),
        (networks.Yolo, {}),
        (networks.UNet, {}),
        # The input's transpose, the class token and the positions.
        (networks.Transformer, {"copy": 3, "elementwise": 1, "softmax": 0, "reduce": 0}),
    ],
)
def test_a_network_matches_onnx_runtime(tmp_path, kind, most, dynamo):
    model = networks.export(kind, tmp_path / "model.onnx", dynamo)
    dump = tmp_path / "dump"
    calbin = compiled(model, tmp_path, "--batch", "1,4", "--dump", dump)
    assert error_of(calbin, model, x=IMAGE) < 1e-4
    # Its rows run in lanes.
    assert error_of(calbin, model, x=normal(9, 3, 32, 32)) < 1e-4
    assert programs(dump) == {"run", "run_b4"}
    for program in programs(dump):
        counts = op_counts(dump, program)
        assert counts["convolution"] > 0
        assert all(counts[op] <= count for op, count in most.items()), counts
    calbin = compiled(model, tmp_path, "--shape", "x=3x3x32x32")
    assert error_of(calbin, model, x=normal(3, 3, 32, 32)) < 1e-4


@pytest.mark.parametrize("weights", ["bf16", "q8"])
def test_narrower_weights_cost_little_accuracy(tmp_path, weights):
    model = networks.export(networks.Transformer, tmp_path / "model.onnx", dynamo=False)
    calbin = compiled(model, tmp_path, "--weights", weights)
    assert 1e-5 < error_of(calbin, model, x=IMAGE) < 0.02


class Images(quantization.CalibrationDataReader):
    def __init__(self):
        self.images = ({"x": normal(1, 3, 32, 32, seed=seed)} for seed in range(4))

    def get_next(self):
        return next(self.images, None)


@pytest.mark.parametrize(
    ("kind", "activations", "per_channel", "products"),
    [
        (networks.MobileNet, quantization.QuantType.QUInt8, True, 7),
        (networks.Yolo, quantization.QuantType.QInt8, False, 5),
        (networks.Transformer, quantization.QuantType.QUInt8, True, 7),
    ],
)
def test_a_quantized_file_runs_in_int8(tmp_path, kind, activations, per_channel, products):
    exported = networks.export(kind, tmp_path / "exported.onnx", dynamo=False)
    quantization.quant_pre_process(exported, tmp_path / "folded.onnx", skip_symbolic_shape=True)
    model = tmp_path / "model.onnx"
    quantization.quantize_static(
        tmp_path / "folded.onnx",
        model,
        Images(),
        activation_type=activations,
        per_channel=per_channel,
    )
    calbin = compiled(model, tmp_path, "--batch", 1, "--dump", tmp_path / "dump")
    # A value on the edge between two steps may fall either way.
    assert error_of(calbin, model, x=IMAGE) < 0.01
    assert last_graph(tmp_path / "dump").count("i8[") == products
    assert op_counts(tmp_path / "dump")["matmul"] == 0
