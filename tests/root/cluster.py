"""A Kubernetes cluster of one node. Its pods have addresses on links of this namespace's own."""

import hashlib
import io
import json
import re
import secrets
import shutil
import subprocess
import tarfile
from pathlib import Path

from tests.harness import eventually

PROGRAMS = Path("../kubernetes").absolute()
CONTROLLERS = (
    "daemonset,deployment,replicaset,endpointslice,persistentvolume-binder,garbagecollector,"
    "serviceaccount,root-ca-cert-publisher,resource-claim-controller"
)
PAUSE = "localhost/pause:test"

CONTAINERD = """
version = 2
disabled_plugins = [
  "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.btrfs", "io.containerd.snapshotter.v1.zfs",
  "io.containerd.snapshotter.v1.devmapper",
]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
enable_cdi = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni"}}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{BinaryName = "{folder}/runc"}}
"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def write_pause_image(path):
    """The host's `sleep`, which holds each pod's namespaces."""
    sleep = shutil.which("sleep")
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as archive:
        for file in [sleep, *re.findall(r"/\S+", run("ldd", sleep))]:
            archive.add(file)
    digest = "sha256:" + hashlib.sha256(layer.getvalue()).hexdigest()
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Entrypoint": [sleep, "1h"]},
        "rootfs": {"type": "layers", "diff_ids": [digest]},
    }
    manifest = [{"Config": "config", "RepoTags": [PAUSE], "Layers": ["layer"]}]
    members = {
        "layer": layer.getvalue(),
        "config": json.dumps(config).encode(),
        "manifest.json": json.dumps(manifest).encode(),
    }
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


class Cluster:
    """Its processes end with the namespace."""

    def __init__(self, folder, image):
        self.folder = folder
        self.kubeconfig = f"--kubeconfig={folder}/kubeconfig"
        self._start_runtime()
        self._start_control_plane()
        for archive in (write_pause_image(folder / "pause.tar"), image):
            run("ctr", "-n", "k8s.io", "images", "import", archive)
        eventually(lambda: self._kubectl("get", "namespace", "kube-system").returncode == 0)
        managed = (self.kubeconfig, "--leader-elect=false", "--secure-port=0")
        self._start("kube-scheduler", *managed)
        authority = f"--root-ca-file={folder}/certificate.pem"
        self._start("kube-controller-manager", *managed, authority, f"--controllers={CONTROLLERS}")
        self.start_kubelet()

    def _write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def _start(self, name, *arguments):
        program = PROGRAMS / name if (PROGRAMS / name).exists() else name
        with open(self.folder / f"{name}.log", "a") as log:
            return subprocess.Popen([program, *arguments], stdout=log, stderr=log)

    def _start_runtime(self):
        self._write("runc", '#!/bin/sh\nexec runc --rootless=true "$@"\n').chmod(0o755)
        addresses = {"type": "host-local", "subnet": "10.88.0.0/24"}
        addresses["routes"] = [{"dst": "10.96.0.1/32"}]
        plugins = [{"type": "ptp", "ipam": addresses}]
        self._write("cni/pods.conflist", {"cniVersion": "0.4.0", "name": "p", "plugins": plugins})
        config = self._write("containerd.toml", CONTAINERD.format(folder=self.folder, pause=PAUSE))
        self._start("containerd", f"--config={config}")

    def _start_control_plane(self):
        key, certificate = self.folder / "key.pem", self.folder / "certificate.pem"
        subject = ("-subj", "/CN=test", "-addext", "subjectAltName=IP:10.96.0.1")
        run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject,
            "-keyout", key, "-out", certificate)  # fmt: skip
        token = secrets.token_hex(16)
        # As a pod's service account has them, for a server that runs in no pod.
        self.account = self._write("account/token", token).parent
        shutil.copy(certificate, self.account / "ca.crt")
        server = {"server": "https://10.96.0.1", "certificate-authority": str(certificate)}
        self._write(
            "kubeconfig",
            {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "test", "cluster": server}],
                "users": [{"name": "test", "user": {"token": token}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
                "current-context": "test",
            },
        )
        self._start("etcd", "--data-dir=/run/etcd")
        self._start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=10.96.0.1",
            "--secure-port=443",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={self._write('tokens', f'{token},test,test,system:masters')}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=test",
            "--disable-admission-plugins=TaintNodesByCondition,StorageObjectInUseProtection",
        )

    def start_kubelet(self):
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupDriver": "cgroupfs",
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failCgroupV1": False,
            "failSwapOn": False,
            "protectKernelDefaults": True,
            "oomScoreAdj": int(Path("/proc/self/oom_score_adj").read_text()),
            "makeIPTablesUtilChains": False,
            "enableServer": False,
            "readOnlyPort": 0,
            "address": "127.0.0.1",
            "authentication": {"anonymous": {"enabled": False}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "localStorageCapacityIsolation": False,
            "evictionHard": {"memory.available": "0%"},
            "imageGCHighThresholdPercent": 100,
            "resolvConf": "",
            "volumePluginDir": str(self.folder / "volume-plugins"),
            "nodeStatusUpdateFrequency": "1s",
        }
        path = self._write("kubelet.json", config)
        self.kubelet = self._start("kubelet", f"--config={path}", self.kubeconfig)

    def _kubectl(self, *arguments, text=None):
        cache = f"--cache-dir={self.folder}/cache"
        command = [PROGRAMS / "kubectl", self.kubeconfig, cache, *arguments]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    def kubectl(self, *arguments, text=None):
        result = self._kubectl(*arguments, text=text)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def helm(self, *arguments):
        home = {"HOME": str(self.folder)}
        return run(PROGRAMS / "helm", self.kubeconfig, "-n", "kube-system", *arguments, env=home)

    def restart_kubelet(self):
        self.kubelet.kill()
        self.kubelet.wait()
        self.start_kubelet()

    def apply(self, *objects):
        items = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "-f", "-", text=json.dumps(items))

    def get(self, kind, *arguments):
        return json.loads(self.kubectl("get", kind, *arguments, "-o", "json"))["items"]

    def chips(self, field):
        """The node's "capacity" or "allocatable"."""
        nodes = self.get("nodes")
        return int(nodes[0]["status"][field].get("berth.local/sim", 0)) if nodes else 0

    def diagnosis(self):
        logs = [*Path("/var/log/pods").glob("*/*/*.log"), self.folder / "kubelet.log"]
        ends = [f"{log}:\n{log.read_text()[-3000:]}" for log in logs]
        return "\n".join([self._kubectl("get", "pods,events", "-A").stdout, *ends])
