"""Streams whose server is killed or stopped."""

import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack

import numpy as np
import openai
import pytest
import tritonclient.grpc as triton

from tests.e2e.kubelet import Kubelet
from tests.harness import Server, berth, check_each_checkpoint, eventually, invoke, proxy, refusal

# Slow enough that an answer is still going when its server ends.
SLOW = ("--driver", "sim:pace=200", "--drain-timeout", 0)
REQUEST = ("--prompt", "the ship", "--max-tokens", 150, "--temperature", 1, "--ignore-eos")

PYTHON_CLIENT = """
import gc, json, os, signal, sys
import grpc
from berth import Client, api

gc.disable()
request = api.GenerateRequest(
    model="chat", prompt="the ship", max_tokens=150, temperature=1, ignore_eos=True
)
parts = []
with Client(*sys.argv[2:]) as client:
    for part in client.generate(request):
        parts.append(part)
        if len(parts) == 20:
            os.kill(int(sys.argv[1]), signal.SIGKILL)
# A call that is left for the interpreter's exit can hang it.
assert not [one for one in gc.get_objects() if grpc.Call in type(one).__mro__]
print(json.dumps([parts[0].start.seed, "".join(part.text for part in parts)]))
"""


def undisturbed(root, seed):
    return berth("run", root / "chat.calbin", *REQUEST, "--seed", seed)["text"]


def was_cut_short(server):
    """Whether this server has finished an answer of which another had given a part."""
    return 0 < server("models")["models"][0]["decoded_tokens"] < 145


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_generate_goes_on_with_the_next_server(ending, root, tmp_path):
    options = ("--load", f"chat={root}/chat.calbin", "--state-dir", tmp_path / "state", *SLOW)
    with Server(*options) as first:
        command = ["berth", "generate", "chat", *map(str, REQUEST), "--seed=5"]
        client = subprocess.Popen([*command, "--address", first.address], stdout=subprocess.PIPE)
        start = client.stdout.read(30)
        first.process.send_signal(ending)
        first.process.wait()
        with Server(*options, listen=first.address) as second:
            assert (start + client.stdout.read()).decode() == undisturbed(root, 5) + "\n"
            assert client.wait() == 0 and was_cut_short(second)
    assert "no server answers" in refusal(*command[1:], "--address", first.address)


def test_the_python_client_goes_on_at_the_node_that_has_the_digest(root, tmp_path):
    source = shutil.copytree("python", tmp_path / "python", copy_function=shutil.copyfile)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "site", source], check=True)
    assert {"py.typed", "berth_pb2.pyi"} < set(os.listdir(tmp_path / "site/berth"))
    with ExitStack() as stack:
        servers = [
            stack.enter_context(Server("--load", f"chat={root}/{name}.calbin", *SLOW))
            for name in ("chat", "second", "chat")
        ]
        arguments = [str(servers[0].process.pid), *(server.address for server in servers)]
        env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        output = subprocess.check_output([sys.executable, "-c", PYTHON_CLIENT, *arguments], env=env)
        seed, text = json.loads(output)
        assert text == undisturbed(root, seed) and was_cut_short(servers[2])


class Pod:
    """A proxy, and the node's server behind it."""

    def __init__(self, stack, root):
        self._stack = stack
        self._kubelet = Kubelet(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        stack.callback(self._kubelet.stop)
        self._kubelet.pods["chat"] = ["sim0-0"]
        self.server = stack.enter_context(self._kubelet.serve(*SLOW))
        address = self._kubelet.allocate("sim0-0")
        self.port = stack.enter_context(proxy(address, root / "chat.calbin"))[1]

    def restart(self, ending):
        self.server.process.send_signal(ending)
        self.server.process.wait()
        self.server = self._stack.enter_context(self._kubelet.serve(*SLOW))


@pytest.fixture
def pod(root):
    with ExitStack() as stack:
        yield Pod(stack, root)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_an_openai_client_behind_the_proxy_sees_only_a_pause(ending, pod):
    client = openai.OpenAI(base_url=f"http://{pod.port}/v1", api_key="none", max_retries=0)

    def chunks(restarts):
        stream = client.completions.create(
            model="chat",
            prompt="the ship",
            max_tokens=150,
            seed=3,
            echo=True,
            logprobs=1,
            stream=True,
            stream_options={"include_usage": True},
            extra_body={"ignore_eos": True},
        )
        found = []
        for chunk in stream:
            found.append(chunk)
            if len(found) in restarts:
                pod.restart(ending)
        assert len({chunk.id for chunk in found}) == 1
        return [(chunk.choices, chunk.usage) for chunk in found]

    assert chunks(restarts=()) == chunks(restarts=(5, 20))
    assert was_cut_short(pod.server)


@pytest.mark.parametrize(
    "settings",
    [
        {"n": 3, "echo": True, "logprobs": 1, "stream_options": {"include_usage": True}},
        {"stop": ["the sea is"], "repetition_penalty": 1.5, "presence_penalty": 1},
        {"response_format": {"type": "json_object"}},
    ],
)
def test_a_completion_goes_on_alike_from_each_of_its_checkpoints(settings, root):
    body = {
        "model": "chat",
        "prompt": "the",
        "seed": 1,
        "max_tokens": 20,
        "stream": True,
    } | settings
    with Server("--load", f"chat={root}/chat.calbin", "--http", "127.0.0.1:0") as server:
        check_each_checkpoint(server, "completions", body, least_groups=6)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_triton_and_grpc_clients_behind_the_proxy_see_only_a_pause(ending, pod, root):
    responses = queue.Queue()
    text = triton.InferInput("text_input", [1], "BYTES")
    text.set_data_from_numpy(np.array([b"the ship"], object))
    command = ["berth", "generate", "chat", *map(str, REQUEST), "--seed=5", "--resume-timeout=0"]
    other = subprocess.Popen([*command, "--json", "--address", pod.port], stdout=subprocess.PIPE)
    with triton.InferenceServerClient(pod.port) as client:
        client.start_stream(lambda result, error: responses.put((result, error)))
        for seed in (1, 2):
            settings = {"max_tokens": 150, "temperature": 1, "ignore_eos": True, "seed": seed}
            client.async_stream_infer("chat", [text], request_id=str(seed), parameters=settings)
        answers = {1: b"", 2: b""}
        for count in range(300):
            result, error = responses.get(timeout=60)
            assert error is None
            answers[int(result.get_response().id)] += result.as_numpy("text_output")[0]
            if count == 30:
                pod.restart(ending)
    assert answers == {seed: undisturbed(root, seed).encode() for seed in answers}
    assert json.loads(other.communicate()[0])["text"] == undisturbed(root, 5)
    assert pod.server("models")["models"][0]["decoded_tokens"] > 0


def test_a_restarting_server_listens_at_once_and_serves_each_model_when_it_is_back(root, tmp_path):
    profile = tmp_path / "slow.json"
    profile.write_text('{"host_link_gb_per_s": 0.00001}')
    options = ["--state-dir", tmp_path / "state", "--model-root", root, "--driver", "sim:chips=1"]
    with Server(*options, "--driver", "sim:chips=1") as first:
        first("load", "chat", "--chips", "sim0-0")
        first("load", "second", "--chips", "sim1-0")
        first.process.kill()
        first.process.wait()
        slow = f"--driver=sim:chips=1,pace=100,profile={profile}"
        command = ["berth", "serve", *map(str, options), slow, "--listen", first.address]
        with subprocess.Popen(command) as second:
            try:
                eventually(lambda: invoke("models", "--address", first.address).returncode == 0)
                assert first("generate", "chat", *REQUEST, "--seed=1")["text"] == undisturbed(
                    root, 1
                )
                loading = first("models")["models"][1]["loading"]
                assert loading["copied_bytes"] < loading["total_bytes"]
            finally:
                second.kill()
