"""A server, through the CLI and through clients that we did not write."""

import json
import os
import re
import signal
import stat
import subprocess

import pytest

from tests.e2e.scrape import metric, samples_of
from tests.harness import Server, berth, eventually, invoke, refusal

REQUEST = ("--prompt", "the ship", "--max-tokens", 40, "--temperature", 1, "--seed", 3)


@pytest.fixture
def server(root):
    options = ("--model-root", root, "--allow-faults", "--metrics", "127.0.0.1:0")
    with Server(*options, "--driver", "sim:memory=8MiB") as running:
        running("load", "tiny", "--chips", "sim0-1")
        yield running


def grpcurl(server, *arguments, data=None):
    options = ["-d", json.dumps(data)] if data else []
    target = server.address.replace("unix:", "unix://")
    return invoke("-plaintext", *options, target, *arguments, program="grpcurl")


def slow_request(server):
    """Starts a generation that takes two seconds, and returns once it is under way."""
    for _ in range(40):
        server("fault", "sim0-1", "slow-completion")
    client = server.start("generate", "tiny", *REQUEST, "--json")
    eventually(lambda: server("models")["models"][0]["running_requests"])
    return client


def test_a_pinned_model_generates_as_it_does_alone_and_gives_its_memory_back(server, root):
    assert server("generate", "tiny", *REQUEST) == berth("run", root / "tiny.calbin", *REQUEST)
    (model,) = server("models")["models"]
    assert (model["state"], model["chips"], model["generation"]) == ("READY", ["sim0-1"], 1)
    assert model["digest"] == berth("verify", root / "tiny.calbin")["digest"]
    idle, busy = server("health")["chips"]
    assert (idle["jobs_completed"], idle["memory_used_bytes"], idle["resets"]) == (0, 0, 0)
    assert busy["jobs_completed"] == 42 and busy["memory_used_bytes"] == model["memory_bytes"]
    server("unload", "tiny")
    assert server("health")["chips"][1]["memory_used_bytes"] == 0


def test_each_mistake_gets_a_clear_error_and_the_server_goes_on(server, root, tmp_path):
    expected = server("generate", "tiny", *REQUEST)
    good = (root / "tiny.calbin").read_bytes()
    for data, message in [
        (good[: len(good) // 2], "is truncated"),
        (good[:20_000] + bytes([good[20_000] ^ 1]) + good[20_001:], "is corrupt"),
        (b"GGUF" + good[4:], "is not a calbin"),
        (good[:8] + b"\x07" + good[9:], "format version 7, which is newer"),
    ]:
        (root / "bad.calbin").write_bytes(data)
        assert message in server.refusal("load", "bad")
        assert message in refusal("verify", root / "bad.calbin")

    (tmp_path / "outside.calbin").write_bytes(good)
    (root / "link.calbin").symlink_to(tmp_path / "outside.calbin")
    for path in (tmp_path / "outside.calbin", "../outside.calbin", "link.calbin", "../absent"):
        assert "outside the server's model roots" in server.refusal("load", "other", path)
    assert "does not exist" in server.refusal("load", "absent")
    assert "already loaded" in server.refusal("load", "tiny")
    too_large = server.refusal("load", "big", "tiny.calbin", "--chips=sim0-1", "--kv-tokens=99999")
    assert re.search(r'needs [\d.]+ MiB and [\d.]+ MiB is free \("tiny" holds', too_large)
    assert "prompt is too long" in server.refusal("generate", "tiny", "--prompt", "~" * 400)
    assert "\x1b" not in server.refusal("generate", "\x1b[2J", "--prompt", "a")

    assert server("generate", "tiny", *REQUEST) == expected
    assert server("health")["chips"][0]["memory_used_bytes"] == 0


def test_a_card_that_is_gone_is_shown_as_absent(tmp_path):
    a, b = (("--driver", f"sim:chips=1,serial={card}{os.getpid()}") for card in "ab")
    with Server(*a, *b, "--state-dir", tmp_path) as server:
        server("cordon", "sim1-0")
    with Server(*b, "--state-dir", tmp_path, "--metrics", "127.0.0.1:0") as server:
        health = invoke("health", "--json", "--address", server.address)
        states = {chip["id"]: chip["state"] for chip in json.loads(health.stdout)["chips"]}
        assert (health.returncode, states) == (1, {"sim0-0": "ABSENT", "sim1-0": "CORDONED"})
        absent = {device["id"]: device["absent"] for device in server("devices")["devices"]}
        assert absent == {"sim0": True, "sim1": False}
        assert metric(server, "chip_state", chip="sim0-0", state="ABSENT") == 1


def test_a_server_that_is_not_there_is_named():
    message = refusal("models", env={"BERTH_ADDRESS": "unix:/tmp/berth-absent/socket"})
    assert "no server answers at unix:/tmp/berth-absent/socket" in message


def test_the_socket_is_its_owners_alone_and_cannot_be_taken(server):
    assert stat.S_IMODE(server.socket.stat().st_mode) == 0o600
    assert f"process {server.process.pid}" in refusal("serve", "--listen", server.address)
    assert "needs TLS" in refusal("serve", "--listen", "0.0.0.0:0")
    assert server("models")["models"]


def test_grpcurl_drives_it_by_reflection(server):
    assert "SERVING" in grpcurl(server, "grpc.health.v1.Health/Check").stdout
    request = {"model": "tiny", "tokens": [1, 2], "max_tokens": 3}
    stream = grpcurl(server, "berth.v1.Berth/Generate", data=request).stdout
    assert stream.count('"tokens"') == 3 and '"length"' in stream
    error = grpcurl(server, "berth.v1.Berth/Generate", data={"model": "none", "prompt": "a"})
    assert "NotFound" in error.stderr


def test_faults_and_loads_need_their_flags(root):
    with Server("--load", f"tiny={root / 'tiny.calbin'}", listen="127.0.0.1:0") as server:
        assert len(server("generate", "tiny", *REQUEST)["tokens"]) == 40
        assert "--allow-faults" in server.refusal("fault", "sim0-0", "hang")
        assert "Faults" not in grpcurl(server, "list").stdout
        assert "--model-root" in server.refusal("load", "again", root / "tiny.calbin")


def test_sigterm_lets_a_request_finish_and_refuses_new_ones(server):
    expected = server("generate", "tiny", *REQUEST)
    client = slow_request(server)
    server.process.send_signal(signal.SIGTERM)
    eventually(lambda: "NOT_SERVING" in grpcurl(server, "grpc.health.v1.Health/Check").stdout)
    assert "shutting down" in server.refusal("generate", "tiny", *REQUEST)
    assert json.loads(client.communicate()[0]) == expected
    assert server.process.wait(60) == 0 and not server.socket.exists()


def test_a_client_that_vanishes_gives_back_its_kv(server):
    with slow_request(server) as client:
        client.kill()
    eventually(lambda: server("models")["models"][0]["kv_tokens_used"] == 0)
    assert server("models")["models"][0]["decoded_tokens"] < 39


def test_a_fault_shows_in_events_metrics_and_the_timeline(server, tmp_path):
    expected = server("generate", "tiny", *REQUEST)
    server("vdevice", "create", "team", "--chips", "sim0-0", "--owner", 'a "quoted" \\ name')
    with server.start("events", "--follow", "--json") as follower:
        server("fault", "sim0-1", "device-lost", "--after-jobs", 5)
        assert server("generate", "tiny", *REQUEST) == expected
        kinds = []
        while "chip_recovered" not in kinds:
            kinds.append(json.loads(follower.stdout.readline())["kind"])
        follower.kill()
    assert kinds[-4:] == ["chip_quarantined", "chip_reset", "model_restored", "chip_recovered"]

    samples = samples_of(server)
    assert [one.value for one in samples if one.name == "berth_chip_resets_total"] == [0, 1]
    assert 'a "quoted" \\ name' in {one.labels.get("owner") for one in samples}

    server("timeline", "-o", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    jobs = [event for event in events if "generation" in event["args"]]
    assert len(jobs) == 81 and sum("error" in job["args"] for job in jobs) == 1
    assert server("top").keys() >= {"chips", "models"}
    by_name = {}
    for one in samples:
        by_name.setdefault(one.name, []).append(one)
    assert sum(one.value for one in by_name["berth_job_lanes_used_total"]) == 80
    assert {one.labels["percentile"] for one in by_name["berth_job_recent_seconds"]} == {
        "50",
        "90",
        "99",
    }
    assert [one.value for one in by_name["berth_chip_faults_total"]] == [0, 1]


def test_health_is_streamed_and_fails_while_a_chip_is_out_of_service():
    with Server("--allow-faults", "--reset-budget", 0) as server:
        target = server.address.replace("unix:", "unix://")
        command = ["grpcurl", "-plaintext", target, "berth.v1.Berth/WatchHealth"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
            assert any("HEALTHY" in line for line in watcher.stdout)
            server("fault", "sim0-0", "device-lost")
            assert any("FAILED" in line for line in watcher.stdout)
            watcher.kill()
        health = invoke("health", "--address", server.address)
        assert health.returncode == 1 and "berth reset sim0-0" in health.stdout
        assert server("reset", "sim0-0")["chips"][0]["state"] == "HEALTHY"
