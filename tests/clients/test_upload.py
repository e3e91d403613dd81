import hashlib
import queue

import grpc
import pytest
import tritonclient.grpc as triton

from tests.checkpoints import write_model
from tests.clients.test_access import token_of, write_access
from tests.harness import Server, berth, compiled, eventually, invoke, refusal


@pytest.fixture
def options(tmp_path):
    limits = ("--upload-limit", "8MiB", "--upload-quota", "10MiB")
    return ("--upload-dir", tmp_path / "uploads", "--state-dir", tmp_path / "state", *limits)


@pytest.fixture
def server(options):
    with Server(*options) as started:
        yield started


@pytest.fixture
def upload(server, generated):
    with grpc.insecure_channel(server.address) as channel:
        yield generated.services.BerthStub(channel).UploadCalbin


def stored(tmp_path):
    return {path.name: path.read_bytes() for path in tmp_path.glob("uploads/*/*")}


def test_an_upload_is_loaded_by_name_and_survives_a_restart(root, options, tmp_path):
    request = ("--prompt", "the", "--max-tokens", 5)
    with Server(*options) as server:
        server("upload", "mine", root / "tiny.calbin")
        server("load", "mine")
    with Server(*options) as server:
        assert server("generate", "mine", *request) == berth("run", root / "tiny.calbin", *request)
        size = (root / "tiny.calbin").stat().st_size
        assert server("uploads")["uploads"] == [{"name": "mine", "size": size}]
        assert "Unload that first" in server.refusal("uploads", "--delete", "mine")
        server("unload", "mine")
        server("uploads", "--delete", "mine")
    assert stored(tmp_path) == {}


def test_tritonclient_loads_from_its_own_file(root, server):
    with triton.InferenceServerClient(server.address) as client:
        files = {"file:1/../../model.calbin": (root / "tiny.calbin").read_bytes()}
        client.load_model("sent", config="{}", files=files)
    assert server("models")["models"][0]["path"].endswith("/uploads/node/sent.calbin")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"sha256": "0" * 64}, "SHA-256"),
        ({"sha256": ""}, "without its sha256"),
        ({"size": 2**20 * 7}, "ended after"),
        ({"size": 100}, "more than the 100 bytes"),
        ({"size": 2**63}, "--upload-limit"),
        ({"data": b"GGUF" + bytes(100)}, "not a calbin"),
        ({"name": "../mine"}, "not a valid upload name"),
    ],
)
def test_a_bad_upload_changes_nothing(root, server, upload, generated, tmp_path, change, words):
    server("upload", "mine", root / "tiny.calbin")
    before = stored(tmp_path)
    data = b"BERTHCAL" + bytes(1000)
    part = {
        "name": "mine",
        "size": len(data),
        "data": data,
        "sha256": hashlib.sha256(data).hexdigest(),
    }
    with pytest.raises(grpc.RpcError) as caught:
        upload(iter([generated.api.UploadPart(**part | change)]))
    assert words in caught.value.details()
    assert stored(tmp_path) == before


def test_one_on_its_way_counts_against_the_quota_and_leaves_no_file(
    root, server, upload, generated, tmp_path
):
    def begin(name):
        parts = queue.SimpleQueue()
        parts.put(generated.api.UploadPart(name=name, size=8 * 2**20, data=b"BERTHCAL"))
        return upload.future(iter(parts.get, None))

    def has_event(kind, name):
        return any(
            (event["kind"], event["subject"]) == (kind, name)
            for event in server("events")["events"]
        )

    first = begin("first")
    eventually(lambda: (tmp_path / "uploads/node").exists())
    assert "--upload-quota" in begin("second").exception(timeout=60).details()
    first.cancel()
    eventually(lambda: has_event("request_failed", "first"))
    third = begin("third")
    eventually(lambda: has_event("requested", "third"))
    assert not has_event("request_failed", "third")
    server.process.kill()
    assert third.exception(timeout=60).code() == grpc.StatusCode.UNAVAILABLE
    assert stored(tmp_path) == {}


def test_a_stalled_upload_keeps_no_other_owner_out_and_ends(options, generated, tmp_path):
    write_access(tmp_path, {"red": ("admin", "red"), "blue": ("admin", "blue")})
    limits = ("--access", tmp_path / "access.json", "--upload-timeout", 2)
    with Server(*options, *limits) as server, grpc.insecure_channel(server.address) as channel:
        upload = generated.services.BerthStub(channel).UploadCalbin
        data = b"BERTHCAL" + bytes(3 * 2**20)
        whole = generated.api.UploadPart(
            name="whole", size=len(data), data=data, sha256=hashlib.sha256(data).hexdigest()
        )

        def send(parts, owner):
            return upload.future(parts, metadata=[("authorization", f"Bearer {token_of(owner)}")])

        parts = queue.SimpleQueue()
        parts.put(generated.api.UploadPart(name="stalled", size=8 * 2**20, data=b"BERTHCAL"))
        stalled = send(iter(parts.get, None), "red")
        eventually(lambda: list(tmp_path.glob("uploads/owner-*")))
        assert send(iter([whole]), "blue").result(timeout=60).size == len(data)
        assert "stalled after 8 of its" in stalled.exception(timeout=60).details()
        parts.put(None)
        assert send(iter([whole]), "red").result(timeout=60).size == len(data)


@pytest.fixture(scope="module")
def second_version(tmp_path_factory):
    folder = tmp_path_factory.mktemp("second")
    return compiled(write_model(folder / "source", "gpt2"), folder)


def test_what_is_serving_survives_a_newer_upload_and_a_restart(
    root, options, second_version, tmp_path
):
    with Server(*options) as server:
        server("upload", "app", root / "tiny.calbin")
        first = server("load", "app")["digest"]
        server("upload", "app", second_version)
    for _ in range(2):
        with Server(*options) as server:
            (model,) = server("models")["models"]
            assert (model["state"], model["digest"]) == ("READY", first)
    assert set(stored(tmp_path)) == {"app.calbin", f"app.calbin.{first}"}
    with Server(*options) as server:
        assert (
            server("load", "app", "--replace")["digest"]
            == berth("verify", second_version)["digest"]
        )
    assert set(stored(tmp_path)) == {"app.calbin"}


def test_a_replace_without_a_file_keeps_the_models_own_and_names_it(root, second_version):
    digest = berth("verify", second_version)["digest"]
    with Server("--model-root", root, "--model-root", second_version.parent) as server:
        server("load", "tiny")
        server("load", "tiny", second_version.name, "--replace")
        moved = invoke("load", "tiny", "--replace", "--chips=sim0-1", "--address", server.address)
        assert str(second_version) in moved.stdout and digest in moved.stdout
        (model,) = server("models")["models"]
        assert (model["digest"], model["chips"]) == (digest, ["sim0-1"])
    with Server("--model-root", root, "--load", f"tiny={second_version}") as server:
        assert server("load", "tiny", "--replace", "--chips", "sim0-1")["digest"] == digest


def test_uploads_need_a_folder_of_their_own(root, real):
    assert "--upload-dir" in real.refusal("upload", "mine", root / "tiny.calbin")
    options = ("--listen", "127.0.0.1:0", "--model-root", root, "--upload-dir", root / "inner")
    assert "apart from" in refusal("serve", *options)
