"""What the GPU tests share."""

import json
import random

from tests.checkpoints import VOCABULARY
from tests.harness import Server, ids, invoke

APIS = ["vulkan", "cuda", "metal"]
PROMPT = random.Random(1).choices(range(VOCABULARY), k=20)
REQUEST = ("--tokens", ids(PROMPT), "--max-tokens", 12)


def count(file):
    return len(file.read_text().splitlines()) if file.exists() else 0


def serve(*specs, tiny, options=()):
    drivers = [f"--driver={spec}" for spec in specs]
    return Server(
        *drivers, *options, "--model-root", tiny.parent, "--allow-faults", "--probe-interval", 0
    )


def conformance(spec, *options):
    result = invoke("conformance", "--driver", spec, "--json", *options)
    report = json.loads(result.stdout)
    assert not [case for case in report["cases"] if case["outcome"] == "FAILED"]
    assert "Vulkan validation" not in result.stderr
    return report


def chips(server):
    """The health of each, whether or not all are well."""
    result = invoke("health", "--json", "--address", server.address)
    return {chip["id"]: chip for chip in json.loads(result.stdout)["chips"]}
