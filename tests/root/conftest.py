import copy
import os
from types import SimpleNamespace

import pytest

from tests.checkpoints import write_model, write_tokenizer
from tests.harness import berth, invoke
from tests.root.cluster import Cluster
from tests.root.workloads import DAEMON_SET, REQUEST, arguments_of


def pytest_configure():
    if "BERTH_TEST_IS_ISOLATED" not in os.environ:
        pytest.exit("Outside isolate.sh, kubelet would change this host's settings.")


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    result = invoke("../toolchain/patchelf", folder, program="tools/package.sh")
    assert result.returncode == 0, result.stderr
    tarball, image = result.stdout.split()
    return SimpleNamespace(tarball=tarball, image=image)


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return write_tokenizer(write_model(tmp_path_factory.mktemp("source"), "llama"))


@pytest.fixture(scope="session")
def models(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    folder.chmod(0o755)
    for name, weights in (("chat-v1", "f32"), ("chat-v2", "q4")):
        berth("compile", source, "-o", folder / f"{name}.calbin", "--weights", weights)
    return folder


@pytest.fixture(scope="session")
def texts(models):
    answers = {file.stem: berth("run", file, *REQUEST)["text"] for file in models.iterdir()}
    assert len(set(answers.values())) == 2
    return answers


@pytest.fixture(scope="session")
def cluster(packages, models, tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), packages.image)
    daemon_set = copy.deepcopy(DAEMON_SET)
    # So that a test can kill a chip for good.
    arguments_of(daemon_set).extend(["--allow-faults", "--reset-budget=0"])
    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadOnlyMany"]}
    volume = modes | {"capacity": size, "hostPath": {"path": str(models)}}
    claim = modes | {"resources": {"requests": size}, "volumeName": "models"}
    named = {"apiVersion": "v1", "metadata": {"name": "models"}}
    cluster.apply(
        daemon_set,
        named | {"kind": "PersistentVolume", "spec": volume},
        named | {"kind": "PersistentVolumeClaim", "spec": claim},
    )
    return cluster


@pytest.fixture
def diagnosis(cluster):
    yield
    print(cluster.diagnosis())
