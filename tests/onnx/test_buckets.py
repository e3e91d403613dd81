"""Symbolic dimensions: which programs a model gets, and that none of them changes a result."""

import numpy as np
import pytest

from tests.harness import Server, compiled, invoke, refusal
from tests.onnx.compare import error, error_of, expected, input_flags, normal, programs, written

# Masked attention, and then the mean over the tokens that the mask keeps, added to each of them.
ENCODER = """
encoder (int64[batch, length] ids, int64[batch, length] mask) => (float[batch, length, 8] y)
<float one = {1}, float far = {-3e38}, int64[1] second = {1}, int64[1] third = {2}> {
  x = Gather(table, ids)
  kept = Cast<to = 1>(mask)
  dropped = Sub(one, kept)
  penalty = Mul(dropped, far)
  bias = Unsqueeze(penalty, second)
  keys = Transpose<perm = [0, 2, 1]>(x)
  products = MatMul(x, keys)
  scores = Add(products, bias)
  weights = Softmax(scores)
  attended = MatMul(weights, x)
  column = Unsqueeze(kept, third)
  live = Mul(attended, column)
  sum = ReduceSum(live, second)
  count = ReduceSum(column, second)
  mean = Div(sum, count)
  y = Add(attended, mean)
}"""


def tokens(length, seed=0):
    mask = np.ones((1, length), np.int64)
    mask[0, 1::3] = 0
    return {"ids": np.random.default_rng(seed).integers(0, 50, (1, length)), "mask": mask}


def single_node(folder, node, shape="batch, length"):
    return written(folder, f"g (float[{shape}] x) => (float[?, ?] y) {{ {node} }}")


def test_a_masked_model_is_padded_to_buckets(tmp_path):
    model = written(tmp_path, ENCODER, table=normal(50, 8))
    dump = tmp_path / "dump"
    calbin = compiled(model, tmp_path, "--range", "length=1..40", "--batch", "1,4", "--dump", dump)
    assert programs(dump) == {f"run_{n}{lanes}" for n in (16, 32, 40) for lanes in ("", "_b4")}
    for length in (1, 15, 16, 17, 40):
        assert error_of(calbin, model, **tokens(length)) < 1e-4
    rows = {name: np.vstack([tokens(20, seed)[name] for seed in range(9)]) for name in tokens(1)}
    assert error_of(calbin, model, **rows) < 1e-4
    assert "[1,41]" in refusal("run", calbin, *input_flags(tmp_path, tokens(41)))
    unknown = tokens(3) | {"ids": np.array([[1, 50, 2]])}
    assert "holds 50" in refusal("run", calbin, *input_flags(tmp_path, unknown))


def test_clients_share_a_batch_and_get_their_own_results(tmp_path):
    model = written(tmp_path, ENCODER, table=normal(50, 8))
    calbin = compiled(model, tmp_path, "--range", "length=1..16", "--batch", "1,2,4")
    requests = [tokens(3 + seed, seed) for seed in range(8)]
    with Server("--model-root", tmp_path) as server:
        server("load", "encoder", calbin)
        clients = []
        for i, request in enumerate(requests):
            (folder := tmp_path / str(i)).mkdir()
            flags = [*input_flags(folder, request), f"--output=y={folder / 'y.npy'}"]
            clients.append(server.start("infer", "encoder", *flags))
        for i, (client, request) in enumerate(zip(clients, requests, strict=True)):
            client.communicate()
            assert error(np.load(tmp_path / f"{i}/y.npy"), expected(model, **request)) < 1e-4


@pytest.mark.parametrize(
    "node",
    [
        "y = Softmax(x)",
        "a = Constant<value_ints = [1]>() y = ReduceMean(x, a)",
        "s = Shape<start = 1>(x) n = Cast<to = 1>(s) y = Div(x, n)",
        "a = Constant<value_int = 1>() e = Exp(x) y = CumSum<reverse = 1>(e, a)",
        "y = Concat<axis = 1>(x, x)",
    ],
)
def test_a_model_that_padding_would_change_is_never_padded(tmp_path, node):
    model = single_node(tmp_path, node)
    message = refusal("compile", model, "-o", tmp_path / "out", "--range", "length=1..500")
    assert '"length" cannot be padded' in message and "Narrow the --range" in message
    dump = tmp_path / "dump"
    calbin = compiled(model, tmp_path, "--range", "length=3..5", "--batch", 1, "--dump", dump)
    assert programs(dump) == {"run_3", "run_4", "run_5"}
    assert error_of(calbin, model, x=normal(1, 4)) < 1e-4


@pytest.mark.parametrize(
    "node",
    [
        "y = Softmax<axis = 0>(x)",
        "s = Shape<end = 1>(x) n = Cast<to = 1>(s) y = Div(x, n)",
        "a = Constant<value_int = 0>() y = CumSum(x, a)",
        "y = Transpose(x)",
        "s = Constant<value_ints = [1, 6]>() y = Reshape(x, s)",
    ],
)
def test_a_model_that_mixes_its_batch_gets_no_lanes(tmp_path, node):
    model = single_node(tmp_path, node, "batch, 6")
    result = invoke("compile", model, "-o", tmp_path / "out", "--dump", tmp_path / "dump")
    assert "Requests run one at a time" in result.stdout + result.stderr
    assert programs(tmp_path / "dump") == {"run"}


def test_a_range_of_batch_sizes_has_a_program_for_each(tmp_path):
    model = single_node(tmp_path, "y = Softmax<axis = 0>(x)", "batch, 6")
    calbin = compiled(model, tmp_path, "--range", "batch=1..3", "--dump", tmp_path / "dump")
    assert programs(tmp_path / "dump") == {"run_1", "run_2", "run_3"}
    assert error_of(calbin, model, x=normal(2, 6)) < 1e-4


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], 'leaves the size of "length" open'),
        (["--range", "width=1..4"], 'symbolic dimensions are "batch", "length"'),
        (["--shape", "z=1x4"], 'the inputs are "ids", "mask"'),
        (["--shape", "ids=4"], "has 1 dimensions"),
        (["--shape", "ids=1x4", "--shape", "mask=1x5"], '"length" is 4'),
        (["--shape", "ids=1x4", "--range", "length=1..4"], "both --shape and --range"),
        (["--shape", "ids=1x4", "--weights", "q4"], "f32, bf16 or q8"),
    ],
)
def test_flags_that_do_not_fit_the_model_are_refused(tmp_path, flags, cause):
    model = written(tmp_path, ENCODER, table=normal(50, 8))
    assert cause in refusal("compile", model, "-o", tmp_path / "out", *flags)
