"""The Helm chart and resource claims, on the cluster that test_cluster.py leaves. One story too."""

import json
import signal
import time
from pathlib import Path

import pytest
import yaml

from tests.harness import Server, berth, eventually, invoke
from tests.root.workloads import (
    DAEMON_SET,
    NODE,
    arguments_of,
    complete,
    deployment,
    pods,
    ready_pods,
    signal_all,
)

pytestmark = pytest.mark.usefixtures("diagnosis")

CHIPS = {"sim0-0", "sim0-1", "sim1-0", "sim1-1"}
VALUES = {
    "dra": True,
    "drivers": ["sim:boards=2,chips=2,reset=board,memory=1GiB"],
    "extraArgs": ["--allow-faults", "--reset-budget=0"],
    "stateDir": "/var/lib/berth-dra",
}


def claiming(name, template):
    result = deployment(name, "chat-v1", 1)
    spec = result["spec"]["template"]["spec"]
    spec["resourceClaims"] = [{"name": "chips", "resourceClaimTemplateName": template}]
    spec["containers"][0]["resources"] = {"claims": [{"name": "chips"}]}
    del spec["containers"][0]["lifecycle"]
    return result


def offered(cluster):
    slices = cluster.get("resourceslices")
    return {device["name"] for one in slices for device in one["spec"].get("devices", [])}


def devices():
    return berth("vdevice", "list", *NODE)["virtual_devices"]


def chips_of(pod):
    name = f"default/{pod['metadata']['name']}"
    return eventually(lambda: [set(one["chips"]) for one in devices() if one["pod"] == name])[0]


def serving(cluster, name, texts):
    [pod] = ready_pods(cluster, name, 1)
    assert complete(pod["status"]["podIP"], name) == texts["chat-v1"]
    assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
    return pod


def remove(cluster, *names):
    cluster.kubectl("delete", "deployment", *names)
    eventually(lambda: not cluster.get("pods") and not devices())


def test_the_chart_gives_the_shipped_manifest_and_follows_its_values(cluster):
    def rendered(*options):
        return yaml.safe_load(cluster.helm("template", "berth", "deploy/chart", *options))

    cluster.helm("lint", "--strict", "deploy/chart", "--set=dra=true")
    assert rendered() == DAEMON_SET
    other = rendered("-fdeploy/chart/values-nvidia.yaml", "--set=kubeletRoot=/data/kubelet/")
    assert {"--driver=cuda", "--kubelet-dir=/data/kubelet"} < set(arguments_of(other))
    assert "/var/lib/kubelet" not in json.dumps(other)
    cluster.kubectl("apply", "--dry-run=server", "-f", "-", text=json.dumps(other))


def test_no_chip_is_offered_before_kubelet_knows_the_plugin(cluster):
    """Kubelet would fail a pod that came sooner, and take over a minute to try it again."""
    cluster.kubectl("delete", "deployments", "--all", "--cascade=foreground")
    cluster.kubectl("-n", "kube-system", "delete", "daemonset", "berth", "--cascade=foreground")
    node = ("--node-name=testnode", "--state-dir=/var/lib/berth-early", "--driver=sim:chips=1")
    api = ("--api-server=https://10.96.0.1", "--account-dir", cluster.account)
    cluster.kubelet.send_signal(signal.SIGSTOP)
    with Server("--dra", *node, *api) as server:
        time.sleep(1)
        early = offered(cluster)
        cluster.kubelet.send_signal(signal.SIGCONT)
        assert not early
        eventually(lambda: offered(cluster) == {"sim0-0"})
        server.process.terminate()
        server.process.wait()
    cluster.kubectl("delete", "resourceslices", "--all")


def test_the_chart_publishes_the_chips(cluster, tmp_path):
    (tmp_path / "values.json").write_text(json.dumps(VALUES))
    cluster.helm("install", "berth", "deploy/chart", "-f", tmp_path / "values.json")
    cluster.kubectl("apply", "-f", "deploy/claims.yaml")
    eventually(lambda: offered(cluster) == CHIPS)
    [published] = cluster.get("resourceslices")
    assert published["spec"]["devices"][3]["capacity"] == {"memory": {"value": "1073741824"}}
    assert published["metadata"]["ownerReferences"][0]["name"] == "testnode"


def test_a_claim_gets_chips_in_separate_domains(cluster, texts):
    cluster.apply(claiming("apart", "separate-domains"))
    pod = serving(cluster, "apart", texts)
    assert {chip[:4] for chip in chips_of(pod)} == {"sim0", "sim1"}
    # The two that are left are not linked.
    cluster.apply(claiming("linked", "linked-chips"))
    eventually(lambda: "cannot allocate all claims" in json.dumps(pods(cluster, "linked")))


def test_a_released_claim_leaves_nothing_and_the_next_gets_linked_chips(cluster, texts):
    cluster.kubectl("delete", "deployment", "apart")
    pod = serving(cluster, "linked", texts)
    assert len(chips_of(pod)) == 2 and len({chip[:4] for chip in chips_of(pod)}) == 1
    assert len(devices()) == len(berth("models", *NODE)["models"]) == 1
    assert len(list(Path("/run/cdi").iterdir())) == 1


def test_the_two_plugins_keep_off_each_others_chips(cluster, texts):
    eventually(lambda: cluster.chips("allocatable") == 2)
    cluster.apply(deployment("plain", "chat-v1", 1))
    taken = chips_of(serving(cluster, "plain", texts))
    eventually(lambda: offered(cluster) == CHIPS - taken)
    cluster.kubectl("delete", "deployment", "plain")
    eventually(lambda: offered(cluster) == CHIPS)


def test_a_failed_chip_leaves_the_slice_until_it_is_reset(cluster, texts):
    claimed = chips_of(pods(cluster, "linked")[0])
    [before] = cluster.get("resourceslices")
    berth("fault", min(CHIPS - claimed), "device-lost", *NODE)
    eventually(lambda: offered(cluster) == claimed)
    berth("reset", min(CHIPS - claimed), *NODE)
    eventually(lambda: offered(cluster) == CHIPS)
    [after] = cluster.get("resourceslices")
    assert after["spec"]["pool"]["generation"] > before["spec"]["pool"]["generation"]


def test_the_slice_comes_back_after_kubelet_has_deleted_it(cluster, texts):
    def uids():
        return {one["metadata"]["uid"] for one in cluster.get("resourceslices")}

    before = uids()
    cluster.restart_kubelet()
    eventually(lambda: uids() - before and offered(cluster) == CHIPS)
    serving(cluster, "linked", texts)


def test_a_claim_outlives_the_server_and_its_cdi_file(cluster, texts):
    before = devices()
    [file] = Path("/run/cdi").iterdir()
    file.unlink()
    signal_all(b"\0--dra\0", signal.SIGKILL)
    eventually(lambda: file.exists() and invoke("models", *NODE).returncode == 0)
    eventually(lambda: berth("models", *NODE)["models"][0]["state"] == "READY")
    serving(cluster, "linked", texts)
    assert devices() == before
    remove(cluster, "linked")
    assert not file.exists()


def test_a_claim_with_settings_is_refused_by_name(cluster):
    [template] = cluster.get(
        "resourceclaimtemplates", "--field-selector=metadata.name=linked-chips"
    )
    template["metadata"] = {"name": "configured"}
    opaque = {"driver": "berth.local", "parameters": {"share": 2}}
    template["spec"]["spec"]["devices"]["config"] = [{"opaque": opaque}]
    cluster.apply(template, claiming("configured", "configured"))
    eventually(lambda: "Berth takes no `config`" in json.dumps(cluster.get("events")))
    assert not devices()
    remove(cluster, "configured")


def test_a_claim_that_kubelet_has_forgotten_is_released(cluster, texts):
    cluster.helm("upgrade", "berth", "deploy/chart", "--reuse-values", "--set=devicePlugin=false")
    cluster.kubectl("-n", "kube-system", "rollout", "status", "daemonset/berth", "--timeout=60s")
    # The old server's slice is still there, so nothing else holds the next pod back.
    eventually(lambda: "knows of the DRA plugin" in invoke("events", *NODE).stdout)
    cluster.apply(claiming("lost", "linked-chips"))
    serving(cluster, "lost", texts)
    cluster.kubelet.kill()
    cluster.kubelet.wait()
    Path("/var/lib/kubelet/dra_manager_state").unlink()
    cluster.kubectl("delete", "deployment", "lost")
    cluster.kubectl("delete", "pods", "--all", "--force", "--grace-period=0")
    eventually(lambda: not devices())
