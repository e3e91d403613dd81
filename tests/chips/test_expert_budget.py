import json
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.checkpoints import write_model
from tests.chips.test_partitions import PROMPT
from tests.harness import Server, berth, compiled, ids, refusal, run_with_logits

# Eight layers of 11 experts, each with three matrices of f32.
QUARTER = 8 * 11 * 3 * 54 * 37 * 4 // 4
REQUEST = ("--tokens", ids(PROMPT[:40]), "--max-tokens", 20)


@pytest.fixture(scope="module")
def calbin(experts):
    return compiled(experts, experts.parent, "--weights", "f32")


@pytest.mark.parametrize("weights", ["f32", "q8"])
@pytest.mark.parametrize("budget", [QUARTER, 48 << 10, 1 << 30])
def test_logits_are_those_of_the_resident_model(budget, weights, experts, tmp_path):
    calbin = compiled(experts, tmp_path, "--weights", weights)
    _, resident = run_with_logits(calbin, PROMPT, 20)
    _, logits = run_with_logits(calbin, PROMPT, 20, "--expert-budget", budget)
    assert (logits == resident).all()


@pytest.mark.parametrize("family", ["deepseek_v3", "deepseek_v4", "gpt_oss", "qwen3_5_moe_text"])
def test_every_family_with_experts_takes_a_budget(family, tmp_path):
    calbin = compiled(write_model(tmp_path / "source", family), tmp_path, "--weights", "f32")
    _, resident = run_with_logits(calbin, PROMPT, 20)
    assert (run_with_logits(calbin, PROMPT, 20, "--expert-budget", "100KiB")[1] == resident).all()


def test_a_model_larger_than_its_chip_runs_and_recovers_within_the_budget(calbin):
    expected = berth("run", calbin, *REQUEST)["tokens"]
    with Server("--model-root", calbin.parent) as server:
        whole = server("load", "model", calbin)["memory_bytes"]
    memory = whole - 3 * QUARTER
    options = ("--model-root", calbin.parent, "--allow-faults", "--metrics", "127.0.0.1:0")
    with Server("--driver", f"sim:chips=1,memory={memory}", *options) as server:
        assert "is free" in server.refusal("load", "model", calbin)
        server("load", "model", calbin, "--expert-budget", QUARTER)
        used = server("health")["chips"][0]["memory_used_bytes"]
        for fault in ("ccu-exception", "device-lost"):
            server("fault", "sim0-0", fault, "--after-jobs", 200)
            assert server("generate", "model", *REQUEST)["tokens"] == expected
        chip = server("health")["chips"][0]
        assert (chip["resets"], chip["memory_used_bytes"]) == (2, used)
        report = server("models")["models"][0]["experts"]
        with urllib.request.urlopen(
            f"http://{server.started['metrics_address']}/metrics"
        ) as response:
            families = {
                f.name: f.samples for f in text_string_to_metric_families(response.read().decode())
            }
    assert 0.9 * QUARTER < report["resident_bytes"] <= QUARTER
    assert report["hits"] > 0 and report["misses"] > 0 and report["pinned"] > 0
    assert families["berth_expert_misses"][0].value == report["misses"]
    assert len(families["berth_expert_uses"]) == 8 * 11


def test_a_glitch_in_any_segment_is_replayed_and_leaves_nothing_in_the_prefix_cache(calbin):
    options = ("--model-root", calbin.parent, "--allow-faults", "--probe-interval", 0)
    with Server(*options) as server:
        server("load", "model", calbin, "--expert-budget", "400KiB")
        for jobs in range(8):
            # Each prompt fills a page, and no two share one.
            request = ("--tokens", ids([jobs, *range(70)]), "--max-tokens", 8)
            expected = berth("run", calbin, *request)["tokens"]
            server("fault", "sim0-0", "corrupt-once", "--after-jobs", jobs)
            assert server("generate", "model", *request)["tokens"] == expected
            again = server("generate", "model", *request)
            assert (again["tokens"], again["reused_prompt_tokens"]) == (expected, 64)
        assert server("health")["chips"][0]["resets"] == 0


def test_the_budget_and_the_counts_survive_a_restart(calbin, tmp_path):
    options = ("--model-root", calbin.parent, "--state-dir", tmp_path)
    with Server(*options) as server:
        server("load", "model", calbin, "--expert-budget", QUARTER)
        server("generate", "model", *REQUEST)
        server.process.terminate()
        server.process.wait()
    uses = json.loads((tmp_path / "state.json").read_text())["models"][0]["expert_uses"]
    # Every layer but the last routes every row.
    assert sum(map(int, uses[:11])) >= 3 * 59
    with Server(*options) as server:
        report = server("models")["models"][0]["experts"]
    assert report["budget_bytes"] == QUARTER and report["pinned"] > 0


def test_a_budget_that_cannot_apply_is_refused(calbin, experts, tmp_path):
    def refused(file, budget):
        return refusal("run", file, "--tokens", 1, "--expert-budget", budget)

    assert "must be at least" in refused(calbin, 1000)
    assert "no experts" in refused(
        compiled(write_model(tmp_path / "dense", "llama"), tmp_path), QUARTER
    )
    assert "one chip" in refused(compiled(experts, tmp_path, "--chips", 2), QUARTER)
    data = bytearray(calbin.read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "damaged").write_bytes(data)
    assert "corrupt" in refused(tmp_path / "damaged", QUARTER)
