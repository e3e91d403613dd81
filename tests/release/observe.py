"""What freeze.py records of a release, and the tests then look for in today's `berth`."""

import json
import re
import tempfile
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import Server, berth, invoke, run_with_logits

DRIVER = "sim:boards=2,chips=2,links=all"
NEW_TOKENS = 6
# The folder that a frozen state's absolute paths are under.
STATE_ROOT = Path("/tmp/berth-release")
TOKENS = {owner: f"the-token-of-{owner}-team" for owner in ("red", "blue")}


def run_decoder(calbin: Path, prompt: list[int], options: list[str]) -> tuple[list[int], Any]:
    """The new tokens and their logits."""
    return run_with_logits(calbin, prompt, NEW_TOKENS, "--driver", DRIVER, *options)


def embed(calbin: Path, text: str) -> Any:
    with Server("--load", f"model={calbin}") as server:
        return np.array([server("embed", "model", "--text", text)["embedding"]], np.float32)


def serve_state(root: Path) -> Server:
    """A server on a state folder, with its uploads and credentials."""
    folders = ("--state-dir", root / "state", "--upload-dir", root / "uploads")
    access = ("--model-root", root / "models", "--access", root / "access.json")
    return Server("--driver", DRIVER, *folders, *access)


def as_owner(server: Server, owner: str, *arguments: Any) -> Any:
    return berth(*arguments, "--address", server.address, env={"BERTH_TOKEN": TOKENS[owner]})


def stored_facts(server: Server) -> dict[str, Any]:
    """All that a server must know again after a restart, as its callers see it."""

    def pick(rows: list[Any], *keys: str) -> dict[str, Any]:
        return {row[keys[0]]: {key: row[key] for key in keys[1:]} for row in rows}

    models = server("models")["models"]
    devices = server("vdevice", "list")["virtual_devices"]
    facts = {
        "models": pick(
            models, "name", "state", "digest", "chips", "pinned", "virtual_device", "kv_tokens"
        ),
        "expert budgets": {
            m["name"]: m["experts"]["budget_bytes"] for m in models if "experts" in m
        },
        "helpers": {m["name"]: m["assist"]["chip"] for m in models if "assist" in m},
        "virtual devices": pick(devices, "name", "chips", "memory_quota_bytes", "owner", "models"),
        "chips": pick(server("health")["chips"], "id", "state", "recoveries_left"),
        "uploads": pick(server("uploads")["uploads"], "name", "size"),
    }
    for owner in TOKENS:
        facts[owner] = {
            "models": sorted(m["name"] for m in as_owner(server, owner, "models")["models"]),
            "uploads": pick(as_owner(server, owner, "uploads")["uploads"], "name", "size"),
        }
    return facts


def flags(*command: str) -> set[str]:
    """Each command with each of its flags, such as "berth load --chips"."""
    text = invoke(*command, "--help").stdout
    name = " ".join(["berth", *command])
    found = {name}
    for spellings in re.findall(r"^ {2,12}(?:(-\w), +)?(--[\w-]+)", text, re.MULTILINE):
        found |= {f"{name} {flag}" for flag in spellings if flag}
    for inner in re.findall(r"^  ([a-z]+) {2,}\S", text, re.MULTILINE):
        found |= flags(*command, inner)
    return found


def _keys(value: Any, path: str) -> set[str]:
    """The path of each key, with its JSON type. A null has none."""
    if isinstance(value, dict):
        return {key for name, inner in value.items() for key in _keys(inner, f"{path}.{name}")}
    if isinstance(value, list):
        return {path + "[]"}.union(*(_keys(inner, path + "[]") for inner in value))
    kinds = {bool: "boolean", int: "number", float: "number", str: "string"}
    return {path} if value is None else {path, f"{path}: {kinds[type(value)]}"}


def _http(address: str, route: str, body: Any = None) -> str:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(
        f"http://{address}{route}", data, {"Content-Type": "application/json"}
    )
    try:
        return (
            urllib.request.build_opener(urllib.request.ProxyHandler({}))
            .open(request)
            .read()
            .decode()
        )
    except urllib.error.HTTPError as error:
        return error.read().decode()


def _http_keys(address: str) -> set[str]:
    chat = {"model": "chat", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 4}
    text = {"model": "chat", "prompt": "the ship", "max_tokens": 4}
    stream = {"stream": True, "stream_options": {"include_usage": True}}
    found = set()
    for route, body in [
        ("/v1/models", None),
        ("/v1/models/chat", None),
        ("/v1/models/absent", None),
        ("/v1/embeddings", {"model": "encoder", "input": "the ship"}),
        ("/v1/completions", text),
        ("/v1/chat/completions", chat),
    ]:
        found |= _keys(json.loads(_http(address, route, body)), route + " ")
    for route, body in [("/v1/completions", text), ("/v1/chat/completions", chat)]:
        for event in re.findall(
            r"^data: (\{.*)", _http(address, route, body | stream), re.MULTILINE
        ):
            found |= _keys(json.loads(event), route + " stream ")
    return found


def _metrics(address: str) -> set[str]:
    """Each sample's name and type, alone and with each of its labels."""
    return {
        f"{sample.name} {family.type} {label}".strip()
        for family in text_string_to_metric_families(_http(address, "/metrics"))
        for sample in family.samples
        for label in ["", *sample.labels]
    }


def outputs(calbins: Path) -> dict[str, set[str]]:
    """The JSON keys and the metrics that a tour of the commands and routes shows."""
    keys: set[str] = set()
    chat = calbins / "chat-q8.calbin"
    short = ("--max-tokens", 2)
    load = ("--prompt-tokens", 4, "--new-tokens", 2)
    for command in [
        ("version",),
        ("verify", chat),
        ("inspect", chat, "--disassemble"),
        ("tokenize", chat, "--text", "the ship"),
        ("run", chat, "--prompt", "the ship", *short),
        ("bench", chat, *load),
        ("conformance", "--driver", "sim", "--filter", "Abi"),
    ]:
        keys |= _keys(berth(*command), f"berth {command[0]} ")
    keys |= _keys(json.loads(invoke("verify", calbins, "--json").stdout), "failure ")

    ports = ("--http", "127.0.0.1:0", "--metrics", "127.0.0.1:0")
    options = ("--driver", DRIVER, "--model-root", calbins, "--allow-faults", *ports)
    with tempfile.TemporaryDirectory() as work, Server(*options, "--upload-dir", work) as server:
        keys |= _keys(server.started, "berth serve ")
        for command in [
            ("upload", "chat", chat),
            ("uploads",),
            ("vdevice create", "team", "--chips", "sim0-0", "--memory", "64MiB", "--owner", "red"),
            ("load", "chat", "--vdevice", "team"),
            ("load", "encoder", "encoder-f32.calbin"),
            ("load", "experts", "experts-f32.calbin", "--expert-budget", "1MiB"),
            ("load", "helped", "helper-f32.calbin", "--chips", "sim1-0", "--assist", "sim1-1"),
            ("fault", "sim0-0", "ccu-exception"),
            ("generate", "chat", "--prompt", "the ship", *short),
            ("generate", "chat", "--prompt", "the sea", *short),
            ("generate", "experts", "--tokens", "1,2", *short),
            ("embed", "encoder", "--text", "the ship"),
            ("vdevice list",),
            ("models",),
            ("devices",),
            ("health",),
            ("events",),
            ("top",),
            ("timeline", "-o", Path(work, "trace.json")),
            ("cordon", "sim1-1"),
            ("uncordon", "sim1-1"),
        ]:
            keys |= _keys(server(*command[0].split(), *command[1:]), f"berth {command[0]} ")
        keys |= _http_keys(server.started["http_address"])
        return {"keys": keys, "metrics": _metrics(server.started["metrics_address"])}
