"""Many requests at once, and `berth bench` on a server."""

import json

import numpy as np

from tests.checkpoints import write_model
from tests.harness import Server, berth, compiled, eventually, ids, refusal

SIZES = ("--prompt-tokens", 100, "--new-tokens", 40)


def test_bench_reports_latencies_and_batch_fill_here_and_on_a_server(root):
    paced = ("--driver", "sim:pace=100")
    with Server(*paced, "--model-root", root) as server:
        server("load", "tiny", "--kv-tokens", 2048)
        remote = server("bench", "--model", "tiny", "--sequences", 4, "--rounds", 2, *SIZES)
        assert "no model" in server.refusal("bench", "--model", "other")
    local = berth("bench", root / "tiny.calbin", *paced, "--sequences", 4, "--rounds", 2, *SIZES)
    for result in (local, remote):
        assert "modelled" in result["device"] and result["modelled_ms"] > 0
        for times in (result["first_token_ms"], result["token_latency_ms"]):
            assert 0 < times["p50"] <= times["p90"] <= times["p99"] <= times["max"]
        programs = {program["name"]: program for program in result["programs"]}
        assert programs["prefill_256"]["jobs"] == 8 and programs["decode_b4"]["jobs"] > 0
        assert 0.25 < result["batch_fill"] <= 1
    assert "--model" in refusal("bench", root / "tiny.calbin", "--duration", 1, status=2)


def test_bench_sends_every_row_of_its_inputs_in_each_round(tmp_path):
    calbin = compiled(write_model(tmp_path / "bert", "bert"), tmp_path)
    np.save(tmp_path / "ones", np.ones((3, 10), np.int64))
    inputs = [f"--input={port}={tmp_path}/ones.npy" for port in ("input_ids", "attention_mask")]
    result = berth("bench", calbin, *inputs, "--rounds", 5)
    assert 0 < result["call_ms"]["p50"] <= result["call_ms"]["max"]
    assert result["load_ms"] > 0 and int(result["peak_memory_bytes"]) > 0
    assert 5 <= sum(program["jobs"] for program in result["programs"]) <= 15
    assert "--input" in refusal("bench", calbin)
    assert "--input" in refusal("bench", calbin, *inputs, "--sequences", 2, status=2)


def test_a_soak_passes_through_swaps_and_faults_and_fails_on_wrong_answers(root):
    options = ("--model-root", root, "--allow-faults", "--probe-interval", 0)
    soak = ("bench", "--model", "tiny", "--sequences", 4, *SIZES, "--json", "--duration")
    with Server(*options) as server:
        server("load", "tiny", "--chips", "sim0-0")
        with server.start(*soak, 4) as good:
            result = json.loads(good.communicate()[0])
        assert result["swaps"] and result["faults"] and result["cancelled_requests"]
        assert result["wrong_answers"] == result["failed_requests"] == 0, result

    # No disturbance can cure the chip here: the file is under no root, and no reset is allowed.
    options = ("--load", f"tiny={root / 'tiny.calbin'}", "--allow-faults", "--reset-budget", 0)
    with Server(*options) as server, server.start(*soak, 3) as bad:
        eventually(lambda: server("models")["models"][0]["requests"] > 48)
        server("fault", "sim0-0", "silent-corruption")
        result = json.loads(bad.communicate()[0])
    assert bad.returncode == 1 and result["wrong_answers"] and not result["passed"]


def test_owners_priorities_and_timeouts_reach_the_scheduler(root):
    with Server("--model-root", root, "--allow-faults") as server:
        server("load", "tiny", "--chips", "sim0-0", "--kv-tokens", 1024)
        request = ("generate", "tiny", "--tokens", ids(range(70)), "--max-tokens", 30)
        answers = [server(*request, "--owner", owner, "--priority", "low") for owner in "aba"]
        assert [answer["reused_prompt_tokens"] for answer in answers] == [0, 0, 64]
        assert answers[0]["tokens"] == answers[2]["tokens"]
        server("fault", "sim0-0", "slow-completion")
        assert "before its deadline" in server.refusal(*request, "--timeout", 0.01)


def test_encoder_requests_are_batched_and_get_what_they_would_alone(tmp_path):
    calbin = compiled(write_model(tmp_path / "bert", "bert"), tmp_path)
    random = np.random.default_rng(1)

    def infer(index, name):
        inputs = [
            f"--input={port}={tmp_path}/{port}{index}.npy"
            for port in ("input_ids", "attention_mask")
        ]
        return (
            "infer",
            "bert",
            *inputs,
            f"--output=last_hidden_state={tmp_path}/{name}{index}.npy",
        )

    with Server("--load", f"bert={calbin}", "--allow-faults", "--watchdog", 600) as server:
        for index in range(8):
            tokens = random.integers(100, size=(1, 3 + index))
            np.save(tmp_path / f"input_ids{index}.npy", tokens)
            np.save(tmp_path / f"attention_mask{index}.npy", np.ones_like(tokens))
            server(*infer(index, "alone"))
        # They pile up behind a hung job, and seven of them share a batch of eight.
        server("fault", "sim0-0", "hang")
        clients = [server.start(*infer(index, "together")) for index in range(7)]
        eventually(
            lambda: (
                sum(
                    server("models")["models"][0][key]
                    for key in ("waiting_requests", "running_requests")
                )
                == 7
            )
        )
        server("reset", "sim0-0")
        assert [(client.communicate(), client.returncode)[1] for client in clients] == [0] * 7
        programs = {one["name"]: one for one in server("models")["models"][0]["programs"]}
    assert programs["encode_16_b8"]["lanes_used"] == 7
    for index in range(7):
        alone, together = (
            np.load(tmp_path / f"{name}{index}.npy") for name in ("alone", "together")
        )
        assert np.array_equal(alone, together)
