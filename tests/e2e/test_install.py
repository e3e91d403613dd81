"""The demo, and the installed product."""

from pathlib import Path

from tests.harness import Server, invoke


def test_the_demo_runs_a_real_model_through_a_lost_chip():
    result = invoke(program="tools/demo.sh")
    assert result.returncode == 0, result.stderr
    assert "$ berth load chat chat.calbin --chips sim0-1" in result.stdout
    assert "harbour" in result.stdout.split("--max-tokens")[1]
    assert "chip_recovered" in result.stdout


def test_an_installation_can_be_moved_and_needs_no_toolchain(root, tmp_path):
    result = invoke("../toolchain/patchelf", tmp_path / "first", program="tools/install.sh")
    assert result.returncode == 0, result.stderr
    prefix = (tmp_path / "first").rename(tmp_path / "moved prefix")
    assert (prefix / "include/berth/berth_driver.h").exists()

    drivers = ("--driver", "sim", "--driver", "sim:isolate=true")
    with Server(*drivers, "--model-root", root, program=prefix / "bin/berth") as server:
        server("load", "tiny", "--chips", "sim1-0")
        assert len(server("generate", "tiny", "--prompt", "the", "--max-tokens", 5)["tokens"]) == 5
        maps = Path(f"/proc/{server.process.pid}/maps").read_text().splitlines()
    libraries = {line[line.index("/") :] for line in maps if ".so" in line}
    foreign = {Path(path).name.split(".")[0] for path in libraries if str(prefix) not in path}
    # The C library's own.
    assert foreign <= {
        "ld-linux-x86-64",
        "libc",
        "libm",
        "libdl",
        "librt",
        "libpthread",
        "libresolv",
    }
