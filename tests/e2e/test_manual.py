"""The manual's first pages, run as they are written."""

import re
import socket
import tempfile
from pathlib import Path

import pytest

from tests.harness import invoke


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.parametrize("page", ["start-operating", "start-calling", "orchestrating"])
def test_a_first_page_prints_what_it_shows(page, tmp_path):
    blocks = re.findall(r"```console\n(.*?)```", Path(f"docs/{page}.md").read_text(), re.DOTALL)
    lines = "".join(blocks).replace(":8000", f":{free_port()}").splitlines()
    commands = [line[2:] for line in lines if line.startswith("$ ")]
    script = "\n".join(["trap 'kill $(jobs -p); wait' EXIT", *commands])
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets:
        env = {"XDG_RUNTIME_DIR": sockets}
        result = invoke("-ec", script, program="bash", cwd=tmp_path, env=env)
    assert result.returncode == 0, result.stdout + result.stderr

    # Sizes, digests and a model's very words depend on the machine and the release.
    def general(text):
        text = re.sub(
            r'(?<="content":").*?(?=","role")|^A harbour .*', "", text, flags=re.MULTILINE
        )
        return re.sub(r"[0-9a-f]{32}|-?\d[\d.]*( [KMG]?i?B)?| +", "", text)

    printed = general(result.stdout)
    for line in lines:
        for part in [] if line.startswith("$ ") else line.split("..."):
            assert general(part) in printed, result.stdout
