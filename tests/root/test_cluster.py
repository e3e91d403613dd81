"""The shipped image and manifests, with a real kubelet, API server, scheduler and controllers.

The tests are one story, in order: a cluster takes too long to start for each.
"""

import copy
import signal
import urllib.request
from pathlib import Path

import openai
import pytest

from tests.harness import berth, eventually, invoke, refusal
from tests.root.workloads import (
    DAEMON_SET,
    DEPLOYMENT,
    NODE,
    REQUEST,
    SERVICE,
    arguments_of,
    complete,
    deployment,
    pods,
    ready_pods,
    signal_all,
)

pytestmark = pytest.mark.usefixtures("diagnosis")


def endpoints(cluster):
    """The addresses that the Service sends requests to."""
    slices = cluster.get("endpointslices", "-l", "kubernetes.io/service-name=chat")
    found = [one for part in slices for one in part["endpoints"] or []]
    return [one["addresses"][0] for one in found if one["conditions"]["ready"]]


def chip_of(pod):
    name = f"default/{pod['metadata']['name']}"
    return eventually(lambda: [c for c in berth("health", *NODE)["chips"] if c["pod"] == name])[0]


def socket_of(pod):
    name = f"default/{pod['metadata']['name']}"
    devices = berth("vdevice", "list", *NODE)["virtual_devices"]
    [device] = [device for device in devices if device["pod"] == name]
    return ("--address", f"unix:/var/lib/berth/pods/{device['name']}/berth.sock")


def assert_both_serve_and_never_restarted(cluster, texts):
    for name, file in (("chat", "chat-v1"), ("other", "chat-v2")):
        [pod] = ready_pods(cluster, name, 1)
        assert complete(pod["status"]["podIP"], name) == texts[file]
        assert pod["status"]["containerStatuses"][0]["restartCount"] == 0


def registrations():
    events = berth("events", *NODE)["events"]
    return sum(event["kind"] == "kubelet_registered" for event in events)


def test_capacity_appears(cluster):
    eventually(lambda: cluster.chips("allocatable") == 2)
    assert cluster.chips("capacity") == 2


def test_two_pods_get_different_chips_and_only_their_own_models(cluster, texts):
    cluster.apply(deployment("chat", "chat-v1", 1), SERVICE, deployment("other", "chat-v2", 1))
    assert_both_serve_and_never_restarted(cluster, texts)
    [chat], [other] = pods(cluster, "chat"), pods(cluster, "other")
    assert {chip_of(chat)["id"], chip_of(other)["id"]} == {"sim0-0", "sim0-1"}

    port = ("--address", f"{chat['status']['podIP']}:8000", "--insecure")
    assert berth("generate", "chat", *REQUEST, *port)["text"] == texts["chat-v1"]
    for address in (port, socket_of(chat)):
        for name in ("other", *chip_of(other)["models"]):
            assert "there is no model" in refusal("generate", name, *REQUEST, *address)
    assert "takes the role admin" in refusal("unload", "chat", *port)
    assert "has alone" in refusal("reset", chip_of(other)["id"], *socket_of(chat))

    [server] = cluster.get("pods", "-n", "kube-system")
    with urllib.request.urlopen(f"http://{server['status']['podIP']}:9464/metrics") as response:
        assert f'namespace="default",pod="{chat["metadata"]["name"]}"' in response.read().decode()


def test_a_dead_chip_lowers_allocatable_and_readiness_until_it_is_reset(cluster, texts):
    chip = chip_of(pods(cluster, "chat")[0])["id"]
    eventually(lambda: endpoints(cluster))
    berth("fault", chip, "device-lost", *NODE)
    eventually(lambda: cluster.chips("allocatable") == 1 and not endpoints(cluster))
    assert cluster.chips("capacity") == 2
    berth("reset", chip, *NODE)
    eventually(lambda: cluster.chips("allocatable") == 2 and endpoints(cluster))
    assert_both_serve_and_never_restarted(cluster, texts)


def test_a_kubelet_restart_is_survived(cluster, texts):
    before, models = registrations(), berth("models", *NODE)["models"]
    cluster.restart_kubelet()
    eventually(lambda: registrations() > before)
    # Only a kubelet that hears from the plugin again can follow this.
    berth("cordon", "sim0-0", *NODE)
    eventually(lambda: cluster.chips("allocatable") == 1)
    berth("uncordon", "sim0-0", *NODE)
    eventually(lambda: cluster.chips("allocatable") == 2)
    assert_both_serve_and_never_restarted(cluster, texts)
    after = berth("models", *NODE)["models"]
    assert [model["generation"] for model in after] == [model["generation"] for model in models]


def test_an_upgrade_of_the_server_is_survived(cluster, texts):
    before, sockets = registrations(), [socket_of(pod) for pod in cluster.get("pods")]
    cluster.kubectl("-n", "kube-system", "rollout", "restart", "daemonset/berth")
    cluster.kubectl("-n", "kube-system", "rollout", "status", "daemonset/berth", "--timeout=60s")
    eventually(lambda: invoke("models", *NODE).returncode == 0 and registrations() > before)
    eventually(lambda: cluster.chips("allocatable") == 2)
    assert_both_serve_and_never_restarted(cluster, texts)
    assert [socket_of(pod) for pod in cluster.get("pods")] == sockets


def test_deleting_a_pod_frees_its_memory_even_if_it_gets_no_say(cluster):
    [pod] = pods(cluster, "other")
    chip = chip_of(pod)
    assert chip["memory_used_bytes"] > 0
    # A stopped proxy cannot unload its model.
    signal_all(b"--load=other=", signal.SIGSTOP)
    cluster.kubectl("delete", "deployment", "other", "--cascade=orphan")
    cluster.kubectl(
        "delete", "replicaset", "-l", "app.kubernetes.io/name=other", "--cascade=orphan"
    )
    cluster.kubectl("delete", "pod", pod["metadata"]["name"], "--grace-period=1")

    def is_free():
        [now] = [one for one in berth("health", *NODE)["chips"] if one["id"] == chip["id"]]
        return now["memory_used_bytes"] == 0 and not now["pod"]

    eventually(is_free)
    assert not list(Path("/var/lib/berth/uploads").glob("*/other.calbin"))


def test_a_deployment_rolls_to_a_new_model_with_every_chip_allocated(cluster, texts):
    cluster.apply(DEPLOYMENT)
    old = {pod["metadata"]["name"] for pod in ready_pods(cluster, "chat", 2)}
    eventually(lambda: len(endpoints(cluster)) == 2)
    cluster.apply(deployment("chat", "chat-v2", 2))
    heard = set()

    def has_rolled():
        addresses = endpoints(cluster)
        assert addresses
        heard.update(complete(address, "chat") for address in addresses)
        names = {pod["metadata"]["name"] for pod in pods(cluster, "chat")}
        return len(addresses) == 2 and not names & old

    eventually(has_rolled)
    assert heard == set(texts.values())
    for pod in ready_pods(cluster, "chat", 2):
        assert complete(pod["status"]["podIP"], "chat") == texts["chat-v2"]
    assert len(berth("models", *NODE)["models"]) == 2


@pytest.mark.parametrize("ending", ["upgrade", "kill"])
def test_an_openai_stream_outlives_its_server(ending, cluster, models):
    # So slow that the answer cannot end before the server does.
    slow = copy.deepcopy(DAEMON_SET)
    arguments_of(slow).remove("--driver=sim")
    arguments_of(slow).extend(["--driver=sim:pace=400", "--drain-timeout=0"])
    cluster.apply(slow)
    cluster.kubectl("-n", "kube-system", "rollout", "status", "daemonset/berth", "--timeout=60s")
    pod = ready_pods(cluster, "chat", 2)[0]
    url = f"http://{pod['status']['podIP']}:8000/v1"
    stream = openai.OpenAI(base_url=url, api_key="none", max_retries=0).completions.create(
        model="chat",
        prompt="the ship",
        max_tokens=200,
        seed=7,
        stream=True,
        extra_body={"ignore_eos": True},
    )
    text = next(stream).choices[0].text
    if ending == "upgrade":
        cluster.kubectl("-n", "kube-system", "rollout", "restart", "daemonset/berth")
    else:
        signal_all(b"\0serve\0--kubelet", signal.SIGKILL)
    text += "".join(chunk.choices[0].text for chunk in stream)
    request = (
        "--prompt=the ship",
        "--max-tokens=200",
        "--temperature=1",
        "--seed=7",
        "--ignore-eos",
    )
    assert text == berth("run", models / "chat-v2.calbin", *request)["text"]
    assert 0 < berth("models", *socket_of(pod))["models"][0]["decoded_tokens"] < 199
    assert ready_pods(cluster, "chat", 2)[0]["status"]["containerStatuses"][0]["restartCount"] == 0
