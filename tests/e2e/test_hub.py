"""Downloads, from a stand-in for the hub on loopback."""

import json
import shutil
import sys
import threading
import time

import huggingface_hub
import pytest

from tests.checkpoints import edit_json, write_adapter, write_embedder, write_model
from tests.e2e.hub_double import COMMIT, Hub
from tests.gguf_files import Type, write_gguf
from tests.harness import berth, invoke, refusal

OTHER_COMMIT = "beef" + "1" * 36


@pytest.fixture
def hub(source, tmp_path):
    with Hub(source) as server:
        server.folder, server.cache = source, tmp_path / "home/hub"
        server.output = ("-o", tmp_path / "out.calbin")
        server.command = ("compile", "owner/tiny", *server.output)
        server.env = {
            "HF_ENDPOINT": server.address + "/",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": "",
            "HF_TOKEN": "secret",
            "XDG_CACHE_HOME": str(tmp_path / "cache"),
        }
        server.client = {"endpoint": server.address, "token": "secret", "cache_dir": server.cache}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def saved_embedder(tmp_path_factory):
    return write_embedder(tmp_path_factory.mktemp("embedder"), "bert", "cls")


@pytest.fixture
def embedder(hub, saved_embedder, tmp_path):
    """Makes owner/tiny a model whose results depend on modules.json."""
    hub.models["owner/tiny"]["main"] = (COMMIT, saved_embedder)
    return saved_embedder


def digest_of(hub, source="owner/tiny", *options, **env):
    return berth("compile", source, *hub.output, *options, env=hub.env | env)["digest"]


def downloads(hub):
    return {path.name for path in hub.cache.glob("*/snapshots/*/**/*") if path.is_file()}


def test_the_cache_is_that_of_huggingface_hub_and_serves_without_a_network(hub):
    digest = digest_of(hub)
    assert digest == digest_of(hub, hub.folder)
    cached = huggingface_hub.try_to_load_from_cache("owner/tiny", "model.safetensors", hub.cache)
    with open(cached, "rb") as file:
        assert file.read() == (hub.folder / "model.safetensors").read_bytes()
    absent = huggingface_hub.try_to_load_from_cache("owner/tiny", "modules.json", hub.cache)
    assert absent is huggingface_hub._CACHED_NO_EXIST
    assert not huggingface_hub.scan_cache_dir(hub.cache).warnings

    hub.log.clear()
    digest_of(hub)
    assert invoke(*hub.command, env=hub.env | {"HF_HUB_OFFLINE": "1"}).stderr == ""
    assert hub.log == [("HEAD", "config.json", None)]
    hub.shutdown()
    hub.server_close()
    assert digest_of(hub) == digest


def test_a_broken_download_resumes_for_as_long_as_it_advances(hub):
    hub.mangle = lambda data: data[:30_000]
    digest_of(hub)
    assert ("GET", "model.safetensors", "bytes=300000-") in hub.log


def test_a_corrupt_download_is_refused_and_not_kept(hub):
    hub.mangle = lambda data: data[:-1] + bytes([data[-1] ^ 1])
    assert "does not match the hub's hash" in refusal(*hub.command, env=hub.env)
    hub.mangle = bytes
    digest_of(hub)


def test_refusals_say_what_to_do(hub):
    assert "set HF_TOKEN" in refusal(*hub.command, env=hub.env | {"HF_TOKEN": "wrong"})
    hub.faults["config.json"] = [(403, {"X-Error-Code": "GatedRepo"})]
    assert "ask for access" in refusal(*hub.command, env=hub.env)
    assert "is not cached" in refusal(*hub.command, env=hub.env | {"HF_HUB_OFFLINE": "1"})
    edit_json(hub.folder / "config.json", model_type="mamba")
    assert "mamba" in refusal(*hub.command, env=hub.env)
    assert {name for _, name, _ in hub.log} == {"config.json"}


@pytest.mark.parametrize(
    ("file", "contents", "message"),
    [
        ("tokenizer.json", {"model": {"type": "WordLevel"}}, "WordLevel"),
        ("tokenizer_config.json", {"split_special_tokens": True}, "split_special_tokens"),
        ("adapter_config.json", {"peft_type": "IA3"}, "IA3"),
        ("config.json", {"architectures": ["LlamaForSequenceClassification"]}, "classifiers"),
        ("config.json", {"architectures": ["LlamaForTokenClassification"]}, "classifiers"),
    ],
)
def test_side_files_are_refused_before_the_weights(file, contents, message, hub):
    (hub.folder / file).exists() or (hub.folder / file).write_text("{}")
    edit_json(hub.folder / file, **contents)
    assert message in refusal(*hub.command, env=hub.env)
    assert message in refusal("run", "owner/tiny", "--tokens", "1", env=hub.env)
    assert "model.safetensors" not in {name for _, name, _ in hub.log}


@pytest.mark.parametrize("has_listing", [True, False])
def test_a_plain_404_does_not_make_a_file_absent(has_listing, hub, embedder):
    hub.faults["modules.json"] = [(404, {})]
    if not has_listing:
        hub.faults["listing"] = [(404, {})] * 2
        assert "cannot tell whether owner/tiny has modules.json" in refusal(
            *hub.command, env=hub.env
        )
        assert (
            huggingface_hub.try_to_load_from_cache("owner/tiny", "modules.json", hub.cache) is None
        )
    assert digest_of(hub) == digest_of(hub, embedder)


def test_the_list_of_files_overrules_a_wrong_note_of_absence(hub, embedder):
    note = hub.cache / "models--owner--tiny/.no_exist" / COMMIT / "modules.json"
    note.parent.mkdir(parents=True)
    note.touch()
    assert digest_of(hub) == digest_of(hub, embedder)


def test_a_mirror_that_gives_only_plain_404s_works_online_and_offline(hub):
    hub.is_mirror = True
    assert digest_of(hub) == digest_of(hub, hub.folder)
    assert not list(hub.cache.glob("*/.no_exist"))
    result = invoke(*hub.command, env=hub.env | {"HF_HUB_OFFLINE": "1"})
    assert (result.returncode, result.stderr) == (0, "")


def test_offline_a_file_that_was_never_fetched_is_not_taken_for_absent(hub, embedder):
    for file in ("config.json", "model.safetensors", "tokenizer.json"):
        huggingface_hub.hf_hub_download("owner/tiny", file, **hub.client)
    offline = hub.env | {"HF_HUB_OFFLINE": "1"}
    assert 'modules.json of "owner/tiny" is not cached' in refusal(*hub.command, env=offline)

    huggingface_hub.snapshot_download("owner/tiny", **hub.client)
    assert invoke(*hub.command, env=offline).stderr == ""
    assert digest_of(hub, HF_HUB_OFFLINE="1") == digest_of(hub, embedder)
    next(hub.cache.glob("*/snapshots/*/tokenizer_config.json")).unlink()
    assert "tokenizer_config.json of owner/tiny: it is not cached" in refusal(
        *hub.command, env=offline
    )


def test_offline_a_generator_names_the_files_that_the_cache_is_silent_about(hub):
    for file in ("config.json", "model.safetensors"):
        huggingface_hub.hf_hub_download("owner/tiny", file, **hub.client)
    result = invoke(*hub.command, env=hub.env | {"HF_HUB_OFFLINE": "1"})
    assert result.returncode == 0
    assert "the cache does not say" in result.stderr and "tokenizer.json" in result.stderr


@pytest.mark.parametrize(
    ("file", "headers"),
    [
        ("config.json", {"Retry-After": 1}),
        ("model.safetensors", {"RateLimit": '"resolvers";r=0;t=1'}),
    ],
)
def test_a_429_is_waited_out(file, headers, hub):
    hub.faults[file] = [(429, headers)]
    start = time.monotonic()
    result = invoke(*hub.command, env=hub.env)
    assert result.returncode == 0 and "answered 429. Trying again in 1 s" in result.stderr
    assert time.monotonic() - start >= 1


def test_server_errors_are_retried_and_a_long_wait_is_reported(hub):
    hub.faults["config.json"] = [(429, {"Retry-After": 3600})]
    assert "Try again in 3600 s" in refusal(*hub.command, env=hub.env)
    hub.faults = {"config.json": [(503, {})], "tokenizer.json": [(502, {}), (500, {})]}
    assert digest_of(hub) == digest_of(hub, hub.folder)


@pytest.mark.parametrize("status", [401, 403, 429, 503])
def test_a_cached_model_is_used_when_the_hub_refuses(status, hub):
    digest = digest_of(hub)
    hub.faults["config.json"] = [(status, {"X-Error-Code": "GatedRepo"})] * 2
    assert huggingface_hub.hf_hub_download("owner/tiny", "config.json", **hub.client)
    result = invoke(*hub.command, "--json", env=hub.env)
    assert json.loads(result.stdout)["digest"] == digest
    assert f"using the cached commit {COMMIT}" in result.stderr and str(status) in result.stderr


ASK_HUGGINGFACE_HUB = """
import json
from huggingface_hub import constants
from huggingface_hub.utils import get_token_to_send
print(json.dumps([constants.HF_HUB_CACHE, constants.HF_HUB_OFFLINE, get_token_to_send(None)]))
"""


@pytest.mark.parametrize(
    "variables",
    [
        {"HF_TOKEN": " secret\r\n", "HF_HOME": "~/hf", "HF_HUB_OFFLINE": "off"},
        {"HF_TOKEN_PATH": "~/other/token", "HF_HUB_CACHE": "${HOME}/a/$DISK", "DISK": "b"},
        {"HUGGING_FACE_HUB_TOKEN": "secret", "HUGGINGFACE_HUB_CACHE": "~/old"},
        {"HF_HOME": "$HOME/other", "HF_HUB_OFFLINE": "2"},
        {"HF_TOKEN": "secret", "TRANSFORMERS_OFFLINE": "Yes"},
        {"HF_TOKEN": "secret", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"},
    ],
)
def test_variables_mean_what_they_mean_to_huggingface_hub(variables, hub, tmp_path, monkeypatch):
    for name in ("HF_HOME", "HF_HUB_CACHE", "HF_TOKEN", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/token").write_text("secret\n")
    env = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.address} | variables
    theirs = invoke("-c", ASK_HUGGINGFACE_HUB, program=sys.executable, env=env)
    cache, is_offline, token = json.loads(theirs.stdout)

    result = invoke(*hub.command, env=env, cwd=tmp_path)
    assert (not hub.log, result.returncode == 0) == (
        is_offline,
        token is not None and not is_offline,
    )
    if result.returncode == 0:
        assert huggingface_hub.try_to_load_from_cache("owner/tiny", "config.json", cache)


def test_revisions_and_pasted_addresses(hub, tmp_path):
    other = write_model(tmp_path / "other/inner", "gpt2")
    hub.models["owner/tiny"] |= {"v2": (OTHER_COMMIT, other), "refs/pr/1": (OTHER_COMMIT, other)}
    hub.models["owner/nested"] = {"main": (COMMIT, other.parent)}
    main, second = digest_of(hub, hub.folder), digest_of(hub, other)
    for name, expected in [
        ("https://huggingface.co/owner/tiny", main),
        ("hf.co/owner/tiny/", main),
        (f"{hub.address}/owner/tiny?library=transformers", main),
        ("https://huggingface.co/owner/tiny/blob/main/config.json", main),
        ("https://huggingface.co/owner/tiny/tree/v2", second),
        ("https://huggingface.co/owner/tiny/tree/refs%2Fpr%2F1", second),
        ("https://huggingface.co/owner/nested/tree/main/inner", second),
        ("owner/tiny@v2", second),
    ]:
        assert digest_of(hub, name) == expected, name
    for revision in ("v2", "refs/pr/1", OTHER_COMMIT):
        for offline in ("0", "1"):
            actual = digest_of(hub, "owner/tiny", "--revision", revision, HF_HUB_OFFLINE=offline)
            assert actual == second
        cached = huggingface_hub.try_to_load_from_cache(
            "owner/tiny", "config.json", hub.cache, revision
        )
        assert OTHER_COMMIT in cached
    assert digest_of(hub, HF_HUB_OFFLINE="1") == main

    for name, options, message in [
        ("owner/tiny", ("--revision", "v3"), 'no branch, tag or commit "v3"'),
        ("owner/tiny", ("--revision", "../../x"), "is not the name of a branch"),
        ("owner/tiny@v2", ("--revision", "main"), "Give one of them"),
        (hub.folder, ("--revision", "main"), "is a local path"),
        ("https://huggingface.co/datasets/owner/tiny", (), "not the address of a model"),
        ("ftp://127.0.0.1/owner/tiny", (), "set HF_ENDPOINT"),
    ]:
        assert message in refusal("compile", name, *hub.output, *options, env=hub.env)


def test_a_tag_chooses_one_gguf_file(hub):
    for kind in (Type.F16, Type.BF16):
        file = write_gguf(hub.folder, hub.folder / f"Tiny-{kind.name}.gguf", kind)
    assert digest_of(hub, "owner/tiny:bf16") == digest_of(hub, file)
    assert {name for _, name, _ in hub.log} == {"listing", "Tiny-BF16.gguf"}
    page = "https://huggingface.co/owner/tiny/resolve/main/Tiny-BF16.gguf?download=true"
    assert digest_of(hub, page) == digest_of(hub, file)
    message = refusal("compile", "owner/tiny:Q4_K_M", *hub.output, env=hub.env)
    assert "Name one of: Tiny-BF16.gguf, Tiny-F16.gguf" in message


@pytest.mark.parametrize(
    "name", ["gguf/Q8_0/m-Q8_0.gguf", "m+v2-Q8_0.gguf", "m_q8_0.gguf", "m #2 (Q8_0_final).gguf"]
)
def test_a_tag_is_found_in_any_usual_name(name, hub, tmp_path):
    folder = tmp_path / "ggufs"
    (folder / name).parent.mkdir(parents=True)
    file = write_gguf(hub.folder, folder / name)
    hub.models["owner/tiny"]["main"] = (COMMIT, folder)
    expected = digest_of(hub, file)
    assert digest_of(hub) == expected  # The only file needs no tag.
    for other in ("m-Q8_0_L.gguf", "m-IQ8_0.gguf", "mmproj-Q8_0.gguf"):
        (folder / other).touch()
    assert digest_of(hub, "owner/tiny:Q8_0") == expected
    assert digest_of(hub, "owner/tiny:Q8_0", HF_HUB_OFFLINE="1") == expected
    assert huggingface_hub.try_to_load_from_cache("owner/tiny", name, hub.cache)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "mamba"}, "mamba"),
        ({"keys": {"llama.expert_count": 8}}, "expert_count"),
        ({"keys": {"general.type": "adapter"}}, "adapter"),
        ({"keys": {"tokenizer.ggml.model": "t5", "tokenizer.ggml.tokens": ["a"]}}, "t5"),
    ],
)
def test_a_gguf_file_is_refused_from_its_header(options, message, hub):
    write_gguf(hub.folder, hub.folder / "Tiny-F32.gguf", **options)
    assert message in refusal("compile", "owner/tiny:F32", *hub.output, env=hub.env)
    assert not list(hub.cache.glob("*/blobs/*"))


def test_an_adapter_on_the_hub_brings_its_base_model(hub, tmp_path):
    adapter = write_adapter(hub.folder, tmp_path / "adapter", target_modules=["q_proj"])
    hub.models["owner/adapter"] = {"main": (OTHER_COMMIT, adapter)}
    expected = digest_of(hub, adapter)
    assert "does not exist" in refusal("compile", "owner/adapter", *hub.output, env=hub.env)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="owner/tiny")
    shutil.rmtree(hub.cache)
    assert digest_of(hub, "owner/adapter") == expected != digest_of(hub)
    assert {"adapter_model.safetensors", "model.safetensors"} <= downloads(hub)
