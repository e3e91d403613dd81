# What it takes to build the Vulkan driver.
channels:
  - conda-forge
dependencies:
  - shaderc
  - libvulkan-headers=1.4
