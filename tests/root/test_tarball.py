"""The tarball, in a Debian that has its essential packages and no more."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.harness import berth

JOB = """
mount -t proc proc /proc
if type cc || type python3; then exit 1; fi
mkdir /opt/berth && tar -xf /berth.tar.gz -C /opt/berth --strip-components 1
export PATH=/opt/berth/bin:$PATH
mkdir /models && berth compile /source -o /models/chat.calbin >&2
berth serve --driver sim:isolate=true --model-root /models --allow-faults >&2 &
trap 'kill $!' EXIT
until berth health >&2; do kill -0 $! && sleep 0.1; done
berth load chat --chips sim0-1 >&2
berth fault sim0-1 device-lost --after-jobs 5 >&2
berth generate chat --prompt "the ship" --max-tokens 20 --json
berth events | grep chip_recovered >&2
berth unload chat >&2
"""


def test_it_compiles_serves_and_recovers_with_no_toolchain(packages, source, tmp_path):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = tmp_path / "debian"
    subprocess.run(["cp", "-a", cache / "berth/debian", root], check=True)
    shutil.copy(packages.tarball, root / "berth.tar.gz")
    shutil.copytree(source, root / "source")
    bare = ["unshare", f"--root={root}", "--pid", "--fork", "--mount", "--kill-child"]
    result = subprocess.run(
        [*bare, "env", "-i", "PATH=/usr/bin:/bin", "bash", "-ec", JOB],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    expected = berth("run", source, "--prompt", "the ship", "--max-tokens", 20)
    assert json.loads(result.stdout)["tokens"] == expected["tokens"]
