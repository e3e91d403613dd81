import importlib
import os
import sys
from types import SimpleNamespace

import pytest
import sentence_transformers
from grpc_tools import protoc

from tests.checkpoints import write_model, write_tokenizer
from tests.clients.chat_models import MARKERS, write_chat_model
from tests.harness import MINILM, SMOLLM, Server, berth, compiled


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """A model root with a tiny decoder and MiniLM."""
    folder = tmp_path_factory.mktemp("root")
    source = tmp_path_factory.mktemp("source") / "tiny"
    write_tokenizer(write_model(source, "llama"))
    berth("compile", source, "-o", folder / "tiny.calbin")
    berth("compile", MINILM, "-o", folder / "embed.calbin")
    return folder


@pytest.fixture(scope="session")
def real(root):
    """A server with SmolLM2 as chat, and MiniLM as minilm."""
    loads = ("--load", f"chat={SMOLLM}", "--load", f"minilm={root}/embed.calbin")
    with Server("--http", "127.0.0.1:0", "--model-root", root, *loads) as server:
        yield server


@pytest.fixture(scope="session")
def chat_sources(tmp_path_factory):
    return {name: write_chat_model(tmp_path_factory.mktemp(name), name) for name in MARKERS}


@pytest.fixture(scope="session")
def tiny(chat_sources):
    """A server with those models, in float32."""
    loads = [
        f"--load={name}={compiled(source, source, '--weights', 'f32', '--context', 2048)}"
        for name, source in chat_sources.items()
    ]
    with Server("--http", "127.0.0.1:0", "--allow-faults", *loads) as server:
        yield server


@pytest.fixture(scope="session")
def encoder():
    return sentence_transformers.SentenceTransformer(MINILM, device="cpu")


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """Python stubs for Berth's own API."""
    folder = tmp_path_factory.mktemp("stubs")
    outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
    assert protoc.main(["protoc", "-Iproto", *outputs, "berth.proto"]) == 0
    sys.path.append(str(folder))
    services = importlib.import_module("berth_pb2_grpc")
    return SimpleNamespace(
        folder=folder, api=importlib.import_module("berth_pb2"), services=services
    )


@pytest.fixture(scope="session", autouse=True)
def no_proxy_for_loopback():
    for name in ("no_proxy", "NO_PROXY"):
        os.environ[name] = ",".join(filter(None, [os.environ.get(name), "127.0.0.1,localhost"]))
