import re

import pytest

from tests.gpu.support import APIS, conformance


@pytest.mark.parametrize("name", APIS)
def test_the_driver_conforms(name, specs):
    report = conformance(specs[name])
    assert report["profiles"] == ["core", "ops"] and report["recovery"] == "proven"
    lacking = {case["name"] for case in report["cases"] if case["refused_commands"]}
    collectives = "all_reduce_norm|all_to_all"
    with_8_bit_kv = "(store_kv|paged_attention|Job|Sinks|Masked)_q8|Stays_paged_attention|RowsAlone"
    assert all(re.search(f"{collectives}|{with_8_bit_kv}", case) for case in lacking), lacking


def test_vulkan_conforms_with_staged_transfers(specs):
    """The kernels are those of mapped memory, so one case stands for each kind of transfer."""
    report = conformance(specs["vulkan staged"], "--profile", "core")
    assert report["profiles"] == ["core"] and report["recovery"] == "proven"
    cases = "Models:Ops.embed_q4_k:Ops.KvLastsFromJobToJob_f16:Ops.copy_f32"
    assert conformance(specs["vulkan staged"], "--filter", cases)["passed"] >= 12
