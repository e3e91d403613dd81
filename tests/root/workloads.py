"""The shipped manifests, and the pods that they make."""

import contextlib
import json
import os
import urllib.request
from pathlib import Path

import yaml

from tests.harness import eventually

NODE = ("--address", "unix:/run/berth/berth.sock")
DAEMON_SET = yaml.safe_load(Path("deploy/daemonset.yaml").read_text())
DEPLOYMENT, SERVICE = yaml.safe_load_all(Path("deploy/model.yaml").read_text())
REQUEST = ("--prompt", "the ship", "--max-tokens", 12)


def arguments_of(manifest):
    return manifest["spec"]["template"]["spec"]["containers"][0]["args"]


def deployment(name, file, replicas):
    result = json.loads(json.dumps(DEPLOYMENT).replace('"chat"', f'"{name}"'))
    arguments_of(result)[1] = f"--load={name}=/models/{file}.calbin"
    result["spec"]["replicas"] = replicas
    return result


def pods(cluster, name):
    return cluster.get("pods", "-l", f"app.kubernetes.io/name={name}")


def is_ready(pod):
    containers = pod["status"].get("containerStatuses")
    return containers and containers[0]["ready"] and "deletionTimestamp" not in pod["metadata"]


def ready_pods(cluster, name, count):
    def look():
        found = pods(cluster, name)
        return len(found) == count and all(map(is_ready, found)) and found

    return eventually(look)


def complete(address, model):
    body = {"model": model, "prompt": "the ship", "max_tokens": 12, "temperature": 0}
    request = urllib.request.Request(
        f"http://{address}:8000/v1/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request, timeout=30) as response:
        return json.load(response)["choices"][0]["text"]


def signal_all(part, number):
    """Signals this namespace's processes that have `part` in their command lines."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if part in (process / "cmdline").read_bytes():
                os.kill(int(process.name), number)
