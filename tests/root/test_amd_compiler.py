"""The Vulkan kernels under AMD's compiler in Mesa, which can be told to assume a card."""

import re

from tests.harness import invoke


def test_no_kernel_spills(tmp_path):
    env = {
        "VK_ICD_FILENAMES": "/usr/share/vulkan/icd.d/radeon_icd.x86_64.json",
        "RADV_FORCE_FAMILY": "navi21",
        "RADV_DEBUG": "shaderstats,nocache",
        "XDG_CACHE_HOME": str(tmp_path),
    }
    result = invoke("-c", "tests/root/compile_shaders 2>&1", program="sh", env=env)
    assert result.returncode == 0, result.stdout[-2000:]
    parts = re.split(r"^Kernel (\w+)$", result.stdout, flags=re.MULTILINE)[1:]
    figures = {
        name: {
            key: int(value) for key, value in re.findall(r"^([\w ]+): (\d+)$", text, re.MULTILINE)
        }
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    }
    assert len(figures) > 80
    assert not [
        name
        for name, own in figures.items()
        if own["Spilled SGPRs"] or own["Spilled VGPRs"] or own["Scratch size"]
    ]
    # Vulkan promises no more.
    assert max(own["LDS size"] for own in figures.values()) <= 16384
