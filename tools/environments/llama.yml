# llama.cpp, which the tests make GGUF files with and compare logits with. This build is not tuned
# for the host, and so is no peer for speed.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - llama-cpp-python=0.3.16
  - llama.cpp=*=cpu*
