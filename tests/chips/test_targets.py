"""Compiling for a driver that has only some ops, and finding where a driver goes wrong."""

import json

import numpy as np
import pytest

from tests.checkpoints import VOCABULARY, worst_error, write_model
from tests.harness import Server, berth, compiled, ids, invoke, refusal, run_with_logits

PROMPT = list(range(3, 90))
FUSED = "embed+gather+rms_norm+layer_norm+matmul+gated_matmul+attention+pool+dense_attention"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("llama"), "llama")


def test_a_decoder_in_general_ops_gives_the_same_logits(llama, tmp_path):
    whole = compiled(llama, tmp_path, "--weights", "f32")
    driver = f"sim:lacks={FUSED}"
    assert "lacks the op" in refusal("run", whole, "--tokens", 1, "--driver", driver)
    general = compiled(llama, tmp_path, "--weights", "f32", "--target", driver)
    _, actual = run_with_logits(general, PROMPT, 3, "--temperature", 0, "--driver", driver)
    assert worst_error(actual, run_with_logits(whole, PROMPT, 3, "--temperature", 0)[1]) < 1e-4


def test_an_encoder_in_general_ops_gives_the_same_states(tmp_path):
    source = write_model(tmp_path / "bert", "bert")
    np.save(tmp_path / "ids", np.arange(20)[None] * 7 % VOCABULARY)
    np.save(tmp_path / "mask", np.arange(20)[None] % 4 != 3)
    inputs = ["--input", "input_ids=ids.npy", "--input", "attention_mask=mask.npy"]
    results = []
    for driver in ("sim", f"sim:lacks={FUSED}+softmax"):
        calbin = compiled(source, tmp_path, "--target", driver)
        berth(
            "run", calbin, "--driver", driver, *inputs, "--output", "embedding=y.npy", cwd=tmp_path
        )
        results.append(np.load(tmp_path / "y.npy"))
    assert worst_error(*results) < 1e-4


def test_nothing_falls_back_unasked_and_all_that_is_lacking_is_named(llama, tmp_path):
    target = ["--target", "sim:lacks=store_kv+paged_attention+gated_matmul"]
    message = refusal("compile", llama, "-o", tmp_path / "x", *target)
    assert "store_kv" in message and "paged_attention" in message and "--fallback" in message
    assert '"layers.0.self_attn" and 2 more' in message
    assert "gated_matmul" not in message
    assert not (tmp_path / "x").exists()
    refusal("compile", llama, "-o", tmp_path / "x", "--fallback", "sim", status=2)
    split = ["--fallback", "sim", "--chips", 2]
    assert "one chip" in refusal("compile", llama, "-o", tmp_path / "x", *target, *split)


def test_a_fallback_is_reported_gives_the_same_bits_and_survives_either_chip(llama, tmp_path):
    small = "sim:chips=1,lacks=paged_attention"
    path = tmp_path / "split.calbin"
    result = invoke("compile", llama, "-o", path, "--target", small, "--fallback", "sim")
    assert "sim runs 6 commands (paged_attention 3, store_kv 3), in 7 segments" in result.stderr
    drivers = ["--driver", small, "--driver", "sim:chips=1"]
    tokens, expected = run_with_logits(compiled(llama, tmp_path), PROMPT, 20, "--temperature", 0)
    _, actual = run_with_logits(path, PROMPT, 20, "--temperature", 0, *drivers)
    assert np.array_equal(actual, expected)
    assert berth("compare", path, *drivers)["agrees"]
    request = ["--tokens", ids(PROMPT), "--max-tokens", 20, "--ignore-eos", "--temperature", 0]
    with Server(*drivers, "--allow-faults", "--load", f"split={path}") as server:
        for chip in server("models")["models"][0]["chips"]:
            server("fault", chip, "device-lost", "--after-jobs", 9)
            assert server("generate", "split", *request)["tokens"] == tokens
        assert [chip["resets"] for chip in server("health")["chips"]] == [1, 1]


@pytest.mark.parametrize(
    "options", [["--weights", "f32"], ["--chips", 2], ["--chips", 2, "--parallel", "pipeline"]]
)
def test_compare_names_the_first_wrong_layer_and_none_on_a_sound_driver(llama, options, tmp_path):
    calbin = compiled(llama, tmp_path, *options)
    sound = berth("compare", calbin, "--driver", "sim")
    assert sound["agrees"] and len(sound["commands"]) > 60
    result = invoke("compare", calbin, "--driver", "sim:skew=gated_matmul", "--json")
    assert result.returncode == 1 and '"layers.0.mlp" (gated_matmul' in result.stderr
    report = json.loads(result.stdout)
    assert report["first_divergence"]["error"] == pytest.approx(0.5, abs=0.05)
    wrong = {entry["op"] for entry in report["commands"] if entry["error"] > entry["tolerance"]}
    assert wrong == {"gated_matmul"}


def test_compare_does_not_blame_a_driver_for_rounding(llama, tmp_path):
    # The matmuls' errors against exact activations are about ten times this.
    report = berth("compare", compiled(llama, tmp_path, "--weights", "bf16"), "--tolerance", 2e-4)
    assert report["agrees"]


def test_shapes_are_for_onnx_files_alone(llama, tmp_path):
    command = ["compile", llama, "-o", tmp_path / "x"]
    assert "for ONNX files" in refusal(*command, "--range", "length=1..8")
    for wrong in (["--shape", "x=1x0"], ["--range", "n=8..1"], ["--shape=x=1", "--shape=x=2"]):
        assert "expected one" in refusal(*command, *wrong, status=2)


def test_dump_has_each_program_after_each_pass(llama, tmp_path):
    compiled(llama, tmp_path, "--batch", 1, "--context", 16, "--dump", tmp_path / "dump")
    assert sorted(path.name for path in (tmp_path / "dump").iterdir()) == [
        "decode_b1",
        "prefill_16",
    ]
    first, *_, last = sorted((tmp_path / "dump/prefill_16").iterdir())
    assert (first.name, last.name) == ("00-imported.txt", "06-lower.txt")
    assert "self_attention" in first.read_text() and "paged_attention" in last.read_text()
