"""Models of tensors: ports of every rank and type, rows, and inputs that are not finite."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from onnx import TensorProto as Type
from onnx.helper import make_node, np_dtype_to_tensor_dtype

from tests.clients.onnx_files import write_onnx
from tests.clients.test_triton import tensors
from tests.harness import Server, berth, compiled, refusal

RANDOM = np.random.default_rng(1)
VALUES = {
    "scalar": np.array(2.5, np.float32),
    "five": RANDOM.normal(size=(2, 3, 1, 4, 5)).astype(np.float32),
    "half": RANDOM.normal(size=(3, 2)).astype(np.float16),
    "eight": RANDOM.integers(-9, 9, (2, 1, 2, 3, 1, 2, 2, 3), np.int32),
    "wide": np.array([[-(2**31), 5], [2**31 - 1, 0]], np.int64),
    "signed": np.array([[-128, 1], [127, -1]], np.int8),
    "bytes": np.array([[255, 1], [0, 128]], np.uint8),
    "flags": np.array([[True, False, False], [True, True, False]]),
}
WEIGHTS = RANDOM.normal(size=(6, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def calbins(tmp_path_factory):
    """`turn` transposes each of VALUES, and `rows` multiplies rows by WEIGHTS."""
    folder = tmp_path_factory.mktemp("tensors")
    types = {name: np_dtype_to_tensor_dtype(value.dtype) for name, value in VALUES.items()}
    turn = write_onnx(
        folder / "turn.onnx",
        [make_node("Transpose", [name], [f"{name}_t"]) for name in VALUES],
        {name: (types[name], value.shape) for name, value in VALUES.items()},
        {f"{name}_t": (types[name], value.T.shape) for name, value in VALUES.items()},
    )
    rows = write_onnx(
        folder / "rows.onnx",
        [
            make_node("MatMul", ["x", "weights"], ["y"]),
            make_node("ArgMax", ["y"], ["best"], axis=1, keepdims=0),
        ],
        {"x": (Type.FLOAT, ["batch", 6])},
        {"y": (Type.FLOAT, ["batch", 4]), "best": (Type.INT64, ["batch"])},
        weights=WEIGHTS,
    )
    return {"turn": compiled(turn, folder), "rows": compiled(rows, folder)}


@pytest.fixture(scope="module")
def server(calbins):
    with Server(*(f"--load={name}={path}" for name, path in calbins.items())) as started:
        yield started


def input_flags(folder, arrays):
    for name, array in arrays.items():
        np.save(folder / name, array)
    return [f"--input={name}={folder / name}.npy" for name in arrays]


def test_every_rank_and_type_passes_through_files(calbins, server, tmp_path):
    ports = berth("inspect", calbins["turn"])["programs"][0]["inputs"]
    assert [port["tensor"] for port in ports[:2]] == ["f32[]", "f32[2,3,1,4,5]"]
    inputs = input_flags(tmp_path, VALUES)
    for call, command in [(berth, ("run", calbins["turn"])), (server, ("infer", "turn"))]:
        stem = tmp_path / command[0]
        call(*command, *inputs, *(f"--output={name}_t={stem}{name}.npy" for name in VALUES))
        for name, value in VALUES.items():
            np.testing.assert_array_equal(np.load(f"{stem}{name}.npy"), value.T, strict=True)


def test_every_rank_and_type_passes_through_tritons_client(server):
    with triton.InferenceServerClient(server.address) as client:
        sent = tensors(**VALUES)
        described = [
            (port.datatype, list(port.shape)) for port in client.get_model_metadata("turn").inputs
        ]
        assert described == [(tensor.datatype(), tensor.shape()) for tensor in sent]
        assert len(client.get_model_config("turn").config.input) == len(VALUES)
        result = client.infer("turn", sent)
    for name, value in VALUES.items():
        np.testing.assert_array_equal(result.as_numpy(f"{name}_t"), value.T, strict=True)


def test_an_integer_that_its_port_cannot_hold_is_refused(calbins, server, generated, tmp_path):
    for name, value, message in [
        ("wide", 2**31, "does not fit 32 bits"),
        ("signed", 128, "must hold -128 to 127"),
        ("flags", 2, "must hold 0 to 1"),
    ]:
        inputs = input_flags(tmp_path, VALUES | {name: np.full(VALUES[name].shape, value)})
        assert message in refusal("run", calbins["turn"], *inputs)

    names = {
        "f4": "f32",
        "f2": "f16",
        "i4": "i32",
        "i8": "i64",
        "i1": "i8",
        "u1": "u8",
        "b1": "bool",
    }
    request = generated.api.InferRequest(model="turn")
    for name, value in (VALUES | {"wide": VALUES["wide"] - 1}).items():
        kind = names[value.dtype.str[1:]]
        request.inputs.add(name=name, type=kind, shape=value.shape, data=value.tobytes())
    refused = pytest.raises(grpc.RpcError, match='"wide": it holds -2147483649')
    with grpc.insecure_channel(server.address) as channel, refused:
        generated.services.BerthStub(channel).Infer(request)


def test_a_call_may_have_several_rows(calbins, tmp_path):
    x = np.random.default_rng(2).normal(size=(21, 6)).astype(np.float32)
    outputs = [f"--output={name}={tmp_path / name}.npy" for name in ("y", "best")]
    berth("run", calbins["rows"], *input_flags(tmp_path, {"x": x}), *outputs)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), x @ WEIGHTS, atol=1e-5)
    np.testing.assert_array_equal(np.load(tmp_path / "best.npy"), (x @ WEIGHTS).argmax(1))


def test_an_input_that_is_not_finite_costs_nobody_else(server):
    def ask(seed):
        x = np.random.default_rng(seed).normal(size=(40, 6)).astype(np.float32)
        if seed % 2:
            x[::9, 0], x[4::9, 1] = np.nan, np.inf
        with triton.InferenceServerClient(server.address) as client:
            y = client.infer("rows", tensors(x=x)).as_numpy("y")
        np.testing.assert_allclose(y, (x[:, :, None] * WEIGHTS).sum(1), atol=1e-5)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, range(8)))
    assert not any(event["warning"] for event in server("events")["events"])
    assert all(chip["resets"] == 0 for chip in server("health")["chips"])


def test_a_models_own_nans_are_delivered_and_a_faulty_chips_are_not(tmp_path):
    port = (Type.FLOAT, [3])
    model = write_onnx(
        tmp_path / "log.onnx", [make_node("Log", ["x"], ["y"])], {"x": port}, {"y": port}
    )
    with Server("--allow-faults", f"--load=log={compiled(model, tmp_path)}") as server:

        def ask(*x):
            inputs = input_flags(tmp_path, {"x": np.float32(x)})
            server("infer", "log", *inputs, f"--output=y={tmp_path / 'y.npy'}")
            return np.load(tmp_path / "y.npy"), sum(c["resets"] for c in server("health")["chips"])

        np.testing.assert_equal(ask(1, 0, -1), ([0, -np.inf, np.nan], 0))
        server("fault", server("models")["models"][0]["chips"][0], "corrupt-output")
        np.testing.assert_equal(ask(1, 0, 1), ([0, -np.inf, 0], 1))
