# What it takes to build the CUDA driver, and to check its compiled code. With CUDA 12, it runs on
# NVIDIA's drivers from 525 on.
channels:
  - conda-forge
dependencies:
  - cuda-version=12.8
  - cuda-nvcc-impl
  - cuda-nvcc-tools
  - cuda-cudart-dev
  - cuda-nvml-dev
  - cuda-cuobjdump
  - cuda-nvdisasm
  - cutlass=4
