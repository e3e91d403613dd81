"""A helper device. The chips are paced, so that their speed does not depend on the host's."""

import random
import time

import pytest

from tests.checkpoints import VOCABULARY, reference_logits, worst_error, write_model
from tests.harness import (
    Server,
    berth,
    compiled,
    eventually,
    ids,
    refusal,
    run_with_logits,
    spans_of,
)

LAYERS = 4
# A probe uses the helper too, and would meet a fault that is meant for a chunk.
FAULTS = ("--allow-faults", "--probe-interval", 0)


def request(seed):
    """No two share a prefix."""
    return (
        "--tokens",
        ids([seed, *random.Random(seed).choices(range(VOCABULARY), k=259)]),
        "--max-tokens",
        4,
    )


@pytest.fixture(scope="module")
def calbin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("assist")
    source = write_model(
        folder / "source", "llama", num_hidden_layers=LAYERS, intermediate_size=600, deviation=0.05
    )
    return compiled(source, folder, "--weights", "f32", "--assist")


@pytest.fixture
def paced(profile):
    return f"sim:pace=1,profile={profile(tops=0.002)}"


@pytest.fixture
def server(calbin, paced):
    options = (*FAULTS, "--watchdog", 0.5, "--reset-budget", 100)
    with Server("--driver", paced, "--model-root", calbin.parent, *options) as running:
        running("load", "model", calbin, "--assist", "sim0-1")
        await_idle_helper(running)
        yield running


def await_idle_helper(server):
    """A helper may still be on trial after a load, and that would meet a chunk's fault."""

    def jobs():
        return [(one["jobs_completed"], one["jobs_in_flight"]) for one in server("health")["chips"]]

    def is_idle():
        before = jobs()
        time.sleep(0.2)
        return jobs() == before and not any(running for _, running in before)

    eventually(is_idle)


def model(server):
    return server("models")["models"][0]


def test_logits_are_the_primarys_own(calbin, paced):
    prompt = random.Random(1).choices(range(VOCABULARY), k=230)
    tokens, alone = run_with_logits(calbin, prompt, 4)
    assert worst_error(alone, reference_logits(calbin.parent / "source", prompt, tokens)) < 1e-4
    assert (
        run_with_logits(calbin, prompt, 4, "--driver", paced, "--assist", "sim0-1")[1] == alone
    ).all()


def test_the_trace_shows_the_overlap_and_short_prompts_do_without(server, tmp_path):
    server("generate", "model", *request(1))
    server("generate", "model", "--tokens", ids(range(100)), "--max-tokens", 2)
    assert model(server)["assist"]["chunks"] == 1
    spans = spans_of(server, tmp_path)
    primary, helper = spans["model ping on sim0-0"], spans["model ping on sim0-1"]
    assert len(helper) == 2 * (LAYERS - 1)
    assert all(any(a < end and start < b for a, b in primary) for start, end in helper)


@pytest.mark.parametrize(
    "fault", ["ccu-exception", "corrupt-output", "device-lost", "hang", "submit-error"]
)
def test_a_fault_at_each_layer_gives_the_primarys_own_result(fault, server, calbin):
    generation = model(server)["generation"]
    # Each layer but the last has two segments.
    for segment in range(2 * (LAYERS - 1))[
        slice(None) if fault == "ccu-exception" else slice(1, None, 2)
    ]:
        eventually(lambda: model(server)["assist"]["percent"] > 0)
        failed = model(server)["assist"]["failed_chunks"]
        server("fault", "sim0-1", fault, "--after-jobs", segment)
        assert (
            server("generate", "model", *request(segment))["tokens"]
            == berth("run", calbin, *request(segment))["tokens"]
        )
        assert model(server)["assist"]["failed_chunks"] == failed + 1
    assert model(server)["generation"] == generation


def test_a_failed_chunk_of_a_recurrent_model_starts_again_from_its_checkpoint(paced, tmp_path):
    sizes = {"intermediate_size": 900, "max_position_embeddings": 600, "deviation": 0.05}
    source = write_model(tmp_path / "source", "qwen3_5_text", **sizes)
    calbin = compiled(source, tmp_path, "--weights", "f32", "--assist")
    with Server("--driver", paced, "--model-root", tmp_path, *FAULTS) as server:
        server("load", "model", calbin, "--assist", "sim0-1")
        # Each of a prompt's two chunks gives the helper four segments.
        for failed, segment in enumerate((1, 4, 7), start=1):
            eventually(lambda: model(server)["assist"]["percent"] > 0)
            await_idle_helper(server)
            prompt = random.Random(segment).choices(range(VOCABULARY), k=515)
            asked = ("--tokens", ids(prompt), "--max-tokens", 30, "--temperature=1", "--seed=1")
            server("fault", "sim0-1", "ccu-exception", "--after-jobs", segment)
            tokens = server("generate", "model", *asked)["tokens"]
            assert tokens == berth("run", calbin, *asked)["tokens"]
            assert model(server)["assist"]["failed_chunks"] == failed


def test_a_glitch_of_the_helper_repeats_the_chunk_and_resets_nothing(server, calbin):
    server("fault", "sim0-1", "corrupt-once", "--after-jobs", 1)
    assert (
        server("generate", "model", *request(1))["tokens"]
        == berth("run", calbin, *request(1))["tokens"]
    )
    server("generate", "model", *request(2))
    assist = model(server)["assist"]
    assert (assist["failed_chunks"], assist["chunks"]) == (1, 1)
    assert [chip["resets"] for chip in server("health")["chips"]] == [0, 0]


def test_the_primary_recovers_with_its_helper_and_a_drain_takes_the_helper_away(server, calbin):
    server("fault", "sim0-0", "device-lost", "--after-jobs", 3)
    assert (
        server("generate", "model", *request(1))["tokens"]
        == berth("run", calbin, *request(1))["tokens"]
    )
    assert model(server)["assist"]["chunks"] == 1
    assert server("drain", "sim0-1")["chips"][1]["memory_used_bytes"] == 0
    assert model(server)["assist"]["reason"] == "its chip is drained"
    server("uncordon", "sim0-1")
    eventually(lambda: model(server)["assist"]["percent"] > 0)
    server("unload", "model")
    assert [chip["memory_used_bytes"] for chip in server("health")["chips"]] == [0, 0]


def test_a_helper_that_gains_nothing_is_not_used(calbin, paced):
    drivers = (
        "--driver",
        paced + ",chips=1",
        "--driver",
        paced.replace("pace=1", "pace=20,chips=1"),
    )
    with Server(*drivers, "--model-root", calbin.parent) as server:
        assert (
            server("load", "model", calbin, "--assist", "sim1-0")["assist"]["reason"]
            == "no share made a chunk faster"
        )
        server("generate", "model", *request(1))
        assert model(server)["assist"]["chunks"] == 0


def test_a_helper_that_cannot_be_is_refused(server, calbin, experts, tmp_path):
    plain = compiled(calbin.parent / "source", calbin.parent)
    assert "without --assist" in server.refusal("load", "other", plain, "--assist", "sim0-1")
    assert "no chip" in server.refusal("load", "other", calbin, "--assist", "sim9-9")
    assert "its own helper" in server.refusal(
        "load", "other", calbin, "--chips", "sim0-1", "--assist", "sim0-1"
    )
    server("vdevice", "create", "small", "--chips", "sim0-0")
    assert "does not have the chip sim0-1" in server.refusal(
        "load", "other", calbin, "--vdevice", "small", "--assist", "sim0-1"
    )
    assert "dense feed-forward" in refusal("compile", experts, "-o", tmp_path / "out", "--assist")
