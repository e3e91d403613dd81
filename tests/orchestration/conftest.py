import shutil

import pytest

from tests.checkpoints import write_model, write_tokenizer
from tests.harness import berth


@pytest.fixture(scope="session")
def pristine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pristine")
    source = write_tokenizer(write_model(tmp_path_factory.mktemp("source"), "llama"))
    for name, weights in (("chat", "f32"), ("second", "q8"), ("third", "q4")):
        berth("compile", source, "-o", folder / f"{name}.calbin", "--weights", weights)
    return folder


@pytest.fixture
def root(pristine, tmp_path):
    """A model root with three tiny calbins that differ."""
    return shutil.copytree(pristine, tmp_path / "root")
