"""Runs the `berth` command and its server."""

import contextlib
import json
import os
import re
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
ROBERTA = "FacebookAI/roberta-base"
XLM_ROBERTA = "FacebookAI/xlm-roberta-base"


def environment(name):
    """The folder of one of tools/environments, which the test must have as `@NAME//:prefix`."""
    return Path(Path(f"../{name}/prefix").read_text())


def invoke(*arguments, env=None, program="berth", **options):
    return subprocess.run(
        [program, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=600,
        env=os.environ | (env or {}),
        **options,
    )


def berth(*arguments, **options):
    """The JSON of a command that must succeed."""
    result = invoke(*arguments, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refusal(*arguments, status=1, **options):
    """The message of a command that must fail."""
    result = invoke(*arguments, "--json", **options)
    assert result.returncode == status, result.stdout + result.stderr
    message = json.loads(result.stdout)["error"]
    assert message in result.stderr
    return message


def compiled(source, folder, *options):
    handle, path = tempfile.mkstemp(".calbin", dir=folder)
    os.close(handle)
    berth("compile", source, "-o", path, *options)
    return Path(path)


def ids(tokens):
    return ",".join(map(str, tokens))


def run_with_logits(calbin, prompt, count, *options):
    """The tokens that `berth run` generates, and the logits that each came from."""
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        request = ["--tokens", ids(prompt), "--max-tokens", count, "--ignore-eos"]
        answer = berth("run", calbin, *request, "--logits", file.name, *options)
        return answer["tokens"], np.load(file.name)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def spans_of(server, folder):
    """The start and end of each slice of the server's timeline, by the name of its track."""
    server("timeline", "-o", folder / "trace.json")
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    return {
        track["args"]["name"]: [
            (e["ts"], e["ts"] + e["dur"]) for e in slices if e["tid"] == track["tid"]
        ]
        for track in events
        if track["name"] == "thread_name"
    }


def check_each_checkpoint(server, route, body, least_groups):
    """Checks that a stream goes on alike from each of its checkpoints. Returns its events."""

    def groups_of(body):
        headers = {"Content-Type": "application/json", "X-Berth-Checkpoints": "1"}
        url = f"http://{server.started['http_address']}/v1/{route}"
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request) as stream:
            while line := stream.readline():
                size, checkpoint = line.removeprefix(b": checkpoint ").split(b" ", 1)
                # A tool call gets a random id when it is sent.
                yield json.loads(checkpoint), re.sub(rb'"call_\w+"', b"", stream.read(int(size)))

    groups, tokens = list(groups_of(body)), []
    assert len(groups) >= least_groups
    for done, (checkpoint, _) in enumerate(groups[:-1], start=1):
        tokens = tokens[: checkpoint["from"]] + checkpoint["tokens"]
        rest = groups_of(body | {"resume": checkpoint | {"tokens": tokens}})
        assert [events for _, events in rest] == [events for _, events in groups[done:]]
    return b"".join(events for _, events in groups)


@contextlib.contextmanager
def proxy(address, calbin):
    """A `berth proxy` that has loaded the calbin as chat, and its port."""
    command = ["berth", "proxy", "--json", "--listen", "127.0.0.1:0", "--address", address]
    with subprocess.Popen([*command, f"--load=chat={calbin}"], stdout=subprocess.PIPE) as process:
        try:
            yield process, json.loads(process.stdout.readline())["address"]
        finally:
            process.kill()


class Server:
    """A running `berth serve`. Calling it runs a client command."""

    def __init__(self, *options, listen=None, program="berth", log=None, env=None):
        # A socket's path must be short.
        self._folder = tempfile.TemporaryDirectory(dir="/tmp")
        self.socket = Path(self._folder.name) / "socket"
        self.program = program
        self.process = subprocess.Popen(
            [program, "serve", "--json", "--listen", listen or f"unix:{self.socket}"]
            + list(map(str, options)),
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | (env or {}),
            text=True,
        )
        self.started = json.loads(self.process.stdout.readline())
        assert "address" in self.started, self.started
        self.address = self.started["address"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
        self._folder.cleanup()

    def __call__(self, *arguments):
        return berth(*arguments, "--address", self.address, program=self.program)

    def refusal(self, *arguments):
        return refusal(*arguments, "--address", self.address, program=self.program)

    def event_kinds(self, after=0):
        """The kind of each event whose sequence number is above `after`."""
        return [event["kind"] for event in self("events")["events"] if event["sequence"] > after]

    def start(self, *arguments):
        """A client command that goes on in the background."""
        return subprocess.Popen(
            [self.program, *map(str, arguments), "--address", self.address],
            stdout=subprocess.PIPE,
            text=True,
        )
