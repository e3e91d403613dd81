"""NVIDIA cards that break, on the doubles. tests/doubles/cards.h has the controls."""

import os

import pytest

from tests.gpu.conftest import DOUBLES
from tests.gpu.support import REQUEST, chips, serve
from tests.harness import berth, eventually, refusal


def holders(controls, card):
    """The living processes that have opened the card."""
    ever = set((controls / f"holders_{card}").read_text().split())
    return {process for process in ever if os.path.exists(f"/proc/{process}/exe")}


def report(controls, card, xid):
    (controls / "next").write_text(str(xid))
    (controls / "next").rename(controls / f"xid_{card}")
    eventually(lambda: not (controls / f"xid_{card}").exists())


def await_state(server, chip, state):
    eventually(lambda: chips(server)[chip]["state"] == state)
    return chips(server)[chip]


@pytest.mark.parametrize("nvml", ["libcuda_double.so", "libold_nvml_double.so"])
def test_an_xid_gets_the_remedy_of_its_class(nvml, controls, specs, tiny):
    with serve(
        f"cuda:library={DOUBLES}/libcuda_double.so,nvml_library={DOUBLES / nvml}", tiny=tiny
    ) as server:
        assert [chip["temperature_celsius"] for chip in chips(server).values()] == [41, 42]
        assert chips(server)["cuda0-0"]["corrected_memory_errors"] == (0 if "old" in nvml else 3)
        for xid in (13, 63):
            report(controls, 0, xid)
        assert "Xid 63" in chips(server)["cuda0-0"]["note"]
        assert "chip_quarantined" not in server.event_kinds()
        report(controls, 0, 48)
        eventually(lambda: "chip_recovered" in server.event_kinds())
        report(controls, 0, 109)
        chip = await_state(server, "cuda0-0", "FAILED")
        assert "Xid 109" in chip["reason"] and "nvidia-smi -r -i ffff:00:00.0" in chip["action"]
        assert server.event_kinds().count("chip_reset") == 1
        report(controls, 1, 79)
        assert await_state(server, "cuda1-0", "FAILED")["action"].startswith("Reboot the host.")


def test_two_of_four_cards_stay_out_across_a_restart_while_the_others_serve(controls, specs, tiny):
    (controls / "cards").write_text("4")
    expected = berth("run", tiny, *REQUEST)["tokens"]

    def start():
        return serve(specs["cuda"], tiny=tiny, options=("--state-dir", controls / "state"))

    def check(server, gone):
        assert "Reboot the host" in await_state(server, "cuda0-0", gone)["action"]
        assert "nvidia-smi -r -i ffff:02:00.0" in await_state(server, "cuda2-0", "FAILED")["action"]
        eventually(lambda: not holders(controls, 2))
        for name, card in (("first", 1), ("second", 3)):
            (worker,) = holders(controls, card)
            server("fault", f"cuda{card}-0", "illegal-address", "--after-jobs", 3)
            assert server("generate", name, *REQUEST)["tokens"] == expected
            assert worker not in holders(controls, card)

    with start() as server:
        server("load", "first", tiny, "--chips", "cuda1-0")
        server("load", "second", tiny, "--chips", "cuda3-0")
        (controls / "off_bus_0").touch()
        report(controls, 2, 119)
        check(server, "FAILED")
    with start() as server:
        check(server, "ABSENT")
        server("reset", "cuda2-0")
        assert await_state(server, "cuda2-0", "HEALTHY")["action"] == ""


def test_a_recovery_action_is_heeded_from_the_start_and_after_an_early_reset(controls, specs, tiny):
    (controls / "action_1").write_text("1")
    with serve(specs["cuda"], tiny=tiny) as server:
        assert "nvidia-smi -r" in await_state(server, "cuda1-0", "FAILED")["action"]
        assert (
            "nvidia-smi -r"
            in server.refusal("reset", "cuda1-0") + chips(server)["cuda1-0"]["action"]
        )
        await_state(server, "cuda1-0", "FAILED")
        (controls / "action_1").unlink()
        server("reset", "cuda1-0")
        await_state(server, "cuda1-0", "HEALTHY")


def test_each_worker_has_only_its_own_card_and_a_drained_card_has_none(controls, specs, tiny):
    with serve(specs["cuda"], tiny=tiny) as server:
        first, second = holders(controls, 0), holders(controls, 1)
        assert len(first) == len(second) == 1 and first != second
        server("load", "model", tiny, "--chips", "cuda0-0")
        jobs = chips(server)["cuda0-0"]["jobs_completed"]
        server("unload", "model")
        server("drain", "cuda0-0")
        eventually(lambda: not holders(controls, 0))
        chip = chips(server)["cuda0-0"]
        assert (chip["state"], chip["jobs_completed"]) == ("DRAINED", jobs)
        assert not holders(controls, 0) and holders(controls, 1) == second
        server("uncordon", "cuda0-0")
        server("load", "model", tiny, "--chips", "cuda0-0")
        assert len(server("generate", "model", *REQUEST)["tokens"]) == 12
        assert chips(server)["cuda0-0"]["resets"] == 0


def test_an_instance_heeds_only_its_own_xids(controls, specs, tiny):
    (controls / "mig_1").write_text("3")
    (controls / "instance_1").write_text("5")
    with serve(specs["cuda"], tiny=tiny) as server:
        report(controls, 1, 48)
        assert chips(server)["cuda1-0"]["state"] == "HEALTHY"
        assert "chip_quarantined" not in server.event_kinds()
        (controls / "instance_1").write_text("3")
        report(controls, 1, 48)
        eventually(lambda: "chip_recovered" in server.event_kinds())


def test_a_card_offers_only_the_memory_that_is_free(controls, specs, tiny):
    (controls / "used_mib_1").write_text("256")
    with serve(specs["cuda"], tiny=tiny) as server:
        assert [chip["memory_bytes"] >> 20 for chip in chips(server).values()] == [384, 192]


def test_jobs_do_not_wait_for_a_slow_sensor(controls, specs, tiny):
    (controls / "cards").write_text("1")
    with serve(specs["cuda"], tiny=tiny) as server:
        server("load", "model", tiny)
        (controls / "hold_sensors").touch()
        eventually((controls / "held_sensors").exists)
        assert len(server("generate", "model", *REQUEST)["tokens"]) == 12
        (controls / "hold_sensors").unlink()
        assert "chip_quarantined" not in server.event_kinds()


def test_any_driver_for_cuda_12_will_do(controls, specs, tiny):
    (controls / "cuda_version").write_text("12000")
    assert len(berth("run", tiny, *REQUEST, "--driver", specs["cuda"])["tokens"]) == 12
    (controls / "cuda_version").write_text("11080")
    assert "Berth needs 12.0" in refusal("run", tiny, *REQUEST, "--driver", specs["cuda"])
