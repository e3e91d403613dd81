"""What a chip vendor and an embedder do with an installation, as the manual tells them to."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.harness import Server, berth, invoke, refusal

TOOLS = {
    "cc": "x86_64-conda-linux-gnu-gcc",
    "c++": "x86_64-conda-linux-gnu-g++",
    "pkg-config": "pkg-config",
}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    result = invoke("../toolchain/patchelf", folder, program="tools/install.sh")
    assert result.returncode == 0, result.stderr
    return folder


def follow(page, count, prefix, folder):
    """Runs a page's first blocks of commands in an empty folder."""
    blocks = re.findall(r"```sh\n(.*?)```", Path(page).read_text(), re.DOTALL)[:count]
    with tempfile.TemporaryDirectory(dir="/tmp") as tools:
        for name, program in TOOLS.items():
            Path(tools, name).symlink_to(Path("../toolchain", program).resolve())
        Path(tools, "python3").symlink_to(shutil.which("python"))
        env = {"PATH": f"{tools}:/usr/bin:/bin", "PREFIX": str(prefix), "XDG_RUNTIME_DIR": tools}
        script = "trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT\n" + "".join(blocks)
        result = subprocess.run(
            ["bash", "-ec", script],
            cwd=folder,
            env=env,
            capture_output=True,
            text=True,
            timeout=300,
        )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def guide(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vendor")
    return folder, follow("docs/driver-guide.md", 2, prefix, folder)


@pytest.fixture
def toy(guide, tmp_path):
    return shutil.copytree(guide[0], tmp_path / "toy")


def test_the_guide_leads_to_a_proven_driver_whose_model_survives_a_lost_chip(guide):
    folder, output = guide
    assert "The driver conforms to core.\nIts recovery is proven" in output
    np.testing.assert_allclose(np.load(folder / "y.npy"), np.load(folder / "model/y0.npy"), 1e-4)


@pytest.mark.parametrize("isolate", ["false", "true"])
def test_the_toy_lacks_only_links_crashes_timing_and_most_ops(toy, isolate):
    spec = f"{toy}/libberth_toy.so:isolate={isolate}"
    report = berth("conformance", "--driver", spec, "--model", toy / "toy.calbin")
    assert report["profiles"] == ["core", "ops"]
    passed = {case["name"] for case in report["cases"] if case["outcome"] == "PASSED"}
    assert {name for name in passed if name.endswith("_f32")} == {
        f"Ops.{op}_f32" for op in ("matmul", "batch_matmul", "elementwise")
    }
    core = [case for case in report["cases"] if case["profile"] == "core"]
    reasons = {case["message"] for case in core if case["outcome"] != "PASSED"}
    assert reasons <= {
        "the chip has no links",
        "it cannot inject driver-crash",
        "the driver cannot time commands",
        'the driver has no extension "mapping"',
    }


def test_the_toy_runs_the_products_of_an_onnx_model_and_the_simulator_the_rest(toy):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(16, 24), torch.nn.GELU(), torch.nn.Linear(24, 4), torch.nn.Softmax(1)]
    network, x = torch.nn.Sequential(*layers).eval(), torch.randn(3, 16)
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(network, (x,), toy / "net.onnx", dynamo=False, **names)
    np.save(toy / "x.npy", x.numpy())
    target = toy / "libberth_toy.so"
    compilation = ["compile", toy / "net.onnx", "-o", toy / "net.calbin", "--target", target]
    assert "lacks the op softmax" in refusal(*compilation)
    assert "toy runs 2 commands (matmul 2)" in invoke(*compilation, "--fallback", "sim").stderr
    request = ["run", toy / "net.calbin", "--input", "x=x.npy", "--output", "y=y.npy"]
    assert 'of the driver "toy"' in refusal(*request, cwd=toy)
    berth(*request, "--driver", "sim", "--driver", target, cwd=toy)
    np.testing.assert_allclose(np.load(toy / "y.npy"), network(x).detach().numpy(), 1e-4)

    # The toy cannot time commands, so each runs as a job of its own.
    profile = berth("profile", toy / "net.calbin", "--driver", target, "--driver", "sim")
    assert not profile["timed_by_driver"]
    timed = {row["op"]: row for row in profile["jobs"][0]["ops"] if row["seconds"] > 0}
    assert (timed["matmul f32"]["commands"], timed["softmax f32"]["chip"]) == (2, "sim chip 0")


def test_the_suite_needs_no_grpc(prefix):
    libraries = invoke(prefix / "bin/berth-conformance", program="ldd").stdout
    assert "libprotobuf" in libraries
    assert "grpc" not in libraries


def test_a_native_model_keeps_its_chip_through_faults_and_resets(toy):
    drivers = ("--driver", "sim", "--driver", toy / "libberth_toy.so", "--watchdog", 0.5)
    with Server(*drivers, "--model-root", toy, "--allow-native", "--allow-faults") as server:
        assert "for the driver" in server.refusal("load", "toy", "--chips", "sim0-0")
        server("load", "toy", "--chips", "toy0-1")
        for disturbance in ["ccu-exception", "hang", "device-lost", None]:
            server(*(("fault", "toy0-1", disturbance) if disturbance else ("reset", "toy0-1")))
            server("infer", "toy", "--input", f"x={toy}/model/x1.npy", "--output", f"y={toy}/y.npy")
            np.testing.assert_allclose(np.load(toy / "y.npy"), np.load(toy / "model/y1.npy"), 1e-4)
        resets = {chip["id"]: chip["resets"] for chip in server("health")["chips"]}
        assert resets == {"sim0-0": 0, "sim0-1": 0, "toy0-0": 0, "toy0-1": 4}
        assert server("models")["models"][0]["chips"] == ["toy0-1"]
        checks = {check["name"]: check for check in server("diagnose", "toy0-1")["checks"]}
        assert "of 3 ops" in checks["ops"]["detail"]
        assert (checks["witness"]["result"], checks["models"]["result"]) == ("skipped", "passed")


def test_a_native_model_needs_leave_and_a_true_golden(toy):
    np.save(toy / "model/y1.npy", np.load(toy / "model/y0.npy"))
    berth("pack", toy / "model/manifest.json", "-o", toy / "wrong.calbin")
    options = ("--driver", toy / "libberth_toy.so", "--model-root", toy)
    with Server(*options) as server:
        assert "--allow-native" in server.refusal("load", "toy")
    with Server(*options, "--allow-native") as server:
        assert "golden" in server.refusal("load", "wrong")


def test_a_model_for_another_driver_is_not_blamed_on_this_one(toy):
    result = invoke("conformance", "--driver", "sim", "--model", toy / "toy.calbin")
    assert (result.returncode, result.stdout.count("FAILED")) == (1, 0)
    assert 'is for the driver "toy"' in result.stderr


@pytest.mark.parametrize(
    ("place", "value", "words"),
    [
        (["driver"], "Toy 2", "lower-case letters"),
        (["workspace"], 1, "only keys"),
        (["parameters", 0], "gone.npy", "gone.npy"),
        (["programs"], [], "at least one"),
        (["programs", 0, "binary"], None, "binary"),
        (["programs", 0, "inputs", 0, "type"], "f64", "one of f32, f16, i64, i32, i8, u8, bool"),
        (["programs", 0, "inputs", 0, "shape"], [1] * 5, "shape"),
        (["programs", 0, "inputs", 0, "shape"], [2**24, 2**10], "1 GiB"),
        (["programs", 0, "inputs", 0, "offset"], 4, "multiple of 256"),
        (["goldens", 0, "program"], "other", "not one of the programs"),
        (["goldens", 0, "inputs", "x"], "y0.npy", 'holds f32[1,4], and the port "x" is f32[1,16]'),
        (["goldens", 0, "outputs"], {"z": "y0.npy"}, "no such port"),
        (["goldens", 0, "tolerance"], 1, "below 1"),
    ],
)
def test_pack_names_what_is_wrong_and_keeps_the_old_file(toy, place, value, words):
    path = toy / "model/manifest.json"
    manifest = parent = json.loads(path.read_text())
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    path.write_text(json.dumps(manifest))
    before = (toy / "toy.calbin").read_bytes()
    assert words in refusal("pack", path, "-o", toy / "toy.calbin")
    assert (toy / "toy.calbin").read_bytes() == before


def test_pack_takes_ports_and_weights_of_narrow_and_wide_types(tmp_path):
    dtypes = {"i8": np.int8, "u8": np.uint8, "bool": np.bool_, "i64": np.int64, "f16": np.float16}
    arrays = {name: np.array([[-128, 0, 127]]).astype(dtype) for name, dtype in dtypes.items()}
    weights = np.arange(-128, 127, dtype=np.int8).reshape(15, 17)
    for name, array in (arrays | {"weights": weights}).items():
        np.save(tmp_path / f"{name}.npy", array)
    (tmp_path / "binary").write_text("opaque")
    ports = [{"name": name, "type": name, "shape": [1, 3]} for name in arrays]
    files = {name: f"{name}.npy" for name in arrays}
    manifest = {
        "driver": "npu",
        "parameters": ["weights.npy"],
        "programs": [{"name": "run", "binary": "binary", "inputs": ports, "outputs": ports}],
        "goldens": [{"program": "run", "inputs": files, "outputs": files}],
    }
    path, calbin = tmp_path / "manifest.json", tmp_path / "narrow.calbin"
    path.write_text(json.dumps(manifest))
    berth("pack", path, "-o", calbin)
    berth("verify", calbin)
    stored = calbin.read_bytes()
    assert weights.tobytes() in stored
    assert b"".join(array.tobytes().ljust(256, b"\0") for array in arrays.values())[:-250] in stored

    np.save(tmp_path / "bool.npy", np.array([[0, 1, 2]], np.int32))
    assert 'the port "bool" is bool[1,3]' in refusal("pack", path, "-o", calbin)


def test_the_embedding_example_generates_what_the_command_does(prefix, root, tmp_path):
    follow("docs/embedding.md", 1, prefix, tmp_path)
    result = invoke(root / "tiny.calbin", "the ship", program=tmp_path / "generate")
    assert result.returncode == 0, result.stderr
    expected = berth("run", root / "tiny.calbin", "--prompt", "the ship", "--max-tokens", 32)
    assert result.stdout.splitlines() == (expected["text"] + os.linesep).splitlines()
