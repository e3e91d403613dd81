"""What nvcc made of the kernels. The build itself fails on a spill."""

import functools
import os
import re
import subprocess

import pytest

from tests.harness import environment

ARCHITECTURES = [75, 80, 90, 120]
KERNELS = ["FastMatvec_kQ8", "FastMatvec_kQ4", "FastTile_kQ8", "FastTile_kQ4K", "Attention_kF16"]
KERNELS += ["TiledAttention_kF16", "Norm_kF32"]


@functools.cache
def disassemble(architecture):
    """Each kernel's instructions, by their addresses."""
    folder = environment("cuda") / "bin"
    command = [folder / "cuobjdump", "-sass", f"-arch=sm_{architecture}", "-fun", ",".join(KERNELS)]
    text = subprocess.check_output(
        [*command, "kernels/gpu/cuda.fatbin"], env=os.environ | {"NVDISASM_PATH": folder}, text=True
    )
    parts = re.split(r"Function : (\w+)", text)[1:]
    pattern = r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\w+\s+)?([^;]+);"
    return {
        name: {int(address, 16): line for address, line in re.findall(pattern, body)}
        for name, body in zip(parts[::2], parts[1::2], strict=True)
    }


def loops(code):
    for end, line in code.items():
        jump = re.match(r"BRA.*\b0x([0-9a-f]+)", line)
        if jump and int(jump[1], 16) < end:
            yield [code[at] for at in code if int(jump[1], 16) <= at <= end]


def count(lines, prefix):
    return sum(line.startswith(prefix) for line in lines)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_load_names_its_memory(architecture):
    kernels = disassemble(architecture)
    assert sorted(kernels) == sorted(KERNELS)
    for name, code in kernels.items():
        assert count(code.values(), "LDG") > 0, name
        assert count(code.values(), ("LD.", "LD ", "LDL", "STL")) == 0, name


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_tile_multiplies_bytes_on_the_tensor_cores(architecture):
    for kernel in ("FastTile_kQ8", "FastTile_kQ4K"):
        wanted = "IMMA.16832.S8.S8" if architecture >= 80 else "IDP.4A.S8.S8"
        assert any(count(loop, wanted) >= 4 for loop in loops(disassemble(architecture)[kernel]))


@pytest.mark.parametrize("kernel", ["FastMatvec_kQ8", "FastMatvec_kQ4"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_decode_takes_few_instructions_for_a_weight(architecture, kernel):
    """The loop for one row takes four blocks, and so has as many dot products as that for four."""
    code = disassemble(architecture)[kernel]
    inner = [loop for loop in loops(code) if count(loop, "IDP") == 32 and count(loop, "BRA") == 1]
    rates = [len(loop) / 128 for loop in inner]
    assert len(rates) >= 2 and max(rates) <= 1.5
