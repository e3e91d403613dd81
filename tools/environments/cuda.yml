# What it takes to build the CUDA driver.
channels:
  - conda-forge
dependencies:
  - cuda-version=13.2
  - cuda-nvcc-impl
  - cuda-nvcc-tools
  - cuda-cudart-dev
  - cuda-nvml-dev
