import json

import pytest

from tests.checkpoints import write_model


@pytest.fixture(scope="session")
def experts(tmp_path_factory):
    """A Qwen3-MoE that every partition can split over eight chips."""
    folder = tmp_path_factory.mktemp("experts")
    return write_model(folder / "source", "qwen3_moe", num_hidden_layers=8, deviation=0.1)


@pytest.fixture
def profile(tmp_path):
    def write(**keys):
        (tmp_path / "profile.json").write_text(json.dumps(keys))
        return tmp_path / "profile.json"

    return write
