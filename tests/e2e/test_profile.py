"""`berth profile`, on a file and on a server."""

import json

import pytest

from tests.harness import Server, berth, compiled, invoke, refusal

REQUEST = ("--prompt", "the ship", "--max-tokens", 40, "--temperature", 1, "--seed", 3)


def commands_of(calbin):
    return {one["name"]: one["commands"] for one in berth("inspect", calbin)["programs"]}


@pytest.mark.parametrize("options", ["", ",isolate=true"])
def test_every_command_is_timed_and_the_rows_add_up(root, options):
    calbin = compiled(root / "source", root, "--weights", "f32")
    driver = f"sim:memory=16MiB,pace=1{options}"
    profile = berth("profile", calbin, "--driver", driver, "-o", root / "trace.json")
    assert profile["timed_by_driver"]
    assert {job["program"].split("_")[0] for job in profile["jobs"]} == {"prefill", "decode"}
    for job in profile["jobs"]:
        assert len(job["commands"]) == commands_of(calbin)[job["program"]]
        # The default profile gives each command a microsecond at least.
        assert min(row["seconds"] for row in job["commands"]) >= 0.999e-6
        assert 0 < job["total"]["seconds"] <= job["seconds"]
        assert 0 < max(row["arithmetic_share"] for row in job["commands"]) <= 1.000001
        for rows in (job["commands"], job["ops"], job["layers"]):
            assert sum(row["seconds"] for row in rows) == pytest.approx(job["total"]["seconds"])
        assert len(job["layers"]) > 2
    events = json.loads((root / "trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert len(slices) == sum(len(job["commands"]) for job in profile["jobs"])


def test_picking_one_row_counts_only_that_rows_bytes(root):
    width = json.loads((root / "source/config.json").read_text())["hidden_size"]
    prefill = berth("profile", root / "tiny.calbin")["jobs"][-1]
    assert {row["bytes"] for row in prefill["commands"] if "gather" in row["op"]} == {2 * 4 * width}


def test_a_decode_step_counts_the_products_of_the_checkpoint(root):
    config = json.loads((root / "source/config.json").read_text())
    width, inner = config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim") or width // config["num_attention_heads"]
    heads = 2 * config["num_attention_heads"] + 2 * config["num_key_value_heads"]
    layer = width * head * heads + 3 * width * inner
    weights = config["num_hidden_layers"] * layer + width * config["vocab_size"]
    (job,) = berth("profile", root / "tiny.calbin", "--program", "decode_b1")["jobs"]
    assert sum(row["operations"] for row in job["ops"] if "matmul" in row["op"]) == 2 * weights
    assert "decode_b1" in refusal("profile", root / "tiny.calbin", "--program", "other")


def test_a_served_model_is_profiled_and_its_cached_prefixes_are_unharmed(root):
    with Server("--model-root", root, "--driver", "sim:memory=16MiB") as server:
        server("load", "tiny")
        expected = server("generate", "tiny", *REQUEST)
        with server.start("generate", "tiny", *REQUEST, "--json") as client:
            result = invoke("profile", "--model", "tiny", "--all", "--address", server.address)
            assert json.loads(client.communicate()[0]) == expected
        assert "paged_attention" in result.stdout, result.stderr
        assert server("generate", "tiny", *REQUEST) == expected
        assert server("diagnose", "sim0-0")["verdict"] == "PASSED"
        assert "no model" in server.refusal("profile", "--model", "gone")
    refusal("profile", status=2)


def test_both_chips_of_a_split_model_are_timed(root):
    calbin = compiled(root / "source", root, "--chips", 2)
    job = berth("profile", calbin)["jobs"][0]
    assert len({row["chip"] for row in job["commands"] if "all_reduce" in row["op"]}) == 2
    assert all(row["seconds"] > 0 for row in job["commands"])
