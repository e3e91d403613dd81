import shutil
from pathlib import Path

import pytest

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/calbins.json"))
assert RELEASES


@pytest.fixture(scope="session", params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path_factory):
    """A copy of a frozen release, with calbins/, node/ and toy_model/ unpacked in it."""
    folder = shutil.copytree(request.param, tmp_path_factory.mktemp("release") / "files")
    shutil.unpack_archive(folder / "stored.tar.xz", folder, filter="data")
    return folder
