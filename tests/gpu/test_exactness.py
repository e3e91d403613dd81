"""A row has the same bits whichever kernels compute it, and whatever rows are beside it."""

import json
import random

import pytest

from tests.checkpoints import VOCABULARY, write_model
from tests.gpu.support import APIS, chips, conformance, serve
from tests.harness import berth, compiled, ids, run_with_logits

# Each is a driver, and its subgroup size.
DEVICES = [("vulkan", 4), ("vulkan", 8), ("vulkan", 16), ("vulkan fast", 8)]
DEVICES += [(name, size) for name in ("cuda", "metal") for size in (32, 64)]
# It ends in the third chunk of attention.
PROMPT = random.Random(3).choices(range(VOCABULARY), k=254)


@pytest.fixture(params=DEVICES, ids=str)
def spec(request, specs, controls, monkeypatch):
    name, size = request.param
    monkeypatch.setenv("LP_NATIVE_VECTOR_WIDTH", str(32 * min(size, 16)))
    (controls / "lanes").write_text(str(size))
    return specs[name]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Its matmuls have one split and four."""
    folder = tmp_path_factory.mktemp("exact")
    return write_model(folder / "source", "qwen3", num_hidden_layers=2, intermediate_size=530)


@pytest.fixture(scope="module")
def quantized(source):
    return compiled(source, source.parent, "--weights", "q4", "--batch", "1,4,16")


def check_decode_against_prefill(calbin, spec, prompt):
    tokens, logits = run_with_logits(calbin, prompt, 5, "--driver", spec)
    _, again = run_with_logits(calbin, prompt + tokens[:-1], 1, "--driver", spec)
    assert logits[-1].tobytes() == again[0].tobytes()


def test_decode_gives_the_logits_of_prefill(spec, quantized):
    check_decode_against_prefill(quantized, spec, PROMPT)


def test_a_batch_gives_the_logits_of_one_sequence(spec, source, quantized):
    """A decode program computes all of its rows alike, however many are live."""
    _, alone = run_with_logits(quantized, PROMPT[:9], 3, "--driver", spec)
    for lanes in (4, 16):
        calbin = compiled(source, source.parent, "--weights", "q4", "--batch", lanes)
        _, logits = run_with_logits(calbin, PROMPT[:9], 3, "--driver", spec)
        assert logits.tobytes() == alone.tobytes()


def test_the_suite_finds_rows_alone_equal_to_rows_together(spec):
    assert conformance(spec, "--filter", "Ops.RowsAloneEqualRowsTogether")["passed"] == 1


@pytest.mark.parametrize("family", ["gpt_oss", "qwen3_5_text", "deepseek_v4"])
@pytest.mark.parametrize("name", ["vulkan", "cuda"])
def test_windows_sinks_experts_and_state_are_exact_too(name, family, specs, tmp_path):
    source = write_model(tmp_path / "source", family)
    calbin = compiled(source, tmp_path, "--weights", "bf16", "--batch", 1, "--context", 200)
    check_decode_against_prefill(calbin, specs[name], PROMPT[:126])


@pytest.mark.parametrize("name", APIS)
def test_a_sampled_stream_and_a_soak_go_on_exactly_through_lost_devices(name, specs, quantized):
    request = ("--tokens", ids(PROMPT[:20]), "--max-tokens", 24, "--temperature", 1.5, "--seed", 7)
    with serve(specs[name], tiny=quantized, options=("--reset-budget", 100)) as server:
        server("load", "model", quantized, "--chips", f"{name}0-0", "--kv-tokens", 1024)
        expected = server("generate", "model", *request, "--ignore-eos")["tokens"]
        server("fault", f"{name}0-0", "device-lost", "--after-jobs", 9)
        assert server("generate", "model", *request, "--ignore-eos")["tokens"] == expected
        assert chips(server)[f"{name}0-0"]["resets"] == 1
        sizes = ("--sequences", 6, "--prompt-tokens", 12, "--new-tokens", 6)
        soak = server("bench", "--model", "model", "--duration", 4, *sizes)
    assert soak["requests"] >= 6 and soak["wrong_answers"] == soak["failed_requests"] == 0


@pytest.mark.parametrize(("bug", "kernel"), [(0, None), (1, "FastMatvec"), (2, "FastTile")])
def test_a_wrong_fast_kernel_is_caught_at_open(bug, kernel, specs, controls, quantized):
    portable = specs["cuda"] + ",kernels=portable"
    _, expected = run_with_logits(quantized, PROMPT[:20], 3, "--driver", portable)
    (controls / "planted_bug").write_text(str(bug))
    _, logits = run_with_logits(quantized, PROMPT[:20], 3, "--driver", specs["cuda"])
    assert logits.tobytes() == expected.tobytes()
    with serve(specs["cuda"], tiny=quantized) as server:
        server("load", "model", quantized, "--chips", "cuda0-0")
        chip = chips(server)["cuda0-0"]
    assert chip["state"] == "HEALTHY"
    assert kernel in chip["note"] if kernel else chip["note"] == ""


def test_a_fitted_model_chooses_the_same_tokens_on_the_device(specs, source, quantized):
    fitted = compiled(source, source.parent, "--weights", "q4", "--target", specs["cuda"], "--fit")
    request = ("--tokens", "5,6,7", "--max-tokens", 100, "--ignore-eos")
    expected = berth("run", quantized, *request, "--driver", specs["cuda"])["tokens"]
    with serve(specs["cuda"], tiny=fitted) as server:
        server("load", "model", fitted, "--chips", "cuda0-0")
        server("fault", "cuda0-0", "corrupt-output", "--after-jobs", 9)
        clients = [server.start("generate", "model", *request, "--json") for _ in range(4)]
        assert [json.loads(one.communicate()[0])["tokens"] for one in clients] == [expected] * 4
        (model,) = server("models")["models"]
    assert any(one["jobs"] for one in model["programs"] if one["name"].endswith("_greedy"))
