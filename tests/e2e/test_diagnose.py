"""`berth diagnose` finds each of the simulator's defects, and names the part."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import Server, eventually, invoke

REQUEST = ("--prompt", "the ship", "--max-tokens", 40, "--temperature", 1, "--seed", 3)


def serving(root, *options, spec=""):
    driver = ("--driver", f"sim:memory=96MiB{spec}")
    return Server("--model-root", root, "--allow-faults", "--watchdog", 1, *driver, *options)


def diagnose(server, chip, *options):
    result = invoke("diagnose", chip, *options, "--json", "--address", server.address)
    report = json.loads(result.stdout)
    assert result.returncode == (report["verdict"] != "PASSED"), result.stderr
    assert bool(report["action"]) == bool(result.returncode)
    return report


def state_of(server, chip):
    health = json.loads(invoke("health", "--json", "--address", server.address).stdout)
    return {one["id"]: one for one in health["chips"]}[chip]


@pytest.mark.parametrize("spec", ["", ",isolate=true"])
def test_a_sound_chip_passes_beside_a_model_and_alone_and_keeps_no_memory(root, spec):
    with serving(root, spec=spec) as server, ThreadPoolExecutor() as pool:
        server("load", "tiny", "--chips", "sim0-0")
        expected = server("generate", "tiny", *REQUEST)
        used = state_of(server, "sim0-0")["memory_used_bytes"]
        reports = [pool.submit(diagnose, server, chip) for chip in ("sim0-0", "sim0-0", "sim0-1")]
        while not all(report.done() for report in reports):
            assert server("generate", "tiny", *REQUEST) == expected
        assert {check["result"] for check in reports[0].result()["checks"]} == {"passed"}
        assert {report.result()["verdict"] for report in reports} == {"PASSED"}
        assert [chip["memory_used_bytes"] for chip in server("health")["chips"]] == [used, 0]
        assert "berth drain sim0-0" in server.refusal("diagnose", "sim0-0", "--level", "long")


def test_the_long_level_runs_the_long_goldens_and_a_load_waits_for_its_memory(root):
    with serving(root) as server, ThreadPoolExecutor() as pool:
        report = pool.submit(diagnose, server, "sim0-1", "--level", "long")
        eventually(lambda: report.done() or state_of(server, "sim0-1")["jobs_completed"])
        server("load", "tiny", "--chips", "sim0-1")
        checks = {check["name"]: check for check in report.result()["checks"]}
        assert report.result()["verdict"] == "PASSED"
        assert "96.0 MiB of 96.0 MiB" in checks["memory"]["detail"]
        assert checks["long goldens"]["result"] == "passed"


@pytest.mark.parametrize(
    ("fault", "part"),
    [
        ("stuck-bit", "memory"),
        ("bad-link", "the link from sim0-0 to sim0-1"),
        ("silent-corruption", "transfers"),
        ("corrupt-output", "transfers"),
        ("ccu-exception", "compute unit"),
        ("hang", "hangs"),
    ],
)
def test_a_fault_is_found_and_its_part_is_named(root, fault, part):
    with serving(root) as server:
        server("fault", "sim0-0", fault)
        report = diagnose(server, "sim0-0")
        assert report["verdict"] == "FAILED" and part in report["failing_part"], report
        server("fault", "sim0-0", "repair")
        server("reset", "sim0-0")
        assert state_of(server, "sim0-0")["memory_used_bytes"] == 0
        assert "chip_diagnosis_failed" in server.event_kinds()


def test_a_neighbours_wrong_numbers_are_not_blamed_on_the_chip_or_the_link(root):
    with serving(root) as server:
        server("fault", "sim0-1", "silent-corruption")
        report = diagnose(server, "sim0-0")
        links = next(check for check in report["checks"] if check["name"] == "links")
        assert (report["verdict"], links["result"]) == ("PASSED", "skipped")
        assert "sim0-1 gives wrong results" in links["detail"]


def test_a_lost_chip_that_is_out_of_service_is_found_lost(root):
    with serving(root, "--reset-budget", 0) as server:
        server("fault", "sim0-0", "device-lost")
        eventually(lambda: state_of(server, "sim0-0")["state"] == "FAILED")
        assert "connection to the host" in diagnose(server, "sim0-0")["failing_part"]


@pytest.mark.parametrize("op", ["softmax", "store_kv", "paged_attention", "expert_matmul"])
def test_a_wrong_op_is_named(root, op):
    with serving(root, spec=f",skew={op},skew_percent=10") as server:
        assert diagnose(server, "sim0-0")["failing_part"].startswith(f"the op {op} for ")


def test_only_the_long_level_reaches_a_far_bit(root):
    with serving(root, spec=",stuck_bit=90MiB") as server:
        assert diagnose(server, "sim0-0")["verdict"] == "PASSED"
        assert (
            f"bit 6 of byte {90 << 20} " in diagnose(server, "sim0-0", "--level", "long")["cause"]
        )


def test_a_throttled_chip_is_slow_beside_its_history_even_after_a_restart(root):
    # Paced, its rates are those of the cost model, whatever else the host is doing.
    options = (root, "--state-dir", root / "state")
    with serving(*options, spec=",pace=1") as server:
        assert "no history" in diagnose(server, "sim0-0")["checks"][-1]["detail"]
    with serving(*options, spec=",pace=1") as server:
        assert diagnose(server, "sim0-0")["checks"][-1]["detail"].count("(100%)") == 4
        for chip in ("sim0-0", "sim0-1"):
            server("fault", chip, "throttle")
            report = diagnose(server, chip)
            assert (report["verdict"], report["failing_part"]) == (
                "DEGRADED",
                "its arithmetic rate",
            )


def test_a_reset_takes_a_chip_out_of_service_if_it_stays_wrong_and_its_models_move(root):
    with serving(root) as server:
        (chip,) = server("load", "tiny")["chips"]
        expected = server("generate", "tiny", *REQUEST)
        server("fault", chip, "stuck-bit")
        assert "failed its check after the reset" in server.refusal("reset", chip)
        health = state_of(server, chip)
        assert health["state"] == "FAILED" and "memory" in health["reason"]
        assert server("generate", "tiny", *REQUEST) == expected
        server("fault", chip, "repair")
        server("reset", chip)
        assert state_of(server, chip)["state"] == "HEALTHY"
