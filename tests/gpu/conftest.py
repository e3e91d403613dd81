from pathlib import Path

import pytest

from tests.checkpoints import write_model
from tests.harness import compiled, environment
from tests.lavapipe import use_lavapipe

DOUBLES = Path("tests/doubles").absolute()


@pytest.fixture
def controls(tmp_path, monkeypatch):
    """The folder of tests/doubles/controls.h."""
    monkeypatch.setenv("BERTH_DOUBLE_FOLDER", str(tmp_path))
    return tmp_path


@pytest.fixture
def specs(controls, monkeypatch, capfd):
    """Each driver's spec. The test fails if a driver breaks a rule of its API."""
    prefix = environment("lavapipe")
    for name, value in use_lavapipe(prefix)[1].items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("BERTH_DOUBLE_VULKAN", f"{prefix}/lib/libvulkan.so.1")
    cuda = DOUBLES / "libcuda_double.so"
    vulkan = f"vulkan:software=true,validate=true,memory=1GiB,library={DOUBLES}/libvulkan_double.so"
    yield {
        "vulkan": vulkan,
        "vulkan staged": vulkan + ",transfers=staged",
        "vulkan fast": vulkan + ",kernels=fast",
        "cuda": f"cuda:library={cuda},nvml_library={cuda}",
        "cuda linked": f"cuda:library={cuda},nvml_library={cuda},links=true",
        "metal": f"metal:library={DOUBLES}/libmetal_double.so",
    }
    violations = controls / "violations"
    assert not violations.exists(), violations.read_text()
    assert "Vulkan validation" not in capfd.readouterr().err


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    return compiled(write_model(folder / "source", "qwen3"), folder, "--weights", "f32")
