"""Packed weights that later loads map."""

import shutil

import pytest

from tests.checkpoints import write_model
from tests.harness import Server, berth, compiled, invoke, refusal

REQUEST = ("--tokens=1,2,3", "--max-tokens=8", "--temperature=0")


@pytest.fixture(scope="module")
def calbins(tmp_path_factory):
    """Two that are large enough to be cached: about 23 and 29 MB."""
    folder = tmp_path_factory.mktemp("large")
    sources = [
        write_model(folder / str(size), "llama", vocab_size=size, hidden_size=72)
        for size in (40_000, 50_000)
    ]
    return [compiled(one, folder, "--weights=f32", "--context=64", "--batch=1") for one in sources]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "berth/weights"


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: flip(path, 9_000_000),
        lambda path: flip(path, -1),
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
    ],
)
def test_a_damaged_file_is_packed_again_and_never_served(damage, calbins, cache):
    expected = berth("run", calbins[0], *REQUEST, "--weight-cache=0")
    assert not cache.exists()
    assert berth("run", calbins[0], *REQUEST) == expected
    [file] = cache.iterdir()
    whole = file.read_bytes()
    damage(file)
    assert "packed again" in invoke("run", calbins[0], *REQUEST).stderr
    assert file.read_bytes() == whole and berth("run", calbins[0], *REQUEST) == expected


def test_a_warm_load_reads_the_cache_and_a_cold_one_checks_the_calbin(calbins, cache, tmp_path):
    calbin = shutil.copy(calbins[0], tmp_path / "copy.calbin")
    expected = berth("run", calbin, *REQUEST)
    flip(calbin, 9_000_000)
    assert berth("run", calbin, *REQUEST) == expected
    assert "corrupt" in refusal("verify", calbin)
    shutil.rmtree(cache)
    assert "corrupt" in refusal("run", calbin, *REQUEST)
    assert not list(cache.iterdir())


def test_each_layout_has_its_file_within_the_budget(calbins, cache):
    berth("run", calbins[0], *REQUEST)
    [first] = cache.iterdir()
    berth("run", calbins[0], *REQUEST, env={"BERTH_INSTRUCTIONS": "SSE2"})
    [second] = set(cache.iterdir()) - {first}
    berth("run", calbins[0], *REQUEST)
    berth("run", calbins[1], *REQUEST, "--weight-cache=60MiB")
    assert first.exists() and not second.exists() and len(list(cache.iterdir())) == 2


def test_a_cache_that_cannot_be_written_costs_only_a_warning(calbins, cache):
    cache.parent.write_text("not a folder")
    result = invoke("run", calbins[0], *REQUEST)
    assert result.returncode == 0 and "cannot be cached" in result.stderr


def test_replicas_and_recoveries_share_a_file_and_owners_do_not(calbins, tmp_path):
    expected = berth("run", calbins[0], *REQUEST)["tokens"]
    options = ("--model-root", calbins[0].parent, "--state-dir", tmp_path / "state")
    with Server(*options, "--allow-faults") as server:
        server("load", "chat", calbins[0], "--replicas=2")
        [file] = (tmp_path / "state/weights").iterdir()
        before = file.stat()
        server("reset", "sim0-0")
        assert server("generate", "chat", *REQUEST)["tokens"] == expected
        assert file.stat().st_ino == before.st_ino and file.stat().st_mtime > before.st_mtime
        server("vdevice", "create", "team", "--chips=sim0-1", "--owner=team")
        server("load", "other", calbins[0], "--vdevice=team")
        assert len(list(file.parent.iterdir())) == 2
