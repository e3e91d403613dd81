# What it takes to build the Vulkan driver, and the loader for the container image.
channels:
  - conda-forge
dependencies:
  - shaderc
  - spirv-tools
  - libvulkan-headers=1.4
  - libvulkan-loader=1.4
