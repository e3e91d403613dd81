import shutil

import pytest

from tests.checkpoints import write_model, write_tokenizer
from tests.harness import berth


@pytest.fixture(scope="session")
def pristine(tmp_path_factory):
    """A model root with a tiny model's folder, and its calbin."""
    folder = tmp_path_factory.mktemp("pristine")
    write_tokenizer(write_model(folder / "source", "llama"))
    berth("compile", folder / "source", "-o", folder / "tiny.calbin")
    return folder


@pytest.fixture
def root(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "root")


@pytest.fixture
def source(root):
    return root / "source"
