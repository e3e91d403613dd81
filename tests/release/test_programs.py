"""Programs that are built against a release's headers and protos, and run with today's Berth."""

import hashlib
import json
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

from tests.harness import Server, berth, invoke
from tests.release import observe


def build(compiler, release, *arguments):
    program = f"../toolchain/x86_64-conda-linux-gnu-{compiler}"
    result = invoke(f"-I{release}/include", *arguments, program=program)
    assert result.returncode == 0, result.stderr


@pytest.fixture(scope="module")
def toy(release):
    """A folder with the toy driver, its model, and the model's input and output."""
    folder = release / "toy_model"
    options = ("-std=c11", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread")
    build(
        "gcc", release, *options, *release.glob("toy_driver/*.c"), "-o", folder / "libberth_toy.so"
    )
    return folder


@pytest.fixture
def answers(release):
    return json.loads((release / "calbins.json").read_text())


@pytest.fixture
def embedding(release):
    return np.load(release / "values.npz")["encoder-f32"][0]


def test_its_driver_conforms(toy):
    subject = ("--driver", toy / "libberth_toy.so", "--model", toy / "toy.calbin")
    assert berth("conformance", *subject, "--profile", "core")["profiles"] == ["core"]


@pytest.mark.parametrize("isolate", ["false", "true"])
def test_its_driver_serves_through_a_lost_chip(toy, isolate, tmp_path):
    driver = f"{toy}/libberth_toy.so:isolate={isolate}"
    with Server(
        "--driver", driver, "--model-root", toy, "--allow-native", "--allow-faults"
    ) as server:
        server("load", "toy", "--chips", "toy0-1")
        server("fault", "toy0-1", "device-lost")
        server("infer", "toy", "--input", f"x={toy}/x0.npy", "--output", f"y={tmp_path}/y.npy")
        np.testing.assert_allclose(np.load(tmp_path / "y.npy"), np.load(toy / "y0.npy"), 1e-4)
        assert [chip["resets"] for chip in server("health")["chips"]] == [0, 1]


def test_its_embedding_header_works_with_todays_library(release, answers, embedding, tmp_path):
    lib = Path("lib").absolute()
    linking = (f"-L{lib}", "-lberth", "-Wl,--allow-shlib-undefined", f"-Wl,-rpath,{lib}")
    source = Path(__file__).with_name("embedding_client.cc")
    build("g++", release, "-std=c++17", source, *linking, "-o", tmp_path / "client")
    chat, encoder = answers["chat-q8"], answers["encoder-f32"]
    models = (release / "calbins/chat-q8.calbin", release / "calbins/encoder-f32.calbin")
    result = invoke(
        *models, encoder["text"], *chat["prompt"].split(","), program=tmp_path / "client"
    )
    assert result.returncode == 0, result.stderr
    lines = dict(line.split(": ") for line in result.stdout.splitlines())
    assert lines["tokens"].split() == [*map(str, chat["tokens"]), "length"]
    np.testing.assert_allclose(np.array(lines["embedding"].split(), float), embedding, atol=1e-3)
    assert lines["outputs"].split() == ["last_hidden_state", "embedding"]
    assert lines["resets"].split() == ["sim0-0=0", "sim0-1=1"]
    assert lines["unloaded"] == str(grpc.StatusCode.NOT_FOUND.value[0])


class Client:
    """Calls any method of a release's protos by its name, and notes those not yet called."""

    def __init__(self, release, channel, work):
        output = work / "descriptors"
        files = ["berth.proto", "inference.proto"]
        assert protoc.main(["protoc", f"-I{release}/proto", f"-o{output}", *files]) == 0
        pool = descriptor_pool.DescriptorPool()
        self.methods = {}
        for file in FileDescriptorSet.FromString(output.read_bytes()).file:
            for service in pool.AddSerializedFile(
                file.SerializeToString()
            ).services_by_name.values():
                self.methods |= service.methods_by_name
        self.uncalled = set(self.methods)
        self.channel = channel

    def __call__(self, method_name, /, **fields):
        method = self.methods[method_name]
        self.uncalled.discard(method_name)
        request = message_factory.GetMessageClass(method.input_type)(**fields)
        # On the wire, every call is a stream in both directions.
        responses = self.channel.stream_stream(
            f"/{method.containing_service.full_name}/{method_name}",
            type(request).SerializeToString,
            message_factory.GetMessageClass(method.output_type).FromString,
        )(iter([request]), timeout=60)
        if method.server_streaming:
            return responses
        (response,) = responses
        return response


def use_models(call, answers, embedding):
    prompt = list(map(int, answers["chat-q8"]["prompt"].split(",")))
    parts = call("Generate", model="chat", tokens=prompt, max_tokens=observe.NEW_TOKENS)
    assert [token for part in parts for token in part.tokens] == answers["chat-q8"]["tokens"]
    embedded = call("Embed", model="encoder-f32", text=answers["encoder-f32"]["text"])
    np.testing.assert_allclose(embedded.embedding, embedding, atol=1e-3)

    ports = ("input_ids", "attention_mask")
    row = {"type": "i32", "shape": [1, 1], "data": b"\1\0\0\0"}
    inputs = [row | {"name": name} for name in ports]
    (own,) = call("Infer", model="encoder-f32", inputs=inputs, outputs=["embedding"]).outputs
    assert list(own.shape) == [1, len(embedding)]

    row = {"datatype": "INT32", "shape": [1, 1], "contents": {"int_contents": [1]}}
    inputs = [row | {"name": name} for name in ports]
    request = {"model_name": "encoder-f32", "inputs": inputs, "outputs": [{"name": "embedding"}]}
    assert call("ModelInfer", **request).raw_output_contents == [own.data]
    (streamed,) = call("ModelStreamInfer", **request)
    assert streamed.infer_response.raw_output_contents == [own.data]
    assert call("ServerLive").live and call("ServerReady").ready
    assert call("ServerMetadata").name == "berth"
    assert call("ModelReady", name="chat").ready
    assert set(ports) <= {port.name for port in call("ModelMetadata", name="encoder-f32").inputs}
    assert call("ModelConfig", name="chat").config.name == "chat"
    assert "chat" in [model.name for model in call("RepositoryIndex").models]


def use_chips(call):
    def state(health):
        chip = health.chips[1]
        return chip.State.Name(chip.state)

    assert [chip.id for chip in call("ListDevices").devices[0].chips] == ["sim0-0", "sim0-1"]
    assert state(call("Cordon", name="sim0-1")) == "CORDONED"
    assert state(call("Drain", name="sim0-1")) == "DRAINED"
    assert state(call("Uncordon", name="sim0-1")) == "HEALTHY"
    assert call("Reset", name="sim0-1").chips[1].resets == 1
    assert state(call("GetHealth")) == state(next(call("WatchHealth"))) == "HEALTHY"
    assert call("ListEvents").events[0] == next(call("WatchEvents")).events[0]
    assert "chat" in {job.model for job in call("ListJobs").jobs}
    assert call("Inject", chip="sim0-1", kind="hang", after_jobs=1000).kind == "hang"


def test_a_client_of_its_protos_can_make_every_call(release, answers, embedding, tmp_path):
    models = release / "calbins"
    options = ("--model-root", models, "--upload-dir", tmp_path / "uploads", "--allow-faults")
    with Server(*options) as server, grpc.insecure_channel(server.address) as channel:
        call = Client(release, channel, tmp_path)
        data = (models / "chat-q8.calbin").read_bytes()
        sha256 = hashlib.sha256(data).hexdigest()
        call("UploadCalbin", name="chat", size=len(data), data=data, sha256=sha256)
        assert [upload.size for upload in call("ListUploads").uploads] == [len(data)]
        call("CreateVirtualDevice", name="team", chips=["sim0-0"])
        loaded = call("LoadModel", name="chat", virtual_device="team")
        assert loaded.digest == answers["chat-q8"]["digest"]
        assert call("ListVirtualDevices").virtual_devices[0].models == ["chat"]
        call("RepositoryModelLoad", model_name="encoder-f32")
        use_models(call, answers, embedding)
        use_chips(call)
        call("UnloadModel", name="chat")
        call("RepositoryModelUnload", model_name="encoder-f32")
        assert not call("ListModels").models
        call("DeleteVirtualDevice", name="team")
        call("DeleteUpload", name="chat")
        assert call.uncalled == set()
