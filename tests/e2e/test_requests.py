"""Following one request by its id, as the operator's page says to."""

import json
import signal
import urllib.error
import urllib.request

import numpy as np
import pytest
import tritonclient.grpc as triton

from tests.e2e.scrape import LOOPBACK, metric
from tests.harness import Server, eventually, ids, invoke

STAGES = ["queued", "running", "preempted", "recovering", "held"]


@pytest.fixture
def server(root):
    ports = ("--metrics", "127.0.0.1:0", "--http", "127.0.0.1:0")
    options = ("--model-root", root, "--allow-faults", "--access-log", root / "log")
    with Server(*ports, *options, "--driver", "sim:memory=8MiB", "--watchdog", 1) as running:
        running("load", "tiny", "--chips", "sim0-0")
        yield running


def generation(name, prompt_tokens=3, new_tokens=20):
    sizes = ("--tokens", ids([5] * prompt_tokens), "--max-tokens", new_tokens)
    return ("generate", "tiny", *sizes, "--ignore-eos", "--request-id", name, "--owner", name)


def request_of(server, name):
    (request,) = server("requests", name)["requests"]
    assert sum(request[f"{stage}_seconds"] for stage in STAGES) == pytest.approx(request["seconds"])
    return request


def lines_of(path, count):
    eventually(lambda: path.exists() and len(path.read_text().splitlines()) >= count)
    return [json.loads(line) for line in path.read_text().splitlines()]


def post(server, body, headers):
    url = f"http://{server.started['http_address']}/v1/completions"
    headers = headers | {"Content-Type": "application/json"}
    try:
        return LOOPBACK.open(urllib.request.Request(url, json.dumps(body).encode(), headers))
    except urllib.error.HTTPError as error:
        return error


def test_a_request_that_met_a_hang_shows_the_wait_and_the_reset(server, tmp_path):
    server("fault", "sim0-0", "hang", "--after-jobs", 5)
    server(*generation("unlucky"))
    request = request_of(server, "unlucky")
    assert (request["status"], request["new_tokens"], request["replays"]) == ("OK", 20, 1)
    # The watchdog's second is part of the recovery, although the job counted as running then.
    assert request["recovering_seconds"] >= 1
    assert request["preempted_seconds"] == 0
    text = invoke("requests", "unlucky", "--address", server.address).stdout
    assert all(word in text for word in ("recovering", "job_failed", "chip_reset"))

    server(*generation("lucky"))
    assert request_of(server, "lucky")["recovering_seconds"] == 0
    assert [one["id"] for one in server("requests", "--slowest", "--limit", 1)["requests"]] == [
        "unlucky"
    ]
    server("timeline", "-o", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event["args"].get("requests") == "lucky" for event in events) == 20


def start_slowly(server, *request):
    for _ in range(40):
        server("fault", "sim0-0", "slow-completion")
    client = server.start(*request)
    eventually(lambda: server("models")["models"][0]["decoded_tokens"])
    return client


def test_a_request_that_found_no_room_shows_its_queueing(server):
    context = server("models")["models"][0]["context_length"]
    with (
        start_slowly(server, *generation("first", context - 41, 40)),
        server.start(*generation("second")),
    ):
        eventually(lambda: len(server("requests")["requests"]) == 2)
        assert request_of(server, "second")["stage"] == "queued"
    second = request_of(server, "second")
    assert second["first_token_seconds"] >= second["queued_seconds"] > 0
    assert second["preemptions"] == second["recovering_seconds"] == 0


def test_a_request_that_gave_way_shows_its_preemption(server):
    context = server("models")["models"][0]["context_length"]
    with start_slowly(server, *generation("meek", context - 41, 40), "--priority", "low"):
        server(*generation("urgent"), "--priority", "high")
    meek = request_of(server, "meek")
    assert (meek["preemptions"], meek["replays"], meek["recovering_seconds"]) == (1, 0, 0)
    assert meek["preempted_seconds"] >= request_of(server, "urgent")["running_seconds"] * 0.9


def test_every_protocol_takes_or_makes_an_id(server):
    body = {"model": "tiny", "prompt": "the ship", "max_tokens": 3}
    assert post(server, body, {"X-Request-Id": "web-1"}).headers["x-request-id"] == "web-1"
    assert request_of(server, "web-1")["model"] == "tiny"
    made = post(server, body, {"X-Request-Id": "two words"}).headers["x-request-id"]
    assert request_of(server, made)["status"] == "OK"
    refused = post(server, body | {"model": "gone"}, {})
    assert request_of(server, refused.headers["x-request-id"])["status"] == "NOT_FOUND"

    tokens = triton.InferInput("input_ids", [1], "INT32")
    tokens.set_data_from_numpy(np.array([1], np.int32))
    with triton.InferenceServerClient(server.address) as client:
        client.infer("tiny", [tokens], request_id="in-the-body", parameters={"max_tokens": 2})
        client.infer("tiny", [tokens], headers={"x-request-id": "in-a-header"})
    assert request_of(server, "in-the-body")["status"] == "OK"
    assert request_of(server, "in-a-header")["status"] == "OK"

    server("cordon", "sim0-1", "--request-id", "ticket-7")
    assert ["ticket-7"] in [event["requests"] for event in server("events")["events"]]
    assert "remembers no request" in server.refusal("requests", "never")
    assert "one word" in server.refusal("models", "--request-id", "a b")


def test_the_access_log_has_each_call_and_request_but_no_prompt_and_can_be_rotated(server, root):
    body = {"model": "tiny", "prompt": "the ship", "max_tokens": 3, "stream": True}
    post(server, body, {"X-Request-Id": "web-1"}).read()
    load, request, call = lines_of(root / "log", 3)
    assert (load["protocol"], load["method"], load["status"]) == ("grpc", "LoadModel", "OK")
    assert (request["type"], request["id"], request["model"]) == ("request", "web-1", "tiny")
    assert (call["type"], call["id"], call["method"]) == ("call", "web-1", "POST /v1/completions")
    assert "ship" not in (root / "log").read_text()

    (root / "log").rename(root / "log.1")
    server.process.send_signal(signal.SIGHUP)
    eventually((root / "log").exists)
    assert post(server, body, {"Origin": "null"}).status == 403
    assert [line["status"] for line in lines_of(root / "log", 1)] == ["PERMISSION_DENIED"]
    assert metric(server, "calls_total", protocol="http", status="PERMISSION_DENIED") == 1
    eventually(lambda: "access_refused" in server.event_kinds())


def test_histograms_count_tokens_and_requests_by_status(server):
    for name in "ab":
        server(*generation(name))
    server.refusal("generate", "tiny", "--tokens", 10**6)
    assert metric(server, "model_first_token_seconds_count", model="tiny") == 2
    assert metric(server, "model_token_gap_seconds_count") == 2 * 19
    assert metric(server, "model_requests_finished_total", status="OK") == 2
    assert metric(server, "model_requests_finished_total", status="INVALID_ARGUMENT") == 1
    seconds = sum(request_of(server, name)["seconds"] for name in "ab")
    assert metric(server, "model_request_seconds_sum") == pytest.approx(seconds, abs=1e-5)
