"""`berth top` on a terminal of 80 columns, and without one."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios

import pytest

from tests.harness import Server, eventually, invoke

LONG_NAME = "a-model-whose-name-is-far-too-long-for-any-column-of-a-narrow-terminal"


@pytest.fixture
def busy(root):
    """Its one chip has a slow request running, and another waiting for its KV room."""
    with Server("--model-root", root, "--allow-faults") as server:
        server("load", LONG_NAME, "tiny.calbin", "--chips", "sim0-0", "--kv-tokens", 64)
        for _ in range(120):
            server("fault", "sim0-0", "slow-completion")
        request = ("generate", LONG_NAME, "--tokens", 1, "--max-tokens", 60, "--ignore-eos")
        with server.start(*request) as first, server.start(*request) as second:
            eventually(lambda: server("models")["models"][0]["waiting_requests"])
            yield server
            first.kill()
            second.kill()


def test_it_shows_utilisation_rates_and_queues_within_80_columns(busy):
    lines = invoke("top", "--address", busy.address).stdout.splitlines()
    assert max(map(len, lines)) <= 78
    working, idle, model = lines[1].split(), lines[2].split(), lines[5].split()
    assert int(working[2].rstrip("%")) > 0 and idle[2] == "0%"
    assert LONG_NAME.startswith(model[0].rstrip("~")) and int(model[3]) > 0
    assert model[4] == "1" and model[6] == "100%"


def test_a_terminal_shows_the_last_column_of_each_table(busy):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = ["berth", "top", "--address", busy.address]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs) as top:
        os.close(theirs)
        screen = b""
        while b"q: quit" not in screen:
            screen += os.read(ours, 65536)
        os.write(ours, b"q")
        assert top.wait(60) == 0
    os.close(ours)
    assert re.search(rb"RESETS +MODELS", screen) and re.search(rb"QUEUED +KV", screen)
