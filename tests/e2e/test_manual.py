"""The manual's first pages, run as they are written."""

import re
import socket
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.harness import invoke


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.parametrize("page", ["start-operating", "start-calling", "orchestrating"])
def test_a_first_page_prints_what_it_shows(page, tmp_path):
    check_session(lines_of(f"docs/{page}.md", "console"), tmp_path)


def test_the_readme_prints_what_it_shows(tmp_path):
    """Its Bazel commands are those of test_install.py, and of this test."""
    node = onnx.helper.make_node("Neg", ["x"], ["y"])
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xy")
    graph = onnx.helper.make_graph([node], "g", [x], [y])
    onnx.save(
        onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]),
        tmp_path / "model.onnx",
    )
    np.save(tmp_path / "x.npy", np.float32([1, -2]))
    plain = [f"$ {line}" for line in lines_of("README.md", "sh") if line.startswith("berth")]
    check_session(lines_of("README.md", "console") + plain, tmp_path)
    assert np.load(tmp_path / "y.npy").tolist() == [-1, 2]


def lines_of(page, language):
    blocks = re.findall(f"```{language}\n(.*?)```", Path(page).read_text(), re.DOTALL)
    return "".join(blocks).replace(":8000", f":{free_port()}").splitlines()


def check_session(lines, tmp_path):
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
