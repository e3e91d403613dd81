"""Downloads, from a stand-in for the hub on loopback."""

import hashlib
import http.server
import json
import threading

import huggingface_hub
import pytest

from tests.checkpoints import edit_json
from tests.gguf_files import Type, write_gguf
from tests.harness import berth, refusal

COMMIT = "c0ffee" + "0" * 34


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves a folder as owner/tiny. Weights are redirected, as large files are."""

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub = self.server
        name = self.path.rsplit("/", 1)[1]
        hub.log.append((self.command, name, self.headers["Range"]))
        if self.headers["Authorization"] != "Bearer secret":
            return self.answer(401)
        if self.path == "/api/models/owner/tiny":
            files = [{"rfilename": path.name} for path in hub.folder.iterdir()]
            listing = json.dumps({"sha": COMMIT, "siblings": files}).encode()
            self.answer(200, {"Content-Length": len(listing)})
            return self.wfile.write(listing)
        if not (hub.folder / name).exists():
            return self.answer(404)
        data = (hub.folder / name).read_bytes()
        headers = {"ETag": hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()}
        if self.path.startswith("/owner/tiny/"):
            headers["X-Repo-Commit"] = COMMIT
            if name.endswith((".safetensors", ".gguf")):
                headers["X-Linked-ETag"] = f'"{hashlib.sha256(data).hexdigest()}"'
                headers |= {"X-Linked-Size": len(data), "Location": f"/storage/{name}"}
                return self.answer(302, headers)
        start = int((self.headers["Range"] or "bytes=0-")[6:-1])
        self.answer(206 if start else 200, headers | {"Content-Length": len(data) - start})
        if self.command == "GET":
            self.wfile.write(hub.mangle(data[start:]) if "storage" in self.path else data[start:])

    def answer(self, status, headers=()):
        self.send_response(status)
        for key, value in ({"Content-Length": 0} | dict(headers)).items():
            self.send_header(key, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(source, tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.log, server.mangle = source, [], bytes
        server.command = ("compile", "owner/tiny", "-o", tmp_path / "out.calbin")
        server.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}/",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": "",
            "HF_TOKEN": "secret",
        }
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_the_cache_is_that_of_huggingface_hub_and_serves_without_a_network(hub, root, tmp_path):
    digest = berth(*hub.command, env=hub.env)["digest"]
    assert digest == berth("verify", root / "tiny.calbin")["digest"]
    cached = huggingface_hub.hf_hub_download(
        "owner/tiny", "model.safetensors", cache_dir=tmp_path / "home/hub", local_files_only=True
    )
    with open(cached, "rb") as file:
        assert file.read() == (hub.folder / "model.safetensors").read_bytes()

    hub.log.clear()
    berth(*hub.command, env=hub.env)
    berth(*hub.command, env=hub.env | {"HF_HUB_OFFLINE": "1"})
    assert hub.log == [("HEAD", "config.json", None)]
    hub.shutdown()
    hub.server_close()
    assert berth(*hub.command, env=hub.env)["digest"] == digest


def test_a_broken_download_resumes(hub):
    hub.mangle = lambda data: data[:200_000]
    berth(*hub.command, env=hub.env)
    assert ("GET", "model.safetensors", "bytes=200000-") in hub.log


def test_a_corrupt_download_is_refused_and_not_kept(hub):
    hub.mangle = lambda data: data[:-1] + bytes([data[-1] ^ 1])
    assert "does not match the hub's hash" in refusal(*hub.command, env=hub.env)
    hub.mangle = bytes
    berth(*hub.command, env=hub.env)


def test_refusals_say_what_to_do_and_come_before_the_weights(hub):
    assert "set HF_TOKEN" in refusal(*hub.command, env=hub.env | {"HF_TOKEN": "wrong"})
    edit_json(hub.folder / "config.json", model_type="mamba")
    assert "mamba" in refusal(*hub.command, env=hub.env)
    assert {name for _, name, _ in hub.log} == {"config.json"}


def test_a_tag_chooses_one_gguf_file(hub, tmp_path):
    for kind in (Type.F16, Type.BF16):
        file = write_gguf(hub.folder, hub.folder / f"Tiny-{kind.name}.gguf", kind)
    output = hub.command[2:]
    digest = berth("compile", "owner/tiny:bf16", *output, env=hub.env)["digest"]
    assert {name for _, name, _ in hub.log} == {"tiny", "Tiny-BF16.gguf"}
    assert digest == berth("compile", file, *output)["digest"]
    message = refusal("compile", "owner/tiny:Q4_K_M", *output, env=hub.env)
    assert "Name one of: Tiny-BF16.gguf, Tiny-F16.gguf" in message

    write_gguf(hub.folder, hub.folder / "Tiny-F32.gguf", architecture="mamba")
    assert "mamba" in refusal("compile", "owner/tiny:F32", *output, env=hub.env)
    assert len(list((tmp_path / "home/hub").glob("*/blobs/*"))) == 1
