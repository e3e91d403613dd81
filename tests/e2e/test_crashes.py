"""Servers and workers that are killed or frozen."""

import itertools
import os
import random
import signal
import threading
from pathlib import Path

from tests.harness import Server, eventually, invoke

REQUEST = ("--tokens", "1,2,3", "--max-tokens", 30)


def workers_of(server):
    tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
    return [int(pid) for task in tasks for pid in (task / "children").read_text().split()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_a_frozen_worker_is_replaced_and_workers_die_with_the_server(root):
    options = ("--driver", "sim:isolate=true", "--watchdog", 1)
    with Server(*options, "--load", f"tiny={root / 'tiny.calbin'}") as server:
        expected = server("generate", "tiny", *REQUEST)
        (frozen,) = workers_of(server)
        os.kill(frozen, signal.SIGSTOP)
        assert server("generate", "tiny", *REQUEST) == expected
        (worker,) = workers_of(server)
        assert not is_running(frozen)
        os.kill(worker, signal.SIGSTOP)
    eventually(lambda: not is_running(worker))


def changes():
    """Endless commands, each with the fact that it adds or removes."""
    for n in itertools.count():
        model = ("model", f"m{n}", f"v{n}", f"sim0-{n % 2}")
        yield ("vdevice", "create", f"v{n}", "--chips", "sim0-0,sim0-1"), ("vdevice", f"v{n}")
        yield ("load", f"m{n}", "tiny.calbin", "--vdevice", f"v{n}", "--chips", model[3]), model
        yield ("cordon", "sim0-2"), ("cordon", "sim0-2")
        if n % 3:
            yield ("unload", f"m{n}"), model
            yield ("vdevice", "delete", f"v{n}"), ("vdevice", f"v{n}")
        yield ("uncordon", "sim0-2"), ("cordon", "sim0-2")


def facts_of(server):
    models = server("models")["models"]
    assert all(model["state"] == "READY" and model["pinned"] for model in models)
    return (
        {("model", one["name"], one["virtual_device"], *one["chips"]) for one in models}
        | {("vdevice", one["name"]) for one in server("vdevice", "list")["virtual_devices"]}
        | {("cordon", one["id"]) for one in server("health")["chips"] if one["state"] == "CORDONED"}
    )


def test_whatever_was_acknowledged_survives_kill_9_at_any_moment(root, tmp_path):
    options = ("--driver", "sim:chips=3", "--model-root", root, "--state-dir", tmp_path / "state")
    moments = random.Random(1)
    script = changes()
    command, fact = next(script)
    acknowledged = set()
    for _ in range(20):
        with Server(*options) as server:
            # The command that was under way took effect whole, or not at all.
            if (restored := facts_of(server)) != acknowledged:
                assert restored == acknowledged ^ {fact}
                acknowledged = restored
                command, fact = next(script)
            events = server("events")["events"]
            threading.Timer(moments.uniform(0, 0.4), server.process.kill).start()
            while invoke(*command, "--address", server.address).returncode == 0:
                acknowledged ^= {fact}
                command, fact = next(script)
            assert server.process.wait(60) == -signal.SIGKILL
    assert len(acknowledged) > 2
    assert sum(event["kind"] == "model_loaded" for event in events) > 2
