"""The demo, and the installed product."""

import os
import re
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.harness import Server, invoke


def test_the_demo_runs_a_real_model_through_a_lost_chip():
    result = invoke(program="tools/demo.sh")
    assert result.returncode == 0, result.stderr
    assert "$ berth load chat chat.calbin --chips sim0-1" in result.stdout
    assert "harbour" in result.stdout.split("--max-tokens")[1]
    assert "chip_recovered" in result.stdout


def test_an_installation_can_be_moved_and_needs_no_toolchain(root, tmp_path):
    result = invoke("../toolchain/patchelf", tmp_path / "first", program="tools/install.sh")
    assert result.returncode == 0, result.stderr
    prefix = (tmp_path / "first").rename(tmp_path / "moved prefix")
    assert (prefix / "include/berth/berth_driver.h").exists()

    drivers = ("--driver", "sim", "--driver", "sim:isolate=true")
    with Server(*drivers, "--model-root", root, program=prefix / "bin/berth") as server:
        server("load", "tiny", "--chips", "sim1-0")
        assert len(server("generate", "tiny", "--prompt", "the", "--max-tokens", 5)["tokens"]) == 5
        maps = Path(f"/proc/{server.process.pid}/maps").read_text().splitlines()
    libraries = {line[line.index("/") :] for line in maps if ".so" in line}
    foreign = {Path(path).name.split(".")[0] for path in libraries if str(prefix) not in path}
    # The C library's own.
    assert foreign <= {
        "ld-linux-x86-64",
        "libc",
        "libm",
        "libdl",
        "librt",
        "libpthread",
        "libresolv",
    }


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("unl", "unload"),
        ("--json vdevice cr", "create"),
        ("serve --allocate-by ''", "chip domain"),
        ("run x --pro", "--prompt --prompt-file"),
        ("load x --addr", "--address"),
        ("compile x --output ''", ""),
    ],
)
def test_bash_completes(line, expected):
    script = f"""source <(berth completion bash); COMP_WORDS=(berth {line})
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _berth; echo "${{COMPREPLY[*]}}" """
    assert invoke("-c", script, program="bash").stdout.strip() == expected


def test_the_systemd_unit_has_a_command_that_starts_and_says_so():
    unit = Path("deploy/berth.service").read_text().replace("\\\n", "")
    command = re.search("ExecStart=/opt/berth/bin/(.*) .BERTH_FLAGS", unit)[1]
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        systemd.bind(f"{folder}/notify")
        systemd.settimeout(60)
        words = re.sub("/run/berth|/var/lib/berth", folder, command).split()
        with subprocess.Popen(words, env=os.environ | {"NOTIFY_SOCKET": f"{folder}/notify"}) as run:
            try:
                assert systemd.recv(100) == b"READY=1"
                assert invoke("health", "--address", f"{folder}/berth.sock").returncode == 0
            finally:
                run.terminate()
        assert run.returncode == 0
