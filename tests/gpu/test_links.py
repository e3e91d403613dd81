"""Models on several CUDA cards that reach each other's memory, on the double."""

import pytest

from tests.checkpoints import worst_error
from tests.gpu.support import PROMPT, REQUEST, chips, conformance, serve
from tests.harness import berth, compiled, eventually, run_with_logits


def split(tiny, *options):
    return compiled(tiny.parent / "source", tiny.parent, "--weights", "f32", *options)


@pytest.fixture(scope="module")
def halves(tiny):
    return split(tiny, "--chips", 2)


def test_linked_cards_conform(specs, controls):
    (controls / "cards").write_text("3")
    cases = "Chips:Faults:Reset:Ops.Collectives*:Ops.AllToAll*:Ops.*all_reduce_norm*:Ops.all_to*"
    report = conformance(specs["cuda linked"], "--filter", cases)
    passed = {case["name"] for case in report["cases"] if case["outcome"] == "PASSED"}
    assert {"Ops.CollectivesJoinEveryChip", "Ops.AllToAllGivesEachChipItsPieces"} <= passed
    assert "F5" in {case["rule"] for case in report["cases"] if case["name"] in passed}


@pytest.mark.parametrize("options", [("--chips", 2), ("--chips", 3, "--parallel", "sequence")])
def test_a_split_model_matches_one_card(options, specs, controls, tiny):
    (controls / "cards").write_text("3")
    tokens, logits = run_with_logits(tiny, PROMPT, 6, "--driver", specs["cuda"])
    own, theirs = run_with_logits(
        split(tiny, *options), PROMPT, 6, "--driver", specs["cuda linked"]
    )
    assert own == tokens and worst_error(theirs, logits) < 1e-5


@pytest.mark.parametrize("fault", ["device-lost", "illegal-address", "hang"])
def test_it_survives_the_loss_of_either_card(fault, specs, tiny, halves):
    expected = berth("run", tiny, *REQUEST)["tokens"]
    with serve(specs["cuda linked"], tiny=tiny, options=("--watchdog", 1)) as server:
        server("load", "model", halves)
        for chip, peer in (("cuda0-0", "cuda1-0"), ("cuda1-0", "cuda0-0")):
            before = chips(server)
            server("fault", chip, fault, "--after-jobs", 4)
            assert server("generate", "model", *REQUEST)["tokens"] == expected
            after = chips(server)
            assert after[chip]["resets"] > before[chip]["resets"]
            # CUDA's own errors end the process that both cards are in.
            assert fault == "illegal-address" or after[peer]["resets"] == before[peer]["resets"]


@pytest.mark.parametrize("card", [0, 1])
def test_it_moves_to_other_cards_when_one_leaves_the_bus(card, specs, controls, tiny, halves):
    (controls / "cards").write_text("3")
    expected = berth("run", tiny, *REQUEST)["tokens"]
    with serve(specs["cuda linked"], tiny=tiny) as server:
        gone = server("load", "model", halves)["chips"][card]
        (controls / f"off_bus_{gone[4]}").touch()
        assert server("generate", "model", *REQUEST)["tokens"] == expected
        assert gone not in server("models")["models"][0]["chips"]
        assert chips(server)[gone]["action"].startswith("Reboot the host.")


def test_a_wait_for_a_peer_ends_by_itself(specs, controls, tiny, halves):
    """Nothing on the host ends it here: the watchdog is far off, and the card's clock is fast."""
    (controls / "gigahertz").write_text("30")
    with serve(specs["cuda linked"], tiny=tiny, options=("--watchdog", 300)) as server:
        server("load", "model", halves)
        server("fault", "cuda1-0", "hang")
        client = server.start("generate", "model", *REQUEST)
        eventually(lambda: "did not reach a collective" in str(server("events")))
        client.kill()
        client.communicate()


def test_cards_are_linked_only_where_each_reaches_all_others(specs, controls, tiny):
    (controls / "cards").write_text("4")
    (controls / "islands").write_text("2")
    with serve(specs["cuda linked"], tiny=tiny) as server:
        links = [device["chips"][0]["links"] for device in server("devices")["devices"]]
    assert links == [["cuda1-0"], ["cuda0-0"], ["cuda3-0"], ["cuda2-0"]]
