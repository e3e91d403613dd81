"""A software Vulkan device, and no other."""

from pathlib import Path


def use_lavapipe(prefix: Path) -> tuple[str, dict[str, str]]:
    """The driver spec and the variables for the lavapipe environment at `prefix`."""
    variables = {
        "VK_DRIVER_FILES": str(next((prefix / "share/vulkan/icd.d").glob("lvp_icd*.json"))),
        "VK_LAYER_PATH": str(prefix / "share/vulkan/explicit_layer.d"),
        "VK_LOADER_LAYERS_DISABLE": "~implicit~",
    }
    return f"vulkan:software=true,library={prefix}/lib/libvulkan.so.1", variables
