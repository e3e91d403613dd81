import json
import random

import pytest

from tests.checkpoints import VOCABULARY, edit_json, reference_logits, worst_error, write_model
from tests.harness import Server, berth, compiled, ids, refusal, run_with_logits, spans_of

PROMPT = random.Random(1).choices(range(VOCABULARY), k=300)
PARTITIONS = ["tensor", "pipeline", "expert"]
BOARDS = "sim:boards=4,chips=2,links=all"


def split(source, chips, parallel):
    return compiled(
        source, source.parent, "--weights", "f32", "--chips", chips, "--parallel", parallel
    )


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"norm_topk_prob": True, "tie_word_embeddings": True},
        {"mlp_only_layers": [0], "decoder_sparse_step": 2, "num_hidden_layers": 4},
    ],
)
def test_experts_match_transformers(settings, tmp_path):
    source = write_model(tmp_path / "source", "qwen3_moe", **settings)
    tokens, logits = run_with_logits(compiled(source, tmp_path, "--weights", "f32"), PROMPT, 8)
    assert worst_error(logits, reference_logits(source, PROMPT, tokens)) < 1e-4


def test_experts_that_are_stored_as_one_tensor_give_the_same_file(tmp_path):
    apart = write_model(tmp_path / "apart", "qwen3_moe")
    fused = write_model(tmp_path / "fused", "qwen3_moe", original_format=False)
    assert b"gate_up_proj" in (fused / "model.safetensors").read_bytes()
    first, second = (
        run_with_logits(compiled(source, tmp_path), PROMPT, 2)[1] for source in (apart, fused)
    )
    assert (first == second).all()


@pytest.fixture(scope="module")
def alone(experts):
    return run_with_logits(split(experts, 1, "tensor"), PROMPT, 12)


@pytest.mark.parametrize("chips", [2, 4, 8])
@pytest.mark.parametrize("parallel", PARTITIONS)
def test_a_partition_matches_one_chip_and_survives_a_reset(parallel, chips, experts, alone):
    calbin = split(experts, chips, parallel)
    tokens, logits = run_with_logits(calbin, PROMPT, 12, "--driver", BOARDS)
    assert tokens == alone[0] and worst_error(logits, alone[1]) < 1e-4
    with Server("--driver", BOARDS, "--model-root", calbin.parent, "--allow-faults") as server:
        last = server("load", "model", calbin)["chips"][-1]
        server("fault", last, "device-lost", "--after-jobs", 6)
        assert (
            server("generate", "model", "--tokens", ids(PROMPT), "--max-tokens", 12)["tokens"]
            == tokens
        )
        assert [chip["id"] for chip in server("health")["chips"] if chip["resets"]] == [last]


@pytest.mark.parametrize("jobs", [0, 1, 5])
def test_a_model_split_by_sequence_survives_the_loss_of_a_chip(jobs, tmp_path):
    sizes = {
        "hidden_size": 56,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "max_position_embeddings": 2000,
    }
    source = write_model(tmp_path / "source", "gemma3_text", **sizes)
    request = ("--tokens", ids(PROMPT * 5), "--max-tokens", 12, "--temperature=1", "--seed=1")
    expected = berth("run", split(source, 1, "tensor"), *request)["tokens"]
    with Server("--driver", BOARDS, "--model-root", tmp_path, "--allow-faults") as server:
        chip = server("load", "model", split(source, 4, "sequence"))["chips"][2]
        server("fault", chip, "device-lost", "--after-jobs", jobs)
        assert server("generate", "model", *request)["tokens"] == expected
        assert [row["id"] for row in server("health")["chips"] if row["resets"]] == [chip]


def test_a_pipeline_needs_no_links_and_its_stages_overlap(experts, profile, tmp_path):
    calbin = compiled(experts, tmp_path, "--chips", 4, "--parallel", "pipeline", "--batch", 1)
    driver = f"sim:boards=4,chips=1,pace=1,profile={profile(command_overhead_us=200)}"
    with Server("--driver", driver, "--model-root", tmp_path) as server:
        server("load", "model", calbin)
        both = [
            server.start("generate", "model", "--tokens", n, "--max-tokens", 60) for n in (1, 2)
        ]
        assert [process.communicate() and process.returncode for process in both] == [0, 0]
        spans = spans_of(server, tmp_path)
        tensor = compiled(experts, tmp_path, "--chips", 4)
        assert "4 linked chips" in server.refusal("load", "other", tensor)
    # The second job moves on while the first has stages left.
    pairs = [(a, b) for a in spans["model ping on sim1-0"] for b in spans["model pong on sim2-0"]]
    pairs += [(a, b) for a in spans["model pong on sim1-0"] for b in spans["model ping on sim2-0"]]
    assert any(a[0] < b[1] and b[0] < a[1] for a, b in pairs)


@pytest.mark.parametrize("hanging", [["sim0-1"], ["sim0-0", "sim0-1"]])
def test_a_reset_of_one_stage_spares_the_job_on_another(hanging, experts, profile, tmp_path):
    calbin = compiled(experts, tmp_path, "--chips", 2, "--parallel", "pipeline", "--batch", 1)
    requests = [("--tokens", token, "--max-tokens", 30) for token in (1, 2)]
    driver = f"sim:pace=1,profile={profile(command_overhead_us=300)}"
    with Server(
        "--driver", driver, "--model-root", tmp_path, "--allow-faults", "--watchdog", 0.5
    ) as server:
        server("load", "model", calbin, "--chips", "sim0-0,sim0-1")
        for index, chip in enumerate(hanging):
            server("fault", chip, "hang", "--after-jobs", 21 - index)
        both = [server.start("generate", "model", *request, "--json") for request in requests]
        server("reset", "sim0-1")
        answers = [json.loads(process.communicate()[0])["tokens"] for process in both]
        assert answers == [berth("run", calbin, *request)["tokens"] for request in requests]
        server("unload", "model")
        assert [chip["memory_used_bytes"] for chip in server("health")["chips"]] == [0, 0]


@pytest.mark.parametrize(
    ("family", "chips", "parallel", "reason"),
    [
        ("llama", 2, "expert", "without experts"),
        ("llama", 4, "pipeline", "3 layers"),
        ("llama", 16, "tensor", "9 attention heads"),
        ("bert", 2, "pipeline", "an encoder"),
    ],
)
def test_a_partition_that_cannot_apply_is_refused(family, chips, parallel, reason, tmp_path):
    source = write_model(tmp_path / "source", family)
    assert reason in refusal(
        "compile", source, "-o", tmp_path / "out", "--chips", chips, "--parallel", parallel
    )


@pytest.mark.parametrize(
    "keys", [{}, {"tops": 0.01, "memory_gb_per_s": 0.1, "chip_link_gb_per_s": 0.05}]
)
def test_a_plan_agrees_with_the_compiler_and_the_simulator(keys, profile, tmp_path):
    sizes = {"num_hidden_layers": 8, "num_attention_heads": 12, "num_key_value_heads": 4}
    experts = write_model(tmp_path / "source", "qwen3_moe", deviation=0.1, **sizes)
    file = profile(**keys)
    plan = berth(
        "plan", experts, "--profile", file, "--chips", "1,4", "--prompt-tokens", len(PROMPT)
    )
    assert [row["parallel"] for row in plan["partitions"]] == ["", *PARTITIONS, "sequence"]
    for row in plan["partitions"]:
        calbin = compiled(
            experts, tmp_path, "--chips", row["chips"], "--parallel", row["parallel"] or "tensor"
        )
        assert row["reservations"] == berth("inspect", calbin)["chips"]
        with Server("--driver", f"{BOARDS},profile={file}", "--model-root", tmp_path) as server:
            server("load", "model", calbin)
            server("generate", "model", "--tokens", ids(PROMPT), "--max-tokens", 33)
            server("timeline", "-o", tmp_path / "trace.json")
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        for phase, tokens in [("prefill", len(PROMPT)), ("decode", 32)]:
            seconds = (
                sum(int(e["args"]["modelled_ns"]) for e in events if e["name"].startswith(phase))
                / 1e9
            )
            assert row[f"{phase}_tokens_per_s"] == pytest.approx(tokens / seconds, rel=0.1)


def test_a_large_model_is_planned_from_its_config_alone(tmp_path):
    config = tmp_path / "config.json"
    config.write_text('{"model_type": "qwen3_moe", "max_position_embeddings": 40960}')
    # Qwen3-30B-A3B, which has 30.5 billion parameters.
    edit_json(
        config,
        vocab_size=151936,
        hidden_size=2048,
        intermediate_size=6144,
        num_hidden_layers=48,
        head_dim=128,
    )
    edit_json(config, num_attention_heads=32, num_key_value_heads=4, norm_topk_prob=True)
    edit_json(config, num_experts=128, num_experts_per_tok=8, moe_intermediate_size=768)
    one, *pairs, by_sequence, tensor, pipeline, expert, _ = berth(
        "plan", tmp_path, "--chips", "1,2,64"
    )["partitions"]
    assert one["reservations"][0]["parameter_bytes"] == pytest.approx(30.5e9 * 34 / 32, rel=0.01)
    assert not one["fits"] and not by_sequence["fits"] and all(row["fits"] for row in pairs)
    assert [row["link_bytes_per_token"] > 0 for row in pairs] == [True, False, True]
    assert (
        "32 attention heads" in tensor["refusal"]
        and "48 layers" in pipeline["refusal"]
        and expert["refusal"]
    )
