"""The device plugin and the proxy, with a test double for kubelet."""

import shutil
import subprocess
import tempfile
import urllib.error
import urllib.request

import grpc
import pytest

from tests.e2e.kubelet import Kubelet
from tests.harness import berth, eventually, invoke, proxy, refusal

REQUEST = ("--prompt", "the", "--max-tokens", 8)


@pytest.fixture
def kubelet():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        double = Kubelet(folder)
        yield double
        double.stop()


def occupy(kubelet, root, *ids):
    pod = ("--address", kubelet.allocate(*ids))
    berth("upload", "chat", root / "tiny.calbin", *pod)
    berth("load", "chat", *pod)
    return pod


def names(*address):
    return [model["name"] for model in berth("models", *address)["models"]]


def probes(port):
    """What HTTP and grpc.health.v1 say of its readiness."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{port}/health"
        ) as response:
            code = response.status
    except urllib.error.HTTPError as error:
        code = error.code
    check = invoke("-plaintext", port, "grpc.health.v1.Health/Check", program="grpcurl")
    return code, '"SERVING"' in check.stdout


def test_cordoned_and_reserved_chips_are_withheld(kubelet, root):
    with kubelet.serve("--driver", "sim:chips=4", "--model-root", root) as server:
        server("cordon", "sim0-0")
        server("vdevice", "create", "mine", "--chips", "sim0-1")
        server("load", "tiny", "--chips", "sim0-2")
        eventually(lambda: list(kubelet.health.values()) == [False, False, False, True])
        with pytest.raises(grpc.RpcError, match="sim0-2 is not available"):
            kubelet.allocate("sim0-2")
        server("unload", "tiny")
        eventually(lambda: kubelet.health["sim0-2"])


def test_it_registers_again_when_the_stream_ends_or_its_socket_goes(kubelet):
    with kubelet.serve():
        eventually(lambda: kubelet.health)
        kubelet.stream.cancel()
        assert kubelet.registrations.get(timeout=60).resource_name == "berth.local/sim"
        (kubelet.folder / "device-plugins/berth-sim.sock").unlink()
        kubelet.registrations.get(timeout=60)
        assert kubelet.allocate("sim0-0")


def test_pods_have_their_own_names_and_nothing_else_goes_on_their_chips(kubelet, root):
    with kubelet.serve("--driver", "sim:reset=board", "--model-root", root) as server:
        first, second = (occupy(kubelet, root, chip) for chip in ("sim0-0", "sim0-1"))
        assert kubelet.grant.environment["BERTH_CHIPS"] == "sim0-1"
        assert names(*first) == names(*second) == ["chat"]
        assert [chip["id"] for chip in berth("health", *second)["chips"]] == ["sim0-1"]
        assert "has alone" in refusal("reset", "sim0-0", *first)
        assert "does not have the chip" in refusal("load", "tiny", "--chips", "sim0-1", *first)
        assert 'no model "x". Loaded: chat.' in refusal("unload", "x", *first)

        device = server("vdevice", "list")["virtual_devices"][0]["name"]
        assert "the chip is a pod's" in server.refusal("load", "tiny")
        assert "is a pod's" in server.refusal("load", "tiny", "--vdevice", device)
        assert "is not free" in server.refusal("vdevice", "create", "v", "--chips", "sim0-0")
        assert server("generate", f"{device}/chat", *REQUEST)["tokens"]


def test_a_whole_domain_may_be_reset_by_its_pod(kubelet, root):
    with kubelet.serve("--driver", "sim:boards=2,reset=board", "--allocate-by", "domain"):
        eventually(lambda: list(kubelet.health) == ["sim0", "sim1"])
        pod = occupy(kubelet, root, "sim1")
        assert kubelet.grant.environment["BERTH_CHIPS"] == "sim1-0,sim1-1"
        berth("reset", "sim1", *pod)


def test_the_next_pod_finds_nothing_even_across_a_killed_server(kubelet, root):
    kubelet.pods["first"] = ["sim0-0"]
    with kubelet.serve():
        first = occupy(kubelet, root, "sim0-0")
    with kubelet.serve() as server:
        assert berth("generate", "chat", *REQUEST, *first)["tokens"]
        eventually(lambda: server("health")["chips"][0]["pod"] == "team/first")
        second = ("--address", kubelet.allocate("sim0-0"))
        assert berth("health", *second)["chips"][0]["memory_used_bytes"] == 0
        assert names(*second) == berth("uploads", *second)["uploads"] == []
        assert "no server answers" in refusal("models", *first)
        assert not list(kubelet.folder.glob("state/uploads/*/*"))


def test_the_leases_of_the_first_format_are_restored(kubelet):
    pods = kubelet.folder / "state/pods"
    pods.mkdir(parents=True)
    shutil.copy("server/kubelet/testdata/leases-v1.json", pods / "leases.json")
    with kubelet.serve():
        health = berth("health", "--address", f"unix:{pods}/pod-0123456789ab/berth.sock")
        assert [chip["id"] for chip in health["chips"]] == ["sim0-1"]


def test_a_proxy_is_ready_only_while_its_model_is(kubelet, root):
    kubelet.pods["chat"] = ["sim0-0"]
    with (
        kubelet.serve() as server,
        proxy(kubelet.allocate("sim0-0"), root / "tiny.calbin") as (_, port),
    ):
        eventually(lambda: probes(port) == (200, True))
        server("drain", "sim0-0")
        eventually(lambda: probes(port) == (503, False))
        server("uncordon", "sim0-0")
        eventually(lambda: probes(port) == (200, True))

        server("unload", server("models")["models"][0]["name"])
        eventually(lambda: invoke("generate", "chat", *REQUEST, "--address", port).returncode == 0)
        server.process.kill()
        server.process.wait()
        assert probes(port) == (503, False)
        with kubelet.serve():
            eventually(lambda: probes(port) == (200, True))


def test_a_proxy_that_is_told_to_stop_lets_its_streams_finish(kubelet, root):
    slow = ("--driver", "sim:pace=100")
    request = ("--prompt", "the", "--max-tokens", "300", "--ignore-eos")
    with (
        kubelet.serve(*slow) as server,
        proxy(kubelet.allocate("sim0-0"), root / "tiny.calbin") as (process, port),
    ):
        command = ["berth", "generate", "chat", *request, "--address", port]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
            start = client.stdout.read(1)
            process.terminate()
            text = (start + client.stdout.read()).decode()
        assert (client.returncode, process.wait()) == (0, 0)
        assert text == invoke("run", root / "tiny.calbin", *request).stdout
        assert server("models")["models"] == []


def test_mistakes_are_named(kubelet, root):
    load = ("proxy", f"--load=chat={root}/tiny.calbin", "--listen")
    assert "berth.local/sim: 1" in refusal(*load, "127.0.0.1:0")
    assert "has no folder device-plugins" in refusal("serve", "--kubelet", "--kubelet-dir", root)
    with kubelet.serve("--driver", "sim:memory=64KiB"):
        pod = ("--address", kubelet.allocate("sim0-0"))
        assert "give --insecure" in refusal(*load, "0.0.0.0:0", *pod)
        assert 'cannot load "chat" on sim0-0' in refusal(*load, "127.0.0.1:0", *pod)


def test_mistakes_with_dra_are_named(tmp_path):
    serve = ("serve", "--dra", "--kubelet-dir", tmp_path, "--state-dir", "/tmp/unused")
    assert "has no folder plugins_registry" in refusal(*serve)
    (tmp_path / "plugins_registry").mkdir()
    assert "needs --node-name" in refusal(*serve)
    serve = (*serve, "--node-name=node", "--account-dir", tmp_path)
    assert "give --api-server" in refusal(*serve)
    assert "must begin with https://" in refusal(*serve, "--api-server=http://127.0.0.1:1")
    assert "needs a service account" in refusal(*serve, "--api-server=https://127.0.0.1:1")
