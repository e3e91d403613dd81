"""`compile --fit`, on simulated chips of several sizes."""

import json

import pytest

from tests.checkpoints import write_model
from tests.harness import Server, berth, compiled, refusal

REQUEST = ("--tokens", "5,6,7,8", "--max-tokens", 40, "--ignore-eos")


def fitted(source, memory, *options):
    return compiled(source, source.parent, "--target", f"sim:memory={memory}", "--fit", *options)


def test_a_larger_chip_gets_larger_batches_and_chunks_and_more_kv_room(tmp_path):
    source = write_model(tmp_path / "source", "llama", max_position_embeddings=4096)
    found = []
    for memory in ("12MiB", "1GiB", "40GiB"):
        with Server("--driver", f"sim:memory={memory}", "--model-root", tmp_path) as server:
            model = server("load", "model", fitted(source, memory))
            names = {program["name"] for program in model["programs"]}
            found.append((len(names), model["kv_tokens"]))
            server("unload", "model")
            assert server("load", "other", model["path"], "--kv-tokens", 128)["kv_tokens"] == 128
    assert {"decode_b64", "decode_b64_greedy", "prefill_1024"} <= names
    assert found[0][0] < found[1][0] < found[2][0]
    assert 4096 < found[0][1] < found[1][1] == 16 * 4096 and found[2][1] == 64 * 4096
    small = ("--target", "sim:memory=1MiB", "--fit")
    assert "--context" in refusal("compile", source, "-o", tmp_path / "none", *small)


@pytest.mark.parametrize(
    ("family", "split", "load"),
    [
        ("llama", ("--chips", 2), ()),
        ("llama", ("--chips", 2, "--parallel", "pipeline"), ()),
        ("llama", (), ("--speculate", 3)),
        ("qwen3_5_text", (), ()),
        ("qwen3_moe", (), ("--expert-budget", "200KiB")),
    ],
)
def test_tokens_chosen_on_the_chip_are_those_chosen_on_the_host(family, split, load, tmp_path):
    source = write_model(tmp_path / "source", family)
    calbin = fitted(source, "1GiB", *split)
    sampled = ("--temperature", 1, "--seed", 3)
    driver = ("--driver", "sim:pace=1,profile=" + str(tmp_path / "slow.json"))
    (tmp_path / "slow.json").write_text('{"tops": 0.0005}')
    with Server(*driver, "--model-root", tmp_path) as server:
        server("load", "model", calbin, *load)
        requests = [REQUEST] * 4 + [(*REQUEST[:3], 5, *sampled)]
        expected = [server("generate", "model", *request)["tokens"] for request in requests]
        clients = [server.start("generate", "model", *one, "--json") for one in requests]
        assert [json.loads(one.communicate()[0])["tokens"] for one in clients] == expected
        (model,) = server("models")["models"]
    assert any(one["jobs"] for one in model["programs"] if one["name"].endswith("_greedy"))
    assert berth("profile", calbin)["jobs"]
