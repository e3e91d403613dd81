"""One caller cannot use up the server, over gRPC or HTTP."""

import http.client
import json
import queue
import re
import resource
import signal
import socket
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import grpc
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests.clients.test_access import token_of, write_access
from tests.harness import Server, eventually

CALLERS = {"red": ("admin", "red"), "blue": ("admin", "blue")}
EXHAUSTED = grpc.StatusCode.RESOURCE_EXHAUSTED
MODEL_INFER = "/inference.GRPCInferenceService/ModelInfer"
HEALTH_CHECK = "/grpc.health.v1.Health/Check"
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"


def bearer(caller):
    return [("authorization", f"Bearer {token_of(caller)}")]


def status_of(server, key):
    """A number from the server's /proc/PID/status."""
    text = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{key}:\s+(\d+)", text)[1])


def peak_mib(server):
    return status_of(server, "VmHWM") / 1024


def unfinished(server):
    models = server("models")["models"]
    return sum(model["waiting_requests"] + model["running_requests"] for model in models)


def ask(server, path, body=None, caller="red", port="http_address"):
    connection = http.client.HTTPConnection(server.started[port], timeout=60)
    headers = dict(bearer(caller) if caller else []) | {"Content-Type": "application/json"}
    connection.request("POST" if body else "GET", path, body, headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def connect(server, port="http_address"):
    host, number = server.started[port].split(":")
    return socket.create_connection((host, int(number)), timeout=60)


def begin_post(server, length, caller="red"):
    connection = connect(server)
    connection.sendall(
        f"POST /v1/completions HTTP/1.1\r\nAuthorization: Bearer {token_of(caller)}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n".encode()
    )
    return connection


def completion(model):
    return json.dumps({"model": model, "prompt": [1], "max_tokens": 1})


@pytest.fixture
def start(root, tmp_path):
    """Starts a server on which red and blue each have a chip, and a model of their own name."""
    write_access(tmp_path, CALLERS)
    ports = [word for flag in ("--listen", "--http", "--metrics") for word in (flag, "127.0.0.1:0")]
    common = ("--access", tmp_path / "access.json", "--model-root", root, "--allow-faults")
    with ExitStack() as stack:

        def start(*options):
            server = stack.enter_context(Server(*ports, *common, "--watchdog", 600, *options))
            server.channel = stack.enter_context(
                grpc.insecure_channel(server.started["addresses"][1])
            )
            for chip, owner in enumerate(CALLERS):
                server("vdevice", "create", owner, "--chips", f"sim0-{chip}", "--owner", owner)
                server("load", owner, "tiny.calbin", "--vdevice", owner)
            return server

        yield start


def generate(server, generated, model, caller):
    request = generated.api.GenerateRequest(model=model, tokens=[1], max_tokens=1)
    return generated.services.BerthStub(server.channel).Generate(request, metadata=bearer(caller))


def test_2048_waiting_requests_hold_no_threads_and_keep_nobody_out(start, generated):
    server = start()
    server("load", "red2", "tiny.calbin", "--vdevice", "red")
    berth = generated.services.BerthStub(server.channel)
    threads = status_of(server, "Threads")
    server("fault", "sim0-0", "hang")
    calls = [generate(server, generated, model, "red") for model in ["red", "red2"] * 1024]
    watch = generated.api.HealthRequest()
    watches = [berth.WatchHealth(watch, metadata=bearer("red")) for _ in range(200)]
    assert all(next(one).chips for one in watches)
    eventually(lambda: unfinished(server) == 2048)
    assert status_of(server, "Threads") < threads + 64

    with pytest.raises(grpc.RpcError, match='owner "red" has 2048 unfinished requests'):
        next(generate(server, generated, "red", "red"))
    assert next(generate(server, generated, "blue", "blue")).finish_reason
    assert berth.GetHealth(watch, metadata=bearer("red"), timeout=60).chips
    assert server("cordon", "sim0-1")["chips"][1]["state"] == "CORDONED"
    server("reset", "sim0-0")
    assert len({next(call).tokens[0] for call in calls}) == 1


def test_an_owners_limit_is_for_all_protocols_together(start, generated):
    server = start("--max-owner-requests", 4)
    triton = service_pb2_grpc.GRPCInferenceServiceStub(server.channel)
    ids = {
        "name": "input_ids",
        "datatype": "INT32",
        "shape": [1],
        "contents": {"int_contents": [1]},
    }
    infer = service_pb2.ModelInferRequest(model_name="red", inputs=[ids])
    server("fault", "sim0-0", "hang")
    requests = queue.SimpleQueue()
    requests.put(infer)
    stream = triton.ModelStreamInfer(iter(requests.get, None), metadata=bearer("red"))
    own = generate(server, generated, "red", "red")
    unary = triton.ModelInfer.future(infer, metadata=bearer("red"))
    post = begin_post(server, len(completion("red")))
    post.sendall(completion("red").encode())
    eventually(lambda: unfinished(server) == 4)

    assert generate(server, generated, "red", "red").code() == EXHAUSTED
    assert triton.ModelInfer.future(infer, metadata=bearer("red")).code() == EXHAUSTED
    requests.put(infer)
    assert "4 unfinished requests" in next(stream).error_message
    assert ask(server, "/v1/completions", completion("red"))[0] == 429
    assert ask(server, "/v1/models")[0] == 200
    assert ask(server, "/v1/completions", completion("blue"), "blue")[0] == 200

    # Every way of leaving gives the permit back.
    for call in (stream, own, unary):
        call.cancel()
    requests.put(None)
    post.close()
    server("reset", "sim0-0")

    def all_four_are_free():
        with ExitStack() as stack:
            for _ in range(3):
                stack.enter_context(begin_post(server, 100))
            return ask(server, "/v1/completions", completion("red"))[0] == 200

    eventually(all_four_are_free)


def test_an_owner_that_floods_control_calls_is_refused_alone(start, generated):
    server = start()
    berth = generated.services.BerthStub(server.channel)
    threads = status_of(server, "Threads")
    server("fault", "sim0-0", "hang")
    stuck = generate(server, generated, "red", "red")
    eventually(lambda: unfinished(server) == 1)
    # The unload waits for that request, and these wait for the unload.
    unload = generated.api.UnloadModelRequest(name="red")
    load = generated.api.LoadModelRequest(name="red", path="tiny.calbin", replace=True)
    flood = [berth.UnloadModel.future(unload, metadata=bearer("red"))]
    eventually(lambda: "DRAINING" in [model["state"] for model in server("models")["models"]])
    flood += [berth.LoadModel.future(load, metadata=bearer("red")) for _ in range(1100)]
    eventually(lambda: any(call.done() and call.code() == EXHAUSTED for call in flood))
    assert status_of(server, "Threads") < threads + 64

    load.name = "second"
    assert berth.LoadModel(load, metadata=bearer("blue"), timeout=20).chips == ["sim0-1"]
    assert berth.GetHealth(generated.api.HealthRequest(), metadata=bearer("red"), timeout=20).chips
    assert server("cordon", "sim0-1")["chips"][1]["state"] == "CORDONED"
    for call in [*flood, stuck]:
        call.cancel()


def test_a_change_stops_waiting_at_its_deadline_and_goes_on(start, generated):
    server = start("--drain-timeout", 600)
    server("fault", "sim0-0", "hang")
    stuck = generate(server, generated, "red", "red")
    eventually(lambda: unfinished(server) == 1)
    unload = generated.services.BerthStub(server.channel).UnloadModel
    call = unload.future(generated.api.UnloadModelRequest(name="red"), 1, bearer("red"))
    assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    eventually(lambda: "request_failed" in server.event_kinds())
    server("reset", "sim0-0")
    stuck.cancel()
    eventually(lambda: [model["name"] for model in server("models")["models"]] == ["blue"])


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_a_small_compressed_message_cannot_take_much_memory(start, generated, compression):
    server = start()
    before = peak_mib(server)

    def refusal(method, message, caller=None):
        call = server.channel.stream_stream(method)(
            iter([message]), metadata=bearer(caller) if caller else None, compression=compression
        )
        return call.code(), call.details()

    empty_inputs = b"\x2a\x00" * 12_000_000
    assert refusal(MODEL_INFER, empty_inputs)[0] == grpc.StatusCode.UNAUTHENTICATED
    for method in (HEALTH_CHECK, REFLECTION, "/inference.GRPCInferenceService/ServerLive"):
        assert refusal(method, empty_inputs)[0] == EXHAUSTED
        assert "once it is decompressed" in refusal(method, empty_inputs[:1_000_000])[1]
    assert peak_mib(server) < before + 16
    assert "more than 65536" in refusal(MODEL_INFER, empty_inputs, "red")[1]
    assert "once it is decompressed" in refusal(MODEL_INFER, bytes(2**28), "red")[1]
    assert peak_mib(server) < before + 200

    request = generated.api.GenerateRequest(model="red", tokens=[1] * 200, max_tokens=4)
    call = generated.services.BerthStub(server.channel).Generate
    plain = [part.tokens for part in call(request, metadata=bearer("red"))]
    packed = call(request, metadata=bearer("red"), compression=compression)
    assert [part.tokens for part in packed] == plain


def test_a_credential_is_checked_before_any_body_has_come(start):
    server = start()
    silence = queue.SimpleQueue()
    call = server.channel.stream_stream(MODEL_INFER)(iter(silence.get, None), timeout=60)
    assert call.code() == grpc.StatusCode.UNAUTHENTICATED
    silence.put(None)
    with begin_post(server, 1000, "stranger") as connection:
        assert connection.recv(12) == b"HTTP/1.1 401"


def test_a_million_stop_strings_are_refused_before_they_are_copied(start):
    server = start()
    before = peak_mib(server)
    request = {"model": "red", "prompt": ["a"] * 32, "stop": [""] * 1_390_000}
    status, text = ask(server, "/v1/completions", json.dumps(request, separators=(",", ":")))
    assert status == 400 and "more than 65536" in text
    assert peak_mib(server) < before + 32


def test_strangers_idle_connections_are_closed_to_let_others_in(start):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
    server = start()
    server("fault", "sim0-0", "hang")
    with ExitStack() as stack:
        admitted = stack.enter_context(begin_post(server, len(completion("red"))))
        admitted.sendall(completion("red").encode())
        eventually(lambda: unfinished(server) == 1)
        for _ in range(2200):
            stack.enter_context(connect(server)).sendall(b"GET /hea")
        assert ask(server, "/health", caller=None)[0] == 200
        assert ask(server, "/v1/completions", completion("blue"), "blue")[0] == 200
        server("reset", "sim0-0")
        assert admitted.recv(12) == b"HTTP/1.1 200"


def test_strangers_open_calls_are_cancelled_to_let_probes_in(start):
    server = start()
    watch = server.channel.unary_stream("/grpc.health.v1.Health/Watch")
    serving = b"\x08\x01"
    first = watch(b"", timeout=60)
    assert next(first) == serving
    others = [watch(b"") for _ in range(1024)]
    assert first.code() == grpc.StatusCode.CANCELLED
    assert server.channel.unary_unary(HEALTH_CHECK)(b"", timeout=60) == serving
    assert next(others[-1]) == serving
    server.process.terminate()
    assert next(others[-1]) == b"\x08\x02"
    assert server.process.wait(60) == 0


def test_sigterm_ends_the_server_while_clients_send_a_byte_at_a_time(start):
    server = start("--drain-timeout", 1)
    connections = [begin_post(server, 10**6), begin_post(server, 10**6, "stranger")]
    connections += [connect(server), connect(server, "metrics_address")]
    done = threading.Event()

    def trickle():
        while not done.wait(0.2):
            for connection in connections:
                with suppress(OSError):
                    connection.sendall(b"G")

    threading.Thread(target=trickle).start()
    try:
        assert ask(server, "/v1/models")[0] == 200
        server.process.terminate()
        assert server.process.wait(30) == 0
    finally:
        done.set()


def test_sighup_without_an_access_file_changes_nothing():
    with Server() as server:
        server.process.send_signal(signal.SIGHUP)
        assert server("health")["chips"]
        server.process.terminate()
        assert server.process.wait(60) == 0
