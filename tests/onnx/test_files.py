"""Files that are unusual, or bad."""

import numpy as np
import onnx
import pytest

from tests.harness import compiled, refusal
from tests.onnx.compare import error_of, expected, input_flags, normal, run, written

PRODUCT = "g (float[2, 40] x) => (float[2, 30] y) { y = MatMul(x, weight) }"


def cause(model):
    message = refusal("compile", model, "-o", model.parent / "out")
    assert not (model.parent / "out").exists()
    return message


def with_external_data(folder, **entries):
    folder.mkdir()
    path = written(folder, PRODUCT, weight=normal(40, 30))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights")
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return path


def test_every_unsupported_op_is_listed_with_its_nodes(tmp_path):
    text = """g (float[3, 3] x) => (float y) {
      [first] a = Det(x)
      [fine] b = Relu(a)
      [second] c = Det(b)
      [places] d = NonZero(c)
      [custom] e = own.Magic(d)
      [wrapper] y = own.Wrapped(e)
    }
    <domain: "own", opset_import: ["": 18]> Wrapped (p) => (q) { q = LRN<size = 3>(p) }"""
    assert cause(written(tmp_path, text)).splitlines()[1:] == [
        '  Det "first", "second": this op is not supported',
        '  NonZero "places": this op is not supported, since its shapes depend on the data',
        '  own.Magic "custom": this op is not supported',
        '  LRN "wrapper": this op is not supported',
    ]


@pytest.mark.parametrize(
    ("nodes", "wanted"),
    [
        ("y = Conv(x, w, three)", "its bias is [3], and must be [4]"),
        ("y = Conv<group = 2>(x, w)", "is for 4 channels, and its input has 2"),
        ("y = Conv<strides = [0, 1]>(x, w)", "its strides cannot be [0,1]"),
        ("y = Conv<padding = 1>(x, w)", "Unrecognized attribute: padding"),
        ("y = InstanceNormalization(x, three, three)", "its scale is [3], and must be [2]"),
        ("f = Flatten(x) t = Transpose(f) y = Gemm(t, f, three)", "its bias is [3]"),
        ("y = Add(x, three)", "do not broadcast"),
        ("y = Add(x, big)", "beyond the range of int32"),
        ("s = Mul(large, large) y = Cast<to = 1>(s)", "beyond the range of int32"),
        ("y = Gather(x, large)", "the index 46341 is outside a dimension of 1"),
        ("i = Cast<to = 7>(x) y = Reshape(x, i)", '"i" depends on the model\'s data'),
        ("y = Relu(z) z = Relu(y)", 'nothing before it gives "z"'),
        ("y = Cast<to = 16>(x)", "the type bfloat16 is not supported"),
        ("y = Shape(x)", "it is declared as float, and is int64"),
        ("y = ConstantOfShape(square)", "has more than"),
    ],
)
def test_a_faulty_node_is_refused_with_the_cause(tmp_path, nodes, wanted):
    text = f"g (float[1, 2, 5, 5] x) => (float[?] y) {{ {nodes} }}"
    constants = {"w": normal(4, 2, 3, 3), "three": normal(3)}
    integers = {"big": np.array([2**40]), "large": np.array([46341])}
    model = written(tmp_path, text, **constants, **integers, square=np.array([20000, 20000]))
    assert wanted in cause(model)


def test_log_sum_exp_does_not_overflow(tmp_path):
    text = "g (float[3, 5] x) => (float[3, 1] y) { y = ReduceLogSumExp(x, axes) }"
    model = written(tmp_path, text, axes=np.array([1]))
    x = normal(3, 5) + np.float32([[0], [500], [-500]])
    np.testing.assert_allclose(run(compiled(model, tmp_path), x=x), expected(model, x=x), rtol=1e-5)


def test_a_model_of_its_own_functions_and_branches_runs(tmp_path):
    text = """g (float[2, 3] x) => (float[2, 3] y) <int64 six = {6}> {
      size = Size(x)
      is_six = Equal(size, six)
      y = If(is_six) <
        then_branch = t () => (float[2, 3] a) { a = own.Leak<slope = 0.3>(x) },
        else_branch = e () => (float[2, 3] b) { b = Neg(x) }>
    }
    <domain: "own", opset_import: ["": 18]>
    Leak<slope>(p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }"""
    model = written(tmp_path, text)
    assert error_of(compiled(model, tmp_path), model, x=normal(2, 3)) < 1e-6


@pytest.mark.parametrize("body", ["q = own.F(p)", "a = own.F(p) b = own.F(a) q = own.F(b)"])
def test_a_function_that_calls_itself_is_refused(tmp_path, body):
    text = f"""g (float[2] x) => (float[2] y) {{ y = own.F(x) }}
    <domain: "own", opset_import: ["own": 1]> F (p) => (q) {{ {body} }}"""
    assert "nest more than 16 deep" in cause(written(tmp_path, text))


def test_a_damaged_file_or_an_unknown_opset_is_refused(tmp_path):
    path = written(tmp_path, "g (float[2] x) => (float[2] y) { y = Softmax(x) }")
    model = onnx.load(path)
    path.write_bytes(path.read_bytes()[:40])
    assert "is not an ONNX model, or is damaged" in cause(path)
    for version in (9, 99):
        model.opset_import[0].version = version
        onnx.save(model, path)
        assert f"it is of opset {version}, and Berth reads opsets 11 to" in cause(path)


def test_external_data_is_read(tmp_path):
    model = with_external_data(tmp_path / "model")
    assert error_of(compiled(model, tmp_path), model, x=normal(2, 40)) < 1e-5


def test_external_data_must_be_inside_the_folder_and_whole(tmp_path):
    outside = with_external_data(tmp_path / "other").parent / "weights"
    for i, location in enumerate(["../other/weights", str(outside), "link", "missing"]):
        model = with_external_data(tmp_path / str(i), location=location)
        (model.parent / "link").symlink_to(outside)
        assert "is not a file inside the model's folder" in cause(model)
    assert "ends past" in cause(with_external_data(tmp_path / "late", offset="4"))
    assert "its shape needs 4800" in cause(with_external_data(tmp_path / "short", length="4"))


def test_a_cached_compile_follows_the_external_data(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    model = with_external_data(tmp_path / "model")
    for seed in range(2):
        (model.parent / "weights").write_bytes(normal(40, 30, seed=seed).tobytes())
        assert error_of(model, model, x=normal(2, 40)) < 1e-5


def test_an_int64_input_beyond_int32_is_refused(tmp_path):
    model = written(tmp_path, "g (int64[2] x) => (int64[2] y) { y = Neg(x) }")
    calbin = compiled(model, tmp_path)
    assert run(calbin, x=np.array([2**31 - 1, -5])).tolist() == [1 - 2**31, 5]
    flags = input_flags(tmp_path, {"x": np.array([2**31, 0])})
    assert "2147483648" in refusal("run", calbin, *flags)


@pytest.mark.parametrize(
    ("output", "nodes"),
    [
        ("float", "y = Log(x)"),
        # On the golden's input, only rounding decides these two.
        ("int64", "a = Exp(x) b = Log(a) c = Sub(b, x) y = ArgMax<axis = 1>(c)"),
        ("float", "a = Sigmoid(x) n = Neg(x) b = Sigmoid(n) s = Add(a, b) y = Floor(s)"),
    ],
)
def test_a_golden_passes_where_an_output_is_not_finite_or_near_a_tie(tmp_path, output, nodes):
    model = written(tmp_path, f"g (float[64, 64] x) => ({output}[64, ?] y) {{ {nodes} }}")
    calbin = compiled(model, tmp_path)
    # A run loads the model, and a load checks the golden.
    x = np.zeros((64, 64), np.float32)
    np.testing.assert_array_equal(run(calbin, x=x), expected(model, x=x))
