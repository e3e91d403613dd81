"""A stand-in for the Hugging Face hub on loopback, which huggingface_hub can use too."""

import hashlib
import http.server
import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

COMMIT = "c0ffee" + "0" * 34


def _git_id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Hub(http.server.ThreadingHTTPServer):
    """Serves folders as models, to the token "secret". It redirects requests for weights."""

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        # By model and revision: the commit and its files.
        self.models = {"owner/tiny": {"main": (COMMIT, folder)}}
        # The method, the file or "listing", and the range of each request.
        self.log: list[tuple[str, str, str | None]] = []
        # By file or "listing": the statuses and headers that its next requests get.
        self.faults: dict[str, list[tuple[int, dict[str, Any]]]] = {}
        self.mangle: Any = bytes  # What happens to weights on their way.
        self.is_mirror = False  # A mirror's 404 does not say what is missing.

    def handle_error(self, *_: Any) -> None:
        """A client that has read enough hangs up."""


class _Handler(http.server.BaseHTTPRequestHandler):
    server: Hub

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_GET(self) -> None:
        path = urlsplit(self.path).path
        api = re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+))?", path)
        found = api or re.fullmatch(r"/([^/]+/[^/]+)/(resolve|storage)/([^/]+)/(.+)", path)
        if not found:
            return self.answer(404)
        name = "listing" if api else unquote(found[4])
        self.server.log.append((self.command, name, self.headers["Range"]))
        if self.server.faults.get(name):
            return self.answer(*self.server.faults[name].pop(0))
        if self.headers["Authorization"] != "Bearer secret" or found[1] not in self.server.models:
            return self.answer(401)
        revisions = self.server.models[found[1]]
        revisions = revisions | {entry[0]: entry for entry in revisions.values()}
        if (revision := unquote(found[3] or "main")) not in revisions:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        commit, folder = revisions[revision]
        if api:
            return self.list(found[1], commit, folder, is_tree=found[2] == "tree")
        if not (folder / name).is_file():
            absent = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
            return self.answer(404, {} if self.server.is_mirror else absent)

        data = (folder / name).read_bytes()
        headers: dict[str, Any] = {"ETag": f'"{_git_id(data)}"'}
        headers["X-Repo-Commit"] = commit
        if found[2] == "resolve" and name.endswith((".safetensors", ".gguf")):
            headers["X-Linked-ETag"] = f'"{hashlib.sha256(data).hexdigest()}"'
            headers["Location"] = f"/{found[1]}/storage/{commit}/{quote(name)}"
            return self.answer(302, headers | {"X-Linked-Size": len(data)})
        start = int((self.headers["Range"] or "bytes=0-")[6:-1])
        self.answer(206 if start else 200, headers | {"Content-Length": len(data) - start})
        if self.command == "GET":
            rest = data[start:]
            self.wfile.write(self.server.mangle(rest) if found[2] == "storage" else rest)

    def list(self, model: str, commit: str, folder: Path, is_tree: bool) -> None:
        paths = [path for path in folder.rglob("*") if path.is_file()]
        files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
        tree = [
            {"type": "file", "path": name, "size": len(data), "oid": _git_id(data)}
            for name, data in files.items()
        ]
        info = {"id": model, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        body = json.dumps(tree if is_tree else info).encode()
        self.answer(200, {"Content-Length": len(body)})
        self.wfile.write(body)

    def answer(self, status: int, headers: dict[str, Any] | None = None) -> None:
        self.send_response(status)
        for key, value in ({"Content-Length": 0} | (headers or {})).items():
            self.send_header(key, str(value))
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass
