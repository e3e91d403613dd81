# A software Vulkan device for the tests, and the layers that check how it is used.
channels:
  - conda-forge
dependencies:
  - libvulkan-loader=1.4
  - mesa-lavapipe=26
  - vulkan-validation-layers
