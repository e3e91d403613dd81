"""Every call and route, with every kind of caller, over TLS."""

import hashlib
import http.client
import json
import signal
import ssl
from contextlib import contextmanager

import grpc
import pytest
from google.protobuf import message_factory
from tritonclient.grpc import service_pb2

from tests.clients.certificates import issue
from tests.harness import RERANKER, Server, berth, compiled, eventually, invoke, refusal

ROLES = ["read-only", "inference", "admin"]
# A caller's role and owner. The model "ours" is red's, and blue is the other owner.
CALLERS = {
    "reader": ("read-only", None),
    "user": ("inference", None),
    "boss": ("admin", None),
    "red-reader": ("read-only", "red"),
    "red-user": ("inference", "red"),
    "red-boss": ("admin", "red"),
    "blue-boss": ("admin", "blue"),
    "certified-user": ("inference", "red"),
}
STRANGERS = ["none", "wrong-token", "certified-stranger"]

OURS = {"model": "ours"}
IDS = {"name": "input_ids", "datatype": "INT32", "shape": [1], "contents": {"int_contents": [1]}}
ONE_TOKEN = {
    "model_name": "ours",
    "inputs": [IDS],
    "parameters": {"max_tokens": {"int64_param": 1}},
}
ROW = {"type": "i32", "shape": [1, 1], "data": b"\1\0\0\0"}
CALBIN = b"BERTHCAL" + bytes(100)
PART = {
    "name": "u",
    "size": len(CALBIN),
    "data": CALBIN,
    "sha256": hashlib.sha256(CALBIN).hexdigest(),
}
CHIP = {"name": "sim0-0"}

# A call, the least role for it, what the other owner gets, and a request that an admin may
# make. "node" is for no confined caller. "blind" succeeds, and shows nothing of red's.
TABLE = [
    ("ListModels", "read-only", "blind", {}),
    ("ListDevices", "read-only", "blind", {}),
    ("GetHealth", "read-only", "blind", {}),
    ("WatchHealth", "read-only", "blind", {}),
    ("ListEvents", "read-only", "blind", {}),
    ("WatchEvents", "read-only", "blind", {}),
    ("ListJobs", "read-only", "blind", {}),
    ("ListRequests", "read-only", "blind", {}),
    ("ListVirtualDevices", "read-only", "blind", {}),
    ("ListUploads", "read-only", "blind", {}),
    ("Generate", "inference", "NOT_FOUND", OURS | {"tokens": [1], "max_tokens": 1}),
    ("Embed", "inference", "NOT_FOUND", {"model": "ours-embed", "text": "a"}),
    ("Classify", "inference", "NOT_FOUND", {"model": "ours-rank", "text": "a"}),
    ("Rerank", "inference", "NOT_FOUND", {"model": "ours-rank", "query": "a", "texts": ["b"]}),
    (
        "Infer",
        "inference",
        "NOT_FOUND",
        {
            "model": "ours-embed",
            "inputs": [ROW | {"name": "input_ids"}, ROW | {"name": "attention_mask"}],
        },
    ),
    (
        "LoadModel",
        "admin",
        "blind",
        {"name": "ours", "path": "tiny.calbin", "replace": True},
    ),
    ("DryRunLoad", "admin", "blind", {"name": "ours", "path": "tiny.calbin", "replace": True}),
    ("GetHistory", "read-only", "NOT_FOUND", {"name": "ours"}),
    ("Rollback", "admin", "NOT_FOUND", {"name": "ours"}),
    ("Apply", "admin", "blind", {"prune": True, "dry_run": True}),
    ("UnloadModel", "admin", "NOT_FOUND", {"name": "ours"}),
    ("UploadCalbin", "admin", "blind", PART),
    ("DeleteUpload", "admin", "NOT_FOUND", {"name": "ours-file"}),
    ("ProfileModel", "admin", "NOT_FOUND", OURS),
    ("Reset", "admin", "PERMISSION_DENIED", CHIP),
    ("Diagnose", "admin", "node", {"chip": "sim0-2"}),
    ("GetSupportDetails", "admin", "node", {}),
    ("Cordon", "admin", "node", CHIP),
    ("Drain", "admin", "node", CHIP),
    ("Uncordon", "admin", "node", CHIP),
    ("CreateVirtualDevice", "admin", "node", {"name": "new", "chips": ["sim0-2"]}),
    ("DeleteVirtualDevice", "admin", "node", {"name": "spare"}),
    ("Inject", "admin", "node", {"chip": "sim0-0", "kind": "slow-completion"}),
    ("ServerLive", None, "blind", {}),
    ("ServerReady", None, "blind", {}),
    ("ServerMetadata", "read-only", "blind", {}),
    ("ModelReady", "read-only", "blind", {"name": "ours"}),
    ("ModelMetadata", "read-only", "NOT_FOUND", {"name": "ours"}),
    ("ModelConfig", "read-only", "NOT_FOUND", {"name": "ours"}),
    ("RepositoryIndex", "read-only", "blind", {}),
    ("ModelInfer", "inference", "NOT_FOUND", ONE_TOKEN),
    ("ModelStreamInfer", "inference", "NOT_FOUND", ONE_TOKEN),
    (
        "RepositoryModelLoad",
        "admin",
        "blind",
        {
            "model_name": "ours",
            "parameters": {"config": {"string_param": '{"default_model_filename": "tiny.calbin"}'}},
        },
    ),
    ("RepositoryModelUnload", "admin", "blind", {"model_name": "ours"}),
    ("/health", None, "blind", None),
    ("/metrics", "read-only", "node", None),
    ("/v1/models", "read-only", "blind", None),
    ("/v1/models/ours", "read-only", "NOT_FOUND", None),
    ("/v1/completions", "inference", "NOT_FOUND", OURS | {"prompt": "a", "max_tokens": 1}),
    (
        "/v1/chat/completions",
        "inference",
        "NOT_FOUND",
        {"model": "ours-chat", "messages": [{"role": "user", "content": "a"}], "max_tokens": 1},
    ),
    ("/v1/embeddings", "inference", "NOT_FOUND", {"model": "ours-embed", "input": "a"}),
    (
        "/v1/rerank",
        "inference",
        "NOT_FOUND",
        {"model": "ours-rank", "query": "a", "documents": ["b"]},
    ),
]
HTTP_CODES = {200: "OK", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND"}


def token_of(caller):
    return f"the-token-of-{caller}"


def write_access(folder, callers):
    entries = []
    for name, (role, owner) in callers.items():
        proof = {"token_sha256": hashlib.sha256(token_of(name).encode()).hexdigest()}
        proof = {"certificate": name} if name.startswith("certified") else proof
        entries.append({"name": name, "role": role} | ({"owner": owner} if owner else {}) | proof)
    (folder / "access.json").write_text(json.dumps({"credentials": entries}))


class Node(Server):
    """Calling it uses its socket, which needs no credential."""

    def __init__(self, folder, root, generated):
        self.folder = folder
        authority = issue(folder, "ca")
        for name in ("server", "certified-user", "certified-stranger"):
            issue(folder, name, authority)
        write_access(folder, CALLERS)
        ports = [
            word for flag in ("--listen", "--http", "--metrics") for word in (flag, "127.0.0.1:0")
        ]
        tls = (
            "--tls-cert",
            folder / "server.pem",
            "--tls-key",
            folder / "server.key",
            "--client-ca",
            folder / "ca.pem",
        )
        places = (
            "--access",
            folder / "access.json",
            "--model-root",
            root,
            "--upload-dir",
            folder / "uploads",
        )
        self.log = folder / "log"
        with self.log.open("w") as log:
            super().__init__(
                "--driver",
                "sim:chips=3,memory=1GiB",
                "--allow-faults",
                *ports,
                *tls,
                *places,
                log=log,
            )
        self.port = self.started["addresses"][1]
        services = [
            *generated.api.DESCRIPTOR.services_by_name.values(),
            *service_pb2.DESCRIPTOR.services_by_name.values(),
        ]
        self.methods = {method.name: method for service in services for method in service.methods}

    def flags(self, caller):
        (self.folder / "token").write_text(token_of(caller) + "\n")
        return (
            "--address",
            self.port,
            "--ca",
            self.folder / "ca.pem",
            "--token-file",
            self.folder / "token",
        )

    def ask(self, caller, name, request, headers=None):
        """The status, and the text of the answer."""
        is_certified = caller.startswith("certified")
        files = (
            [self.folder / f"{caller}.{kind}" for kind in ("pem", "key")] if is_certified else []
        )
        headers = headers or {}
        if not is_certified and caller != "none":
            headers["authorization"] = f"Bearer {token_of(caller)}"
        return (self._ask_http if name.startswith("/") else self._ask_grpc)(
            files, headers, name, request
        )

    def _ask_http(self, files, headers, path, body):
        context = ssl.create_default_context(cafile=self.folder / "ca.pem")
        if files:
            context.load_cert_chain(*files)
        address = self.started["metrics_address" if path == "/metrics" else "http_address"]
        connection = http.client.HTTPSConnection(address, context=context)
        headers["Content-Type"] = "application/json"
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return HTTP_CODES.get(response.status, response.status), response.read().decode()

    def _ask_grpc(self, files, headers, name, fields):
        method = self.methods[name]
        request_type, response_type = map(
            message_factory.GetMessageClass, (method.input_type, method.output_type)
        )
        pems = [path.read_bytes() for path in [self.folder / "ca.pem", *reversed(files)]]
        with grpc.secure_channel(self.port, grpc.ssl_channel_credentials(*pems)) as channel:
            path = f"/{method.containing_service.full_name}/{name}"
            call = channel.stream_stream(
                path, request_type.SerializeToString, response_type.FromString
            )
            try:
                answer = next(
                    call(iter([request_type(**fields)]), metadata=list(headers.items()), timeout=60)
                )
            except grpc.RpcError as error:
                return error.code().name, error.details()
        if "there is no model" in getattr(answer, "error_message", ""):
            return "NOT_FOUND", answer.error_message
        return getattr(answer, "error_message", "") or "OK", str(answer)


@pytest.fixture(scope="module")
def node(tmp_path_factory, root, generated, real):
    (chat,) = [model["path"] for model in real("models")["models"] if model["name"] == "chat"]
    with Node(tmp_path_factory.mktemp("node"), root, generated) as started:
        started("vdevice", "create", "ours-device", "--chips", "sim0-0", "--owner", "red")
        started("vdevice", "create", "theirs", "--chips", "sim0-1", "--owner", "blue")
        started("upload", "ours-chat", chat)
        started("load", "ours-chat", "--vdevice", "ours-device", "--kv-tokens", 64)
        started("upload", "ours-rank", compiled(RERANKER, started.folder, "--context", 16))
        started("load", "ours-rank", "--vdevice", "ours-device")
        for name, file in [("ours", "tiny"), ("ours-embed", "embed")]:
            berth("load", name, f"{file}.calbin", *started.flags("red-boss"))
        yield started


@contextmanager
def prepared(node, name, root):
    """Sets up what a call would take away, and puts back what it may have changed."""
    if name == "DeleteVirtualDevice":
        invoke("vdevice", "create", "spare", "--chips", "sim0-2", "--address", node.address)
    if name in ("DeleteUpload", "ListUploads"):
        for owner in ("boss", "red-boss"):
            berth("upload", "ours-file", root / "tiny.calbin", *node.flags(owner))
    if name == "Rollback":
        for tokens in (320, 400):
            node("load", "ours", "--replace", "--kv-tokens", tokens)
    yield
    if name == "CreateVirtualDevice":
        invoke("vdevice", "delete", "new", "--address", node.address)
    if name in ("Cordon", "Drain"):
        node("uncordon", "sim0-0")
    if name.endswith(("UnloadModel", "ModelUnload")):
        node("load", "ours", "tiny.calbin", "--vdevice", "ours-device", "--replace")


def expected_status(caller, least, other_owners):
    if least is None:
        return "OK"
    if caller in STRANGERS:
        return "UNAUTHENTICATED"
    role, owner = CALLERS[caller]
    if ROLES.index(role) < ROLES.index(least) or (owner and other_owners == "node"):
        return "PERMISSION_DENIED"
    return other_owners if owner == "blue" and other_owners != "blind" else "OK"


def snapshot(node):
    models = [
        (model["name"], model["generation"], model["requests"])
        for model in node("models")["models"]
    ]
    return (
        models,
        [(chip["state"], chip["resets"]) for chip in node("health")["chips"]],
        node("vdevice", "list"),
    )


@pytest.mark.parametrize(
    ("name", "least", "other_owners", "request_"), TABLE, ids=[row[0] for row in TABLE]
)
def test_each_caller_gets_what_its_role_and_owner_allow(
    node, root, name, least, other_owners, request_
):
    for caller in [*STRANGERS, *CALLERS]:
        expected = expected_status(caller, least, other_owners)
        with prepared(node, name, root):
            is_harmless = least == "admin" and (expected != "OK" or caller == "blue-boss")
            before = is_harmless and snapshot(node)
            status, text = node.ask(caller, name, request_)
            assert status == expected, (caller, text)
            if caller == "blue-boss" and name in ("LoadModel", "RepositoryModelLoad"):
                node("unload", "blue/ours")  # That was a model of its own, beside red's.
            assert not is_harmless or snapshot(node) == before, caller
        if caller == "blue-boss" or caller in STRANGERS:
            # An error may repeat what was asked for.
            hidden = (
                {"ours", "sim0-0", "ours-device", "ours-embed", "ready: true"} if least else set()
            )
            assert {
                word for word in hidden if word in text and word not in f"{name}{request_}"
            } == set()
    if least:
        assert node.ask("boss", name, request_, {"origin": "null"})[0] == "PERMISSION_DENIED"


def test_the_table_has_every_call(node):
    served = {name for name in node.methods if node.ask("none", name, {})[0] != "UNIMPLEMENTED"}
    assert served == {row[0] for row in TABLE if not row[0].startswith("/")}


def test_an_owner_sees_its_own(node):
    assert [chip["id"] for chip in berth("health", *node.flags("red-reader"))["chips"]] == [
        "sim0-0"
    ]
    assert "ours-embed" in node.ask("red-reader", "/v1/models", None)[1]
    assert "model_loaded" in node.ask("red-reader", "ListEvents", {})[1]


def test_two_owners_use_one_name_and_each_sees_only_its_own_events(node):
    blue = node.flags("blue-boss")
    since = node("events")["events"][-1]["sequence"]
    loaded = berth("load", "ours", "embed.calbin", *blue)
    assert (loaded["name"], loaded["owner"], loaded["chips"]) == ("ours", "blue", ["sim0-1"])
    assert berth("embed", "ours", "--text", "a", *blue)["embedding"]
    assert berth("health", *blue)["chips"][0]["models"] == ["ours"]
    owners = {model["name"]: model["owner"] for model in node("models")["models"]}
    assert (owners["ours"], owners["blue/ours"]) == ("red", "blue")
    assert node.ask("red-user", "Generate", OURS | {"tokens": [1], "max_tokens": 1})[0] == "OK"
    berth("unload", "ours", *blue)

    def news(caller):
        events = berth("events", *node.flags(caller))["events"]
        return [(e["kind"], e["subject"]) for e in events if e["sequence"] > since]

    assert {("model_loaded", "ours"), ("requested", "ours")} <= set(news("blue-boss"))
    assert news("red-reader") == []


def test_an_owner_cannot_leave_its_virtual_device(node, root):
    blue = node.flags("blue-boss")
    assert "that owner's" in refusal("load", "x", "tiny.calbin", "--vdevice", "ours-device", *blue)
    assert "sim0-0" in refusal("load", "x", "tiny.calbin", "--chips", "sim0-0", *blue)
    (path,) = node.folder.glob("uploads/node/ours-chat.calbin")
    for outside in (path, "../node/ours-chat.calbin", "../elsewhere"):
        assert "outside" in refusal("load", "x", outside, *blue)
    berth("reset", "sim0-1", *blue)
    node("load", "guest", "tiny.calbin", "--chips", "sim0-1")
    assert "has alone" in refusal("reset", "sim0-1", *blue)
    assert "another model holds" in refusal("load", "x", "tiny.calbin", "--kv-tokens", 2**24, *blue)
    node("unload", "guest")


def test_credentials_share_no_prefixes(node):
    def reused(caller):
        request = ("--tokens", ",".join(["3"] * 70), "--max-tokens", 1, "--owner", "same")
        return berth("generate", "ours", *request, *node.flags(caller))["reused_prompt_tokens"]

    assert [reused("user"), reused("red-user"), reused("user")] == [0, 0, 64]


def test_a_change_is_logged_with_who_asked_and_no_token_is(node):
    berth("reset", "sim0-2", *node.flags("boss"))
    refusal("unload", "a\nforged line", *node.flags("red-boss"))
    log = node.log.read_text()
    assert any(
        '"boss" at 127.0.0.1:' in line and "asked to reset" in line for line in log.splitlines()
    )
    assert "\nforged" not in log and "the-token-of" not in log


def test_a_certificate_from_another_authority_or_plain_text_gets_nowhere(node, tmp_path):
    issue(tmp_path, "certified-user", issue(tmp_path, "ca"))
    for folder, works in [(node.folder, True), (tmp_path, False)]:
        pair = [folder / f"certified-user.{kind}" for kind in ("pem", "key")]
        flags = (
            "--address",
            node.port,
            "--ca",
            node.folder / "ca.pem",
            "--cert",
            pair[0],
            "--key",
            pair[1],
        )
        assert (invoke("models", *flags).returncode == 0) == works
    with pytest.raises(OSError):
        node._ask_http(pair, {}, "/v1/models", None)
    assert "If it has TLS" in refusal("models", "--address", node.port)


def test_a_credential_is_revoked_without_a_restart(node):
    def reload(kind):
        since = node("events")["events"][-1]["sequence"]
        node.process.send_signal(signal.SIGHUP)
        # It need not be the last event: the follower's refusal can come straight after it.
        eventually(lambda: kind in node.event_kinds(after=since))

    with node.start("events", "--follow", *node.flags("reader")[-2:]) as follower:
        follower.stdout.readline()
        (node.folder / "access.json").write_text("{")
        reload("access_not_reloaded")
        assert node.ask("reader", "ListModels", {})[0] == "OK"
        write_access(
            node.folder, {name: caller for name, caller in CALLERS.items() if name != "reader"}
        )
        reload("access_reloaded")
        assert follower.wait(timeout=60) == 1
    assert node.ask("reader", "ListModels", {})[0] == "UNAUTHENTICATED"
    write_access(node.folder, CALLERS)
    node.process.send_signal(signal.SIGHUP)
    eventually(lambda: node.ask("reader", "ListModels", {})[0] == "OK")


@pytest.mark.parametrize("flag", ["--listen", "--http", "--metrics"])
def test_a_port_beyond_loopback_needs_tls_and_credentials(node, tmp_path, flag):
    write_access(tmp_path, {})
    serve = ("serve", "--listen", "127.0.0.1:0", flag, "0.0.0.0:0")
    tls = ("--tls-cert", node.folder / "server.pem", "--tls-key", node.folder / "server.key")
    access = ("--access", tmp_path / "access.json")
    for half in [(), tls, access]:
        assert "needs TLS" in refusal(*serve, *half)
    # These get past that check, and stop at the next, before they listen.
    for whole in [tls + access, ("--insecure",)]:
        assert "not a folder" in refusal(*serve, *whole, "--model-root", tmp_path / "gone")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            '{"name": "a", "role": "root", "token": "s3cret-s3cret-s3cret"}',
            "read-only, inference or admin",
        ),
        ('{"name": "a", "role": "admin", "token": "s3cret"}', "at least 16"),
        ('{"name": "a", "role": "admin", "token": "s3cret-s3cret-s3cret", "ownr": "b"}', '"ownr"'),
        (
            '{"name": "a", "role": "admin", "token": "s3cret-s3cret-s3cret", "owner": ""}',
            "not empty",
        ),
        ('{"name": "a", "role": "admin"}', "needs one of"),
        ('{"name": "a", "role": "admin", "certificate": "a"}', "--client-ca"),
        ('{"name": "a", "role": "admin", "token": "s3cret-s3cret-s3cret}', "not valid JSON"),
    ],
)
def test_a_wrong_access_file_stops_the_server_and_shows_no_token(tmp_path, text, words):
    (tmp_path / "access.json").write_text(f'{{"credentials": [{text}]}}')
    message = refusal("serve", "--listen", "127.0.0.1:0", "--access", tmp_path / "access.json")
    assert words in message and "s3cret" not in message


def test_a_key_must_belong_to_its_certificate(node):
    tls = ("--tls-cert", node.folder / "server.pem", "--tls-key", node.folder / "ca.key")
    assert "is not the unencrypted key" in refusal("serve", "--listen", "127.0.0.1:0", *tls)
