import json
import os
import random
import re
import subprocess

import pytest

from tests.checkpoints import VOCABULARY, reference_logits, worst_error, write_model
from tests.gpu.support import APIS, PROMPT, REQUEST, count, serve
from tests.harness import (
    SMOLLM,
    berth,
    compiled,
    eventually,
    ids,
    invoke,
    refusal,
    run_with_logits,
)


def test_the_demo_model_gives_the_simulators_text_on_vulkan(specs, tmp_path):
    calbin = compiled(SMOLLM, tmp_path, "--context", 64, "--batch", 1)
    text = "A harbour is a sheltered body of water where ships can be docked. " * 3
    prompt = berth("tokenize", calbin, "--text", text)["tokens"][:32]
    ours, _ = run_with_logits(calbin, prompt, 16, "--driver", specs["vulkan"])
    theirs, logits = run_with_logits(calbin, prompt, 16)
    assert len(prompt) == 32 and len(ours) == 16
    for step, (own, other) in enumerate(zip(ours, theirs, strict=True)):
        if own != other:
            assert step >= 4 and logits[step, other] - logits[step, own] < 0.2, "no near-tie"
            break


@pytest.mark.parametrize("name", APIS)
def test_experts_are_routed_on_the_device_and_fit_a_budget(name, specs, tmp_path):
    source = write_model(tmp_path / "source", "qwen3_moe")
    calbin = compiled(source, tmp_path, "--weights", "f32", "--batch", 1, "--context", 64)
    tokens, logits = run_with_logits(calbin, PROMPT, 4, "--driver", specs[name])
    assert worst_error(logits, reference_logits(source, PROMPT, tokens)) < 1e-4
    _, squeezed = run_with_logits(
        calbin, PROMPT, 4, "--driver", specs[name], "--expert-budget", "200KiB"
    )
    assert (squeezed == logits).all()


# The other families have no op that these lack.
@pytest.fixture(
    scope="module", params=["deepseek_v3", "deepseek_v4", "gemma4_text", "gpt_oss", "qwen3_5_text"]
)
def recent(request, tmp_path_factory):
    """Gemma 4's heads are as wide as its published ones."""
    folder = tmp_path_factory.mktemp("recent")
    settings = {"global_head_dim": 512} if request.param == "gemma4_text" else {}
    source = write_model(folder / "source", request.param, **settings)
    return compiled(source, folder, "--weights", "f32", "--batch", 1, "--context", 128)


@pytest.mark.parametrize("name", APIS)
def test_recent_families_match_transformers(name, recent, specs):
    prompt = random.Random(2).choices(range(VOCABULARY), k=78)
    tokens, logits = run_with_logits(recent, prompt, 3, "--driver", specs[name])
    assert worst_error(logits, reference_logits(recent.parent / "source", prompt, tokens)) < 1e-4


@pytest.mark.parametrize("name", APIS)
def test_a_job_is_one_submission_and_the_device_counts_its_kernels(name, specs, controls, tiny):
    with serve("sim:chips=1", specs[name], tiny=tiny) as server:
        server("load", "there", tiny, "--chips", f"{name}0-0")
        server("load", "here", tiny, "--chips", "sim0-0")
        before, submitted = server("health")["chips"][1], count(controls / "submissions")
        both = [server.start("generate", model, *REQUEST, "--json") for model in ("here", "there")]
        here, there = (json.loads(process.communicate()[0])["tokens"] for process in both)
        after = server("health")["chips"][1]
    assert here == there and len(here) == 12
    assert after["jobs_completed"] - before["jobs_completed"] == 12
    assert count(controls / "submissions") - submitted == 12
    assert count(controls / "loose_launches") == 0
    # Each of the three layers has at least four matmuls, its KV and its attention.
    assert after["kernels_run"] - before["kernels_run"] >= 12 * 3 * 6


@pytest.mark.parametrize(
    ("name", "cause", "reset"),
    [
        ("cuda", "CUDA_ERROR_ILLEGAL_ADDRESS", "worker process reset"),
        ("vulkan", "VK_ERROR_DEVICE_LOST", "domain reset"),
        ("metal", "GPU page fault", "domain reset"),
    ],
)
def test_a_fatal_error_in_mid_generation_loses_no_token(name, cause, reset, specs, controls, tiny):
    with serve(specs[name], tiny=tiny) as server:
        server("load", "model", tiny, "--chips", f"{name}0-0")
        expected = server("generate", "model", *REQUEST)["tokens"]
        if name == "vulkan":
            (controls / "lose_after").write_text("5")
        else:
            server("fault", f"{name}0-0", "illegal-address", "--after-jobs", 5)
        assert server("generate", "model", *REQUEST)["tokens"] == expected
        events = server("events")["events"]
    assert any(cause in event["message"] for event in events), events
    assert any(event["kind"] == "chip_reset" and reset in event["message"] for event in events), (
        events
    )


def test_a_model_serves_while_its_gpu_compiles_anothers_kernels(specs, controls, tiny):
    other = compiled(tiny.parent / "source", tiny.parent, "--weights", "f16")
    with serve(specs["vulkan"], tiny=tiny) as server:
        server("load", "first", tiny)
        (controls / "hold_compiles").touch()
        loading = server.start("load", "second", other)
        eventually((controls / "held_compiles").exists)
        assert len(server("generate", "first", *REQUEST, "--timeout", 30)["tokens"]) == 12
        assert loading.poll() is None
        (controls / "hold_compiles").unlink()
        loading.communicate()
        assert loading.returncode == 0


def test_a_tensor_may_exceed_the_largest_storage_buffer(specs, tmp_path):
    sizes = {"vocab_size": 640_000, "num_hidden_layers": 1, "tie_word_embeddings": True}
    source = write_model(tmp_path / "source", "llama", **sizes)
    calbin = compiled(source, tmp_path, "--weights", "f32", "--batch", 1, "--context", 16)
    assert calbin.stat().st_size > 128 << 20
    tokens, logits = run_with_logits(calbin, [639_999, 1], 2, "--driver", specs["vulkan"])
    assert worst_error(logits, reference_logits(source, [639_999, 1], tokens)) < 1e-4


def test_a_pipeline_may_span_drivers(specs, tiny, tmp_path):
    options = ("--weights", "f32", "--chips", 3, "--parallel", "pipeline")
    calbin = compiled(tiny.parent / "source", tiny.parent, *options)
    with serve("sim", specs["vulkan"], specs["cuda"], tiny=tiny) as server:
        server("load", "model", calbin, "--chips", "cuda1-0,sim0-0,vulkan0-0")
        assert (
            server("generate", "model", *REQUEST)["tokens"]
            == berth("run", tiny, *REQUEST)["tokens"]
        )


def test_a_helper_may_belong_to_another_driver(specs, tiny, tmp_path):
    calbin = compiled(tiny.parent / "source", tiny.parent, "--weights", "f32", "--assist")
    profile = tmp_path / "slow.json"
    profile.write_text('{"tops": 0.00005}')
    request = ("--tokens", ids(PROMPT * 13), "--max-tokens", 4)
    with serve(f"sim:chips=1,pace=1,profile={profile}", specs["vulkan"], tiny=tiny) as server:
        server("load", "model", calbin, "--assist", "vulkan0-0")
        assert (
            server("generate", "model", *request)["tokens"]
            == berth("run", calbin, *request)["tokens"]
        )
        assert server("models")["models"][0]["assist"]["chunks"] == 1


def test_devices_says_why_a_driver_is_unavailable(specs, tiny):
    missing = ["cuda:library=/absent/libcuda.so.1", "metal:library=/absent/Metal"]
    software = specs["vulkan"].replace("software=true,", "")
    with serve("sim", *missing, software, tiny=tiny) as server:
        reasons = {row["driver"]: row["reason"] for row in server("devices")["unavailable_drivers"]}
        assert "cuda is unavailable" in invoke("devices", "--address", server.address).stdout
    assert "libcuda.so.1" in reasons["cuda"] and "NVIDIA's driver" in reasons["cuda"]
    assert "macOS" in reasons["metal"] and "software=true" in reasons["vulkan"]
    assert "NVIDIA's driver" in refusal("run", tiny, "--tokens", 1, "--driver", missing[0])


def test_the_hardware_check_needs_nothing_but_its_bundle(specs, tmp_path):
    bundle = "tools/hardware_check/berth-hardware-check.tar.gz"
    assert os.path.getsize(bundle) < 60 << 20
    subprocess.run(["tar", "-xzf", bundle, "-C", tmp_path], check=True)
    script = tmp_path / "berth-hardware-check/check.sh"
    env = os.environ | {
        "PATH": "/usr/bin:/bin",
        "HOME": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path),
    }
    arguments = ["--small", "--filter", "abi.*:Ops.matmul_q8", specs["vulkan"]]
    result = subprocess.run(
        [script, *arguments], env=env, cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    report = (tmp_path / "berth-report.txt").read_text()
    assert report == result.stdout and "llvmpipe" in report
    assert len(re.findall(r"^-- \w+: passed", report, re.MULTILINE)) == 6
    assert report.count("% of the copy rate") == 6


@pytest.mark.parametrize("name", ["vulkan", "metal"])
def test_a_plan_is_cut_into_submissions_that_no_watchdog_ends(name, specs, controls, tiny):
    expected = berth("run", tiny, *REQUEST)["tokens"]
    (controls / "longest_submission").write_text("500")
    cause = {"vulkan": "VK_ERROR_DEVICE_LOST", "metal": "GPU timeout"}[name]
    with serve(specs[name], tiny=tiny, options=("--reset-budget", 1)) as server:
        server.start("load", "model", tiny).wait()
        server.start("generate", "model", *REQUEST, "--timeout", 1).wait()
        assert any(cause in event["message"] for event in server("events")["events"])
    cut = specs[name] + ",submission_gflop=0.0001"
    assert berth("run", tiny, *REQUEST, "--driver", cut)["tokens"] == expected


def test_vulkan_adapts_to_what_the_system_says_of_the_card(specs, controls, tiny):
    def devices():
        with serve(specs["vulkan"], tiny=tiny) as server:
            return server("devices")["devices"]

    assert devices()[0]["model"].endswith("mapped")
    (controls / "write_combined").write_text("1")
    (controls / "free_mib").write_text("256")
    (device,) = devices()
    assert device["model"].endswith("staged")
    assert device["chips"][0]["memory_bytes"] == 224 << 20
    (controls / "two_drivers").write_text("1")
    assert len(devices()) == 1
