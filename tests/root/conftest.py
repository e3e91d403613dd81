import os
from types import SimpleNamespace

import pytest

from tests.checkpoints import write_model, write_tokenizer
from tests.harness import invoke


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
